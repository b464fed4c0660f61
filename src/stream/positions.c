/*
 * positions.c
 *	  stream_head, stream_cursor_at and stream_read_last.
 *
 * All of them show the caller's snapshot.
 */
#include "postgres.h"

#include "access/detoast.h"
#include "utils/snapmgr.h"

#include "acl/access.h"
#include "base/arguments.h"
#include "stream/head.h"
#include "stream/logical_copy.h"
#include "stream/read_result.h"

/* Returns false if there is no such stream. */
static bool
find_head(const char *name, Stream *stream, int64 *head)
{
	access_require(PRIVILEGE_READ, name);
	if (!catalog_find(name, GetActiveSnapshot(), stream, NULL))
		return false;
	if (logical_copy_is_subscribed())
		*head = logical_copy_head(stream, GetActiveSnapshot());
	else
		*head = head_of_stream(stream, GetActiveSnapshot());
	return true;
}

SQL_FUNCTION(stream_head)
{
	Stream stream;
	int64 head;

	PG_RETURN_INT64(find_head(name_argument(fcinfo, 0, "stream name"), &stream, &head) ? head : 0);
}

/* The first entry in the range, or 0. */
static int64
first_entry(int64 stream_id, int64 first, int64 last, TimestampTz *created_at)
{
	RowScan rows;
	int64 seq = 0;

	entries_begin_range(&rows, GetActiveSnapshot(), stream_id, first, last);
	if (rows_next(&rows, ForwardScanDirection))
	{
		seq = DatumGetInt64(rows.values[ENTRIES_SEQ]);
		*created_at = DatumGetTimestampTz(rows.values[ENTRIES_CREATED_AT]);
	}
	rows_end(&rows);
	return seq;
}

/*
 * created_at is read under the append lock, so it rises with seq.  Where the
 * clock was set back it does not, and this finds one of the places where it
 * reaches the moment.  The range halves either way.
 */
SQL_FUNCTION(stream_cursor_at)
{
	const char *name = name_argument(fcinfo, 0, "stream name");
	Stream stream;
	int64 cursor;

	require_argument(fcinfo, 1, "moment");
	if (!find_head(name, &stream, &cursor))
		PG_RETURN_INT64(0);

	for (int64 low = stream.trimmed_seq + 1, high = cursor; low <= high;)
	{
		int64 middle = low + (high - low) / 2;
		TimestampTz created_at = 0;
		int64 seq = first_entry(stream.id, middle, high, &created_at);

		if (seq != 0 && created_at < PG_GETARG_TIMESTAMPTZ(1))
			low = seq + 1;
		else
			high = middle - 1;
		if (seq != 0 && high < middle)
			cursor = seq - 1;
	}
	PG_RETURN_INT64(cursor);
}

static int64
payload_size(const RowScan *rows)
{
	int column = rows->nulls[ENTRIES_DATA] ? ENTRIES_BYTES : ENTRIES_DATA;

	return rows->nulls[column] ? 0 : (int64) toast_raw_datum_size(rows->values[column]) - VARHDRSZ;
}

/* Counts back from the head, so that the size limit drops the oldest.  Returns how many. */
static int64
count_back(const Stream *stream, int64 head, int64 max_entries, int64 *after)
{
	int64 count = 0;
	int64 bytes = 0;
	RowScan rows;

	entries_begin_range(&rows, GetActiveSnapshot(), stream->id, stream->trimmed_seq + 1, head);
	for (; count < max_entries && bytes < MAX_RESULT_BYTES && rows_next(&rows, BackwardScanDirection); count++)
	{
		*after = DatumGetInt64(rows.values[ENTRIES_SEQ]) - 1;
		bytes += payload_size(&rows);
	}
	rows_end(&rows);
	return count;
}

SQL_FUNCTION(stream_read_last)
{
	const char *name = name_argument(fcinfo, 0, "stream name");
	ReadResult result;
	EntryScan scan;
	Stream stream;
	int64 head;
	int64 after = 0;

	read_result_begin(&result, fcinfo, limit_argument(fcinfo, 1, name));
	if (!find_head(name, &stream, &head))
		return (Datum) 0;
	result.max_entries = count_back(&stream, head, result.max_entries, &after);
	if (result.max_entries == 0)
		return (Datum) 0;

	entries_begin(&scan, GetActiveSnapshot(), &stream, after, false);
	if (entries_next(&scan))
		(void) read_result_add_entries(&result, &stream, &scan, PG_INT64_MAX);
	entries_end(&scan);
	return (Datum) 0;
}
