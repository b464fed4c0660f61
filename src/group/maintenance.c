/*
 * maintenance.c
 *	  What the retention worker does for groups, and what the core asks of
 *	  them.
 *
 * That is backfilling new groups, removing the rows of dropped groups and
 * deleted streams, and telling how far groups have got in a stream.  Like the
 * rest of retention, none of it waits for a transaction: it comes back later.
 */
#include "postgres.h"

#include "utils/snapmgr.h"

#include "base/intervals.h"
#include "group/backfill.h"
#include "group/claims.h"
#include "group/erase_copies.h"
#include "group/failures.h"
#include "group/group_changes.h"
#include "group/letter_records.h"
#include "group/maintenance.h"
#include "group/old_letters.h"
#include "group/position.h"
#include "group/ready_queue.h"
#include "group/redrives.h"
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

/*
 * Has retention look at a stream whose ttl may have been waiting for a group
 * that is now dropped.
 */
static void
request_recheck(GroupCall *call, int64 stream_id)
{
	Stream stream;

	if (group_call_find_stream(call, stream_id, SEE_DIRTY, &stream) && interval_microseconds(&stream.settings.ttl) > 0)
		(void) rechecks_request(stream_id);
}

/*
 * Deletes the row that the scan is at, unless another transaction is using it.
 */
static bool
delete_current(GroupCall *call, TableId table, CachedScan *scan)
{
	return cached_is_settled(scan) && scan_cache_delete(&call->scans, table, &scan->rows.tid, false);
}

/*
 * Deletes a row of a dropped group, with the rows that can be found only
 * through it: a position's failures, a lease's claim, and a redrive's records.
 *
 * An item stays while its position does.  A deleted stream is then not swept
 * before its failures, which stream_erase can find only through it.
 */
static bool
delete_with_dependents(GroupCall *call, TableId table, CachedScan *scan)
{
	Position position = {0};
	Claim claim;

	if (table == TABLE_READY)
		position_find(call, cached_int64(scan, READY_STREAM_ID), &position);
	if (!cached_is_settled(scan) || position.exists)
		return false;
	if (table == TABLE_LEASES && claims_find(&call->scans, DatumGetUUIDP(scan->rows.values[LEASES_CLAIM]), false, &claim) &&
		(TransactionIdIsValid(claim.changer) || !scan_cache_delete(&call->scans, TABLE_CLAIMS, &claim.tid, false)))
		return false;
	if (!delete_current(call, table, scan))
		return false;

	if (table == TABLE_POSITIONS && DatumGetBool(scan->rows.values[POSITIONS_FAILING]))
		failures_clear(call, cached_int64(scan, POSITIONS_STREAM_ID), PG_INT64_MAX);
	else if (table == TABLE_READY)
		request_recheck(call, cached_int64(scan, READY_STREAM_ID));
	else if (table == TABLE_REDRIVES)
		redrives_drop_records(call, cached_int64(scan, REDRIVES_ID));
	return true;
}

/*
 * Starts a scan for the group's rows in an index that begins with the group.
 *
 * Until the update to 0.3.0, two of these indexes are missing.  Positions are
 * then searched for, and claims are found through their leases, for which this
 * returns NULL.
 */
static CachedScan *
seek_rows_of_group(GroupCall *call, IndexId index, int64 id)
{
	ScanKeyData key;

	if (scan_cache_has_index(&call->scans, index))
		return scan_cache_seek_id(&call->scans, index, SEE_DIRTY, id);
	if (index == INDEX_CLAIMS_DUE)
		return NULL;
	key_int64(&key, 2, BTEqualStrategyNumber, id);
	return scan_cache_seek(&call->scans, INDEX_POSITIONS_AT_0_2, SEE_DIRTY, 1, &key);
}

/*
 * Deletes the rows that have "id" as their group in this index.  Returns false
 * if it leaves some because they are in use.
 */
static bool
delete_rows(GroupCall *call, IndexId index, int64 id, int64 *budget)
{
	CachedScan *scan = tables_have(tables_table_of(index)) ? seek_rows_of_group(call, index, id) : NULL;
	bool all = true;

	while (scan != NULL && *budget > 0 && cached_next(scan, ForwardScanDirection))
	{
		if (delete_with_dependents(call, tables_table_of(index), scan))
			--*budget;
		else
			all = false;
	}
	return all;
}

/*
 * Deletes a dropped group's rows.  Returns false if it leaves some, for lack of
 * budget or because they are in use.  What goes by the lineage stays after a
 * reset.  The records of dead letters always stay, for stream_erase.
 */
