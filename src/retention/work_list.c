/*
 * work_list.c
 *	  Streams that retention has to serve, in the order of an index.
 *
 * A work list covers a range of keys, and reads them a chunk at a time, each
 * chunk in a short transaction of its own.  So no snapshot is held while the
 * streams are served.
 */
#include "postgres.h"

#include "utils/snapmgr.h"

#include "launcher/worker.h"
#include "retention/work_list.h"

/* Rows that a filter may reject for one chunk.  That takes about as long as a batch. */
#define MAX_FILTERED_ROWS 20000

/* Start the list anew, with the keys from "from" to "to", both included. */
void
work_list_start(WorkList *work, int64 from, int64 to)
{
	work->started_at = GetCurrentTimestamp();
	work->from = from;
	work->to = to;
	work->exhausted = false;
	work->next = work->count = 0;
}

/* Go on from where an exhausted list ended, up to the key "to". */
void
work_list_extend(WorkList *work, int64 to)
{
	Assert(work->exhausted);
	work->from = Min(work->to, to);
	work->to = to;
	work->exhausted = false;
}

/*
 * Add the scan's current row to the chunk.  Return false if the chunk ends
 * before it.
 */
static bool
take_row(WorkList *work, const RowScan *rows, int64 rows_seen)
{
	int64 id = DatumGetInt64(rows->values[work->id_column]);
	int64 key = DatumGetInt64(rows->values[work->key_column]);
	bool new_key = key != work->from;

	work->from = key;
	if (work->count == work->chunk_streams || (new_key && rows_seen > MAX_FILTERED_ROWS))
	{
		/* If the chunk ends between two keys, the next chunk is sure to differ. */
		work->progress = new_key;
		return false;
	}
	if ((work->count == 0 || work->ids[work->count - 1] != id) && (work->filter == NULL || work->filter(rows)))
		work->ids[work->count++] = id;
	return true;
}

/*
 * Read the next chunk, which may be empty, if the current one is used up.  The
 * caller is in no transaction.
 *
 * Keys can repeat, so a chunk can start with the key at which the previous one
 * ended.  It does not get the same streams again, because a pass moves a
 * stream's key out of the range.
 */
void
work_list_fill(WorkList *work)
{
	int64 rows_seen = 0;
	ScanKeyData keys[2];
	RowScan rows;

	if (work->next < work->count)
		return;

	key_int64(&keys[0], 1, BTGreaterEqualStrategyNumber, work->from);
	key_int64(&keys[1], 1, BTLessEqualStrategyNumber, work->to);
	work->next = work->count = 0;
	work->last = true;

	worker_begin_transaction();
	rows_begin(&rows, work->index, GetActiveSnapshot(), 2, keys);
	while (work->last && rows_next(&rows, ForwardScanDirection))
		work->last = take_row(work, &rows, ++rows_seen);
	rows_end(&rows);
	worker_commit_transaction();
}

/* Step over streams of the current chunk that the caller has dealt with. */
void
work_list_advance(WorkList *work, int streams)
{
	work->next += streams;
	if (work->next < work->count)
		return;

	work->exhausted = work->last;

	/* A whole chunk of locked streams with one key would come back forever. */
	if (!work->last && !work->progress)
		work->from++;
}

/* Take streams that were served for another list out of the current chunk. */
void
work_list_drop(WorkList *work, const int64 *ids, int count)
{
	for (int dropped = 0; dropped < count; dropped++)
		for (int i = work->next; i < work->count; i++)
			if (work->ids[i] == ids[dropped])
			{
				work->ids[i] = work->ids[--work->count];
				work->progress = true;
				break;
			}
}
