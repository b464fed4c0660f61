/*
 * listing.c
 *	  Walking the streams with a prefix, by name.
 */
#include "postgres.h"

#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "base/names.h"
#include "stream/listing.h"

static bool
add_if_shown(const Listing *listing, ReturnSetInfo *result, Stream *stream)
{
	if (!listing->shows(stream->name) ||
		(catalog_may_show_stale_rows() && !catalog_find(stream->name, GetActiveSnapshot(), stream, NULL)))
		return false;
	listing->add(result, stream);
	return true;
}

/* An old snapshot can show a name twice: see catalog_may_show_stale_rows(). */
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
