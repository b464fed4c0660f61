/*
 * catalog.c
 *	  Rows of stream_catalog, one for each stream.
 *
 * An append only reads a stream's row.  Whoever changes a row locks it first,
 * and that row lock comes before the stream's append lock.
 */
#include "postgres.h"

#include "access/heaptoast.h"
#include "access/relation.h"
#include "access/xact.h"
#include "access/xlog.h"
#include "utils/builtins.h"
#include "utils/datum.h"
#include "utils/jsonb.h"
#include "utils/snapmgr.h"

#include "base/intervals.h"
#include "rel/index_leaf.h"
#include "rel/quick_row.h"
#include "rel/tid_cache.h"
#include "shmem/databases.h"
#include "shmem/segment.h"
#include "stream/append_lock.h"
#include "stream/catalog.h"
#include "stream/retention_gate.h"
#include "stream/sequences.h"
#include "xact/transaction.h"

/*
 * After so many index entries for one name, asking the tail cache is cheaper
 * than going on through the index.
 */
#define STEPS_BEFORE_ASKING 8

/* Can an append give retention work to do before the stream is due? */
bool
settings_limit_entries(const StreamSettings *settings)
{
	return settings->max_entries > 0 || interval_microseconds(&settings->max_age) > 0;
}

static Interval
interval_column(const Datum *values, const bool *nulls, int column)
{
	return nulls[column] ? (Interval){0} : *DatumGetIntervalP(values[column]);
}

static void
read_columns(const Datum *values, const bool *nulls, Stream *stream)
{
	StreamSettings *settings = &stream->settings;

	stream->id = DatumGetInt64(values[CATALOG_ID]);
	stream->name = nulls[CATALOG_NAME] ? NULL : TextDatumGetCString(values[CATALOG_NAME]);
	stream->created_at = DatumGetTimestampTz(values[CATALOG_CREATED_AT]);
	stream->touched_at = DatumGetTimestampTz(values[CATALOG_TOUCHED_AT]);
	stream->trimmed_seq = DatumGetInt64(values[CATALOG_TRIMMED_SEQ]);
	stream->counted_seq = DatumGetInt64(values[CATALOG_COUNTED_SEQ]);
	stream->counted_entries = DatumGetInt64(values[CATALOG_COUNTED_ENTRIES]);
	stream->due_at = nulls[CATALOG_DUE_AT] ? NEVER : DatumGetTimestampTz(values[CATALOG_DUE_AT]);
	settings->ttl = interval_column(values, nulls, CATALOG_TTL);
	settings->max_entries = nulls[CATALOG_MAX_ENTRIES] ? 0 : DatumGetInt64(values[CATALOG_MAX_ENTRIES]);
	settings->max_age = interval_column(values, nulls, CATALOG_MAX_AGE);
	settings->idle_timeout = interval_column(values, nulls, CATALOG_IDLE_TIMEOUT);
	settings->metadata = nulls[CATALOG_METADATA] ? (Datum) 0 : datumCopy(values[CATALOG_METADATA], false, -1);
}

/* Copy the current row of a scan of stream_catalog into *stream. */
void
catalog_read_row(const RowScan *rows, Stream *stream)
{
	read_columns(rows->values, rows->nulls, stream);
	stream->tid = rows->tid;
	stream->own = rows_is_own(rows);
}

