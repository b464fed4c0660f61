/*
 * repair.c
 *	  Keeping groups whole after plain SQL has changed the tables.
 *
 * Whatever was deleted, the cure is the same: every claim ends, and every
 * group's backfill starts again.  Only positions, failures and redrives are kept.
 * So deleting a position replays its stream, and deleting a failure forgets it.
 */
#include "postgres.h"

#include "access/xact.h"

#include "group/backfill.h"
#include "group/position.h"
#include "group/redrives.h"
#include "group/repair.h"
#include "shmem/segment.h"
#include "xact/transaction.h"

/* A table that has rows of groups, other than their catalog. */
typedef struct GroupTable
{
	IndexId index;
	int column;		 /* that has the group's id */
	bool by_lineage; /* or rather its lineage */
} GroupTable;

static const GroupTable group_tables[] = {
	{INDEX_BACKFILLS, BACKFILLS_GROUP_ID},
	{INDEX_READY_DUE, READY_GROUP_ID},
	{INDEX_LEASES_DUE, LEASES_GROUP_ID},
	{INDEX_CLAIMS, CLAIMS_GROUP_ID},
	{INDEX_POSITIONS, POSITIONS_GROUP_ID},
	{INDEX_FAILURES, FAILURES_GROUP_ID},
	{INDEX_MISSES, MISSES_GROUP_ID, true},
	{INDEX_REDRIVES_STREAM, REDRIVES_LINEAGE, true},
};

#define NUM_GROUP_TABLES lengthof(group_tables)

/*
 * Do groups need a repair after rows of this table were deleted?  Counts of
 * missed seqs and redrives can simply go.
 */
static bool
is_repaired_after_delete(TableId id)
{
	for (const GroupTable *table = group_tables; table < group_tables + NUM_GROUP_TABLES; table++)
		if (tables_table_of(table->index) == id)
			return !table->by_lineage;
	return id == TABLE_GROUPS;
}

/*
 * Has every group look through its streams again, since entries that SQL
 * inserts are in no ready queue.
 */
static void
restart_backfills(void)
{
	ListCell *cell;

	/* The statement may have loaded groups. */
	CommandCounterIncrement();
	foreach(cell, group_list_all())
	{
		GroupCall call;

		transaction_begin_write("a change to the tables of streams");
		group_call_begin(&call, lfirst(cell), LATEST);
		backfill_begin(&call);
		group_call_end(&call);
	}
}

/*
 * Does a row of a group that exists survive the repair?  An item that is due
 * does, since it may know where the group's work began.
 */
static bool
should_keep(GroupCall *call, IndexId index, const CachedScan *scan)
{
	Position position;
	Stream stream;

	if (index == INDEX_FAILURES)
	{
		position_find(call, cached_int64(scan, FAILURES_STREAM_ID), &position);
		return position.exists;
	}

	/*
	 * The backfill will not queue a deleted stream again, and without an item
	 * its sweep would not find the position.
	 */
	if (index == INDEX_POSITIONS)
		return group_call_find_stream(call, cached_int64(scan, POSITIONS_STREAM_ID), SEE_DIRTY, &stream) &&
			   (stream.name != NULL || ready_queue_lowest_seq(&call->scans, SEE_DIRTY, call->group->id, stream.id) != PG_INT64_MAX);
	if (index == INDEX_READY_DUE)
		return cached_int64(scan, READY_DUE_AT) <= call->now;
	return index != INDEX_CLAIMS && index != INDEX_LEASES_DUE;
}

/*
 * Takes the position that the scan is at out of its claim and out of the queue.
 */
static void
set_idle(GroupCall *call, CachedScan *scan)
{
	Position position = position_read(scan);

	if (position.due_at == NOT_QUEUED)
		return;
	position_set_due(&position, NOT_QUEUED, call->now);
	(void) position_store(call, &position, true);
}

/* Sees to it that the redrive which the scan is at has an item. */
static void
queue_redrive(GroupCall *call, const CachedScan *scan)
{
	ReadyItem item = {group_redrive_queue(call->group), call->now, cached_int64(scan, REDRIVES_STREAM_ID), cached_int64(scan, REDRIVES_SEQ) - 1};

	(void) ready_queue_ensure(&call->scans, &item);
}

/* Finds the group of a row.  An item of a redrive queue has the lineage, negated. */
static const StreamGroup *
find_group(const GroupTable *table, int64 id)
{
	if (id < 0 && id > PG_INT64_MIN)
		return group_list_find_lineage(-id);
	return table->by_lineage ? group_list_find_lineage(id) : group_list_find_id(id);
}

/*
 * Removes a table's rows of groups that are gone.  With "reset", it also
 * repairs those of the others.
 */
static void
repair_table(const GroupTable *table, bool reset)
{
	TableId id = tables_table_of(table->index);
	int64 group_id = 0;
	CachedScan *scan;
	GroupCall call;

	group_call_begin(&call, NULL, LATEST);
	scan = scan_cache_seek(&call.scans, scan_cache_has_index(&call.scans, table->index) ? table->index : INDEX_POSITIONS_AT_0_2, SEE_DIRTY, 0, NULL);
	while (cached_next(scan, ForwardScanDirection))
	{
		if (group_id != cached_int64(scan, table->column))
		{
			group_id = cached_int64(scan, table->column);
			call.group = find_group(table, group_id);
		}

		if (call.group == NULL && id == TABLE_REDRIVES)
			redrives_drop_records(&call, cached_int64(scan, REDRIVES_ID));
		if (call.group == NULL || (reset && !should_keep(&call, table->index, scan)))
			(void) scan_cache_delete(&call.scans, id, &scan->rows.tid, true);
		else if (reset && id == TABLE_POSITIONS)
			set_idle(&call, scan);
		else if (reset && id == TABLE_REDRIVES)
			queue_redrive(&call, scan);
	}
	group_call_end(&call);
}

/*
 * Waits for the workers' transactions, keeps them out until ours ends, and
 * repairs every table.
 */
static void
repair_after_delete(TableId id)
{
	const GroupTable *end = group_tables + NUM_GROUP_TABLES;

	for (const GroupTable *table = group_tables; table < end; table++)
		if (tables_have(tables_table_of(table->index)))
			table_close(tables_open(tables_table_of(table->index), ExclusiveLock), NoLock);

	CommandCounterIncrement();
	for (const GroupTable *table = group_tables; table < end; table++)
		if (tables_have(tables_table_of(table->index)))
			repair_table(table, id != TABLE_GROUPS);
	if (id != TABLE_GROUPS)
		restart_backfills();
}

/*
 * The callback for changes by plain SQL. Groups from a dump of 0.2.0 can have
 * work that is in no ready queue, so loading groups counts too.
 */
void
group_repair_table_changed(TableId table, TableChange change)
{
	if (change == ROWS_DELETED && is_repaired_after_delete(table))
		repair_after_delete(table);
	else if (change == ROWS_LOADED && (table == TABLE_ENTRIES || (table == TABLE_GROUPS && shmem_is_preloaded())))
		restart_backfills();
}
