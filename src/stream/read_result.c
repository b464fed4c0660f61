/*
 * read_result.c
 *	  The rows that the reading functions return.
 */
#include "postgres.h"

#include "access/detoast.h"
#include "utils/builtins.h"

#include "base/result_set.h"
#include "stream/logical_copy.h"
#include "stream/read_result.h"

/*
 * The columns from RESULT_ERROR on are the batch reads'.  stream_claim has
 * others in their place.
 */
enum
{
	RESULT_STREAM,
	RESULT_SEQ,
	RESULT_DATA,
	RESULT_BYTES,
	RESULT_END_STATUS,
	RESULT_CREATED_AT,
	RESULT_STREAM_ID,
	RESULT_ERROR,
	RESULT_ELEMENT,
	RESULT_OWED,
	RESULT_COLUMNS = RESULT_ERROR + MAX_EXTRA_COLUMNS
};

/* Sets up the function's tuplestore. */
void
read_result_begin(ReadResult *result, FunctionCallInfo fcinfo, int64 max_entries)
{
	*result = (ReadResult){.set = result_set_begin(fcinfo, RESULT_COLUMNS), .max_entries = max_entries};
}

/* Adds a row of RESULT_COLUMNS values, behind the result's leading column if it has one. */
static inline void
put_row(ReadResult *result, Datum *values, bool *nulls)
{
	if (result->leading != (Datum) 0)
	{
		memmove(values + 1, values, (RESULT_COLUMNS - 1) * sizeof(Datum));
		memmove(nulls + 1, nulls, (RESULT_COLUMNS - 1) * sizeof(bool));
		values[0] = result->leading;
		nulls[0] = false;
	}
	tuplestore_putvalues(result->set->setResult, result->set->setDesc, values, nulls);
	result->rows++;
}

/*
 * Adds the scan's current entry.  "extra" is NULL, or has the columns that
 * follow those of stream_read.
 *
 * An out-of-line value is fetched now, since the table's lock is gone when the
 * caller gets to it.  It stays compressed.
 */
void
read_result_add_entry(ReadResult *result, Datum name, const EntryScan *scan, const Datum *extra)
{
	const RowScan *rows = &scan->rows;
	bool binary = rows->nulls[ENTRIES_DATA] && !rows->nulls[ENTRIES_BYTES];
	int source = binary ? ENTRIES_BYTES : ENTRIES_DATA;
	int target = binary ? RESULT_BYTES : RESULT_DATA;
	struct varlena *fetched = NULL;
	bool nulls[RESULT_COLUMNS] = {
		[RESULT_DATA] = true,
		[RESULT_BYTES] = true,
		[RESULT_END_STATUS] = true,
		[RESULT_ERROR] = extra == NULL,
	};
	Datum values[RESULT_COLUMNS] = {
		[RESULT_STREAM] = name,
		[RESULT_SEQ] = rows->values[ENTRIES_SEQ],
		[RESULT_CREATED_AT] = rows->values[ENTRIES_CREATED_AT],
		[RESULT_STREAM_ID] = rows->values[ENTRIES_STREAM_ID],
		[RESULT_ELEMENT] = Int64GetDatum(result->element),
	};

	if (extra != NULL)
		memcpy(&values[RESULT_ERROR], extra, MAX_EXTRA_COLUMNS * sizeof(Datum));
	if (scan->kind == ENTRY_END)
	{
		source = ENTRIES_END_STATUS;
		target = RESULT_END_STATUS;
	}

	/* A payload that was set to NULL by hand reads as empty text. */
	if (rows->nulls[source])
		fetched = cstring_to_text("");
	else if (VARATT_IS_EXTERNAL(DatumGetPointer(rows->values[source])))
		fetched = detoast_external_attr((struct varlena *) DatumGetPointer(rows->values[source]));
	values[target] = fetched != NULL ? PointerGetDatum(fetched) : rows->values[source];
	nulls[target] = false;

	result->bytes += (int64) toast_raw_datum_size(values[target]) - VARHDRSZ;
	put_row(result, values, nulls);
	if (fetched != NULL)
		pfree(fetched);
}

/*
 * Adds the scan's current entry, and more until there are max_entries of them,
 * the result holds max_bytes, or a logical copy has a gap.  Returns the last seq
 * added.
 */
int64
read_result_add_entries(ReadResult *result, const Stream *stream, EntryScan *scan, int64 max_bytes)
{
	Datum name = CStringGetTextDatum(stream->name);
	int64 count = 0;
	int64 last;

	do
	{
		read_result_add_entry(result, name, scan, NULL);
		last = scan->seq;
	} while (++count < result->max_entries && result->bytes < max_bytes && entries_next(scan) &&
			 !logical_copy_crossed_gap(scan, last));
	return last;
}

/* Adds a row that says where an entry was, and has no payload or status. */
void
read_result_add_absent(ReadResult *result, Datum name, int64 seq, TimestampTz created_at, int64 stream_id, const Datum *extra)
{
	bool nulls[RESULT_COLUMNS] = {[RESULT_DATA] = true, [RESULT_BYTES] = true, [RESULT_END_STATUS] = true};
	Datum values[RESULT_COLUMNS] = {
		[RESULT_STREAM] = name,
		[RESULT_SEQ] = Int64GetDatum(seq),
		[RESULT_CREATED_AT] = TimestampTzGetDatum(created_at),
		[RESULT_STREAM_ID] = Int64GetDatum(stream_id),
	};

	memcpy(&values[RESULT_ERROR], extra, MAX_EXTRA_COLUMNS * sizeof(Datum));
	put_row(result, values, nulls);
}

/* Adds a row without an entry.  It has the SQLSTATE, unless that is 0. */
static void
add_remark(ReadResult *result, const char *stream, int sqlstate, bool owed)
{
	Datum values[RESULT_COLUMNS] = {
		[RESULT_STREAM] = CStringGetTextDatum(stream),
		[RESULT_ERROR] = sqlstate == 0 ? (Datum) 0 : CStringGetTextDatum(unpack_sql_state(sqlstate)),
		[RESULT_ELEMENT] = Int64GetDatum(result->element),
		[RESULT_OWED] = BoolGetDatum(owed),
	};
	bool nulls[RESULT_COLUMNS];

	memset(nulls, true, sizeof(nulls));
	nulls[RESULT_STREAM] = nulls[RESULT_ELEMENT] = nulls[RESULT_OWED] = false;
	nulls[RESULT_ERROR] = sqlstate == 0;
	put_row(result, values, nulls);
}

/* Adds a row that reports a stream's error in place of raising it. */
void
read_result_add_error(ReadResult *result, const char *stream, int sqlstate)
{
	add_remark(result, stream, sqlstate, false);
}

/* Tells the caller that the stream has entries which the result had no room for. */
void
read_result_add_owed(ReadResult *result, const char *stream)
{
	add_remark(result, stream, 0, true);
}
