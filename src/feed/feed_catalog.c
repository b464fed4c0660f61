/*
 * feed_catalog.c
 *	  Rows of stream_feed_catalog, one for each feed.
 *
 * No snapshot shows two feeds of which one covers the other.  Whoever changes a
 * row locks it first, and an append does neither.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "utils/builtins.h"
#include "utils/snapmgr.h"

#include "base/names.h"
#include "feed/feed_catalog.h"
#include "feed/restore_state.h"
#include "shmem/databases.h"
#include "stream/logical_copy.h"
#include "stream/retention_gate.h"

/* Copies the current row of a scan of the table into *feed. */
void
feed_catalog_read_row(const RowScan *rows, Feed *feed)
{
	*feed = (Feed){
		.id = DatumGetInt64(rows->values[FEEDS_ID]),
		.start_seq = DatumGetInt64(rows->values[FEEDS_START_SEQ]),
		.history_end = DatumGetInt64(rows->values[FEEDS_HISTORY_END]),
		.horizon = DatumGetInt64(rows->values[FEEDS_HORIZON]),
		.swept_seq = DatumGetInt64(rows->values[FEEDS_SWEPT_SEQ]),
		.swept_links = DatumGetInt64(rows->values[FEEDS_SWEPT_LINKS]),
		.removals = DatumGetInt64(rows->values[FEEDS_REMOVALS]),
		.keep = *DatumGetIntervalP(rows->values[FEEDS_KEEP]),
		.building = DatumGetBool(rows->values[FEEDS_BUILDING]),
		.prefix = TextDatumGetCString(rows->values[FEEDS_PREFIX]),
		.sweep_at = rows->nulls[FEEDS_SWEEP_AT] ? NEVER : DatumGetTimestampTz(rows->values[FEEDS_SWEEP_AT]),
		.tid = rows->tid,
		.ceiling = PG_INT64_MAX,
	};
}

static List *
add_current(List *feeds, const RowScan *rows)
{
	Feed *feed = palloc(sizeof(Feed));

	feed_catalog_read_row(rows, feed);
	return lappend(feeds, feed);
}

bool
feed_catalog_find_id(int64 id, Snapshot snapshot, Feed *feed)
{
	ScanKeyData key;
	RowScan rows;
	bool found;

	key_int64(&key, 1, BTEqualStrategyNumber, id);
	rows_begin(&rows, INDEX_FEEDS, snapshot, 1, &key);
	found = rows_next(&rows, ForwardScanDirection);
	if (found)
		feed_catalog_read_row(&rows, feed);
	rows_end(&rows);
	return found;
}

/* Returns the lowest id of a feed that overlaps this one and that the snapshot does not show yet, or PG_INT64_MAX. */
static int64
successor_id(const Feed *feed, Snapshot snapshot)
{
	int64 id = PG_INT64_MAX;
	ScanKeyData key;
	RowScan rows;
	RowFate fate;

	key_int64(&key, 1, BTGreaterStrategyNumber, feed->id);
	rows_begin_unvacuumed(&rows, INDEX_FEEDS, 1, &key);
	while (id == PG_INT64_MAX && (fate = rows_next_or_unseen(&rows, snapshot)) != FATE_OTHER)
		if (fate == FATE_INSERTED_LATER && prefixes_overlap(feed->prefix, TextDatumGetCString(rows.values[FEEDS_PREFIX])))
			id = DatumGetInt64(rows.values[FEEDS_ID]);
	rows_end(&rows);
	return id;
}

/*
 * Finds the feed that covers a prefix, with LATEST or an MVCC snapshot.  As feeds
 * do not overlap, that can only be the last one that sorts no later.
 *
 * A transaction that drops the feed may have created another in its place.  The
 * old feed must then give out no cursor that the new one would accept, so its
 * ceiling is set below the new one's id.
 */
bool
feed_catalog_covering(const char *prefix, Snapshot snapshot, Feed *feed)
{
	ScanKeyData key;
	RowScan rows;
	bool found;

	key_text(&key, 1, BTLessEqualStrategyNumber, prefix);
	rows_begin(&rows, INDEX_FEEDS_PREFIX, snapshot, 1, &key);
	found = rows_next(&rows, BackwardScanDirection);
	if (found)
		feed_catalog_read_row(&rows, feed);
	found = found && has_prefix(prefix, feed->prefix);
	if (found && snapshot != LATEST && rows_may_be_deleted(&rows))
		feed->ceiling = successor_id(feed, snapshot) - 1;
	rows_end(&rows);
	return found;
}

