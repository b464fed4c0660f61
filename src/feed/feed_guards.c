/*
 * feed_guards.c
 *	  What SQL may do to feeds, beside the rules of src/guard.
 *
 * An entry that SQL inserts has no link, and a link that it inserts may lie where
 * readers have passed.  So both are refused, except in a restore, which loads the
 * two in any order.  A restore of feeds begins when one of their tables is loaded
 * into a database that has no feed, and lasts while the retention gate is closed.
 * The gate alone would not do: inserting any stream by hand closes it.  And since
 * the gate stays closed after a restore, a statement is part of one only if it is
 * a dump's, or fills an empty table.  If the gate opens between two tables of feeds,
 * the load of the second closes it again.
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "feed/feed_changes.h"
#include "feed/feed_counter.h"
#include "feed/feed_guards.h"
#include "feed/feed_lifecycle.h"
#include "feed/feed_list.h"
#include "feed/restore_state.h"
#include "feed/restored_feeds.h"
#include "shmem/databases.h"
#include "stream/append_lock.h"
#include "stream/entries.h"
#include "stream/logical_copy.h"
#include "stream/retention_gate.h"
#include "xact/transaction.h"

/* Could the last INSERT or COPY that this backend began on each table be part of a restore? */
static bool may_be_restore[NUM_TABLES];

static bool
is_table_of_feeds(TableId table)
{
	return table == TABLE_FEEDS || table == TABLE_LINKS || table == TABLE_FEED_CHECKPOINTS;
}

static void
set_restoring(bool restoring)
{
	DatabaseSlot *slot = databases_my_slot();

	registry_lock(LW_EXCLUSIVE);
	slot->feeds.restoring = restoring;
	registry_unlock();
}

/* Without shared memory no function can have written since the start, and the gate alone decides. */
static bool
is_restoring(void)
{
	return (!shmem_is_preloaded() || databases_my_slot()->feeds.restoring) && !retention_gate_is_open();
}

/* Ends a restore of feeds if the gate is open.  The id lock orders this with the beginning of another. */
void
feed_guards_end_restore(void)
{
	LOCKTAG id_lock;

	if (!databases_my_slot()->feeds.restoring)
		return;
	id_lock_acquire(&id_lock);
	if (retention_gate_is_open())
		set_restoring(false);
	brief_lock_release(&id_lock);
}

static void
begin_restore(void)
{
	LOCKTAG id_lock;

	id_lock_acquire(&id_lock);
	if (retention_gate_is_open())
		retention_gate_close();
	if (shmem_is_preloaded())
		set_restoring(true);
	brief_lock_release(&id_lock);
}

/*
 * May a restore that a write or a restart has interrupted go on with this table?  While
 * it has no row, even an open one, no reader has passed any that is to come.
 */
static bool
may_resume_with(TableId table)
{
	SnapshotData dirty;

	InitDirtySnapshot(dirty);
	return restore_state_awaits(table) && rows_table_is_empty(table, &dirty);
}

/* The callback before an INSERT or COPY.  While the gate is open, only a dump can begin a restore. */
void
feed_guards_loading(TableId table)
{
	if (!is_table_of_feeds(table) && table != TABLE_CATALOG && table != TABLE_ENTRIES)
		return;
	restored_feeds_note_load();
	may_be_restore[table] = retention_gate_begin_restore() || (!retention_gate_is_open() && rows_table_is_empty(table, LATEST));
	if (!may_be_restore[table])
		return;

	if (is_table_of_feeds(table))
	{
		bool has_feeds = feed_catalog_all_with_open() != NIL;

		if (!has_feeds || may_resume_with(table))
			begin_restore();
		restore_state_note_table(table, !has_feeds);
	}
	if (is_restoring() && !feed_list_is_empty())
		restore_state_note_loading();
}

/* Has the stream an entry, even an open one? */
static bool
has_entries(int64 stream_id)
{
	RowScan rows;
	bool found;

	entries_begin_versions(&rows, stream_id, 1, PG_INT64_MAX);
	found = rows_next(&rows, ForwardScanDirection);
	rows_end(&rows);
	return found;
}

/*
 * Returns the name of a stream that a feed covers, and to which this row of the
 * catalog or of the entries gives entries; or NULL.  The two can be loaded at the
 * same time, so each looks at the other's open rows too.
 */
