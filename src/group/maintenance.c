/*
 * maintenance.c
 *	  What retention does for groups, and what it asks of them.
 *
 * Like the rest of retention, this waits for no transaction, but comes back.
 */
#include "postgres.h"

#include "utils/snapmgr.h"

#include "base/intervals.h"
#include "group/backfill.h"
#include "group/claims.h"
#include "group/failures.h"
#include "group/group_changes.h"
#include "group/maintenance.h"
#include "group/position.h"
#include "group/ready_queue.h"
#include "group/repair.h"
#include "stream/rechecks.h"
#include "xact/transaction.h"

/*
 * What one transaction does, so that retention soon has its turn again: the rows
 * that it removes of dropped groups, and the steps that it makes for new ones.
 */
#define SWEEP_BUDGET 10000
#define STEPS_PER_TURN 5

/* The look-ups for one group cost about as much as removing this many rows. */
#define COST_OF_A_GROUP 50

/* Its ttl may have been waiting for the group. */
static void
release_stream(Work *work, int64 stream_id)
{
	Stream stream;

	if (work_find_stream(work, stream_id, SEE_DIRTY, &stream) && interval_microseconds(&stream.settings.ttl) > 0)
		(void) rechecks_request(stream_id);
}

/* Deletes the current row, unless it is in use. */
static bool
delete_current(Work *work, TableId table, CachedScan *probe)
{
	return cached_is_settled(probe) && scan_cache_delete(&work->scans, table, &probe->rows.tid, false);
}

/* A claim is found only through its lease, and failures through their position, so those go first. */
static bool
delete_with_dependents(Work *work, TableId table, CachedScan *probe)
{
	Claim claim;

	if (!cached_is_settled(probe))
		return false;
	if (table == TABLE_LEASES && claims_find(&work->scans, DatumGetUUIDP(probe->rows.values[LEASES_CLAIM]), false, &claim) &&
		(TransactionIdIsValid(claim.changer) || !scan_cache_delete(&work->scans, TABLE_CLAIMS, &claim.tid, false)))
		return false;
	if (!delete_current(work, table, probe))
		return false;

	if (table == TABLE_POSITIONS && DatumGetBool(probe->rows.values[POSITIONS_FAILING]))
		failures_clear(work, cached_int64(probe, POSITIONS_STREAM_ID), PG_INT64_MAX);
	else if (table == TABLE_READY)
		release_stream(work, cached_int64(probe, READY_STREAM_ID));
	return true;
}

/* Starts a scan for the group's rows in a table. */
static CachedScan *
seek_rows_of_group(Work *work, IndexId index)
{
	ScanKeyData key;

	if (scan_cache_has_index(&work->scans, index))
		return scan_cache_seek_id(&work->scans, index, SEE_DIRTY, work->group->id);
	if (index == INDEX_CLAIMS_DUE)
		return NULL;
	key_int64(&key, 2, BTEqualStrategyNumber, work->group->id);
	return scan_cache_seek(&work->scans, INDEX_POSITIONS_AT_0_2, SEE_DIRTY, 1, &key);
}

/* Returns false if it leaves some: for lack of budget, or because they are in use. */
static bool
delete_remains(Work *work, int64 *budget)
{
	static const IndexId indexes[] = {INDEX_BACKFILLS, INDEX_READY_DUE, INDEX_LEASES_DUE, INDEX_CLAIMS_DUE, INDEX_POSITIONS, INDEX_MISSES};
	bool all = true;

	for (int i = 0; i < (int) lengthof(indexes); i++)
	{
		CachedScan *probe = seek_rows_of_group(work, indexes[i]);

		while (probe != NULL && *budget > 0 && cached_next(probe, ForwardScanDirection))
		{
			if (delete_with_dependents(work, tables_table_of(indexes[i]), probe))
				--*budget;
			else
				all = false;
		}
	}
	return all && *budget > 0;
}

/* A group whose rows are in use costs no budget, so that it cannot keep those behind it from their turn. */
static void
sweep_group(StreamGroup *group, int64 *budget)
{
	Work work;

	work_begin(&work, group, LATEST);
	if (group_changes_are_announced(group->id, false) && delete_remains(&work, budget) &&
		scan_cache_delete(&work.scans, TABLE_GROUPS, &group->tid, false))
		*budget -= COST_OF_A_GROUP;
	else
		transaction_schedule_retention(work.now);
	work_end(&work);
}

