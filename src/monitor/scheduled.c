/*
 * scheduled.c
 *	  The rows of stream_scheduled and stream_scheduled_overdue.
 *
 * Both show the caller's snapshot.  They leave out the rows of closed and
 * deleted streams, which will never be appended and only wait to be removed.
 */
#include "postgres.h"

#include "utils/builtins.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "acl/access.h"
#include "base/arguments.h"
#include "base/result_set.h"
#include "stream/entries.h"

#define SCHEDULED_VIEW_COLUMNS 4
#define OVERDUE_COLUMNS 2

/* Tells which rows of a scan are shown.  It remembers the last row's stream. */
typedef struct PendingFilter
{
	bool (*shows)(const char *name);
	MemoryContext scratch; /* for one stream */
	int64 stream_id;
	Datum name; /* 0 if the stream's rows are left out */
} PendingFilter;

static PendingFilter
make_filter(bool (*shows)(const char *name))
{
	return (PendingFilter){shows, AllocSetContextCreate(CurrentMemoryContext, "streams scheduled", ALLOCSET_DEFAULT_SIZES),
						   ANY_STREAM_ID, (Datum) 0};
}

/* Return the name of a stream that is open and shown, or else 0. */
static Datum
shown_name(const PendingFilter *filter, int64 stream_id)
{
	LastEntry last;
	Stream stream;

	if (!catalog_find_id(stream_id, GetActiveSnapshot(), &stream) || stream.name == NULL || !filter->shows(stream.name))
		return (Datum) 0;
	entries_last_visible(&stream, GetActiveSnapshot(), &last);
	return last.kind == ENTRY_END ? (Datum) 0 : CStringGetTextDatum(stream.name);
}

/* Move the scan to the next row that is shown, and set filter->name to its stream's. */
static bool
next_pending(PendingFilter *filter, RowScan *rows)
{
	while (rows_next(rows, ForwardScanDirection))
	{
		if (filter->stream_id != DatumGetInt64(rows->values[SCHEDULED_STREAM_ID]))
		{
			MemoryContext caller = MemoryContextSwitchTo(filter->scratch);

			MemoryContextReset(filter->scratch);
			filter->stream_id = DatumGetInt64(rows->values[SCHEDULED_STREAM_ID]);
			filter->name = shown_name(filter, filter->stream_id);
			MemoryContextSwitchTo(caller);
		}
		if (filter->name != (Datum) 0)
			return true;
	}
	return false;
}

static bool
is_readable(const char *name)
{
	return access_allowed(PRIVILEGE_READ, name);
}

/* stream_get_scheduled(stream): the rows of the view stream_scheduled, or those of one stream. */
SQL_FUNCTION(stream_get_scheduled)
{
	const char *name = PG_ARGISNULL(0) ? NULL : name_argument(fcinfo, 0, "stream name");
	ReturnSetInfo *result = result_set_begin(fcinfo, SCHEDULED_VIEW_COLUMNS);
	Stream stream = {0};
	PendingFilter filter;
	ScanKeyData key;
	RowScan rows;

	if (name != NULL && (!is_readable(name) || !catalog_find(name, GetActiveSnapshot(), &stream, NULL)))
		return (Datum) 0;

	filter = make_filter(is_readable);
	key_int64(&key, 1, BTEqualStrategyNumber, stream.id);
	rows_begin(&rows, INDEX_SCHEDULED_STREAM, GetActiveSnapshot(), name != NULL ? 1 : 0, &key);
	while (next_pending(&filter, &rows))
	{
		Datum values[SCHEDULED_VIEW_COLUMNS] = {filter.name, rows.values[SCHEDULED_KEY], rows.values[SCHEDULED_DUE_AT],
												rows.values[SCHEDULED_SCHEDULED_AT]};
		bool nulls[SCHEDULED_VIEW_COLUMNS] = {false, rows.nulls[SCHEDULED_KEY], false, false};

		tuplestore_putvalues(result->setResult, result->setDesc, values, nulls);
	}
	rows_end(&rows);
	MemoryContextDelete(filter.scratch);
	return (Datum) 0;
}

/*
 * The row of the view stream_scheduled_overdue.  An entry that was scheduled
 * for a time in the past is overdue only since it was scheduled.
 */
SQL_FUNCTION(stream_get_scheduled_overdue)
{
	ReturnSetInfo *result = result_set_begin(fcinfo, OVERDUE_COLUMNS);
	PendingFilter filter = make_filter(access_may_monitor);
	TimestampTz now = GetCurrentTimestamp();
	TimestampTz oldest = now;
	Datum values[OVERDUE_COLUMNS];
	bool nulls[OVERDUE_COLUMNS] = {false};
	int64 overdue = 0;
	ScanKeyData key;
	RowScan rows;

	key_int64(&key, 1, BTLessEqualStrategyNumber, now);
	rows_begin(&rows, INDEX_SCHEDULED_DUE, GetActiveSnapshot(), 1, &key);
	while (next_pending(&filter, &rows))
	{
		TimestampTz due_at = DatumGetTimestampTz(rows.values[SCHEDULED_DUE_AT]);
		TimestampTz scheduled_at = DatumGetTimestampTz(rows.values[SCHEDULED_SCHEDULED_AT]);

		oldest = Min(oldest, Max(due_at, scheduled_at));
		overdue++;
	}
	rows_end(&rows);
	MemoryContextDelete(filter.scratch);

	/* A row that was inserted by hand can have times of -infinity. */
	values[0] = Int64GetDatum(overdue);
	values[1] = DirectFunctionCall2(timestamp_mi, TimestampTzGetDatum(now), TimestampTzGetDatum(Max(oldest, MIN_TIMESTAMP)));
	nulls[1] = overdue == 0;
	tuplestore_putvalues(result->setResult, result->setDesc, values, nulls);
	return (Datum) 0;
}
