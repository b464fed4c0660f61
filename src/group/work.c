/*
 * work.c
 *	  One call's work on one group, and what it needs to know about streams.
 */
#include "postgres.h"

#include "group/clock_steps.h"
#include "group/work.h"
#include "stream/entries.h"
#include "stream/hints.h"

void
work_begin(Work *work, const StreamGroup *group, Snapshot snapshot)
{
	scan_cache_begin(&work->scans, snapshot);
	work->group = group;
	work->visibility = SEE_DIRTY;
	work->now = clock_steps_now();
	work->missed = 0;
}

/* Folds in the rows that are free, so a group has about as many as it has had workers at once. */
static void
store_missed(Work *work)
{
	CachedScan *probe = scan_cache_seek_id(&work->scans, INDEX_MISSES, SEE_DIRTY, work->group->id);
	Datum values[MISSES_COLUMNS] = {[MISSES_GROUP_ID] = Int64GetDatum(work->group->id)};
	const bool nulls[MISSES_COLUMNS] = {false};
	ItemPointerData tid;
	int64 dead_left = 8;

	while (cached_next_recent(probe, &dead_left))
		if (cached_is_settled(probe) && scan_cache_delete(&work->scans, TABLE_MISSES, &probe->rows.tid, false))
			work->missed += cached_int64(probe, MISSES_MISSED);

	values[MISSES_MISSED] = Int64GetDatum(work->missed);
	scan_cache_insert(&work->scans, TABLE_MISSES, values, nulls, &tid);
}

void
work_end(Work *work)
{
	if (work->missed > 0)
		store_missed(work);
	scan_cache_clear(&work->scans);
}

int64
work_missed_so_far(Work *work)
{
	CachedScan *probe = scan_cache_seek_id(&work->scans, INDEX_MISSES, work->visibility, work->group->id);
	int64 missed = 0;

	while (cached_next(probe, ForwardScanDirection))
		missed += cached_int64(probe, MISSES_MISSED);
	return missed;
}

/* Also finds a deleted stream.  SEE_DIRTY stands for the latest committed state. */
bool
work_find_stream(Work *work, int64 id, Visibility visibility, Stream *stream)
{
	CachedScan *probe = scan_cache_seek_id(&work->scans, INDEX_CATALOG_ID, visibility, id);

	if (cached_next(probe, BackwardScanDirection) && !TransactionIdIsValid(probe->inserter))
	{
		catalog_read_row(&probe->rows, stream);
		return true;
	}
	return visibility == SEE_DIRTY && catalog_find_id(id, LATEST, stream);
}

/* Puts in *next the first committed entry above "after", if there is one before the entry in *next. */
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
 * Finds the first entry above "after" that is committed or still may be.  With
 * the stream's name, which may be NULL, the tail cache often spares the search,
 * and keeps it out of a batch that was rolled back.
 *
 * A dirty scan would miss an entry whose UPDATE commits between reading the
 * index page and fetching the row.  This scan still meets the old version, which
 * our snapshot keeps from vacuum, and then looks for the new one.
 */
bool
work_next_entry(Work *work, int64 stream_id, const char *name, int64 after, NextEntry *next)
{
	int64 highest = name == NULL ? PG_INT64_MAX : hints_highest_seq(name, stream_id);
	NextEntry first = {.seq = PG_INT64_MAX};
	bool passed_some = false;
	ScanKeyData keys[3];
	CachedScan *probe;

	if (highest <= after)
		return false;

	key_int64(&keys[0], 1, BTEqualStrategyNumber, stream_id);
	key_int64(&keys[1], 2, BTGreaterStrategyNumber, after);
	key_int64(&keys[2], 2, BTLessEqualStrategyNumber, highest);
	probe = scan_cache_seek(&work->scans, INDEX_ENTRIES_SEQ, SEE_VERSIONS, 3, keys);
	while (first.seq == PG_INT64_MAX && cached_next(probe, ForwardScanDirection))
	{
		if (cached_is_live(probe))
			first = (NextEntry){cached_int64(probe, ENTRIES_SEQ), cached_int64(probe, ENTRIES_CREATED_AT), probe->inserter};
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
 * Where the group would begin in the stream, going by the entries that are kept
 * now: behind the last that is older than the group.  All of those have ended.
 */
int64
work_first_position(Work *work, const Stream *stream)
{
	int64 low = stream->trimmed_seq;
	LastEntry last;
	NextEntry next;

	if (work->group->since == DT_NOBEGIN)
		return low;

	entries_last_written(stream, PG_INT64_MAX, &last);
	if (last.created_at < work->group->since)
		return last.seq;

	/* Every entry above "high" is new enough. */
	for (int64 high = last.seq - 1; low < high;)
	{
		int64 middle = low + (high - low) / 2;

		if (work_next_entry(work, stream->id, NULL, middle, &next) && next.created_at < work->group->since)
			low = next.seq;
		else
			high = middle;
	}
	return low;
}