/* Removes the rows of dropped groups.  Returns true if there is more that can be done at once. */
static bool
sweep_some(void)
{
	int64 budget = SWEEP_BUDGET;
	ScanKeyData key;
	RowScan rows;

	ScanKeyEntryInitialize(&key, SK_ISNULL | SK_SEARCHNULL, 1, InvalidStrategy, InvalidOid, InvalidOid, InvalidOid, (Datum) 0);
	rows_begin(&rows, INDEX_GROUPS_NAME, LATEST, 1, &key);
	while (budget > 0 && rows_next(&rows, ForwardScanDirection))
		sweep_group(group_list_read_row(&rows), &budget);
	rows_end(&rows);
	return budget <= 0;
}

/* A step that finds few streams costs far less than a full one, so a group's first is counted as a fraction. */
static void
enrol_for_group(const StreamGroup *group, int64 *budget)
{
	int64 cost = COST_OF_A_GROUP;
	Work work;

	work_begin(&work, group, LATEST);
	while (backfill_step(&work, BACKFILL_STEP) == BACKFILL_RECORDED && (*budget -= cost) > 0)
		cost = BACKFILL_STEP;
	work_end(&work);

	/* The commit may yet fail to record it. */
	transaction_schedule_retention(work.now);
}

/* Enrols streams for new groups.  Returns true if there is more that can be done at once. */
static bool
enrol_some(void)
{
	int64 budget = (int64) STEPS_PER_TURN * BACKFILL_STEP;
	RowScan rows;

	rows_begin(&rows, INDEX_BACKFILLS, LATEST, 0, NULL);
	while (budget > 0 && rows_next(&rows, ForwardScanDirection))
	{
		const StreamGroup *group = group_list_find_id(DatumGetInt64(rows.values[BACKFILLS_GROUP_ID]));

		if (group != NULL)
			enrol_for_group(group, &budget);
	}
	rows_end(&rows);
	return budget <= 0;
}

/* Enrols streams for new groups, and sweeps dropped ones.  Returns true if there is more to do at once. */
static bool
run_some(void)
{
	bool more;

	if (!tables_have(TABLE_GROUPS))
		return false;
	more = sweep_some();
	return enrol_some() || more;
}

/* As checkpoints_lag().  A group that is behind has a marker, or gets one here, to ask again by. */
static Lag
lag_of_groups(const Stream *stream, int64 last_seq)
{
	List *groups = group_list_covering(stream->name);
	Lag lag = LAG_NONE;
	ListCell *cell;

	foreach(cell, groups)
	{
		Position progress;
		Work work;

		work_begin(&work, lfirst(cell), LATEST);
		position_find_again(&work, stream->id, &progress);
		if (!progress.exists)
			position_set_first(&work, stream, &progress);
		work_end(&work);

		if (TransactionIdIsValid(progress.changer))
			return LAG_CHANGING;
		if (progress.seq < last_seq)
			lag = LAG_BEHIND;
	}
	if (lag == LAG_BEHIND)
		backfill_add_stream(stream);
	return lag;
}

/*
 * The last seq that every group which covers the stream has finished, or
 * PG_INT64_MAX if none covers it.  Where an open transaction has moved a group,
 * the lower of its two positions counts.
 */
static int64
lowest_position(const Stream *stream)
{
	int64 lowest = PG_INT64_MAX;
	ListCell *cell;

	foreach(cell, group_list_covering(stream->name))
	{
		Position written;
		Position committed;
		Snapshot snapshot;
		Work work;

		work_begin(&work, lfirst(cell), LATEST);
		position_find(&work, stream->id, &written);
		if (written.exists)
			lowest = Min(lowest, written.seq);

		snapshot = work.scans.snapshot = rows_register_latest();
		work.visibility = SEE_SNAPSHOT;
		position_find(&work, stream->id, &committed);
		if (!committed.exists)
			position_set_first(&work, stream, &committed);
		lowest = Min(lowest, committed.seq);
		work_end(&work);
		UnregisterSnapshot(snapshot);
	}
	return lowest;
}

