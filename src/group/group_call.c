/*
 * group_call.c
 *	  The state of one call on one group, and what it needs to know about
 *	  streams.
 */
#include "postgres.h"

#include "group/clock_steps.h"
#include "group/group_call.h"
#include "stream/entries.h"
#include "stream/hints.h"

/*
 * Begins a call.  "snapshot" is what SEE_SNAPSHOT scans show, or LATEST if the
 * call makes none.
 */
void
group_call_begin(GroupCall *call, const StreamGroup *group, Snapshot snapshot)
{
	scan_cache_begin(&call->scans, snapshot);
	call->group = group;
	call->visibility = SEE_DIRTY;
	call->now = clock_steps_now();
	call->missed = 0;
}

/*
 * Adds the call's count of missed seqs to stream_group_misses.
 *
 * The counts of a group add up, so workers never wait for each other here.
 * Rows that no other transaction is using are folded into the new one, which
 * keeps their number near that of the group's workers.
 */
static void
store_missed(GroupCall *call)
{
	CachedScan *scan = scan_cache_seek_id(&call->scans, INDEX_MISSES, SEE_DIRTY, call->group->lineage);
	Datum values[MISSES_COLUMNS] = {[MISSES_GROUP_ID] = Int64GetDatum(call->group->lineage)};
	const bool nulls[MISSES_COLUMNS] = {false};
	ItemPointerData tid;
	int64 dead_left = 8;

	while (cached_next_recent(scan, &dead_left))
		if (cached_is_settled(scan) && scan_cache_delete(&call->scans, TABLE_MISSES, &scan->rows.tid, false))
			call->missed += cached_int64(scan, MISSES_MISSED);

	values[MISSES_MISSED] = Int64GetDatum(call->missed);
	scan_cache_insert(&call->scans, TABLE_MISSES, values, nulls, &tid);
}

/* Ends a call, and releases its scans. */
void
group_call_end(GroupCall *call)
{
	if (call->missed > 0)
		store_missed(call);
	scan_cache_clear(&call->scans);
}

/* Returns the sum of the counts that are stored for the group. */
int64
group_call_missed_so_far(GroupCall *call)
{
	CachedScan *scan = scan_cache_seek_id(&call->scans, INDEX_MISSES, call->visibility, call->group->lineage);
	int64 missed = 0;

	while (cached_next(scan, ForwardScanDirection))
		missed += cached_int64(scan, MISSES_MISSED);
	return missed;
}

/*
 * Finds a stream by its id, also a deleted one.  With SEE_DIRTY this returns
 * the latest committed state: where the dirty scan meets an open version or
 * misses an updated row, a fresh snapshot decides.
 */
bool
group_call_find_stream(GroupCall *call, int64 id, Visibility visibility, Stream *stream)
{
	CachedScan *scan = scan_cache_seek_id(&call->scans, INDEX_CATALOG_ID, visibility, id);

	if (cached_next(scan, BackwardScanDirection) && !TransactionIdIsValid(scan->inserter))
	{
		catalog_read_row(&scan->rows, stream);
		return true;
	}
	return visibility == SEE_DIRTY && catalog_find_id(id, LATEST, stream);
}

/*
 * Replaces *next with the first committed entry above "after", if there is one
 * before it.
 */
static void
find_committed(int64 stream_id, int64 after, NextEntry *next)
{
	RowScan rows;

	entries_begin_range(&rows, LATEST, stream_id, after + 1, next->seq - 1);
	if (rows_next(&rows, ForwardScanDirection))
		*next = (NextEntry){DatumGetInt64(rows.values[ENTRIES_SEQ]), DatumGetTimestampTz(rows.values[ENTRIES_CREATED_AT])};
	rows_end(&rows);
}

/*
 * Finds the first entry above "after" that is committed or still may be.
 *
 * "name" may be NULL. With it, the tail cache often spares the search, and
 * keeps it out of a batch that was rolled back.  The cache answers only while
 * no writer is at the stream's tail, so any writer that it does not show has
 * yet to look at the ready queue.
 *
 * A dirty scan would miss an entry whose UPDATE commits between reading the
 * index page and fetching the row.  This scan still meets the old version,
 * which our snapshot keeps from vacuum, and then looks for the new one.
 */
bool
group_call_next_entry(GroupCall *call, int64 stream_id, const char *name, int64 after, NextEntry *next)
{
	int64 highest = name == NULL ? PG_INT64_MAX : hints_highest_seq(name, stream_id);
	NextEntry first = {.seq = PG_INT64_MAX};
	bool passed_some = false;
	ScanKeyData keys[3];
	CachedScan *scan;

	if (highest <= after)
		return false;

	key_int64(&keys[0], 1, BTEqualStrategyNumber, stream_id);
	key_int64(&keys[1], 2, BTGreaterStrategyNumber, after);
	key_int64(&keys[2], 2, BTLessEqualStrategyNumber, highest);
	scan = scan_cache_seek(&call->scans, INDEX_ENTRIES_SEQ, SEE_VERSIONS, 3, keys);
	while (first.seq == PG_INT64_MAX && cached_next(scan, ForwardScanDirection))
	{
		if (cached_is_live(scan))
			first = (NextEntry){cached_int64(scan, ENTRIES_SEQ), cached_int64(scan, ENTRIES_CREATED_AT), scan->inserter};
		else
			passed_some = true;
	}
	if (passed_some)
		find_committed(stream_id, after, &first);

	if (first.seq != PG_INT64_MAX)
		*next = first;
	return first.seq != PG_INT64_MAX;
}

/*
 * Returns where a group without a position in the stream would begin, going by
 * the entries that are kept now.  That is behind the last entry that is older
 * than the group, which a bisection finds.  The writers of all such entries
 * have ended.
 */
int64
group_call_first_position(GroupCall *call, const Stream *stream)
{
	int64 low = stream->trimmed_seq;
	LastEntry last;
	NextEntry next;

	if (call->group->since == DT_NOBEGIN)
		return low;

	entries_last_written(stream, PG_INT64_MAX, &last);
	if (last.created_at < call->group->since)
		return last.seq;

	/* Every entry above "high" is new enough. */
	for (int64 high = last.seq - 1; low < high;)
	{
		int64 middle = low + (high - low) / 2;

		if (group_call_next_entry(call, stream->id, NULL, middle, &next) && next.created_at < call->group->since)
			low = next.seq;
		else
			high = middle;
	}
	return low;
}
