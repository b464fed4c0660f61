/*
 * stats.c
 *	  stream_stats, stream_usage and the row of stream_retention.
 *
 * All show the caller's snapshot, and only the streams that it may monitor.
 */
#include "postgres.h"

#include "access/detoast.h"
#include "utils/builtins.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "acl/access.h"
#include "base/arguments.h"
#include "base/errors.h"
#include "base/result_set.h"
#include "schedule/scheduled_rows.h"
#include "shmem/registry.h"
#include "stream/entries.h"
#include "stream/info.h"

enum
{
	STATS_STREAM,
	STATS_STREAM_ID,
	STATS_FIRST_SEQ,
	STATS_LAST_SEQ,
	STATS_END_STATUS,
	STATS_LAST_ENTRY_AT,
	STATS_COLUMNS
};

enum
{
	USAGE_STREAM,
	USAGE_ENTRIES,
	USAGE_BYTES,
	USAGE_EXPIRES_AT,
	USAGE_HELD_BY,
	USAGE_COLUMNS
};

#define RETENTION_COLUMNS 2

/* The streams that are waiting for retention. */
typedef struct Overdue
{
	TimestampTz now;
	int64 due;
	int64 requested; /* have a recheck, while their due_at is still to come */
	TimestampTz oldest;
	MemoryContext scratch; /* for one row */
} Overdue;

static void
add_stats(ReturnSetInfo *result, const Stream *stream)
{
	int64 first_seq = entries_first_visible(stream, stream->trimmed_seq, GetActiveSnapshot());
	Datum values[STATS_COLUMNS] = {
		[STATS_STREAM] = CStringGetTextDatum(stream->name),
		[STATS_STREAM_ID] = Int64GetDatum(stream->id),
		[STATS_FIRST_SEQ] = Int64GetDatum(first_seq),
	};
	bool nulls[STATS_COLUMNS] = {[STATS_FIRST_SEQ] = first_seq == 0};
	LastEntry last;

	entries_last_visible(stream, GetActiveSnapshot(), &last);
	values[STATS_LAST_SEQ] = Int64GetDatum(last.seq);
	values[STATS_LAST_ENTRY_AT] = TimestampTzGetDatum(last.created_at);
	nulls[STATS_LAST_ENTRY_AT] = last.kind == ENTRY_NONE;
	values[STATS_END_STATUS] = last.kind == ENTRY_END ? CStringGetTextDatum(last.end_status) : (Datum) 0;
	nulls[STATS_END_STATUS] = last.kind != ENTRY_END;
	tuplestore_putvalues(result->setResult, result->setDesc, values, nulls);
}

/* Count the stream's entries, and add up their payloads' sizes as stored, which a TOAST pointer tells. */
static void
measure_entries(const Stream *stream, int64 last_seq, int64 *entries, int64 *bytes)
{
	RowScan rows;

	entries_begin_range(&rows, GetActiveSnapshot(), stream->id, stream->trimmed_seq + 1, last_seq);
	while (rows_next(&rows, ForwardScanDirection))
	{
		int column = rows.nulls[ENTRIES_DATA] ? ENTRIES_BYTES : ENTRIES_DATA;

		++*entries;
		*bytes += rows.nulls[column] ? 0 : (int64) toast_datum_size(rows.values[column]);
	}
	rows_end(&rows);
}

/* Return when the stream expires if no more is written than is scheduled, or NEVER. */
static TimestampTz
expiry_time(const Stream *stream, const LastEntry *last)
{
	TimestampTz scheduled;

	if (interval_microseconds(&stream->settings.ttl) == 0)
		return features_adjust_expiry(stream, NEVER);
	scheduled = last->kind == ENTRY_END ? DT_NOBEGIN : scheduled_last_due(stream->id, GetActiveSnapshot());
	return features_adjust_expiry(stream, interval_after(Max(Max(stream->touched_at, last->created_at), scheduled), &stream->settings.ttl));
}

static int
compare_names(const ListCell *left, const ListCell *right)
{
	return strcmp(lfirst(left), lfirst(right));
}

/* Make a sorted text[] of names, with each name once. */
static Datum
name_array(List *names)
{
	Datum *elements = palloc(list_length(names) * sizeof(Datum));
	int count = 0;

	list_sort(names, compare_names);
	for (int i = 0; i < list_length(names); i++)
		if (i == 0 || strcmp(list_nth(names, i), list_nth(names, i - 1)) != 0)
			elements[count++] = CStringGetTextDatum(list_nth(names, i));
	return PointerGetDatum(construct_array(elements, count, TEXTOID, -1, false, TYPALIGN_INT));
}

static void
add_usage(ReturnSetInfo *result, const Stream *stream)
{
	Datum values[USAGE_COLUMNS] = {[USAGE_STREAM] = CStringGetTextDatum(stream->name)};
	bool nulls[USAGE_COLUMNS] = {0};
	TimestampTz expires_at;
	int64 entries = 0;
	int64 bytes = 0;
	LastEntry last;

	entries_last_visible(stream, GetActiveSnapshot(), &last);
	measure_entries(stream, last.seq, &entries, &bytes);
	values[USAGE_ENTRIES] = Int64GetDatum(entries);
	values[USAGE_BYTES] = Int64GetDatum(bytes);
	expires_at = expiry_time(stream, &last);
	values[USAGE_EXPIRES_AT] = TimestampTzGetDatum(expires_at);
	nulls[USAGE_EXPIRES_AT] = expires_at == NEVER;
	values[USAGE_HELD_BY] = name_array(expires_at != NEVER ? features_held_by(stream, last.seq) : NIL);
	tuplestore_putvalues(result->setResult, result->setDesc, values, nulls);
}

