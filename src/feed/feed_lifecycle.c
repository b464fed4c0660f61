/*
 * feed_lifecycle.c
 *	  stream_create_feed and stream_drop_feed.
 *
 * Both work on the latest state, at any isolation level, and neither makes an
 * append wait for its transaction.  README.md argues the races of a creation.
 */
#include "postgres.h"

#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "acl/access.h"
#include "base/arguments.h"
#include "feed/feed_changes.h"
#include "feed/feed_counter.h"
#include "feed/feed_lifecycle.h"
#include "feed/feed_list.h"
#include "feed/feed_names.h"
#include "feed/history.h"
#include "feed/history_size.h"
#include "feed/restore_state.h"
#include "shmem/databases.h"
#include "stream/append_lock.h"
#include "stream/open_entries.h"
#include "stream/retention_gate.h"
#include "xact/open_writers.h"
#include "xact/transaction.h"

/* The creator numbers a history of up to so many entries itself, in about 100 ms. */
#define SHORT_HISTORY 10000

/* The feeds that overlap a prefix. */
typedef struct Overlap
{
	const char *prefix;	   /* of one of them, or NULL */
	TransactionId changer; /* an open transaction that creates, changes or drops one */
} Overlap;

static Overlap
find_overlap(const char *prefix)
{
	Overlap overlap = {0};
	SnapshotData dirty;
	RowScan rows;

	InitDirtySnapshot(dirty);
	rows_begin_unvacuumed(&rows, INDEX_FEEDS_PREFIX, 0, NULL);
	while (!TransactionIdIsValid(overlap.changer) && rows_next(&rows, ForwardScanDirection))
	{
		const char *other = TextDatumGetCString(rows.values[FEEDS_PREFIX]);

		if (prefixes_overlap(prefix, other) && table_tuple_satisfies_snapshot(rows.table, rows.slot, &dirty))
			overlap = (Overlap){other, TransactionIdIsValid(dirty.xmin) ? dirty.xmin : dirty.xmax};
	}
	rows_end(&rows);
	return overlap;
}

/*
 * Takes the list lock, once no other transaction is changing a feed that overlaps
 * the prefix.  Returns the prefix of such a feed, or NULL.
 *
 * The first look sees rows that are open.  It can miss one whose update commits
 * meanwhile, which the second finds.
 */
static const char *
lock_list(const char *prefix, LOCKTAG *lock)
{
	for (;;)
	{
		Overlap overlap;
		ListCell *cell;

		(void) append_lock_acquire(lock, FEED_LIST_NAME, true);
		overlap = find_overlap(prefix);
		if (!TransactionIdIsValid(overlap.changer))
		{
			foreach(cell, overlap.prefix == NULL ? feed_catalog_all(LATEST) : NIL)
				if (prefixes_overlap(prefix, ((const Feed *) lfirst(cell))->prefix))
					overlap.prefix = ((const Feed *) lfirst(cell))->prefix;
			return overlap.prefix;
		}
		brief_lock_release(lock);
		XactLockTableWait(overlap.changer, NULL, NULL, XLTW_None);
		CHECK_FOR_INTERRUPTS();
	}
}

/*
 * Is lock_list(), but if no feed overlaps, also counts the history into *size, and
 * returns only once the counter can give it a range.  It waits for that without the
 * lock, and before any append knows of the feed.
 */
static const char *
lock_list_with_numbers(const char *prefix, Relation index, LOCKTAG *lock, HistorySize *size)
{
	for (;;)
	{
		const char *overlap;
		int64 numbers;

		feed_counter_prepare();
		overlap = lock_list(prefix, lock);
		if (overlap != NULL)
			return overlap;
		*size = history_size_count(prefix, index);
		numbers = history_size_now(size);
		if (feed_counter_delay(numbers) == 0)
			return NULL;
		brief_lock_release(lock);

		/* Some more, since the history may grow meanwhile. */
		feed_counter_wait(numbers + numbers / 64);
	}
}

/*
 * Inserts the feed's row, tells the writers, and draws the range for its history.
 * An entry that gets no link is in the index before they are told, so the size
 * after that bounds the history.
 *
 * A backend that happens to read the list can find the row at once.  The feed's
 * lock keeps it from linking below the range, and before all others know of the
 * feed too.
 */
static void
publish(Feed *feed, const HistorySize *size)
{
	LOCKTAG lock;
	int64 room;

	feed->id = feed_counter_draw(1);
	feed_changes_note_list();

	(void) append_lock_acquire(&lock, feed_name(feed->id), true);
	feed_catalog_store(feed);
	feed_list_publish();
	room = history_size_now(size);
	feed->start_seq = feed->horizon = feed->swept_seq = feed_counter_draw(1 + room);
	feed->history_end = feed->start_seq + room;
	brief_lock_release(&lock);
}

/* Removes the transactions that have ended from a list of WrittenStreams. */
static List *
without_ended(List *writers)
{
	ListCell *cell;

	foreach(cell, writers)
		if (open_writers_has_ended(lfirst(cell)))
			writers = foreach_delete_current(writers, cell);
	return writers;
}

/* Returns those of the writers that have an open entry in the stream of the current catalog row. */
static List *
writers_of_stream(const List *writers, const RowScan *catalog, Snapshot snapshot)
{
	int64 id = DatumGetInt64(catalog->values[CATALOG_ID]);
	bool possible = false;
	List *found = NIL;
	ListCell *blocker;
	ListCell *cell;
	Stream stream;

	foreach(cell, writers)
		possible |= open_writers_next_id(lfirst(cell), id) == id;
	if (!possible)
		return NIL;

	catalog_read_row(catalog, &stream);
	foreach(blocker, open_entries_blockers(&stream, snapshot))
		foreach(cell, writers)
			if (((const WrittenStreams *) lfirst(cell))->xid == ((const Blocker *) lfirst(blocker))->xid)
				found = lappend(found, lfirst(cell));
	return found;
}

