/*
 * mending.c
 *	  Keeping groups whole after SQL has changed the tables.
 *
 * Whatever was deleted, the cure is the same: every claim ends, and every group
 * enrols its streams again.  Only positions and failures are kept, so deleting
 * a position replays its stream, and deleting a failure forgets it.
 */
#include "postgres.h"

#include "access/xact.h"

#include "commit/transaction.h"
#include "groups/enrolment.h"
#include "groups/mending.h"
#include "groups/progress.h"
#include "store/markers.h"

/* A table that has rows of groups, other than their catalog. */
typedef struct GroupTable
{
	IndexId index;
	int column; /* that has the group's id */
} GroupTable;

static const GroupTable group_tables[] = {
	{INDEX_ENROLMENTS, ENROLMENTS_GROUP_ID},
	{INDEX_MARKERS_DUE, MARKERS_GROUP_ID},
	{INDEX_LEASES_DUE, LEASES_GROUP_ID},
	{INDEX_CLAIMS, CLAIMS_GROUP_ID},
	{INDEX_POSITIONS, POSITIONS_GROUP_ID},
	{INDEX_FAILURES, FAILURES_GROUP_ID},
	{INDEX_MISSES, MISSES_GROUP_ID},
};

#define NUM_GROUP_TABLES lengthof(group_tables)

bool
mending_concerns(TableId id)
{
	for (const GroupTable *table = group_tables; table < group_tables + NUM_GROUP_TABLES; table++)
		if (tables_table_of(table->index) == id)
			return id != TABLE_MISSES;
	return id == TABLE_GROUPS;
}

/* Entries that are loaded leave no markers. */
void
mending_after_load(void)
{
	ListCell *cell;

	/* The statement may have loaded groups. */
	CommandCounterIncrement();
	foreach(cell, group_list_all())
	{
		Work work;

		transaction_begin_write("a change to the tables of streams");
		work_begin(&work, lfirst(cell), LATEST);
		enrolment_begin(&work);
		work_end(&work);
	}
}

/* For a row of a group that exists.  A marker that is due may know where the work began. */
static bool
should_keep(Work *work, IndexId index, const Probe *probe)
{
	Progress progress;
	Stream stream;

	if (index == INDEX_FAILURES)
	{
		progress_find(work, probe_int64(probe, FAILURES_STREAM_ID), &progress);
		return progress.exists;
	}

	/* Enrolment will not mark a deleted stream again, and without a marker its sweep would not find the position. */
	if (index == INDEX_POSITIONS)
		return work_find_stream(work, probe_int64(probe, POSITIONS_STREAM_ID), SIGHT_DIRTY, &stream) &&
			   (stream.name != NULL || markers_lowest_seq(&work->desk, SIGHT_DIRTY, work->group->id, stream.id) != PG_INT64_MAX);
	if (index == INDEX_MARKERS_DUE)
		return probe_int64(probe, MARKERS_DUE_AT) <= work->now;
	return index != INDEX_CLAIMS && index != INDEX_LEASES_DUE;
}

static void
set_idle(Work *work, Probe *position)
{
	Progress progress = progress_read(position);

	if (progress.due_at == IDLE)
		return;
	progress.claimed = false;
	progress.due_at = IDLE;
	(void) progress_store(work, &progress, true);
}

/* Without "reset", only removes the rows of groups that are gone. */
static void
mend_table(const GroupTable *table, bool reset)
{
	TableId id = tables_table_of(table->index);
	Probe *probe;
	Work work;

	work_begin(&work, NULL, LATEST);
	probe = desk_seek(&work.desk, desk_has_index(&work.desk, table->index) ? table->index : INDEX_POSITIONS_AT_0_2, SIGHT_DIRTY, 0, NULL);
	while (probe_next(probe, ForwardScanDirection))
	{
		if (work.group == NULL || work.group->id != probe_int64(probe, table->column))
			work.group = group_list_find_id(probe_int64(probe, table->column));

		if (work.group == NULL || (reset && !should_keep(&work, table->index, probe)))
			(void) desk_delete(&work.desk, id, &probe->rows.tid, true);
		else if (reset && id == TABLE_POSITIONS)
			set_idle(&work, probe);
	}
	work_end(&work);
}

/* Waits for the workers' transactions, and keeps them out until this one ends. */
void
mending_after_delete(TableId id)
{
	const GroupTable *end = group_tables + NUM_GROUP_TABLES;

	for (const GroupTable *table = group_tables; table < end; table++)
		table_close(tables_open(tables_table_of(table->index), ExclusiveLock), NoLock);

	CommandCounterIncrement();
	for (const GroupTable *table = group_tables; table < end; table++)
		mend_table(table, id != TABLE_GROUPS);
	if (id != TABLE_GROUPS)
		mending_after_load();
}