static void
form_row(const Stream *stream, Datum *values, bool *nulls)
{
	const StreamSettings *settings = &stream->settings;

	memset(nulls, false, CATALOG_COLUMNS * sizeof(bool));
	values[CATALOG_ID] = Int64GetDatum(stream->id);
	values[CATALOG_CREATED_AT] = TimestampTzGetDatum(stream->created_at);
	values[CATALOG_TOUCHED_AT] = TimestampTzGetDatum(stream->touched_at);
	values[CATALOG_TRIMMED_SEQ] = Int64GetDatum(stream->trimmed_seq);
	values[CATALOG_COUNTED_SEQ] = Int64GetDatum(stream->counted_seq);
	values[CATALOG_COUNTED_ENTRIES] = Int64GetDatum(stream->counted_entries);
	values[CATALOG_DUE_AT] = TimestampTzGetDatum(stream->due_at);
	nulls[CATALOG_DUE_AT] = stream->due_at == NEVER;
	values[CATALOG_MAX_ENTRIES] = Int64GetDatum(settings->max_entries);
	nulls[CATALOG_MAX_ENTRIES] = settings->max_entries == 0;
	values[CATALOG_TTL] = PointerGetDatum(&settings->ttl);
	nulls[CATALOG_TTL] = interval_microseconds(&settings->ttl) == 0;
	values[CATALOG_MAX_AGE] = PointerGetDatum(&settings->max_age);
	nulls[CATALOG_MAX_AGE] = interval_microseconds(&settings->max_age) == 0;
	values[CATALOG_IDLE_TIMEOUT] = PointerGetDatum(&settings->idle_timeout);
	nulls[CATALOG_IDLE_TIMEOUT] = interval_microseconds(&settings->idle_timeout) == 0;
	values[CATALOG_NAME] = stream->name == NULL ? (Datum) 0 : CStringGetTextDatum(stream->name);
	nulls[CATALOG_NAME] = stream->name == NULL;
	values[CATALOG_METADATA] = settings->metadata;
	nulls[CATALOG_METADATA] = settings->metadata == (Datum) 0;
}

/*
 * Move a scan of all versions of one stream's row to the version that the
 * snapshot shows.  Gives up if the snapshot does not show the stream's
 * creation.
 */
static RowSearch
find_named_version(RowScan *rows, Snapshot snapshot)
{
	bool created = false;

	while (rows_next(rows, BackwardScanDirection))
	{
		RowFate fate = rows_fate(rows, snapshot);

		if (fate == FATE_VISIBLE)
			return rows->nulls[CATALOG_NAME] ? SEARCH_NO_ROW : SEARCH_FOUND;
		created |= fate == FATE_OTHER && !rows_is_from_update(rows);
	}

	/* A row that was inserted before the snapshot and is not visible has been swept. */
	return created ? SEARCH_NO_ROW : SEARCH_GAVE_UP;
}

/*
 * Find the row with this name through the tail cache, with LATEST or an MVCC
 * snapshot.  Gives up if the cache cannot tell, or if the look-up has to take
 * predicate locks.  Whatever the result, the caller calls rows_end().
 *
 * Every stream is created under its name's append lock, which leaves its id in
 * the tail cache.  So a hint that is read after a snapshot was taken names the
 * last stream of that name that the snapshot can show, or a later one.  If the
 * snapshot shows that stream's creation, it also shows that all earlier ones
 * are deleted, and that one row decides.
 */
static RowSearch
find_row_by_hint(RowScan *rows, const char *name, Snapshot snapshot)
{
	Snapshot applied = snapshot == LATEST ? rows_register_latest() : snapshot;
	RowSearch result = SEARCH_GAVE_UP;
	TailHint hint = {0};
	ScanKeyData key;
	bool usable;

	usable = (snapshot == LATEST || !IsolationIsSerializable()) && shmem_is_preloaded() && tail_cache_peek(name, &hint);
	key_int64(&key, 1, BTEqualStrategyNumber, hint.stream_id);
	rows_begin_unvacuumed(rows, INDEX_CATALOG_ID, 1, &key);
	if (usable && hint_origin_is_current(&hint.origin))
		result = find_named_version(rows, applied);

	if (snapshot == LATEST)
		UnregisterSnapshot(applied);
	return result;
}

/*
 * Find the row with a name, at a cost that does not grow with the number of
 * streams that have had the name.  The caller calls rows_end().
 *
 * The index of names keeps an entry for each of those streams until vacuum may
 * remove it, which an old snapshot or the deleting transaction itself prevents.
 * Walking them all for each look-up would make deleting and creating one name
 * quadratic.
 */
static bool
find_row_by_name(RowScan *rows, ScanKey key, Snapshot snapshot)
{
	RowSearch result = tid_cache_search(rows, INDEX_CATALOG_NAME, snapshot, 1, key, STEPS_BEFORE_ASKING);

	if (result == SEARCH_GAVE_UP)
	{
		rows_end(rows);
		result = find_row_by_hint(rows, TextDatumGetCString(key->sk_argument), snapshot);
	}
	if (result != SEARCH_GAVE_UP)
		return result == SEARCH_FOUND;
	rows_end(rows);
	return tid_cache_find_row(rows, INDEX_CATALOG_NAME, snapshot, 1, key);
}

