/*
 * feed_views.c
 *	  The rows of the views stream_feeds and stream_feed_consumers.
 *
 * Both show the caller's snapshot, and only the prefixes that it may monitor.
 */
#include "postgres.h"

#include "utils/builtins.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "acl/access.h"
#include "base/names.h"
#include "base/result_set.h"
#include "feed/feed_head.h"
#include "feed/links.h"
#include "stream/logical_copy.h"

#define FEEDS_VIEW_COLUMNS 4
#define CONSUMERS_VIEW_COLUMNS 4

/* The rows of stream_feeds.  A logical copy has no heads. */
SQL_FUNCTION(stream_get_feeds)
{
	ReturnSetInfo *result = result_set_begin(fcinfo, FEEDS_VIEW_COLUMNS);
	ListCell *cell;

	foreach(cell, feed_catalog_all(GetActiveSnapshot()))
	{
		Feed *feed = lfirst(cell);
		Datum values[FEEDS_VIEW_COLUMNS] = {CStringGetTextDatum(feed->prefix), PointerGetDatum(&feed->keep), 0, BoolGetDatum(feed->building)};
		bool nulls[FEEDS_VIEW_COLUMNS] = {false, false, logical_copy_is_subscribed(), false};

		if (!access_may_monitor(feed->prefix) || !feed_catalog_covering(feed->prefix, GetActiveSnapshot(), feed))
			continue;
		if (!nulls[2])
			values[2] = Int64GetDatum(head_of_prefix(feed, feed->prefix, GetActiveSnapshot()));
		tuplestore_putvalues(result->setResult, result->setDesc, values, nulls);
	}
	return (Datum) 0;
}

/*
 * Sets *age to that of the first committed row under the prefix behind the
 * checkpoint, or to zero.  One that waits behind an open entry counts too.
 * Returns false if that is not known, since the history is not numbered yet.
 */
static bool
lag_time(const Feed *feed, const char *prefix, int64 checkpoint, Datum *age)
{
	TimestampTz now = GetCurrentTimestamp();
	TimestampTz oldest = now;
	LinkWalk walk;

	links_begin(&walk, feed, prefix, GetActiveSnapshot(), checkpoint);
	walk.passes_unseen = true;
	if (links_next(&walk))
		oldest = Min(DatumGetTimestampTz(walk.rows.values[LINKS_CREATED_AT]), now);
	links_end(&walk);
	*age = DirectFunctionCall2(timestamp_mi, TimestampTzGetDatum(now), TimestampTzGetDatum(TIMESTAMP_NOT_FINITE(oldest) ? 0 : oldest));
	return walk.held_at == 0;
}

static void
add_consumer(ReturnSetInfo *result, const Feed *feed, const RowScan *rows)
{
	const char *prefix = TextDatumGetCString(rows->values[FEED_CHECKPOINTS_PREFIX]);
	Datum values[CONSUMERS_VIEW_COLUMNS] = {rows->values[FEED_CHECKPOINTS_CONSUMER], rows->values[FEED_CHECKPOINTS_PREFIX], rows->values[FEED_CHECKPOINTS_FEED_SEQ]};
	bool nulls[CONSUMERS_VIEW_COLUMNS] = {false};

	if (!has_prefix(prefix, feed->prefix) || !access_may_monitor(prefix))
		return;
	nulls[3] = !lag_time(feed, prefix, DatumGetInt64(rows->values[FEED_CHECKPOINTS_FEED_SEQ]), &values[3]);
	tuplestore_putvalues(result->setResult, result->setDesc, values, nulls);
}

/* The rows of stream_feed_consumers.  Those of a dropped feed are left out. */
SQL_FUNCTION(stream_get_feed_consumers)
{
	ReturnSetInfo *result = result_set_begin(fcinfo, CONSUMERS_VIEW_COLUMNS);
	MemoryContext scratch = AllocSetContextCreate(CurrentMemoryContext, "streams consumers", ALLOCSET_DEFAULT_SIZES);
	ListCell *cell;

	foreach(cell, feed_catalog_all(GetActiveSnapshot()))
	{
		const Feed *feed = lfirst(cell);
		ScanKeyData key;
		RowScan rows;

		key_int64(&key, 1, BTEqualStrategyNumber, feed->id);
		rows_begin(&rows, INDEX_FEED_CHECKPOINTS, GetActiveSnapshot(), 1, &key);
		while (rows_next(&rows, ForwardScanDirection))
		{
			MemoryContext caller = MemoryContextSwitchTo(scratch);

			add_consumer(result, feed, &rows);
			MemoryContextSwitchTo(caller);
			MemoryContextReset(scratch);
		}
		rows_end(&rows);
	}
	MemoryContextDelete(scratch);
	return (Datum) 0;
}