/*
 * Returns the WrittenStreams of the transactions that have open entries under the prefix.  Shared
 * memory tells only roughly where each has appended, so this goes through the
 * streams, even those still being created, for as long as one is left in doubt.
 */
static List *
find_writers_under(const char *prefix)
{
	MemoryContext scratch = AllocSetContextCreate(CurrentMemoryContext, "streams writers", ALLOCSET_DEFAULT_SIZES);
	List *in_doubt = open_writers_before(NEVER);
	Snapshot snapshot = rows_register_latest();
	List *found = NIL;
	ScanKeyData key;
	RowScan rows;

	key_text(&key, 1, BTGreaterEqualStrategyNumber, prefix);
	rows_begin_unvacuumed(&rows, INDEX_CATALOG_NAME, 1, &key);
	while ((in_doubt = without_ended(in_doubt)) != NIL && rows_next(&rows, ForwardScanDirection))
	{
		MemoryContext caller = MemoryContextSwitchTo(scratch);
		bool under_prefix = has_prefix(TextDatumGetCString(rows.values[CATALOG_NAME]), prefix);
		List *writers = under_prefix ? writers_of_stream(in_doubt, &rows, snapshot) : NIL;
		ListCell *cell;

		MemoryContextSwitchTo(caller);
		if (!under_prefix)
			break;
		found = list_concat(found, writers);
		foreach(cell, writers)
			in_doubt = list_delete_ptr(in_doubt, lfirst(cell));
		MemoryContextReset(scratch);
	}
	rows_end(&rows);
	UnregisterSnapshot(snapshot);
	MemoryContextDelete(scratch);
	return found;
}

/* Waits for every other transaction that may have an entry without a link under the prefix. */
static void
wait_for_history(const char *prefix)
{
	ListCell *cell;

	foreach(cell, find_writers_under(prefix))
		XactLockTableWait(((const WrittenStreams *) lfirst(cell))->xid, NULL, NULL, XLTW_None);
	retention_gate_wait_for_loads();
}

/* Numbers a short history now, and leaves a long one to the worker. */
static void
begin_history(Feed *feed)
{
	History *history = history_plan(feed, SHORT_HISTORY, NULL);

	feed->building = history == NULL || !history_number(history, SHORT_HISTORY);
	if (feed->building)
	{
		/* The feed stays due while it is building, so that maintenance replaces a worker that is lost. */
		feed->sweep_at = GetCurrentTimestamp();
		feed_changes_want_history_worker();
	}
	feed_catalog_store(feed);
}

/* A feed that a function has created is not one that is being restored; see feed_guards.c. */
static void
end_restoring(void)
{
	DatabaseSlot *slot = databases_my_slot();

	registry_lock(LW_EXCLUSIVE);
	slot->feeds.restoring = false;
	registry_unlock();
	restore_state_await_nothing();
}

/* stream_create_feed(prefix, keep) */
SQL_FUNCTION(stream_create_feed)
{
	Feed feed = {.prefix = prefix_argument(fcinfo, 0), .building = true, .sweep_at = NEVER};
	const char *overlap;
	HistorySize size = {0};
	Relation index;
	LOCKTAG list_lock;

	feed.keep = interval_argument(fcinfo, 1, "keep", NULL);
	access_require(PRIVILEGE_MANAGE, feed.prefix);
	transaction_begin_write("stream_create_feed()");
	table_close(tables_open(TABLE_ENTRIES, RowShareLock), NoLock);
	index = tables_open_index(INDEX_ENTRIES_SEQ, AccessShareLock);
	table_close(tables_open(TABLE_CATALOG, AccessShareLock), NoLock);
	table_close(tables_open(TABLE_FEEDS, RowExclusiveLock), NoLock);
	feed_catalog_refuse_logical_copy();
	retention_gate_note_write();

	overlap = lock_list_with_numbers(feed.prefix, index, &list_lock, &size);
	if (overlap != NULL && !has_prefix(feed.prefix, overlap))
		ereport(ERROR,
				errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("a feed for prefix \"%s\" would cover the feed \"%s\"", feed.prefix, overlap),
				errhint("Drop the feeds under the prefix first."));
	if (overlap == NULL)
	{
		end_restoring();
		publish(&feed, &size);
	}
	brief_lock_release(&list_lock);
	index_close(index, NoLock);
	if (overlap != NULL)
		PG_RETURN_BOOL(false);

	wait_for_history(feed.prefix);

	/* A load that we have waited for may have kept the gate closed, and with it the worker out. */
	retention_gate_note_write();
	begin_history(&feed);
	PG_RETURN_BOOL(true);
}

/* Deletes a feed's row, if it still has one.  Maintenance deletes its links and checkpoints. */
bool
feed_drop(int64 id)
{
	Feed feed;

	if (!feed_catalog_lock(id, true, &feed))
		return false;
	feed_changes_note_list();
	rows_delete(TABLE_FEEDS, &feed.tid);
	feed_list_publish();
	return true;
}

/* stream_drop_feed(prefix) */
SQL_FUNCTION(stream_drop_feed)
{
	const char *prefix = prefix_argument(fcinfo, 0);
	Feed feed;

	access_require(PRIVILEGE_MANAGE, prefix);
	transaction_begin_write("stream_drop_feed()");
	retention_gate_note_write();
	while (feed_catalog_covering(prefix, LATEST, &feed) && strcmp(feed.prefix, prefix) == 0)
		if (feed_drop(feed.id))
			PG_RETURN_BOOL(true);
	PG_RETURN_BOOL(false);
}
