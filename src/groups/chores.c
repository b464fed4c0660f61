/*
 * chores.c
 *	  What retention does for groups, and what it asks of them.
 *
 * Like the rest of retention, this waits for no transaction, but comes back.
 */
#include "postgres.h"

#include "utils/snapmgr.h"

#include "base/intervals.h"
#include "commit/transaction.h"
#include "groups/chores.h"
#include "groups/enrolment.h"
#include "groups/failures.h"
#include "groups/mending.h"
#include "groups/progress.h"
#include "store/markers.h"
#include "store/rechecks.h"

/* Rows that one transaction removes of a dropped group, and steps that it makes for a new one. */
#define SWEEP_BUDGET 20000
#define STEPS_PER_TURN 5

/* Its ttl may have been waiting for the group. */
static void
release_stream(Work *work, int64 stream_id)
{
	Stream stream;

	if (work_find_stream(work, stream_id, SIGHT_DIRTY, &stream) && interval_microseconds(&stream.settings.ttl) > 0)
		(void) rechecks_request(stream_id);
}

/* Returns false if it leaves some: for lack of budget, or because they are in use. */
static bool
delete_remains(Work *work, int64 *budget)
{
	bool all = true;

	for (const GroupTable *table = group_tables; table < group_tables + NUM_GROUP_TABLES; table++)
	{
		ScanKeyData key;
		Probe *probe;

		key_int64(&key, Max(table->key, 1), BTEqualStrategyNumber, work->group->id);
		probe = desk_seek(&work->desk, table->index, SIGHT_DIRTY, table->key > 0 ? 1 : 0, &key);
		while (*budget > 0 && probe_next(probe, ForwardScanDirection))
		{
			if (probe_int64(probe, table->column) != work->group->id)
				continue;
			if (!probe_is_settled(probe) || !desk_delete(&work->desk, tables_table_of(table->index), &probe->rows.tid, false))
			{
				all = false;
				continue;
			}
			--*budget;
			if (table->index == INDEX_MARKERS_DUE)
				release_stream(work, probe_int64(probe, MARKERS_STREAM_ID));
		}
	}
	return all && *budget > 0;
}

/* Both return true if there is more that can be done at once. */
static bool
sweep_group(Work *work)
{
	ItemPointerData tid = work->group->tid;
	int64 budget = SWEEP_BUDGET;

	if (!delete_remains(work, &budget) || !group_list_is_at_rest() || !desk_delete(&work->desk, TABLE_GROUPS, &tid, false))
		transaction_schedule_retention(work->now);
	return budget <= 0;
}

static bool
enrol_some(Work *work)
{
	EnrolmentStep result = ENROLMENT_RECORDED;

	for (int steps = 0; result == ENROLMENT_RECORDED && steps < STEPS_PER_TURN; steps++)
		result = enrolment_step(work, &(const char *){NULL}, ENROLMENT_STEP);
	if (result != ENROLMENT_OVER)
		transaction_schedule_retention(work->now);
	return result == ENROLMENT_RECORDED;
}

/* Enrols streams for new groups, and sweeps dropped ones.  Returns true if there is more to do at once. */
bool
chores_run_some(void)
{
	bool more = false;
	Relation table;
	ListCell *cell;

	if (!tables_have(TABLE_GROUPS))
		return false;

	table = tables_open(TABLE_GROUPS, AccessShareLock);
	foreach(cell, group_list_read(LATEST))
	{
		Work work;

		work_begin(&work, lfirst(cell), LATEST);
		more = work.group->name == NULL ? sweep_group(&work) : enrol_some(&work);
		work_end(&work);
		if (more)
			break;
	}
	table_close(table, AccessShareLock);
	return more;
}

/* As checkpoints_lag().  A group that is behind has a marker, or gets one here, to ask again by. */
Lag
chores_lag(const Stream *stream, int64 last_seq)
{
	List *groups = group_list_covering(stream->name);
	Lag lag = LAG_NONE;
	ListCell *cell;

	foreach(cell, groups)
	{
		Progress progress;
		Work work;

		work_begin(&work, lfirst(cell), LATEST);
		progress_find(&work, stream->id, &progress);
		if (!progress.exists)
			progress_find(&work, stream->id, &progress);
		if (!progress.exists)
			progress_set_first(&work, stream, &progress);
		work_end(&work);

		if (TransactionIdIsValid(progress.changer))
			return LAG_CHANGING;
		if (progress.seq < last_seq)
			lag = LAG_BEHIND;
	}
	if (lag == LAG_BEHIND)
		enrolment_add_stream(stream);
	return lag;
}