/* Read the row that a snapshot shows for a name or an id.  See catalog_find(). */
static bool
find_row(IndexId index, ScanKey key, Snapshot snapshot, Stream *stream, TransactionId *creator)
{
	RowScan rows;
	bool found;

	found = index == INDEX_CATALOG_NAME ? find_row_by_name(&rows, key, snapshot) : tid_cache_find_row(&rows, index, snapshot, 1, key);
	if (found)
		catalog_read_row(&rows, stream);
	if (creator != NULL)
		*creator = found ? InvalidTransactionId : rows.pending;
	rows_end(&rows);
	return found;
}

/*
 * Can our transaction's snapshot show rows that we have since replaced?
 *
 * Writers act on the latest state at every isolation level.  If that state is
 * newer than a REPEATABLE READ snapshot, the snapshot goes on showing the row
 * that it began with, beside or instead of the row that we wrote.  Our row is
 * the one that counts.
 */
bool
catalog_may_show_stale_rows(void)
{
	return IsolationUsesXactSnapshot() && TransactionIdIsValid(GetTopTransactionIdIfAny());
}

/* This is find_row(), but prefers a row that we wrote to a stale one. */
static bool
find_stream(IndexId index, ScanKey key, Snapshot snapshot, Stream *stream, TransactionId *creator)
{
	ScanKeyData id_key;
	Stream own;

	if (snapshot == LATEST || !catalog_may_show_stale_rows())
		return find_row(index, key, snapshot, stream, creator);

	Assert(creator == NULL);
	if (find_row(index, key, LATEST, stream, NULL) && stream->own)
		return true;
	if (!find_row(index, key, snapshot, stream, NULL))
		return false;

	/* If we deleted the stream, our row no longer has the name. */
	key_int64(&id_key, 1, BTEqualStrategyNumber, stream->id);
	return index == INDEX_CATALOG_ID || !(find_row(INDEX_CATALOG_ID, &id_key, LATEST, &own, NULL) && own.own);
}

/*
 * Find the stream with this name, with LATEST or an MVCC snapshot.
 *
 * If a LATEST look-up finds nothing, *creator is set to the transaction that is
 * creating the stream or has just done so, if any.  "creator" may be NULL.
 */
bool
catalog_find(const char *name, Snapshot snapshot, Stream *stream, TransactionId *creator)
{
	ScanKeyData key;

	key_text(&key, 1, BTEqualStrategyNumber, name);
	return find_stream(INDEX_CATALOG_NAME, &key, snapshot, stream, creator);
}

/*
 * Do what catalog_find() does with LATEST, for the holder of the name's append
 * lock.  That takes no scan if the name is not in the index at all, or leads
 * straight to a row that no other transaction is changing.
 */
bool
catalog_find_for_writer(const char *name, Stream *stream, TransactionId *creator)
{
	Relation table = tables_open(TABLE_CATALOG, AccessShareLock);
	Relation index = tables_open_index(INDEX_CATALOG_NAME, AccessShareLock);
	Datum key = CStringGetTextDatum(name);
	bool is_indexed = index_leaf_may_have(index, table, &key);
	QuickRow row;
	bool found = is_indexed && quick_row_at_or_below(index, table, &key, &row) &&
				 !TransactionIdIsValid(row.inserter) && !TransactionIdIsValid(row.deleter) &&
				 datum_image_eq(key, row.values[CATALOG_NAME], false, -1);

	*creator = InvalidTransactionId;
	if (found)
	{
		read_columns(row.values, row.nulls, stream);
		stream->tid = row.tid;
		stream->own = row.own;
	}
	else if (is_indexed)
		found = catalog_find(name, LATEST, stream, creator);
	index_close(index, AccessShareLock);
	table_close(table, AccessShareLock);
	return found;
}

/*
 * Do what catalog_find() does with an MVCC snapshot, on a scan that is kept for
 * the next name.  *scan starts as NULL; unless it still is, the caller calls
 * rows_end().
 */
