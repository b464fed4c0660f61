/*
 * insert.c
 *	  Inserting rows into stream_entries.
 *
 * This is the hot path, and most of it runs under the stream's append lock.  So
 * it calls the heap and our two indexes directly, and sets up the executor's
 * index machinery only if the table has others.
 */
#include "postgres.h"

#include "access/toast_internals.h"
#include "access/xact.h"
#include "utils/builtins.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "rel/rows.h"
#include "stream/insert.h"

/* Rows per heap_multi_insert(): a few pages' worth, and bounded memory. */
#define MAX_GROUP_ROWS 256
#define MAX_GROUP_BYTES (256 * 1024)

/*
 * Smaller payloads are left to TOAST.  So are those whose sample does not
 * compress: TOAST would try again, which doubles the cost of a failure.
 */
#define COMPRESS_AHEAD_BYTES 4096
#define SAMPLE_BYTES 1024

typedef struct Row
{
	Datum values[ENTRIES_COLUMNS];
	bool nulls[ENTRIES_COLUMNS];
} Row;

/* Steps through the entries of some calls, which get consecutive numbers. */
typedef struct Position
{
	int64 stream_id;
	int64 seq;
	TimestampTz now;
	const NewEntries *call;
	int n; /* in that call */
} Position;

/* Does what need not happen under the append lock. */
void
insert_begin(Inserter *inserter)
{
	inserter->table = tables_open(TABLE_ENTRIES, RowExclusiveLock);
	inserter->seq_index = tables_open_index(INDEX_ENTRIES_SEQ, RowExclusiveLock);
	inserter->other_indexes = tables_has_other_indexes(TABLE_ENTRIES);
	inserter->context = CurrentMemoryContext;
	inserter->key_index = NULL;
	inserter->key_scan = NULL;
}

void
insert_end(Inserter *inserter)
{
	if (inserter->key_index != NULL)
	{
		index_endscan(inserter->key_scan);
		index_close(inserter->key_index, NoLock);
	}
	index_close(inserter->seq_index, NoLock);
	table_close(inserter->table, NoLock);
}

static void
open_key_index(Inserter *inserter)
{
	MemoryContext caller;

	if (inserter->key_index != NULL)
		return;
	caller = MemoryContextSwitchTo(inserter->context);
	inserter->key_index = tables_open_index(INDEX_ENTRIES_KEY, RowExclusiveLock);
	inserter->key_scan = compat_index_beginscan(inserter->table, inserter->key_index, SnapshotAny, 2);
	MemoryContextSwitchTo(caller);
}

/*
 * Has the index no entry at all for this key, not even a dead one?  That is the
 * usual case, and far cheaper to tell than whose the key is.
 */
bool
insert_key_is_unheard_of(Inserter *inserter, int64 stream_id, const char *key)
{
	bool unheard_of = true;
	ScanKeyData keys[2];
	MemoryContext caller;

	open_key_index(inserter);
	key_int64(&keys[0], 1, BTEqualStrategyNumber, stream_id);
	key_text(&keys[1], 2, BTEqualStrategyNumber, key);

	/* A scan that has run to its end keeps no page pinned. */
	caller = MemoryContextSwitchTo(inserter->context);
	index_rescan(inserter->key_scan, keys, 2, NULL, 0);
	while (index_getnext_tid(inserter->key_scan, ForwardScanDirection) != NULL)
		unheard_of = false;
	MemoryContextSwitchTo(caller);
	return unheard_of;
}

/* Returns a null pointer if it is not worth it. */
static Datum
compress_payload(Datum payload, char method)
{
	const struct varlena *value = (struct varlena *) DatumGetPointer(payload);
	text *sample;
	Datum compressed;

	if (VARSIZE_ANY_EXHDR(value) < COMPRESS_AHEAD_BYTES)
		return PointerGetDatum(NULL);

	CHECK_FOR_INTERRUPTS();
	sample = cstring_to_text_with_len(VARDATA_ANY(value), SAMPLE_BYTES);
	compressed = toast_compress_datum(PointerGetDatum(sample), method);
	pfree(sample);
	if (DatumGetPointer(compressed) == NULL)
		return compressed;

	pfree(DatumGetPointer(compressed));
	return toast_compress_datum(payload, method);
}

/* The payloads, compressed where TOAST would else do it under the append lock. */
const Datum *
insert_compress(const Inserter *inserter, const NewEntries *entries)
{
	const FormData_pg_attribute *column = TupleDescAttr(RelationGetDescr(inserter->table), entries->column);
	Datum *result = NULL;

	if (column->attstorage != TYPSTORAGE_EXTENDED && column->attstorage != TYPSTORAGE_MAIN)
		return entries->values;

	for (int i = 0; i < entries->count; i++)
	{
		Datum compressed = compress_payload(entries->values[i], column->attcompression);

		if (DatumGetPointer(compressed) == NULL)
			continue;

		if (result == NULL)
			result = memcpy(palloc(entries->count * sizeof(Datum)), entries->values, entries->count * sizeof(Datum));
		result[i] = compressed;
	}
	return result != NULL ? result : entries->values;
}

