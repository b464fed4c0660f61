/*
 * insert.c
 *	  Making the rows of stream_entries.
 */
#include "postgres.h"

#include "access/toast_internals.h"
#include "utils/builtins.h"

#include "stream/insert.h"

/*
 * Payloads of this size are compressed before the append lock is taken.
 * Smaller ones are left to TOAST.  So are those whose first bytes do not
 * compress: TOAST would try again, which doubles the cost of a failure.
 */
#define COMPRESS_AHEAD_BYTES 4096
#define SAMPLE_BYTES 1024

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
insert_compress(Relation table, const NewEntries *entries)
{
	const FormData_pg_attribute *column = TupleDescAttr(RelationGetDescr(table), entries->column);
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

/*
 * Add entry n of a call to the batch.  The key goes with a call's last entry,
 * which has the seq that a retry returns, and is trimmed last.
 */
static inline void
add_entry(RowBatch *batch, const InsertedEntries *place, int64 offset, const NewEntries *call, int n)
{
	MemoryContext caller = MemoryContextSwitchTo(batch->context);
	Datum values[ENTRIES_COLUMNS] = {
		[ENTRIES_STREAM_ID] = Int64GetDatum(place->stream_id),
		[ENTRIES_SEQ] = Int64GetDatum(place->first_seq + offset),
		[ENTRIES_CREATED_AT] = TimestampTzGetDatum(place->created_at),
	};
	bool nulls[ENTRIES_COLUMNS];

	memset(nulls, true, sizeof(nulls));
	nulls[ENTRIES_STREAM_ID] = nulls[ENTRIES_SEQ] = nulls[ENTRIES_CREATED_AT] = false;
	if (call->values != NULL)
	{
		values[call->column] = call->values[n];
		nulls[call->column] = false;
	}
	if (call->key != NULL && n == call->count - 1)
	{
		values[ENTRIES_KEY] = CStringGetTextDatum(call->key);
		values[ENTRIES_BATCH_SIZE] = Int32GetDatum(call->count);
		nulls[ENTRIES_KEY] = nulls[ENTRIES_BATCH_SIZE] = false;
	}
	MemoryContextSwitchTo(caller);
	row_batch_add(batch, values, nulls, &place->tids[offset]);
}

/*
 * Add the entries of some calls to the batch, as "place" numbers them.  The
 * caller holds the stream's append lock until the batch has been flushed.
 */
void
insert_entries(RowBatch *batch, const InsertedEntries *place, const NewEntries *calls, int ncalls)
{
	int64 offset = 0;

	for (const NewEntries *call = calls; call < calls + ncalls; call++)
		for (int n = 0; n < call->count; n++)
		{
			CHECK_FOR_INTERRUPTS();
			add_entry(batch, place, offset++, call, n);
		}
}
