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

/* One heap_multi_insert() takes a few pages' worth of rows, in bounded memory. */
#define MAX_GROUP_ROWS 256
#define MAX_GROUP_BYTES (256 * 1024)

/*
 * Payloads of this size are compressed before the append lock is taken.
 * Smaller ones are left to TOAST.  So are those whose first bytes do not
 * compress: TOAST would try again, which doubles the cost of a failure.
 */
#define COMPRESS_AHEAD_BYTES 4096
#define SAMPLE_BYTES 1024

/* Steps through the entries of an array of NewEntries, numbering them. */
typedef struct InsertCursor
{
	int64 stream_id;
	int64 seq;
	TimestampTz now;
	const NewEntries *call;
	int n; /* the entry's index within *call */
} InsertCursor;

/*
 * Open the table, before any append lock is taken.  The list of indexes holds
 * until insert_end(), since an index that is being built concurrently waits for
 * our transaction.
 */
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
	MemoryContext old_context;

	if (inserter->key_index != NULL)
		return;
	old_context = MemoryContextSwitchTo(inserter->context);
	inserter->key_index = tables_open_index(INDEX_ENTRIES_KEY, RowExclusiveLock);
	inserter->key_scan = compat_index_beginscan(inserter->table, inserter->key_index, SnapshotAny, 2);
	MemoryContextSwitchTo(old_context);
}

/*
 * Does the key index have any entry for this key, even a dead one?  Usually it
 * has none, and that is far cheaper to tell than whose the key is.
 */
bool
insert_key_is_indexed(Inserter *inserter, int64 stream_id, const char *key)
{
	bool found = false;
	ScanKeyData keys[2];
	MemoryContext old_context;

	open_key_index(inserter);
	key_int64(&keys[0], 1, BTEqualStrategyNumber, stream_id);
	key_text(&keys[1], 2, BTEqualStrategyNumber, key);

	/* A scan that has run to its end keeps no page pinned. */
	old_context = MemoryContextSwitchTo(inserter->context);
	index_rescan(inserter->key_scan, keys, 2, NULL, 0);
	while (index_getnext_tid(inserter->key_scan, ForwardScanDirection) != NULL)
		found = true;
	MemoryContextSwitchTo(old_context);
	return found;
}

/* Compress a payload, or return a null pointer if that is not worth it. */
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

/*
 * Return the payloads, with those compressed that TOAST would otherwise
 * compress under the append lock.  The array in "entries" is not changed.
 */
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
advance(InsertCursor *cursor)
{
	cursor->seq++;
	if (++cursor->n == cursor->call->count)
	{
		cursor->call++;
		cursor->n = 0;
	}
}

/*
 * The key goes with a call's last entry, which has the seq that a retry
 * returns, and is trimmed last.
 */
static bool
carries_key(const InsertCursor *cursor)
{
	return cursor->call->key != NULL && cursor->n == cursor->call->count - 1;
}

static HeapTuple
form_entry(const Inserter *inserter, const InsertCursor *cursor)
{
	const NewEntries *call = cursor->call;
	Datum values[ENTRIES_COLUMNS] = {
		[ENTRIES_STREAM_ID] = Int64GetDatum(cursor->stream_id),
		[ENTRIES_SEQ] = Int64GetDatum(cursor->seq),
		[ENTRIES_CREATED_AT] = TimestampTzGetDatum(cursor->now),
	};
	bool nulls[ENTRIES_COLUMNS];

	memset(nulls, true, sizeof(nulls));
	nulls[ENTRIES_STREAM_ID] = nulls[ENTRIES_SEQ] = nulls[ENTRIES_CREATED_AT] = false;
	if (call->values != NULL)
	{
		values[call->column] = call->values[cursor->n];
		nulls[call->column] = false;
	}
	if (carries_key(cursor))
	{
		values[ENTRIES_KEY] = CStringGetTextDatum(call->key);
		values[ENTRIES_BATCH_SIZE] = Int32GetDatum(call->count);
		nulls[ENTRIES_KEY] = nulls[ENTRIES_BATCH_SIZE] = false;
	}
	return heap_form_tuple(RelationGetDescr(inserter->table), values, nulls);
}