static bool
delete_remains(GroupCall *call, int64 *budget)
{
	static const IndexId indexes[] = {INDEX_BACKFILLS, INDEX_LEASES_DUE, INDEX_CLAIMS_DUE, INDEX_POSITIONS, INDEX_READY_DUE};
	const StreamGroup *group = call->group;
	bool all = true;

	for (int i = 0; i < (int) lengthof(indexes); i++)
		all &= delete_rows(call, indexes[i], group->id, budget);
	if (group->lineage != NO_LINEAGE)
	{
		all &= delete_rows(call, INDEX_MISSES, group->lineage, budget);
		all &= delete_rows(call, INDEX_READY_DUE, group_redrive_queue(group), budget);
		all &= delete_rows(call, INDEX_REDRIVES_STREAM, group->lineage, budget);
	}
	return all && *budget > 0;
}

/*
 * Removes a dropped group as far as the budget goes.  One whose rows are in use
 * costs no budget, so that it cannot keep those behind it from their turn.
 */
static void
sweep_group(StreamGroup *group, int64 *budget)
{
	GroupCall call;

	group_call_begin(&call, group, LATEST);
	if (group_changes_are_announced(group->id, false) && delete_remains(&call, budget) &&
		scan_cache_delete(&call.scans, TABLE_GROUPS, &group->tid, false))
		*budget -= COST_OF_A_GROUP;
	else
		transaction_schedule_retention(call.now);
	group_call_end(&call);
}

/*
 * Removes the rows of dropped groups.  Returns true if there is more that can
 * be done at once.
 */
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

/*
 * Makes steps of one group's backfill.  Most groups need only one that finds
 * few streams, so the first is counted as a fraction.
 */
static void
backfill_group(const StreamGroup *group, int64 *budget)
{
	int64 cost = COST_OF_A_GROUP;
	GroupCall call;

	group_call_begin(&call, group, LATEST);
	while (backfill_step(&call, BACKFILL_STEP) == BACKFILL_RECORDED && (*budget -= cost) > 0)
		cost = BACKFILL_STEP;
	group_call_end(&call);

	/* Come back in any case, since the commit may fail to record the progress. */
	transaction_schedule_retention(call.now);
}

/*
 * Goes on with the backfills that are unfinished.  Returns true if there is
 * more that can be done at once.
 */
static bool
backfill_some(void)
{
	int64 budget = (int64) STEPS_PER_TURN * BACKFILL_STEP;
	RowScan rows;

	rows_begin(&rows, INDEX_BACKFILLS, LATEST, 0, NULL);
	while (budget > 0 && rows_next(&rows, ForwardScanDirection))
	{
		const StreamGroup *group = group_list_find_id(DatumGetInt64(rows.values[BACKFILLS_GROUP_ID]));

		if (group != NULL)
			backfill_group(group, &budget);
	}
	rows_end(&rows);
	return budget <= 0;
}

/* The callback for background work. */
static bool
maintain(void)
{
	bool more;

	if (!tables_have(TABLE_GROUPS))
		return false;
	old_letters_record(false);
	more = sweep_some();
	return backfill_some() || more;
}

/*
 * The callback that tells retention whether a group still needs the stream.  A
 * group that is behind has an item for it, or gets one here, so it will ask for
 * a recheck when it catches up.
 */
static Lag
lag_of_groups(const Stream *stream, int64 last_seq)
{
	List *groups = group_list_covering(stream->name);
	Lag lag = LAG_NONE;
	ListCell *cell;

	foreach(cell, groups)
	{
		Position position;
		GroupCall call;

		group_call_begin(&call, lfirst(cell), LATEST);
		position_find_again(&call, stream->id, &position);
		if (!position.exists)
			position_set_first(&call, stream, &position);
		group_call_end(&call);

		if (TransactionIdIsValid(position.changer))
			return LAG_CHANGING;
		if (position.seq < last_seq)
			lag = LAG_BEHIND;
	}
	if (lag == LAG_BEHIND)
		backfill_add_stream(stream);
	return lag;
}

/* The callback for stream_usage: the groups that the active snapshot shows before last_seq. */
static List *
groups_behind(const Stream *stream, int64 last_seq)
{
	List *names = NIL;
	ListCell *cell;

	foreach(cell, group_list_covering(stream->name))
	{
		const StreamGroup *group = lfirst(cell);
		Position position;
		GroupCall call;

		group_call_begin(&call, group, GetActiveSnapshot());
		call.visibility = SEE_SNAPSHOT;
		position_find(&call, stream->id, &position);
		if (!position.exists)
			position_set_first(&call, stream, &position);
		group_call_end(&call);

		if (position.seq < last_seq)
			names = lappend(names, pstrdup(group->name));
	}
	return names;
}