bool
catalog_find_with(RowScan **scan, const char *name, Snapshot snapshot, Stream *stream)
{
	int64 steps = STEPS_BEFORE_ASKING;
	ScanKeyData key;
	RowSearch result;

	if (catalog_may_show_stale_rows())
		return catalog_find(name, snapshot, stream, NULL);

	key_text(&key, 1, BTEqualStrategyNumber, name);
	if (*scan != NULL)
		rows_rescan(*scan, 1, &key);
	else
		rows_begin(*scan = palloc(sizeof(RowScan)), INDEX_CATALOG_NAME, snapshot, 1, &key);

	result = rows_search(*scan, &steps);
	if (result == SEARCH_FOUND)
		catalog_read_row(*scan, stream);
	return result == SEARCH_GAVE_UP ? catalog_find(name, snapshot, stream, NULL) : result == SEARCH_FOUND;
}

/* Find a stream by id, even one that is deleted but not yet swept. */
bool
catalog_find_id(int64 id, Snapshot snapshot, Stream *stream)
{
	ScanKeyData key;

	key_int64(&key, 1, BTEqualStrategyNumber, id);
	return find_stream(INDEX_CATALOG_ID, &key, snapshot, stream, NULL);
}

/*
 * Is it certain that no later snapshot shows a stream with this name and id?
 *
 * On a standby the row may still be to come.  But a row is inserted under the
 * id lock, so once the sequence has a higher id, it has been replayed.  A delete
 * moves the sequence beyond its stream.
 */
bool
catalog_is_gone(const char *name, int64 id)
{
	TransactionId creator;
	ScanKeyData key;
	Stream stream;

	if (RecoveryInProgress() && id >= sequences_last_id())
		return false;

	key_int64(&key, 1, BTEqualStrategyNumber, id);
	if (find_stream(INDEX_CATALOG_ID, &key, LATEST, &stream, &creator))
		return stream.name == NULL || strcmp(stream.name, name) != 0;
	return !TransactionIdIsValid(creator);
}

/*
 * Lock the latest version of a stream's row until commit, and read it.  Returns
 * false if the name has no stream, or one with another id.  This can wait for a
 * transaction, so the caller must hold no append lock.
 */
bool
catalog_lock(const char *name, int64 id, Stream *stream)
{
	table_close(tables_open(TABLE_CATALOG, RowExclusiveLock), NoLock);
	retention_gate_note_write();

	do
	{
		if (!catalog_find(name, LATEST, stream, NULL) || !stream_id_matches(id, stream->id))
			return false;
		if (!stream->own)
			databases_give_way_to_retention(stream->id);
	} while (rows_lock(TABLE_CATALOG, &stream->tid, true) != ROW_LOCKED);
	return true;
}

/*
 * Lock and read a stream's row without waiting.  ROW_CHANGED means that there
 * is no such row any more.
 */
RowLockResult
catalog_try_lock(int64 id, Stream *stream)
{
	RowLockResult result = ROW_CHANGED;

	table_close(tables_open(TABLE_CATALOG, RowExclusiveLock), NoLock);
	while (result == ROW_CHANGED && catalog_find_id(id, LATEST, stream))
		result = rows_lock(TABLE_CATALOG, &stream->tid, false);
	return result;
}

/*
 * When does a new stream's ttl or idle_timeout first run out?  For max_entries
 * and max_age, appends ask for a recheck instead.
 */
static TimestampTz
first_due(const StreamSettings *settings, TimestampTz now)
{
	int64 ttl = interval_microseconds(&settings->ttl);
	int64 idle_timeout = interval_microseconds(&settings->idle_timeout);

	return Min(ttl > 0 ? now + ttl : NEVER, idle_timeout > 0 ? now + idle_timeout : NEVER);
}

/*
 * Insert the row of a new stream.  The caller holds the name's append lock, and
 * has found the name free after taking its hint.  It calls sequences_record_ids()
 * afterwards.
 *
 * For a name that was in use before, the index's own uniqueness check would
 * visit the rows of all its former streams.  Only SQL can have taken the name
 * without the append lock, and that voids the hint, so the check is made only
 * then.
 */
