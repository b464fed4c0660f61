/*
 * info.c
 *	  stream_info, stream_list and the rows of stream_consumers.
 *
 * All of them show the caller's snapshot.
 */
#include "postgres.h"

#include "utils/builtins.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "acl/access.h"
#include "base/arguments.h"
#include "base/result_set.h"
#include "stream/entries.h"
#include "stream/listing.h"

enum
{
	INFO_STREAM,
	INFO_STREAM_ID,
	INFO_FIRST_SEQ,
	INFO_LAST_SEQ,
	INFO_END_STATUS,
	INFO_CREATED_AT,
	INFO_TTL,
	INFO_MAX_ENTRIES,
	INFO_MAX_AGE,
	INFO_IDLE_TIMEOUT,
	INFO_METADATA,
	INFO_COLUMNS
};

#define CONSUMERS_COLUMNS 4

/* The caller has the catalog open, for the sake of the metadata. */
static void
add_info(ReturnSetInfo *result, const Stream *stream)
{
	const StreamSettings *settings = &stream->settings;
	Datum values[INFO_COLUMNS] = {
		[INFO_STREAM] = CStringGetTextDatum(stream->name),
		[INFO_STREAM_ID] = Int64GetDatum(stream->id),
		[INFO_CREATED_AT] = TimestampTzGetDatum(stream->created_at),
		[INFO_TTL] = PointerGetDatum(&settings->ttl),
		[INFO_MAX_ENTRIES] = Int64GetDatum(settings->max_entries),
		[INFO_MAX_AGE] = PointerGetDatum(&settings->max_age),
		[INFO_IDLE_TIMEOUT] = PointerGetDatum(&settings->idle_timeout),
	};
	bool nulls[INFO_COLUMNS] = {
		[INFO_TTL] = interval_microseconds(&settings->ttl) == 0,
		[INFO_MAX_ENTRIES] = settings->max_entries == 0,
		[INFO_MAX_AGE] = interval_microseconds(&settings->max_age) == 0,
		[INFO_IDLE_TIMEOUT] = interval_microseconds(&settings->idle_timeout) == 0,
		[INFO_METADATA] = settings->metadata == (Datum) 0,
	};
	LastEntry last;

	entries_last_visible(stream, GetActiveSnapshot(), &last);
	nulls[INFO_FIRST_SEQ] = last.kind == ENTRY_NONE;
	if (!nulls[INFO_FIRST_SEQ])
		values[INFO_FIRST_SEQ] = Int64GetDatum(entries_first_visible(stream, stream->trimmed_seq, GetActiveSnapshot()));
	values[INFO_LAST_SEQ] = Int64GetDatum(last.seq);
	nulls[INFO_END_STATUS] = last.kind != ENTRY_END;
	if (!nulls[INFO_END_STATUS])
		values[INFO_END_STATUS] = CStringGetTextDatum(last.end_status);
	if (!nulls[INFO_METADATA])
		values[INFO_METADATA] = PointerGetDatum(PG_DETOAST_DATUM(settings->metadata));

	tuplestore_putvalues(result->setResult, result->setDesc, values, nulls);
}

SQL_FUNCTION(stream_info)
{
	const char *name = name_argument(fcinfo, 0, "stream name");
	ReturnSetInfo *result = result_set_begin(fcinfo, INFO_COLUMNS);
	Relation catalog;
	Stream stream;

	access_require(PRIVILEGE_READ, name);
	catalog = tables_open(TABLE_CATALOG, AccessShareLock);
	if (catalog_find(name, GetActiveSnapshot(), &stream, NULL))
		add_info(result, &stream);
	table_close(catalog, AccessShareLock);
	return (Datum) 0;
}

static bool
is_readable(const char *name)
{
	return access_allowed(PRIVILEGE_READ, name);
}

SQL_FUNCTION(stream_list)
{
	Listing listing = {.prefix = prefix_argument(fcinfo, 0), .limit = PG_INT64_MAX, .shows = is_readable, .add = add_info};

	listing_run(&listing, result_set_begin(fcinfo, INFO_COLUMNS));
	return (Datum) 0;
}

static void
add_consumer(ReturnSetInfo *result, const RowScan *checkpoint)
{
	int64 seq = DatumGetInt64(checkpoint->values[CHECKPOINTS_SEQ]);
	bool nulls[CONSUMERS_COLUMNS] = {false};
	Datum values[CONSUMERS_COLUMNS];
	LastEntry last;
	Stream stream;

	if (!catalog_find_id(DatumGetInt64(checkpoint->values[CHECKPOINTS_STREAM_ID]), GetActiveSnapshot(), &stream) ||
		stream.name == NULL ||
		!access_watches(stream.name))
		return;

	entries_last_visible(&stream, GetActiveSnapshot(), &last);
	values[0] = checkpoint->values[CHECKPOINTS_CONSUMER];
	values[1] = CStringGetTextDatum(stream.name);
	values[2] = Int64GetDatum(seq);
	values[3] = Int64GetDatum(Max(last.seq - seq, 0));
	tuplestore_putvalues(result->setResult, result->setDesc, values, nulls);
}

SQL_FUNCTION(stream_get_consumers)
{
	ReturnSetInfo *result = result_set_begin(fcinfo, CONSUMERS_COLUMNS);
	MemoryContext scratch = AllocSetContextCreate(CurrentMemoryContext, "streams list", ALLOCSET_DEFAULT_SIZES);
	RowScan rows;

	rows_begin(&rows, INDEX_CHECKPOINTS, GetActiveSnapshot(), 0, NULL);
	while (rows_next(&rows, ForwardScanDirection))
	{
		MemoryContext caller = MemoryContextSwitchTo(scratch);

		add_consumer(result, &rows);
		MemoryContextSwitchTo(caller);
		MemoryContextReset(scratch);
	}
	rows_end(&rows);
	MemoryContextDelete(scratch);
	return (Datum) 0;
}
