/*
 * erase_copies.c
 *	  The groups' part of stream_erase: the text of failures, dead letters and
 *	  redrives.
 *
 * The entries have been emptied by now.  A transaction that makes a copy from
 * here on sees that, and makes none.  One that has looked earlier has written a
 * row first, which we meet, and then we wait for it:
 *
 *	to copy					it has written or locked
 *	an entry into a letter	the entry's failure
 *	a letter into a redrive	the letter's entry
 *	a redrive into a letter	the redrive
 *
 * Each such wait can bring a new copy, so the search is repeated until it finds
 * none.
 */
#include "postgres.h"

#include "access/xact.h"
#include "storage/lmgr.h"
#include "storage/procarray.h"
#include "utils/memutils.h"

#include "group/claim_finish.h"
#include "group/erase_copies.h"
#include "group/letter_records.h"
#include "group/redrives.h"
#include "stream/erase.h"

/*
 * Waits for the other open transactions that have written a row with these
 * keys, even one that they have deleted again.
 */
static void
wait_for_writers(IndexId index, int nkeys, ScanKey keys)
{
	List *writers = NIL;
	ListCell *cell;
	RowScan rows;

	rows_begin_unvacuumed(&rows, index, nkeys, keys);
	while (rows_next(&rows, ForwardScanDirection))
	{
		TransactionId writer = HeapTupleHeaderGetXmin(rows_header(&rows));

		if (!TransactionIdIsCurrentTransactionId(writer) && TransactionIdIsInProgress(writer))
			writers = list_append_unique_int(writers, (int) writer);
	}
	rows_end(&rows);

	foreach(cell, writers)
		XactLockTableWait((TransactionId) lfirst_int(cell), NULL, NULL, XLTW_None);
}

/* Returns the id of a group that has a failure with an error among these, or 0. */
static int64
group_with_error(int nkeys, ScanKey keys)
{
	int64 group_id = 0;
	RowScan rows;

	rows_begin(&rows, INDEX_FAILURES, LATEST, nkeys, keys);
	while (group_id == 0 && rows_next(&rows, ForwardScanDirection))
		if (!rows.nulls[FAILURES_ERROR])
			group_id = DatumGetInt64(rows.values[FAILURES_GROUP_ID]);
	rows_end(&rows);
	return group_id;
}

/*
 * Drops the errors of all groups' failures of these entries, also those of
 * groups that are dropped.  A failure belongs to whoever has written the
 * stream's position, so that claims never meet a locked one.
 */
static void
erase_failures(int64 stream_id, int64 first, int64 last)
{
	StreamGroup group = {0};
	ScanKeyData keys[3];

	key_int64(&keys[0], 1, BTEqualStrategyNumber, stream_id);
	key_int64(&keys[1], 3, BTGreaterEqualStrategyNumber, first);
	key_int64(&keys[2], 3, BTLessEqualStrategyNumber, last);
	wait_for_writers(INDEX_FAILURES, 3, keys);
	while ((group.id = group_with_error(3, keys)) != 0)
	{
		Position position;
		GroupCall call;

		group_call_begin(&call, &group, LATEST);
		claim_finish_lock_position(&call, stream_id, &position);
		failures_erase(&call, stream_id, first, last);
		group_call_end(&call);
	}
}

/* Is the entry that the record names among those being erased? */
static bool
is_erased(const Erasure *erasure, const LetterRecord *record)
{
	if (erasure->stream != NULL && record->stream_id == erasure->stream->id)
		return record->seq <= erasure->last_seq;
	return erasure->covers_earlier;
}

/* Empties one dead letter or redrive. */
static void
erase_copy(CopyHolder holder)
{
	if (holder.stream_id == HELD_BY_REDRIVE)
		redrives_erase(holder.seq);
	else
	{
		(void) erase_entries(holder.stream_id, holder.seq, holder.seq, dead_letters_redact);
		erase_failures(holder.stream_id, holder.seq, holder.seq);
	}
}

/*
 * Empties the copies that are on record now, unless the last search has seen
 * them, whose snapshot "previous" is.  Returns whether there were any.
 */
static bool
erase_new_copies(const Erasure *erasure, Snapshot snapshot, Snapshot previous)
{
	MemoryContext scratch = AllocSetContextCreate(CurrentMemoryContext, "streams erase", ALLOCSET_DEFAULT_SIZES);
	ScanKeyData keys[2];
	bool found = false;
	RowScan rows;

	key_text(&keys[0], 1, BTEqualStrategyNumber, erasure->name);
	key_int64(&keys[1], 2, BTEqualStrategyNumber, erasure->seq);
	rows_begin_unvacuumed(&rows, INDEX_LETTERS_SOURCE, erasure->seq == NO_SEQ ? 1 : 2, keys);
	while (rows_next(&rows, ForwardScanDirection))
	{
		MemoryContext caller = MemoryContextSwitchTo(scratch);
		LetterRecord record = letter_records_read(&rows);

		if (is_erased(erasure, &record) && rows_fate(&rows, snapshot) == FATE_VISIBLE &&
			(previous == InvalidSnapshot || rows_fate(&rows, previous) != FATE_VISIBLE))
		{
			erase_copy(record.holder);
			found = true;
		}
		MemoryContextSwitchTo(caller);
		MemoryContextReset(scratch);
	}
	rows_end(&rows);
	MemoryContextDelete(scratch);
	return found;
}

/* The callback after stream_erase has emptied the entries. */
void
erase_copies(const Erasure *erasure)
{
	Snapshot previous = InvalidSnapshot;
	bool found = true;
	ListCell *cell;

	foreach(cell, erasure->stream_ids)
	{
		int64 id = *(const int64 *) lfirst(cell);
		int64 last = erasure->stream != NULL && id == erasure->stream->id ? erasure->last_seq : PG_INT64_MAX;

		erase_failures(id, erasure->seq == NO_SEQ ? 1 : erasure->seq, erasure->seq == NO_SEQ ? last : Min(erasure->seq, last));
	}

	while (found)
	{
		Snapshot snapshot = rows_register_latest();

		found = erase_new_copies(erasure, snapshot, previous);
		UnregisterSnapshot(previous);
		previous = snapshot;
	}
	UnregisterSnapshot(previous);
}