/*
 * The callback for stream_trim_finished: returns the last seq that every group
 * which covers the stream has finished, or PG_INT64_MAX if none covers it.
 * Where an open transaction has moved a group, the lower of its two positions
 * counts.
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
		GroupCall call;

		group_call_begin(&call, lfirst(cell), LATEST);
		position_find(&call, stream->id, &written);
		if (written.exists)
			lowest = Min(lowest, written.seq);

		snapshot = call.scans.snapshot = rows_register_latest();
		call.visibility = SEE_SNAPSHOT;
		position_find(&call, stream->id, &committed);
		if (!committed.exists)
			position_set_first(&call, stream, &committed);
		lowest = Min(lowest, committed.seq);
		group_call_end(&call);
		UnregisterSnapshot(snapshot);
	}
	return lowest;
}

/*
 * Counts what the group has missed of a deleted stream, and deletes its rows
 * for it.  The caller has written the position.  Returns false if an item is in
 * use.
 */
static bool
forget_stream(GroupCall *call, const Stream *stream, Position *position)
{
	ScanKeyData keys[2];
	CachedScan *scan;
	bool all = true;

	/* The last seq that was swept is the tombstone's. */
	call->missed += Max(stream->trimmed_seq - 1 - position->seq - failures_buried(call, stream->id, position->seq, PG_INT64_MAX), 0);
	position->seq = Max(position->seq, stream->trimmed_seq);
	failures_clear(call, stream->id, PG_INT64_MAX);

	key_int64(&keys[0], 1, BTEqualStrategyNumber, stream->id);
	key_int64(&keys[1], 2, BTEqualStrategyNumber, call->group->id);
	scan = scan_cache_seek(&call->scans, INDEX_READY_STREAM, SEE_DIRTY, 2, keys);
	while (cached_next(scan, ForwardScanDirection))
		all &= ready_queue_delete(&call->scans, scan);

	/* While an item is left, the position keeps the same seqs from being counted again. */
	if (all)
		return scan_cache_delete(&call->scans, TABLE_POSITIONS, &position->tid, true);
	(void) position_store(call, position, true);
	return false;
}

/*
 * Removes one group's rows for a deleted stream.  Returns false if a claim or
 * an open transaction has them.
 */
static bool
sweep_for_group(const Stream *stream, int64 group_id)
{
	StreamGroup dropped = {.id = group_id, .since = DT_NOBEGIN};
	const StreamGroup *group = group_list_find_id(group_id);
	Position position;
	bool swept;
	GroupCall call;

	group_call_begin(&call, group != NULL ? group : &dropped, LATEST);
	position_find(&call, stream->id, &position);
	if (!position.exists)
		position_set_first(&call, stream, &position);
	swept = !TransactionIdIsValid(position.changer) && !(position.state == POSITION_CLAIMED && group != NULL) &&
			position_store(&call, &position, false) && forget_stream(&call, stream, &position);
	if (group == NULL)
		call.missed = 0;
	group_call_end(&call);
	return swept;
}

/*
 * The callback for a deleted stream whose entries are all gone.  The tombstone
 * has left an item for each group that covers the stream, and only this removes
 * the last.
 */
static bool
sweep_stream(const Stream *stream)
{
	int64 group_id = 0;
	bool all = true;

	while (tables_have(TABLE_GROUPS) && (group_id = rows_next_id(INDEX_READY_STREAM, stream->id, group_id)) != PG_INT64_MAX)
		all &= sweep_for_group(stream, group_id);
	return all && letter_records_sweep(stream);
}

/* The callback that keeps a new stream from inheriting a group's rows. */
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
	if (tables_have(TABLE_LETTERS))
		last = rows_highest_id(INDEX_LETTERS, 0, last);
	return rows_highest_id(INDEX_FAILURES, 0, rows_highest_id(INDEX_READY_STREAM, 0, last));
}

const Feature group_feature = {
	.appended = ready_queue_note_append,
	.removing = backfill_add_stream,
	.trimmed = letter_records_trimmed,
	.erased = erase_copies,
	.sweep = sweep_stream,
	.lag = lag_of_groups,
	.held_by = groups_behind,
	.finished_seq = lowest_position,
	.maintain = maintain,
	.table_changed = group_repair_table_changed,
	.highest_stream_id = highest_stream_id,
};