/* The caller has the position, if the group still exists. */
static bool
forget_stream(Work *work, const Stream *stream, Position *progress)
{
	ScanKeyData keys[2];
	CachedScan *probe;
	bool all = true;

	/* The last seq that was swept is the tombstone's. */
	work->missed += Max(stream->trimmed_seq - 1 - progress->seq - failures_buried(work, stream->id, progress->seq, PG_INT64_MAX), 0);
	progress->seq = Max(progress->seq, stream->trimmed_seq);
	failures_clear(work, stream->id, PG_INT64_MAX);

	key_int64(&keys[0], 1, BTEqualStrategyNumber, stream->id);
	key_int64(&keys[1], 2, BTEqualStrategyNumber, work->group->id);
	probe = scan_cache_seek(&work->scans, INDEX_READY_STREAM, SEE_DIRTY, 2, keys);
	while (cached_next(probe, ForwardScanDirection))
		all &= ready_queue_delete(&work->scans, probe);

	/* While a marker is left, the position keeps the same seqs from being counted again. */
	if (all)
		return scan_cache_delete(&work->scans, TABLE_POSITIONS, &progress->tid, true);
	(void) position_store(work, progress, true);
	return false;
}

static bool
sweep_for_group(const Stream *stream, int64 group_id)
{
	StreamGroup dropped = {.id = group_id, .since = DT_NOBEGIN};
	const StreamGroup *group = group_list_find_id(group_id);
	Position progress;
	bool swept;
	Work work;

	work_begin(&work, group != NULL ? group : &dropped, LATEST);
	position_find(&work, stream->id, &progress);
	if (!progress.exists)
		position_set_first(&work, stream, &progress);
	swept = !TransactionIdIsValid(progress.changer) && !(progress.state == POSITION_CLAIMED && group != NULL) &&
			position_store(&work, &progress, false) && forget_stream(&work, stream, &progress);
	if (group == NULL)
		work.missed = 0;
	work_end(&work);
	return swept;
}

/* The lowest id above "after" of a group that has a marker for the stream, or PG_INT64_MAX. */
static int64
next_marked_group(int64 stream_id, int64 after)
{
	int64 group_id = PG_INT64_MAX;
	ScanKeyData keys[2];
	RowScan rows;

	key_int64(&keys[0], 1, BTEqualStrategyNumber, stream_id);
	key_int64(&keys[1], 2, BTGreaterStrategyNumber, after);
	rows_begin_unvacuumed(&rows, INDEX_READY_STREAM, 2, keys);
	if (rows_next(&rows, ForwardScanDirection))
		group_id = DatumGetInt64(rows.values[READY_GROUP_ID]);
	rows_end(&rows);
	return group_id;
}

/*
 * For a deleted stream whose entries are all gone: counts what its groups have
 * missed, and removes their rows.  Returns false if a claim still holds it.  The
 * tombstone has left a marker for each group, and only this removes the last.
 */
static bool
sweep_stream(const Stream *stream)
{
	int64 group_id = 0;
	bool all = true;

	while (tables_have(TABLE_GROUPS) && (group_id = next_marked_group(stream->id, group_id)) != PG_INT64_MAX)
		all &= sweep_for_group(stream, group_id);
	return all;
}

static int64
highest_stream_id(int64 last)
{
	Relation positions;
	ListCell *cell;

	if (!tables_have(TABLE_GROUPS))
		return last;

	positions = tables_open(TABLE_POSITIONS, AccessShareLock);
	if (tables_have_index(INDEX_POSITIONS))
		foreach(cell, group_list_all())
			last = rows_highest_id(INDEX_POSITIONS, ((const StreamGroup *) lfirst(cell))->id, last);
	else
		last = rows_highest_id(INDEX_POSITIONS_AT_0_2, 0, last);
	table_close(positions, AccessShareLock);
	return rows_highest_id(INDEX_FAILURES, 0, rows_highest_id(INDEX_READY_STREAM, 0, last));
}

const Feature group_feature = {
	.appended = ready_queue_note_append,
	.removing = backfill_add_stream,
	.sweep = sweep_stream,
	.lag = lag_of_groups,
	.finished_seq = lowest_position,
	.maintain = run_some,
	.table_changed = group_repair_table_changed,
	.highest_stream_id = highest_stream_id,
};
