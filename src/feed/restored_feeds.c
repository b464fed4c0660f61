/*
 * restored_feeds.c
 *	  Refusing to restore a feed that would lack what was appended during the restore.
 *
 * A dump has a feed's row after the entries.  An append before that row has come
 * gets no link, and the links that the dump brings do not name it either.  Appends
 * cannot be refused meanwhile, since nothing tells whether a feed is to come.  So the
 * feed's row is.  The dump's entries are told from the others by their time.
 *
 * Without shared memory no function can write, and there is nothing to do.
 */
#include "postgres.h"

#include "utils/jsonb.h"
#include "utils/memutils.h"

#include "base/names.h"
#include "feed/feed_changes.h"
#include "feed/feed_counter.h"
#include "feed/feed_list.h"
#include "feed/restore_state.h"
#include "feed/restored_feeds.h"
#include "shmem/databases.h"
#include "stream/entries.h"
#include "stream/retention_gate.h"

/* Finds the time of the first row, even an open one, in an index.  Returns false if there is none. */
static bool
first_row_time(IndexId index, int column, TimestampTz *time)
{
	SnapshotData dirty;
	RowScan rows;
	bool found;

	InitDirtySnapshot(dirty);
	rows_begin(&rows, index, &dirty, 0, NULL);
	found = rows_next(&rows, ForwardScanDirection);
	if (found)
		*time = DatumGetTimestampTz(rows.values[column]);
	rows_end(&rows);
	return found;
}

/*
 * Must be called before each load of streams, entries or a table of feeds.  One that
 * finds the gate open, or no stream, may begin a restore.  No entry was appended
 * before the oldest stream, which has the lowest id, was created.  That may already be
 * one of the dump's, but then the load that brought it has stored a later time.
 *
 * Otherwise a restore is going on.  It can count as beginning now so long as no entry
 * has come and no function has written.
 */
void
restored_feeds_note_load(void)
{
	TimestampTz since = GetCurrentTimestamp();
	TimestampTz oldest = NEVER;
	DatabaseSlot *slot;
	bool in_use;

	if (!shmem_is_preloaded() || !tables_have(TABLE_FEEDS))
		return;
	in_use = retention_gate_is_open();
	if (!first_row_time(INDEX_CATALOG_ID, CATALOG_CREATED_AT, &oldest) || in_use)
		since = Min(since, oldest);
	else if (retention_gate_met_write() || first_row_time(INDEX_ENTRIES_SEQ, ENTRIES_CREATED_AT, &oldest))
		return;

	restore_state_raise_appended_since(since);
	slot = databases_my_slot();
	registry_lock(LW_EXCLUSIVE);
	slot->feeds.began_unused = !in_use;
	registry_unlock();
}

/* Returns a stream's name, which for a deleted one is in place of its metadata, or NULL. */
static const char *
present_or_former_name(const Stream *stream)
{
	JsonbValue name;

	if (stream->name != NULL || stream->settings.metadata == (Datum) 0)
		return stream->name;
	if (!JsonbExtractScalar(&DatumGetJsonbP(stream->settings.metadata)->root, &name) || name.type != jbvString)
		return NULL;
	return pnstrdup(name.val.string.val, name.val.string.len);
}

/*
 * Has the stream an entry, even an open one, from this time on?  An append comes
 * behind the dump's entries or, if those were still to be loaded, before them.
 */
static bool
was_appended_to(const Stream *stream, TimestampTz since)
{
	LastEntry first;
	LastEntry last;

	entries_last_written(stream, stream->trimmed_seq + 1, &first);
	entries_last_written(stream, PG_INT64_MAX, &last);
	return Max(first.created_at, last.created_at) >= since;
}

/* Checks those streams under the prefix that the key finds in the index of names. */
static void
check_streams(const char *prefix, ScanKey key, TimestampTz since)
{
	MemoryContext scratch = AllocSetContextCreate(CurrentMemoryContext, "streams restored feed", ALLOCSET_DEFAULT_SIZES);
	bool beyond_prefix = false;
	RowScan rows;

	rows_begin_unvacuumed(&rows, INDEX_CATALOG_NAME, 1, key);
	while (!beyond_prefix && rows_next(&rows, ForwardScanDirection))
	{
		MemoryContext caller = MemoryContextSwitchTo(scratch);
		const char *name;
		Stream stream;

		catalog_read_row(&rows, &stream);
		name = present_or_former_name(&stream);
		if (name == NULL || !has_prefix(name, prefix))
			beyond_prefix = stream.name != NULL;
		else if (was_appended_to(&stream, since))
			ereport(ERROR,
					errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
					errmsg("cannot restore feed \"%s\" into a database that is being written to", prefix),
					errdetail("Stream \"%s\" has entries that may not be from the dump, and the feed would lack them.", name),
					errhint("Restore again while the application is stopped. Or call stream_create_feed after the restore, "
							"which gives a feed of all entries, without the old cursors and consumers."));
		MemoryContextSwitchTo(caller);
		MemoryContextReset(scratch);
	}
	rows_end(&rows);
	MemoryContextDelete(scratch);
}

/*
 * Raises 55000 if the feed whose row SQL has just inserted lacks an entry.
 *
 * As at a creation, the writers are told first.  So an entry either gets a link, with
 * a number above the dump's, or is in the index when we look.
 */
void
restored_feeds_check(const char *prefix)
{
	const FeedState *state;
	TimestampTz since;
	ScanKeyData key;
	bool unused;

	if (!shmem_is_preloaded())
		return;
	restore_state_note_loading();
	feed_counter_note_load();
	feed_changes_note_list();
	feed_list_publish();

	state = &databases_my_slot()->feeds;
	registry_lock(LW_SHARED);
	unused = state->began_unused;
	registry_unlock();
	if (unused && !retention_gate_met_write())
		return;

	since = restore_state_appended_since();
	key_text(&key, 1, BTGreaterEqualStrategyNumber, prefix);
	check_streams(prefix, &key, since);
	ScanKeyEntryInitialize(&key, SK_ISNULL | SK_SEARCHNULL, 1, InvalidStrategy, InvalidOid, InvalidOid, InvalidOid, (Datum) 0);
	check_streams(prefix, &key, since);
}
