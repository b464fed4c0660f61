/*
 * announcements.c
 *	  Turns a batch from the queue into notifications.
 *
 * A committed wake-up needs nothing but its name.  The tables are read only to
 * see whether a rollback released anything, and to name the streams that were
 * queued by id.  That has its own transaction and an append lock_timeout, so
 * that a locked or broken table holds up nothing else.
 */
#include "postgres.h"

#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/snapmgr.h"

#include "launcher/worker.h"
#include "notify/announcements.h"
#include "notify/message.h"
#include "notify/shared_channel.h"
#include "stream/entries.h"

#define LOOKUP_LOCK_TIMEOUT "100ms"

typedef struct Lookup
{
	const Batch *batch;
	List *streams; /* names to announce */
	IdRange unsent;
} Lookup;

/* Returns what it leaves of the range after "limit" streams. */
static IdRange
look_up_range(Lookup *lookup, IdRange range, int limit)
{
	IdRange rest = {0};
	ScanKeyData keys[2];
	RowScan rows;
	int count = 0;

	key_int64(&keys[0], 1, BTGreaterEqualStrategyNumber, range.low);
	key_int64(&keys[1], 1, BTLessEqualStrategyNumber, range.high);
	rows_begin(&rows, INDEX_CATALOG_ID, GetActiveSnapshot(), 2, keys);
	while (rows_next(&rows, ForwardScanDirection))
	{
		if (count++ == limit)
		{
			rest = (IdRange){DatumGetInt64(rows.values[CATALOG_ID]), range.high};
			break;
		}
		if (!rows.nulls[CATALOG_NAME])
			lookup->streams = lappend(lookup->streams, TextDatumGetCString(rows.values[CATALOG_NAME]));
	}
	rows_end(&rows);
	return rest;
}

/* An entry behind the aborted one that is still open is announced by its commit. */
static void
look_up(void *arg)
{
	Lookup *lookup = arg;
	ListCell *cell;

	worker_begin_transaction();
	(void) set_config_option("lock_timeout", LOOKUP_LOCK_TIMEOUT, PGC_SUSET, PGC_S_SESSION,
							 GUC_ACTION_LOCAL, true, 0, false);

	if (tables_exist())
	{
		foreach(cell, lookup->batch->wakeups)
		{
			Wakeup *wakeup = lfirst(cell);

			if (wakeup->aborted_seq != COMMITTED &&
				entries_first_seq(wakeup->stream_id, wakeup->aborted_seq, GetActiveSnapshot()) != 0)
				lookup->streams = lappend(lookup->streams, wakeup->name);
		}
		foreach(cell, lookup->batch->ids)
			(void) look_up_range(lookup, *(IdRange *) lfirst(cell), PG_INT32_MAX);
		if (lookup->batch->overflow.low != 0)
			lookup->unsent = look_up_range(lookup, lookup->batch->overflow, MAX_LOOKUPS_PER_TICK);
	}
	worker_commit_transaction();
}

/*
 * Returns a list of Message, and in *unsent what they leave of the overflow
 * range.  If the tables cannot be read, rollbacks are announced unchecked, the
 * ids and the range wait, and *complete is false.
 */
List *
announcements_of_batch(const Batch *batch, IdRange *unsent, bool *complete)
{
	Lookup lookup = {.batch = batch};
	List *committed = NIL;
	List *aborted = NIL;
	ListCell *cell;

	foreach(cell, batch->wakeups)
	{
		Wakeup *wakeup = lfirst(cell);

		if (wakeup->aborted_seq == COMMITTED)
			committed = lappend(committed, wakeup->name);
		else
			aborted = lappend(aborted, wakeup->name);
	}

	*complete = (aborted == NIL && batch->ids == NIL && batch->overflow.low == 0) || worker_try(look_up, &lookup);
	*unsent = *complete ? lookup.unsent : batch->overflow;
	return messages_announce(messages_fold(batch->messages, 0),
							 list_concat(committed, *complete ? lookup.streams : aborted), streams_shared_channel);
}