/* Raises 55000 while a subscription covers the entries. */
void
feed_catalog_refuse_logical_copy(void)
{
	table_close(tables_open(TABLE_FEEDS, AccessShareLock), AccessShareLock);
	if (logical_copy_is_subscribed())
		ereport(ERROR,
				errcode(ERRCODE_GAP_IN_COPY),
				errmsg("cannot use a feed on a logical copy"),
				errdetail("A subscriber gets entries in the order of their commits, so a reader of a feed would skip some."),
				errhint("Use the publisher or a physical standby, or drop the subscription first."));
}

static bool
is_being_restored(void)
{
	if (RecoveryInProgress())
		return restore_state_is_loading();
	return shmem_is_preloaded() && databases_my_slot()->feeds.restoring && retention_gate_others_are_loading();
}

/* Is feed_catalog_covering(), but raises an error unless the prefix can be read here. */
void
feed_catalog_require(const char *prefix, Snapshot snapshot, Feed *feed)
{
	feed_catalog_refuse_logical_copy();
	if (is_being_restored())
		ereport(ERROR,
				errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("cannot read a feed while its tables are being restored"),
				errdetail("A reader would pass rows that are still to be loaded."),
				errhint("Try again when the restore has ended."));
	if (!feed_catalog_covering(prefix, snapshot, feed))
		ereport(ERROR,
				errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("no feed covers prefix \"%s\"", prefix),
				errhint("Create one with stream_create_feed, for this prefix or a shorter one."));
}

/* Returns the feeds that LATEST or an MVCC snapshot shows, in the order of their prefixes. */
List *
feed_catalog_all(Snapshot snapshot)
{
	List *feeds = NIL;
	RowScan rows;

	rows_begin(&rows, INDEX_FEEDS_PREFIX, snapshot, 0, NULL);
	while (rows_next(&rows, ForwardScanDirection))
		feeds = add_current(feeds, &rows);
	rows_end(&rows);
	return feeds;
}

/*
 * Returns the feeds that exist or are being created, in the order of their
 * prefixes.  These can overlap.  Unlike a dirty scan, this misses no row that is
 * being updated.
 */
List *
feed_catalog_all_with_open(void)
{
	Snapshot snapshot = rows_register_latest();
	List *feeds = NIL;
	RowScan rows;

	rows_begin_unvacuumed(&rows, INDEX_FEEDS_PREFIX, 0, NULL);
	while (rows_next_or_unseen(&rows, snapshot) != FATE_OTHER)
		feeds = add_current(feeds, &rows);
	rows_end(&rows);
	UnregisterSnapshot(snapshot);
	return feeds;
}

/*
 * Locks the latest version of a feed's row until commit, and reads it.  Returns
 * false if there is none or, without "wait", if another transaction has it.
 */
bool
feed_catalog_lock(int64 id, bool wait, Feed *feed)
{
	RowLockResult result = ROW_CHANGED;

	table_close(tables_open(TABLE_FEEDS, RowExclusiveLock), NoLock);
	while (result == ROW_CHANGED && feed_catalog_find_id(id, LATEST, feed))
		result = rows_lock(TABLE_FEEDS, &feed->tid, wait);
	return result == ROW_LOCKED;
}

/* Inserts the feed's row, or updates one that the caller has locked or inserted. */
void
feed_catalog_store(Feed *feed)
{
	Datum values[FEEDS_COLUMNS] = {
		[FEEDS_ID] = Int64GetDatum(feed->id),
		[FEEDS_START_SEQ] = Int64GetDatum(feed->start_seq),
		[FEEDS_HISTORY_END] = Int64GetDatum(feed->history_end),
		[FEEDS_HORIZON] = Int64GetDatum(feed->horizon),
		[FEEDS_SWEPT_SEQ] = Int64GetDatum(feed->swept_seq),
		[FEEDS_SWEPT_LINKS] = Int64GetDatum(feed->swept_links),
		[FEEDS_REMOVALS] = Int64GetDatum(feed->removals),
		[FEEDS_KEEP] = PointerGetDatum(&feed->keep),
		[FEEDS_BUILDING] = BoolGetDatum(feed->building),
		[FEEDS_PREFIX] = CStringGetTextDatum(feed->prefix),
		[FEEDS_SWEEP_AT] = TimestampTzGetDatum(feed->sweep_at),
	};
	const bool nulls[FEEDS_COLUMNS] = {[FEEDS_SWEEP_AT] = feed->sweep_at == NEVER};

	if (ItemPointerIsValid(&feed->tid))
		rows_update(TABLE_FEEDS, values, nulls, &feed->tid);
	else
		rows_insert(TABLE_FEEDS, values, nulls, &feed->tid);
}
