/*
 * feed_guards.c
 *	  What SQL may do to feeds, beside the rules of src/guard.
 *
 * An entry that SQL inserts has no link, and a link that it inserts may lie where
 * readers have passed.  So both are refused, except in a restore, which loads the
 * two in any order.  A restore of feeds begins when one of their tables is loaded
 * into a database that has no feed, and lasts while the retention gate is closed.
 * The gate alone would not do: inserting any stream by hand closes it.
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "feed/feed_changes.h"
#include "feed/feed_counter.h"
#include "feed/feed_guards.h"
#include "feed/feed_lifecycle.h"
#include "feed/feed_list.h"
#include "shmem/databases.h"
#include "stream/append_lock.h"
#include "stream/entries.h"
#include "stream/retention_gate.h"
#include "xact/transaction.h"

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

/* The callback before an INSERT or COPY.  While the gate is open, only a dump can begin a restore. */
void
feed_guards_loading(TableId table)
{
	LOCKTAG id_lock;

	if (!is_table_of_feeds(table) || (retention_gate_is_open() && !retention_gate_begin_restore()) || feed_catalog_all_with_open() != NIL)
		return;
	id_lock_acquire(&id_lock);
	if (retention_gate_is_open())
		retention_gate_close();
	if (shmem_is_preloaded())
		set_restoring(true);
	brief_lock_release(&id_lock);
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

/* Returns the name of the stream to which a row of the catalog or of the entries gives entries, or NULL. */
static const char *
stream_given_entries(TableId table, TupleTableSlot *row)
{
	Stream stream;

	slot_getallattrs(row);
	if (table == TABLE_ENTRIES)
		return catalog_find_id(DatumGetInt64(row->tts_values[ENTRIES_STREAM_ID]), LATEST, &stream) ? stream.name : NULL;
	if (row->tts_isnull[CATALOG_NAME] || !has_entries(DatumGetInt64(row->tts_values[CATALOG_ID])))
		return NULL;
	return TextDatumGetCString(row->tts_values[CATALOG_NAME]);
}

/* The callback for each row that SQL has inserted. */
void
feed_guards_row_loaded(TableId table, TupleTableSlot *row)
{
	const char *stream;

	if (is_table_of_feeds(table) && !is_restoring())
		ereport(ERROR,
				errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("cannot insert into a table of feeds in a database that is in use"),
				errdetail("Readers would miss entries."),
				errhint("Use the extension's functions, or restore all of its tables into a database that has no feed."));

	if (table == TABLE_FEEDS && retention_gate_met_write())
		ereport(WARNING,
				errmsg("a feed is being restored into a database that has been written to meanwhile"),
				errdetail("Entries that were appended under its prefix during the restore are not in the feed."),
				errhint("If there are any, drop the feed and create it again."));

	if ((table != TABLE_ENTRIES && table != TABLE_CATALOG) || feed_list_is_empty() || is_restoring())
		return;
	stream = stream_given_entries(table, row);
	if (stream != NULL && feed_list_covering(stream) != NIL)
		ereport(ERROR,
				errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("cannot insert entries of stream \"%s\", which a feed covers", stream),
				errdetail("The feed's readers would miss them."),
				errhint("Use stream_append, or drop the feed and create it again after the load."));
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
	if (change == ROWS_LOADED && is_table_of_feeds(table) && is_restoring() && feed_catalog_all_with_open() != NIL)
		feed_counter_note_load();
	else if (change == ROWS_DELETED && table == TABLE_LINKS)
		after_links_deleted();
	else if (change == ROWS_DELETED && shmem_is_preloaded() && table == TABLE_FEEDS)
		feed_changes_note_list();
	else if (change == ROWS_DELETED && shmem_is_preloaded() && (table == TABLE_CATALOG || table == TABLE_FEED_CHECKPOINTS))
		feed_changes_count_everywhere();
}