/*
 * Serve a call with the arguments (prefix, after, max_streams).  "after" is only
 * a place in the order, so it need not be a valid name.
 */
static Datum
list_page(FunctionCallInfo fcinfo, int columns, void (*add)(ReturnSetInfo *result, const Stream *stream))
{
	Listing listing = {
		.prefix = prefix_argument(fcinfo, 0),
		.after = PG_ARGISNULL(1) ? NULL : TextDatumGetCString(PG_GETARG_DATUM(1)),
		.shows = access_may_monitor,
		.add = add,
	};

	if (PG_ARGISNULL(2))
		ereport(ERROR,
				errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg_invalid("max_streams", NULL),
				errdetail("The value is null."));
	listing.limit = checked_number(PG_GETARG_INT64(2), 1, "max_streams", NULL);
	listing_run(&listing, result_set_begin(fcinfo, columns));
	return (Datum) 0;
}

SQL_FUNCTION(stream_stats)
{
	return list_page(fcinfo, STATS_COLUMNS, add_stats);
}

SQL_FUNCTION(stream_usage)
{
	return list_page(fcinfo, USAGE_COLUMNS, add_usage);
}

/* May the caller see this stream?  No grant covers a deleted one. */
static bool
may_monitor(const Stream *stream)
{
	return stream->name != NULL ? access_may_monitor(stream->name) : access_may_monitor_all();
}

/* Counts the streams whose due_at has passed, and finds the oldest. */
static void
count_due(Overdue *overdue)
{
	ScanKeyData key;
	RowScan rows;

	key_int64(&key, 1, BTLessEqualStrategyNumber, overdue->now);
	rows_begin(&rows, INDEX_CATALOG_DUE, GetActiveSnapshot(), 1, &key);
	while (rows_next(&rows, ForwardScanDirection))
	{
		MemoryContext caller = MemoryContextSwitchTo(overdue->scratch);
		Stream stream;

		catalog_read_row(&rows, &stream);
		if (may_monitor(&stream))
		{
			overdue->due++;
			overdue->oldest = Min(overdue->oldest, stream.due_at);
		}
		MemoryContextSwitchTo(caller);
		MemoryContextReset(overdue->scratch);
	}
	rows_end(&rows);
}

/* Counts the streams that have a recheck and are not due anyway. */
static void
count_requested(Overdue *overdue)
{
	int64 previous = ANY_STREAM_ID;
	RowScan rows;

	rows_begin(&rows, INDEX_RECHECKS, GetActiveSnapshot(), 0, NULL);
	while (rows_next(&rows, ForwardScanDirection))
	{
		MemoryContext caller = MemoryContextSwitchTo(overdue->scratch);
		int64 id = DatumGetInt64(rows.values[RECHECKS_STREAM_ID]);
		Stream stream;

		if (id != previous && catalog_find_id(id, GetActiveSnapshot(), &stream) && stream.due_at > overdue->now &&
			may_monitor(&stream))
			overdue->requested++;
		previous = id;
		MemoryContextSwitchTo(caller);
		MemoryContextReset(overdue->scratch);
	}
	rows_end(&rows);
}

/*
 * Returns since when the launcher has been asked for a retention worker, or
 * NEVER.  That stands in for the age of the rechecks, which have no time of
 * their own.
 */
static TimestampTz
worker_wanted_since(void)
{
	const DatabaseSlot *slot;
	TimestampTz since;

	if (!shmem_is_preloaded())
		return NEVER;
	registry_lock(LW_SHARED);
	slot = registry_find(MyDatabaseId);
	since = slot != NULL ? slot->retention_due : NEVER;
	registry_unlock();
	return since;
}

/* The row of the view stream_retention. */
SQL_FUNCTION(stream_get_retention)
{
	ReturnSetInfo *result = result_set_begin(fcinfo, RETENTION_COLUMNS);
	TimestampTz now = GetCurrentTimestamp();
	Overdue overdue = {
		.now = now,
		.oldest = now,
		.scratch = AllocSetContextCreate(CurrentMemoryContext, "streams overdue", ALLOCSET_SMALL_SIZES),
	};
	Datum values[RETENTION_COLUMNS];
	bool nulls[RETENTION_COLUMNS] = {false};

	count_due(&overdue);
	count_requested(&overdue);
	MemoryContextDelete(overdue.scratch);
	if (overdue.requested > 0)
	{
		TimestampTz since = worker_wanted_since();

		overdue.oldest = Min(overdue.oldest, since);
	}

	/* A due_at set by hand can be -infinity. */
	values[0] = Int64GetDatum(overdue.due + overdue.requested);
	values[1] = DirectFunctionCall2(timestamp_mi, TimestampTzGetDatum(now),
									TimestampTzGetDatum(Max(overdue.oldest, MIN_TIMESTAMP)));
	nulls[1] = overdue.due + overdue.requested == 0;
	tuplestore_putvalues(result->setResult, result->setDesc, values, nulls);
	return (Datum) 0;
}