/* Insert into one of our two indexes.  btinsert() does not use its IndexInfo. */
static void
index_pair(Relation index, Relation table, int64 stream_id, Datum second, ItemPointer tid, IndexUniqueCheck check)
{
	Datum values[2] = {Int64GetDatum(stream_id), second};
	bool nulls[2] = {false, false};

	index_insert(index, values, nulls, tid, table, check, false, NULL);
}

/*
 * Index one entry.  The append lock makes seq and key unique.  We have the
 * index check a call's first seq and its key all the same, which turns rows
 * written behind our back into an error.
 */
static void
index_entry(Inserter *inserter, const InsertCursor *cursor, ItemPointer tid)
{
	index_pair(inserter->seq_index, inserter->table, cursor->stream_id, Int64GetDatum(cursor->seq), tid,
			   cursor->n == 0 ? UNIQUE_CHECK_YES : UNIQUE_CHECK_NO);
	if (carries_key(cursor))
	{
		open_key_index(inserter);
		index_pair(inserter->key_index, inserter->table, cursor->stream_id,
				   CStringGetTextDatum(cursor->call->key), tid, UNIQUE_CHECK_YES);
	}
}

/*
 * Insert as many entries as one heap_multi_insert() takes, put their places in
 * "tids", and advance *cursor.
 */
static void
insert_group(Inserter *inserter, InsertCursor *cursor, const NewEntries *end, ItemPointer tids)
{
	/* A copy is not reference-counted, so the slots need only be freed. */
	TupleDesc desc = CreateTupleDescCopy(RelationGetDescr(inserter->table));
	TupleTableSlot *slots[MAX_GROUP_ROWS];
	InsertCursor indexed = *cursor;
	Size bytes = 0;
	int count = 0;

	for (; cursor->call < end && count < MAX_GROUP_ROWS && bytes < MAX_GROUP_BYTES; advance(cursor))
	{
		HeapTuple tuple = form_entry(inserter, cursor);

		bytes += tuple->t_len;
		slots[count++] = ExecStoreHeapTuple(tuple, MakeSingleTupleTableSlot(desc, &TTSOpsHeapTuple), true);
	}
	heap_multi_insert(inserter->table, slots, count, GetCurrentCommandId(true), 0, NULL);
	for (int i = 0; i < count; i++)
		tids[i] = slots[i]->tts_tid;

	if (inserter->other_indexes)
		rows_index(inserter->table, slots, count, UPDATE_ALL_INDEXES);
	else
		for (int i = 0; i < count; i++, advance(&indexed))
			index_entry(inserter, &indexed, &slots[i]->tts_tid);
}

/*
 * Insert the entries of some calls, numbered from first_seq on, and put their
 * places in "tids".  No call is empty.  The caller holds the stream's append lock.
 */
void
insert_entries(Inserter *inserter, int64 stream_id, int64 first_seq, TimestampTz now,
			   const NewEntries *calls, int ncalls, ItemPointer tids)
{
	InsertCursor cursor = {stream_id, first_seq, now, calls, 0};
	MemoryContext scratch;
	MemoryContext old_context;

	if (ncalls == 1 && calls->count == 1 && !inserter->other_indexes)
	{
		HeapTuple tuple = form_entry(inserter, &cursor);

		heap_insert(inserter->table, tuple, GetCurrentCommandId(true), 0, NULL);
		index_entry(inserter, &cursor, &tuple->t_self);
		*tids = tuple->t_self;
		return;
	}

	scratch = AllocSetContextCreate(CurrentMemoryContext, "streams batch", ALLOCSET_DEFAULT_SIZES);
	old_context = MemoryContextSwitchTo(scratch);
	while (cursor.call < calls + ncalls)
	{
		CHECK_FOR_INTERRUPTS();
		insert_group(inserter, &cursor, calls + ncalls, &tids[cursor.seq - first_seq]);
		MemoryContextReset(scratch);
	}
	MemoryContextSwitchTo(old_context);
	MemoryContextDelete(scratch);
}