/*
 * The last seq that every group which covers the stream has finished, or
 * PG_INT64_MAX if none covers it.  Where an open transaction has moved a group,
 * the lower of its two positions counts.
 */
int64
chores_lowest_position(const Stream *stream)
{
	int64 lowest = PG_INT64_MAX;
	ListCell *cell;

	foreach(cell, group_list_covering(stream->name))
	{
		Progress written;
		Progress committed;
		Snapshot snapshot;
		Work work;

		work_begin(&work, lfirst(cell), LATEST);
		progress_find(&work, stream->id, &written);
		if (written.exists)
			lowest = Min(lowest, written.seq);

		snapshot = work.desk.snapshot = rows_register_latest();
		work.sight = SIGHT_SNAPSHOT;
		progress_find(&work, stream->id, &committed);
		if (!committed.exists)
			progress_set_first(&work, stream, &committed);
		lowest = Min(lowest, committed.seq);
		work_end(&work);
		UnregisterSnapshot(snapshot);
	}
	return lowest;
}

/* The caller has the position, if the group still exists. */
static bool
forget_stream(Work *work, const Stream *stream, Progress *progress)
{
	ScanKeyData keys[2];
	Probe *probe;
	bool all = true;

	/* The last seq that was swept is the tombstone's. */
	work->missed += Max(stream->trimmed_seq - 1 - progress->seq - failures_buried(work, stream->id, progress->seq, PG_INT64_MAX), 0);
	progress->seq = Max(progress->seq, stream->trimmed_seq);
	failures_clear(work, stream->id, PG_INT64_MAX);

	key_int64(&keys[0], 1, BTEqualStrategyNumber, stream->id);
	key_int64(&keys[1], 2, BTEqualStrategyNumber, work->group->id);
	probe = desk_seek(&work->desk, INDEX_MARKERS_STREAM, SIGHT_DIRTY, 2, keys);
	while (probe_next(probe, ForwardScanDirection))
		all &= markers_delete(&work->desk, probe);

	/* While a marker is left, the position keeps the same seqs from being counted again. */
	if (all)
		return desk_delete(&work->desk, TABLE_POSITIONS, &progress->tid, true);
	(void) progress_store(work, progress, true);
	return false;
}

static bool
sweep_for_group(const Stream *stream, int64 group_id)
{
	StreamGroup dropped = {.id = group_id, .since = DT_NOBEGIN};
	const StreamGroup *group = group_list_find_id(group_id);
	Progress progress;
	bool swept;
	Work work;

	work_begin(&work, group != NULL ? group : &dropped, LATEST);
	progress_find(&work, stream->id, &progress);
	if (!progress.exists)
		progress_set_first(&work, stream, &progress);
	swept = !TransactionIdIsValid(progress.changer) && !(progress.claimed && group != NULL) &&
			progress_store(&work, &progress, false) && forget_stream(&work, stream, &progress);
	if (group == NULL)
		work.missed = 0;
	work_end(&work);
	return swept;
}

/* The lowest id above "after" of a group that has a row for the stream in this index. */
static int64
next_group(IndexId index, int column, int64 stream_id, int64 after)
{
	int64 group_id = PG_INT64_MAX;
	ScanKeyData keys[2];
	RowScan rows;

	key_int64(&keys[0], 1, BTEqualStrategyNumber, stream_id);
	key_int64(&keys[1], 2, BTGreaterStrategyNumber, after);
	rows_begin_unvacuumed(&rows, index, 2, keys);
	if (rows_next(&rows, ForwardScanDirection))
		group_id = DatumGetInt64(rows.values[column]);
	rows_end(&rows);
	return group_id;
}

/*
 * For a deleted stream whose entries are all gone: counts what its groups have
 * missed, and removes their rows.  Returns false if a claim still holds it.
 */
bool
chores_sweep_stream(const Stream *stream)
{
	int64 group_id = 0;
	bool all = true;

	while (tables_have(TABLE_GROUPS))
	{
		int64 marked = next_group(INDEX_MARKERS_STREAM, MARKERS_GROUP_ID, stream->id, group_id);
		int64 placed = next_group(INDEX_POSITIONS, POSITIONS_GROUP_ID, stream->id, group_id);

		group_id = Min(marked, placed);
		if (group_id == PG_INT64_MAX)
			break;
		all &= sweep_for_group(stream, group_id);
	}
	return all;
}