static const char *
covered_stream(TableId table, TupleTableSlot *row)
{
	const char *found = NULL;
	ScanKeyData key;
	RowScan rows;
	int64 id;

	slot_getallattrs(row);
	id = DatumGetInt64(row->tts_values[table == TABLE_ENTRIES ? ENTRIES_STREAM_ID : CATALOG_ID]);
	key_int64(&key, 1, BTEqualStrategyNumber, id);
	rows_begin_unvacuumed(&rows, INDEX_CATALOG_ID, 1, &key);
	while (found == NULL && rows_next(&rows, ForwardScanDirection))
		found = rows.nulls[CATALOG_NAME] ? NULL : TextDatumGetCString(rows.values[CATALOG_NAME]);
	rows_end(&rows);
	return found != NULL && feed_list_covering(found) != NIL && (table == TABLE_ENTRIES || has_entries(id)) ? found : NULL;
}

/* The callback for each row that SQL has inserted. */
void
feed_guards_row_loaded(TableId table, TupleTableSlot *row)
{
	const char *stream;

	if (is_table_of_feeds(table) && !(may_be_restore[table] && is_restoring()))
		ereport(ERROR,
				errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("cannot insert into a table of feeds in a database that is in use"),
				errdetail("Readers would miss entries."),
				errhint("Use the extension's functions, or restore all of its tables into a database that has no feed."));

	if (table == TABLE_FEEDS)
	{
		slot_getallattrs(row);
		restored_feeds_check(TextDatumGetCString(row->tts_values[FEEDS_PREFIX]));
	}

	if ((table != TABLE_ENTRIES && table != TABLE_CATALOG) || feed_list_is_empty() || (may_be_restore[table] && is_restoring()))
		return;
	stream = covered_stream(table, row);
	if (stream != NULL)
		ereport(ERROR,
				errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("cannot insert entries of stream \"%s\", which a feed covers", stream),
				errdetail("The feed's readers would miss them."),
				errhint("Use stream_append, or drop the feed and create it again after the load."));
}

/*
 * The callback for a subscription.  Its entries have links only in the publisher's
 * feeds, and only if it brings those links.  So it must not begin beside a feed of
 * this database, nor go on without the links.
 */
void
feed_guards_replicated(TableId table, TupleTableSlot *row)
{
	bool unlinked;

	if (feed_list_is_empty())
		return;
	if (row == NULL)
		unlinked = table == TABLE_FEEDS;
	else
		unlinked = (table == TABLE_ENTRIES || table == TABLE_CATALOG) && !logical_copy_covers(TABLE_LINKS) && covered_stream(table, row) != NULL;
	if (unlinked)
		ereport(ERROR,
				errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("cannot replicate streams into a database that has feeds of its own"),
				errdetail("The feeds would lack the replicated entries."),
				errhint("Call stream_drop_feed here. Publish the feeds' tables too, or create the feeds after DROP SUBSCRIPTION."));
}

static bool
has_links(const Feed *feed)
{
	ScanKeyData key;
	RowScan rows;
	bool found;

	key_int64(&key, 1, BTEqualStrategyNumber, feed->id);
	rows_begin(&rows, INDEX_LINKS, LATEST, 1, &key);
	found = rows_next(&rows, ForwardScanDirection);
	rows_end(&rows);
	return found;
}

/*
 * A feed cannot go on without its links.  Emptying the table, as test cleaners do
 * in any order, drops the feeds, and deleting only some links is refused.
 */
static void
after_links_deleted(void)
{
	ListCell *cell;

	foreach(cell, feed_catalog_all(LATEST))
	{
		const Feed *feed = lfirst(cell);

		if (has_links(feed))
			ereport(ERROR,
					errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
					errmsg("cannot delete some rows of stream_feed_links and keep others"),
					errdetail("Readers would miss entries."),
					errhint("Trim or delete the streams, or use stream_drop_feed."));
		transaction_begin_write("a change to the tables of feeds");
		if (feed_drop(feed->id))
			ereport(WARNING,
					errmsg("feed \"%s\" is dropped, since stream_feed_links was emptied", feed->prefix),
					errhint("Create it again with stream_create_feed."));
	}
}

/* The callback after a statement that has inserted or deleted rows. */
void
feed_guards_table_changed(TableId table, TableChange change)
{
	/* A dump that has no feed can be of a database that got its first one later. */
	if (change == ROWS_LOADED && (is_table_of_feeds(table) ? is_restoring() : table == TABLE_CATALOG && feed_list_is_empty()))
		feed_counter_note_load();
	else if (change == ROWS_DELETED && table == TABLE_LINKS)
		after_links_deleted();
	else if (change == ROWS_DELETED && shmem_is_preloaded() && table == TABLE_FEEDS)
		feed_changes_note_list();
	else if (change == ROWS_DELETED && shmem_is_preloaded() && (table == TABLE_CATALOG || table == TABLE_FEED_CHECKPOINTS))
		feed_changes_count_everywhere();
}