void
catalog_create(const char *name, const StreamSettings *settings, const TailHint *hint, Stream *stream)
{
	bool reused = hint->stream_id != ANY_STREAM_ID;
	TimestampTz now = GetCurrentTimestamp();
	Datum values[CATALOG_COLUMNS];
	bool nulls[CATALOG_COLUMNS];
	RowWriter writer;
	int64 id_in_use;
	LOCKTAG id_lock;
	Relation ids;

	/* Opening a relation can wait, so that comes before the id lock. */
	Assert(append_lock_is_held(name));
	row_writer_open(&writer, TABLE_CATALOG);
	(void) row_writer_index(&writer, INDEX_CATALOG_ID);
	(void) row_writer_index(&writer, INDEX_CATALOG_NAME);
	id_in_use = sequences_id_in_use();
	ids = sequences_open_ids();
	*stream = (Stream){
		.name = name,
		.created_at = now,
		.touched_at = now,
		.due_at = first_due(settings, now),
		.settings = *settings,
		.own = true,
	};

	/* Metadata that could go to TOAST is not stored under the id lock. */
	if (settings->metadata != (Datum) 0 && VARSIZE_ANY(DatumGetPointer(settings->metadata)) > TOAST_TUPLE_THRESHOLD / 2)
		stream->settings.metadata = (Datum) 0;
	id_lock_acquire_shared(&id_lock);
	stream->id = sequences_next_id(ids, id_in_use);
	form_row(stream, values, nulls);
	row_writer_insert(&writer, reused ? INDEX_CATALOG_NAME : NUM_INDEXES, values, nulls, &stream->tid);
	id_lock_release_shared(&id_lock);
	relation_close(ids, NoLock);
	if (reused && !hint_origin_is_current(&hint->origin))
		rows_check_unique(INDEX_CATALOG_NAME, values, nulls, &stream->tid);

	if (stream->settings.metadata != settings->metadata)
	{
		stream->settings.metadata = settings->metadata;
		catalog_update(stream);
	}

	row_writer_close(&writer);
	transaction_schedule_retention(stream->due_at);
}

/* Store *stream.  The caller has locked the row, or has inserted it. */
void
catalog_update(Stream *stream)
{
	Datum values[CATALOG_COLUMNS];
	bool nulls[CATALOG_COLUMNS];

	form_row(stream, values, nulls);
	rows_update(TABLE_CATALOG, values, nulls, &stream->tid);
	transaction_schedule_retention(stream->due_at);
}

static Datum
name_as_jsonb(const char *name)
{
	JsonbValue value = {.type = jbvString, .val.string = {(int) strlen(name), unconstify(char *, name)}};

	return JsonbPGetDatum(JsonbValueToJsonb(&value));
}

/*
 * Return pointers to the ids of the streams that had this name, and are deleted
 * but not swept yet.
 */
List *
catalog_find_deleted(const char *name)
{
	List *ids = NIL;
	ScanKeyData key;
	RowScan rows;

	key_text(&key, 1, BTEqualStrategyNumber, DatumGetCString(DirectFunctionCall1(jsonb_out, name_as_jsonb(name))));
	rows_begin(&rows, INDEX_CATALOG_DELETED, LATEST, 1, &key);
	while (rows_next(&rows, ForwardScanDirection))
	{
		int64 id = DatumGetInt64(rows.values[CATALOG_ID]);

		ids = lappend(ids, memcpy(palloc(sizeof(id)), &id, sizeof(id)));
	}
	rows_end(&rows);
	return ids;
}

/*
 * Free a stream's name, and leave its row for retention to sweep.  The caller
 * has locked the row, and has appended the tombstone.
 *
 * The name takes the place of the metadata, so that stream_erase can find the
 * entries until they are swept.
 */
void
catalog_mark_deleted(Stream *stream)
{
	Datum former_name = stream->name != NULL ? name_as_jsonb(stream->name) : stream->settings.metadata;

	/* Using up an id lets catalog_is_gone() decide on a standby. */
	sequences_skip_id(stream->id + 1);

	stream->name = NULL;
	stream->settings = (StreamSettings){.metadata = former_name};
	stream->due_at = GetCurrentTimestamp();
	catalog_update(stream);
}
