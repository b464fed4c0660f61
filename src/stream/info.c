/*
 * info.c
 *	  stream_info and stream_list.
 *
 * Both show the caller's snapshot.
 */
#include "postgres.h"

#include "utils/builtins.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "acl/access.h"
#include "base/arguments.h"
#include "base/names.h"
#include "base/result_set.h"
#include "stream/entries.h"
#include "stream/info.h"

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

/*
 * Adds the row for a stream, unless the listing hides it or its catalog row is
 * stale.  Returns whether it did.
 */
static bool
add_if_shown(const Listing *listing, ReturnSetInfo *result, Stream *stream)
{
	if (!listing->shows(stream->name) ||
		(catalog_may_show_stale_rows() && !catalog_find(stream->name, GetActiveSnapshot(), stream, NULL)))
		return false;
	listing->add(result, stream);
	return true;
}

/*
 * Adds a row for each stream of the listing, by name.  An old snapshot can show
 * a name twice (see catalog_may_show_stale_rows()), so repeats are left out.
 */
void
listing_run(const Listing *listing, ReturnSetInfo *result)
{
	MemoryContext scratch = AllocSetContextCreate(CurrentMemoryContext, "streams list", ALLOCSET_DEFAULT_SIZES);
	StringInfoData previous;
	bool in_range = true;
	int64 added = 0;
	ScanKeyData key;
	RowScan rows;

	initStringInfo(&previous);
	if (listing->after != NULL)
		appendStringInfoString(&previous, listing->after);

	key_text(&key, 1, BTGreaterEqualStrategyNumber,
			 strcmp(previous.data, listing->prefix) > 0 ? previous.data : listing->prefix);
	rows_begin(&rows, INDEX_CATALOG_NAME, GetActiveSnapshot(), 1, &key);
	while (in_range && added < listing->limit && rows_next(&rows, ForwardScanDirection))
	{
		MemoryContext caller = MemoryContextSwitchTo(scratch);
		Stream stream;

		catalog_read_row(&rows, &stream);
		in_range = has_prefix(stream.name, listing->prefix);
		if (in_range && strcmp(stream.name, previous.data) != 0)
		{
			resetStringInfo(&previous);
			appendStringInfoString(&previous, stream.name);
			added += add_if_shown(listing, result, &stream) ? 1 : 0;
		}

		MemoryContextSwitchTo(caller);
		MemoryContextReset(scratch);
	}
	rows_end(&rows);
	MemoryContextDelete(scratch);
}

/*
 * Adds a stream's row.  The caller has the catalog open, since the metadata may
 * be in TOAST.
 */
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

/* stream_info(stream) */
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

/* stream_list(prefix) */
SQL_FUNCTION(stream_list)
{
	Listing listing = {.prefix = prefix_argument(fcinfo, 0), .limit = PG_INT64_MAX, .shows = is_readable, .add = add_info};

	listing_run(&listing, result_set_begin(fcinfo, INFO_COLUMNS));
	return (Datum) 0;
}
