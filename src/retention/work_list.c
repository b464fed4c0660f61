/*
 * work_list.c
 *	  Streams for retention to visit, in the order of an index.
 */
#include "postgres.h"

#include "utils/snapmgr.h"

#include "launcher/worker.h"
#include "retention/work_list.h"

/* Rows that a filter may pass over in one go: about as long as a turn of visits. */
#define MAX_FILTERED_ROWS 20000

void
work_list_start(WorkList *work, int64 from, int64 to)
{
	work->started_at = GetCurrentTimestamp();
	work->from = from;
	work->to = to;
	work->exhausted = false;
	work->next = work->count = 0;
}

/* Goes on where an exhausted list ended. */
void
work_list_extend(WorkList *work, int64 to)
{
	Assert(work->exhausted);
	work->from = Min(work->to, to);
	work->to = to;
	work->exhausted = false;
}

/* Returns false when the chunk ends before this row. */
static bool
take_row(WorkList *work, const RowScan *rows, int64 rows_seen)
{
	int64 id = DatumGetInt64(rows->values[work->id_column]);
	int64 key = DatumGetInt64(rows->values[work->key_column]);
	bool new_key = key != work->from;

	work->from = key;
	if (work->count == work->chunk_streams || (new_key && rows_seen > MAX_FILTERED_ROWS))
	{
		/* Only a chunk that ends within a key can be taken again. */
		work->progress = new_key;
		return false;
	}
	if ((work->count == 0 || work->ids[work->count - 1] != id) && (work->filter == NULL || work->filter(rows)))
		work->ids[work->count++] = id;
	return true;
}

/*
 * Takes the next chunk if the last is used up.  It may be empty.  Keys can
 * repeat, so it can start within one: what was visited has left the range.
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

void
work_list_advance(WorkList *work, int streams)
{
	work->next += streams;
	if (work->next < work->count)
		return;

	work->exhausted = work->last;

	/* A whole chunk of locked streams must not be taken forever. */
	if (!work->last && !work->progress)
		work->from++;
}

/* Takes streams that were visited for another list out of the current chunk. */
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
