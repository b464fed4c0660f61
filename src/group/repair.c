/*
 * repair.c
 *	  Keeping groups whole after SQL has changed the tables.
 *
 * Whatever was deleted, the cure is the same: every claim ends, and every group
 * enrols its streams again.  Only positions and failures are kept, so deleting
 * a position replays its stream, and deleting a failure forgets it.
 */
#include "postgres.h"

#include "access/xact.h"

#include "group/backfill.h"
#include "group/position.h"
#include "group/ready_queue.h"
#include "group/repair.h"
#include "shmem/segment.h"
#include "xact/transaction.h"

/* A table that has rows of groups, other than their catalog. */
typedef struct GroupTable
{
	IndexId index;
	int column; /* that has the group's id */
} GroupTable;

static const GroupTable group_tables[] = {
	{INDEX_BACKFILLS, BACKFILLS_GROUP_ID},
	{INDEX_READY_DUE, READY_GROUP_ID},
	{INDEX_LEASES_DUE, LEASES_GROUP_ID},
	{INDEX_CLAIMS, CLAIMS_GROUP_ID},
	{INDEX_POSITIONS, POSITIONS_GROUP_ID},
	{INDEX_FAILURES, FAILURES_GROUP_ID},
	{INDEX_MISSES, MISSES_GROUP_ID},
};

#define NUM_GROUP_TABLES lengthof(group_tables)

static bool
is_repaired_after_delete(TableId id)
{
	for (const GroupTable *table = group_tables; table < group_tables + NUM_GROUP_TABLES; table++)
		if (tables_table_of(table->index) == id)
			return id != TABLE_MISSES;
	return id == TABLE_GROUPS;
}

/* Entries that are loaded leave no markers. */
static void
restart_backfills(void)
{
	ListCell *cell;

	/* The statement may have loaded groups. */
	CommandCounterIncrement();
	foreach(cell, group_list_all())
	{
		Work work;

		transaction_begin_write("a change to the tables of streams");
		work_begin(&work, lfirst(cell), LATEST);
		backfill_begin(&work);
		work_end(&work);
	}
}

/* For a row of a group that exists.  A marker that is due may know where the work began. */
static bool
should_keep(Work *work, IndexId index, const CachedScan *probe)
{
	Position progress;
	Stream stream;

	if (index == INDEX_FAILURES)
	{
		position_find(work, cached_int64(probe, FAILURES_STREAM_ID), &progress);
		return progress.exists;
	}

	/* Backfill will not mark a deleted stream again, and without a marker its sweep would not find the position. */
	if (index == INDEX_POSITIONS)
		return work_find_stream(work, cached_int64(probe, POSITIONS_STREAM_ID), SEE_DIRTY, &stream) &&
			   (stream.name != NULL || ready_queue_lowest_seq(&work->scans, SEE_DIRTY, work->group->id, stream.id) != PG_INT64_MAX);
	if (index == INDEX_READY_DUE)
		return cached_int64(probe, READY_DUE_AT) <= work->now;
	return index != INDEX_CLAIMS && index != INDEX_LEASES_DUE;
}

static void
set_idle(Work *work, CachedScan *position)
{
	Position progress = position_read(position);

	if (progress.due_at == IDLE)
		return;
	position_set_due(&progress, IDLE, work->now);
	(void) position_store(work, &progress, true);
}

/* Without "reset", only removes the rows of groups that are gone. */
static void
mend_table(const GroupTable *table, bool reset)
{
	TableId id = tables_table_of(table->index);
	CachedScan *probe;
	Work work;

	work_begin(&work, NULL, LATEST);
	probe = scan_cache_seek(&work.scans, scan_cache_has_index(&work.scans, table->index) ? table->index : INDEX_POSITIONS_AT_0_2, SEE_DIRTY, 0, NULL);
	while (cached_next(probe, ForwardScanDirection))
	{
		if (work.group == NULL || work.group->id != cached_int64(probe, table->column))
			work.group = group_list_find_id(cached_int64(probe, table->column));

		if (work.group == NULL || (reset && !should_keep(&work, table->index, probe)))
			(void) scan_cache_delete(&work.scans, id, &probe->rows.tid, true);
		else if (reset && id == TABLE_POSITIONS)
			set_idle(&work, probe);
	}
	work_end(&work);
}

/* Waits for the workers' transactions, and keeps them out until this one ends. */
static void
repair_after_delete(TableId id)
{
	const GroupTable *end = group_tables + NUM_GROUP_TABLES;

	for (const GroupTable *table = group_tables; table < end; table++)
		table_close(tables_open(tables_table_of(table->index), ExclusiveLock), NoLock);

	CommandCounterIncrement();
	for (const GroupTable *table = group_tables; table < end; table++)
		mend_table(table, id != TABLE_GROUPS);
	if (id != TABLE_GROUPS)
		restart_backfills();
}

/* The callback for changes by plain SQL.  Groups from a dump of 0.2.0 can lack ready items, so loading those counts too. */
void
group_repair_table_changed(TableId table, TableChange change)
{
	if (change == ROWS_DELETED && is_repaired_after_delete(table))
		repair_after_delete(table);
	else if (change == ROWS_LOADED && (table == TABLE_ENTRIES || (table == TABLE_GROUPS && shmem_is_preloaded())))
		restart_backfills();
}