static void
set_column(Row *row, int column, Datum value)
{
	row->values[column] = value;
	row->nulls[column] = false;
}

static void
advance(Position *position)
{
	position->seq++;
	if (++position->n == position->call->count)
	{
		position->call++;
		position->n = 0;
	}
}

/* A call's last entry has the seq that a retry returns, and is trimmed last. */
static bool
carries_key(const Position *position)
{
	return position->call->key != NULL && position->n == position->call->count - 1;
}

static HeapTuple
form_entry(const Inserter *inserter, const Position *position)
{
	const NewEntries *call = position->call;
	Row row = {0};

	memset(row.nulls, true, sizeof(row.nulls));
	set_column(&row, ENTRIES_STREAM_ID, Int64GetDatum(position->stream_id));
	set_column(&row, ENTRIES_SEQ, Int64GetDatum(position->seq));
	set_column(&row, ENTRIES_CREATED_AT, TimestampTzGetDatum(position->now));
	if (call->values != NULL)
		set_column(&row, call->column, call->values[position->n]);
	if (carries_key(position))
	{
		set_column(&row, ENTRIES_KEY, CStringGetTextDatum(call->key));
		set_column(&row, ENTRIES_BATCH_SIZE, Int32GetDatum(call->count));
	}
	return heap_form_tuple(RelationGetDescr(inserter->table), row.values, row.nulls);
}

/* btinsert() does not look at its IndexInfo. */
static void
index_pair(Relation index, Relation table, int64 stream_id, Datum second, ItemPointer tid, IndexUniqueCheck check)
{
	Datum values[2] = {Int64GetDatum(stream_id), second};
	bool nulls[2] = {false, false};

	index_insert(index, values, nulls, tid, table, check, false, NULL);
}

/*
 * The append lock makes seq and key unique.  Checking a call's first seq and its
 * key all the same turns rows written behind our back into an error.
 */
static void
index_entry(Inserter *inserter, const Position *position, ItemPointer tid)
{
	index_pair(inserter->seq_index, inserter->table, position->stream_id, Int64GetDatum(position->seq), tid,
			   position->n == 0 ? UNIQUE_CHECK_YES : UNIQUE_CHECK_NO);
	if (carries_key(position))
	{
		open_key_index(inserter);
		index_pair(inserter->key_index, inserter->table, position->stream_id,
				   CStringGetTextDatum(position->call->key), tid, UNIQUE_CHECK_YES);
	}
}

/* Inserts some of the entries from *position on, and moves it past them. */
static void
insert_group(Inserter *inserter, Position *position, const NewEntries *end)
{
	/* A copy is not reference-counted, so the slots need only be freed. */
	TupleDesc desc = CreateTupleDescCopy(RelationGetDescr(inserter->table));
	TupleTableSlot *slots[MAX_GROUP_ROWS];
	Position indexed = *position;
	Size bytes = 0;
	int count = 0;

	for (; position->call < end && count < MAX_GROUP_ROWS && bytes < MAX_GROUP_BYTES; advance(position))
	{
		HeapTuple tuple = form_entry(inserter, position);

		bytes += tuple->t_len;
		slots[count++] = ExecStoreHeapTuple(tuple, MakeSingleTupleTableSlot(desc, &TTSOpsHeapTuple), true);
	}
	heap_multi_insert(inserter->table, slots, count, GetCurrentCommandId(true), 0, NULL);

	if (inserter->other_indexes)
		rows_index(inserter->table, slots, count, UPDATE_ALL_INDEXES);
	else
		for (int i = 0; i < count; i++, advance(&indexed))
			index_entry(inserter, &indexed, &slots[i]->tts_tid);
}

/* The caller holds the stream's append lock.  No call is empty. */
void
insert_entries(Inserter *inserter, int64 stream_id, int64 first_seq, TimestampTz now,
			   const NewEntries *calls, int ncalls)
{
	Position position = {stream_id, first_seq, now, calls, 0};
	MemoryContext scratch;
	MemoryContext caller;

	if (ncalls == 1 && calls->count == 1 && !inserter->other_indexes)
	{
		HeapTuple tuple = form_entry(inserter, &position);

		heap_insert(inserter->table, tuple, GetCurrentCommandId(true), 0, NULL);
		index_entry(inserter, &position, &tuple->t_self);
		return;
	}

	scratch = AllocSetContextCreate(CurrentMemoryContext, "streams batch", ALLOCSET_DEFAULT_SIZES);
	caller = MemoryContextSwitchTo(scratch);
	while (position.call < calls + ncalls)
	{
		CHECK_FOR_INTERRUPTS();
		insert_group(inserter, &position, calls + ncalls);
		MemoryContextReset(scratch);
	}
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(scratch);
}
