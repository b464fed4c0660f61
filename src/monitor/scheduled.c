/*
 * scheduled.c
 *	  The rows of stream_scheduled and stream_scheduled_overdue.
 *
 * Both show the caller's snapshot.  They leave out the rows of closed and
 * deleted streams, which will never be appended and only wait to be removed.
 */
#include "postgres.h"

#include "utils/builtins.h"
#include "utils/hsearch.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "acl/access.h"
#include "base/arguments.h"
#include "base/result_set.h"
#include "stream/entries.h"

#define SCHEDULED_VIEW_COLUMNS 4
#define OVERDUE_COLUMNS 2

/* Whether a stream's rows count as overdue. */
typedef struct CountedStream
{
	int64 stream_id;
	bool counted;
} CountedStream;

/*
 * Return the name of a stream that is open and that "shows" accepts, or else 0.
 * The name is in "scratch", which this resets first.
 */
static Datum
shown_name(int64 stream_id, bool (*shows)(const char *name), MemoryContext scratch)
{
	MemoryContext caller = MemoryContextSwitchTo(scratch);
	Datum name = (Datum) 0;
	LastEntry last;
	Stream stream;

	MemoryContextReset(scratch);
	if (catalog_find_id(stream_id, GetActiveSnapshot(), &stream) && stream.name != NULL && shows(stream.name))
	{
		entries_last_visible(&stream, GetActiveSnapshot(), &last);
		if (last.kind != ENTRY_END)
			name = CStringGetTextDatum(stream.name);
	}
	MemoryContextSwitchTo(caller);
	return name;
}

static MemoryContext
make_scratch(void)
{
	return AllocSetContextCreate(CurrentMemoryContext, "streams scheduled", ALLOCSET_DEFAULT_SIZES);
}

static bool
is_readable(const char *name)
{
	return access_allowed(PRIVILEGE_READ, name);
}

/* Add a row of stream_scheduled for each row of a scan by stream that the caller may read. */
static void
add_scheduled(ReturnSetInfo *result, RowScan *rows)
{
	MemoryContext scratch = make_scratch();
	int64 stream_id = ANY_STREAM_ID;
	Datum name = (Datum) 0;

	while (rows_next(rows, ForwardScanDirection))
	{
		Datum values[SCHEDULED_VIEW_COLUMNS] = {0, rows->values[SCHEDULED_KEY], rows->values[SCHEDULED_DUE_AT],
												rows->values[SCHEDULED_SCHEDULED_AT]};
		bool nulls[SCHEDULED_VIEW_COLUMNS] = {false, rows->nulls[SCHEDULED_KEY], false, false};

		if (stream_id != DatumGetInt64(rows->values[SCHEDULED_STREAM_ID]))
		{
			stream_id = DatumGetInt64(rows->values[SCHEDULED_STREAM_ID]);
			name = shown_name(stream_id, is_readable, scratch);
		}
		values[0] = name;
		if (name != (Datum) 0)
			tuplestore_putvalues(result->setResult, result->setDesc, values, nulls);
	}
	MemoryContextDelete(scratch);
}

/* stream_get_scheduled(stream): the rows of the view stream_scheduled, or those of one stream. */
SQL_FUNCTION(stream_get_scheduled)
{
	const char *name = PG_ARGISNULL(0) ? NULL : name_argument(fcinfo, 0, "stream name");
	ReturnSetInfo *result = result_set_begin(fcinfo, SCHEDULED_VIEW_COLUMNS);
	Stream stream = {0};
	ScanKeyData key;
	RowScan rows;

	if (name != NULL && (!is_readable(name) || !catalog_find(name, GetActiveSnapshot(), &stream, NULL)))
		return (Datum) 0;

	key_int64(&key, 1, BTEqualStrategyNumber, stream.id);
	rows_begin(&rows, INDEX_SCHEDULED_STREAM, GetActiveSnapshot(), name != NULL ? 1 : 0, &key);
	add_scheduled(result, &rows);
	rows_end(&rows);
	return (Datum) 0;
}

/*
 * Count the entries that are due by *oldest, and lower that to when the first
 * became overdue.  An entry that was scheduled for a time in the past is overdue
 * only since the call.  Each stream is looked up once.
 */
static int64
count_overdue(TimestampTz *oldest)
{
	HASHCTL options = {.keysize = sizeof(int64), .entrysize = sizeof(CountedStream), .hcxt = CurrentMemoryContext};
	HTAB *streams = hash_create("streams overdue", 64, &options, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	MemoryContext scratch = make_scratch();
	int64 overdue = 0;
	ScanKeyData key;
	RowScan rows;

	key_int64(&key, 1, BTLessEqualStrategyNumber, *oldest);
	rows_begin(&rows, INDEX_SCHEDULED_DUE, GetActiveSnapshot(), 1, &key);
	while (rows_next(&rows, ForwardScanDirection))
	{
		int64 stream_id = DatumGetInt64(rows.values[SCHEDULED_STREAM_ID]);
		TimestampTz since = Max(DatumGetTimestampTz(rows.values[SCHEDULED_DUE_AT]),
								DatumGetTimestampTz(rows.values[SCHEDULED_SCHEDULED_AT]));
		bool known;
		CountedStream *stream = hash_search(streams, &stream_id, HASH_ENTER, &known);

		if (!known)
			stream->counted = shown_name(stream_id, access_may_monitor, scratch) != (Datum) 0;
		if (!stream->counted)
			continue;
		*oldest = Min(*oldest, since);
		overdue++;
	}
	rows_end(&rows);
	MemoryContextDelete(scratch);
	hash_destroy(streams);
	return overdue;
}

/* The row of the view stream_scheduled_overdue. */
SQL_FUNCTION(stream_get_scheduled_overdue)
{
	ReturnSetInfo *result = result_set_begin(fcinfo, OVERDUE_COLUMNS);
	TimestampTz now = GetCurrentTimestamp();
	TimestampTz oldest = now;
	int64 overdue = count_overdue(&oldest);
	bool nulls[OVERDUE_COLUMNS] = {false, overdue == 0};

	/* A row that was inserted by hand can have times of -infinity. */
	Datum values[OVERDUE_COLUMNS] = {
		Int64GetDatum(overdue),
		DirectFunctionCall2(timestamp_mi, TimestampTzGetDatum(now), TimestampTzGetDatum(Max(oldest, MIN_TIMESTAMP))),
	};

	tuplestore_putvalues(result->setResult, result->setDesc, values, nulls);
	return (Datum) 0;
}
