/*
 * feed_head.c
 *	  stream_feed_head: the cursor for "from now on" under a prefix.
 *
 * The head is the feed's last visible link, unless an unseen link under the
 * prefix lies below that.  Such a link can be anywhere, so finding it is a walk.
 * The walk starts at the mark of a visible link, up to which none can be unseen
 * (see feed_writers.c).  All of this is in the table, so a standby does the same.
 */
#include "postgres.h"

#include "utils/snapmgr.h"

#include "acl/access.h"
#include "base/arguments.h"
#include "feed/feed_head.h"
#include "feed/feed_read.h"
#include "feed/links.h"

/* One link in 16 has marks, so among this many visible ones there is hardly ever none. */
#define STEPS_PER_PROBE 256

/* What a look at the last links up to some number has found. */
typedef struct Probe
{
	int64 top;	  /* the highest visible link, or 0 */
	int64 mark;	  /* that of the highest visible link that has one, or 0 */
	bool gave_up; /* there are more links further down, and it has found no mark */
} Probe;

/* The highest visible link that a call of stream_feed_head has found, kept in fn_extra for the statement's other rows. */
typedef struct KnownTop
{
	int64 top;
	int64 feed_id;

	/* These tell one of a backend's snapshots from the next. */
	TransactionId xmax;
	int64 open_xids;
	CommandId command;
} KnownTop;

/* Looks backward from "high" at the links above "low", in the prefix's part or else in the feed. */
static Probe
probe(const Feed *feed, const char *prefix, Snapshot snapshot, int64 low, int64 high)
{
	ScanKeyData keys[2];
	IndexId index = links_keys(keys, feed, prefix, BTLessEqualStrategyNumber, high);
	int column = index == INDEX_LINKS_PART ? LINKS_PART_MARK : LINKS_MARK;
	Probe result = {0};
	RowScan rows;

	rows_begin_unvacuumed(&rows, index, 2, keys);
	for (int steps = 1; result.mark == 0 && !result.gave_up && rows_next(&rows, BackwardScanDirection); steps++)
	{
		if (link_int64(&rows, LINKS_FEED_SEQ) <= low)
			break;
		if (link_int64(&rows, LINKS_FEED_ID) == feed->id && rows_fate(&rows, snapshot) == FATE_VISIBLE)
		{
			result.top = Max(result.top, link_int64(&rows, LINKS_FEED_SEQ));

			/* Our own link can be newer than our snapshot, and its mark with it. */
			if (!rows.nulls[column] && !rows_is_own(&rows))
				result.mark = link_int64(&rows, column);
		}
		result.gave_up = result.mark == 0 && steps == STEPS_PER_PROBE;
	}
	rows_end(&rows);
	return result;
}

/*
 * Returns a recent visible link and mark.  Where a bulk of unseen links lies at
 * the end, this bisects for its beginning.  The mark of any visible link is true,
 * so a poor choice only makes the walk from it longer.
 */
static Probe
find_recent(const Feed *feed, const char *prefix, Snapshot snapshot)
{
	int64 low = feed->history_end;
	Probe best = probe(feed, prefix, snapshot, low, feed->ceiling);
	int64 high = best.gave_up ? Min(rows_highest_id(INDEX_LINKS, feed->id, low), feed->ceiling) : low;

	while (high - low > STEPS_PER_PROBE / 2)
	{
		int64 middle = low + (high - low) / 2;
		Probe found = probe(feed, prefix, snapshot, low, middle);

		best.top = Max(best.top, found.top);
		best.mark = Max(best.mark, found.mark);
		if (found.gave_up)
			high = middle;
		else
			low = middle;
	}
	return best;
}

/* Returns the furthest cursor that a finished walk has shown to pass nothing unseen. */
static int64
end_of_walk(const LinkWalk *walk, const Feed *feed, int64 top)
{
	int64 furthest = Max(Max(walk->passed, top), Max(feed->history_end, feed->horizon));

	return walk->held_at != 0 ? Min(furthest, walk->held_at - 1) : furthest;
}

/* Returns the head under a prefix.  The MVCC snapshot is the one that showed the feed. */
int64
head_of_prefix(const Feed *feed, const char *prefix, Snapshot snapshot)
{
	ScanKeyData keys[2];
	Probe recent = find_recent(feed, feed->prefix, snapshot);
	int64 settled = Max(recent.mark, Max(feed->history_end, feed->horizon));
	LinkWalk walk;

	/* An old open link in another part holds the feed's mark down, but not this part's. */
	if (recent.top - settled > STEPS_PER_PROBE && links_keys(keys, feed, prefix, BTEqualStrategyNumber, 0) == INDEX_LINKS_PART)
	{
		Probe in_part = find_recent(feed, prefix, snapshot);

		settled = Max(settled, in_part.mark);
	}

	links_begin(&walk, feed, prefix, snapshot, settled);
	while (links_next(&walk))
		continue;
	links_end(&walk);
	return end_of_walk(&walk, feed, recent.top);
}

/*
 * Is find_recent().top, which a client asks for with each of thousands of quiet
 * prefixes in one statement.  That search gets longer as the snapshot grows old.
 *
 * A top from another snapshot would skip nothing either, since the caller's walk has
 * come later and so has met every link below it.
 */
static int64
recent_top(const Feed *feed, Snapshot snapshot, FmgrInfo *flinfo)
{
	int64 open_xids = (int64) snapshot->xcnt + snapshot->subxcnt;
	KnownTop *known;

	if (flinfo->fn_extra == NULL)
		flinfo->fn_extra = MemoryContextAllocZero(flinfo->fn_mcxt, sizeof(KnownTop));
	known = flinfo->fn_extra;
	if (known->feed_id != feed->id || known->xmax != snapshot->xmax || known->open_xids != open_xids || known->command != snapshot->curcid)
		*known = (KnownTop){find_recent(feed, feed->prefix, snapshot).top, feed->id, snapshot->xmax, open_xids, snapshot->curcid};
	return Min(known->top, feed->ceiling);
}

/*
 * Returns the furthest cursor that passes no link under the prefix beyond "after".
 * From the start, the first link can lie below the horizon, and 0 is then the only
 * cursor that raises no ST003.
 */
static int64
head_after(const Feed *feed, const char *prefix, Snapshot snapshot, int64 after, FmgrInfo *flinfo)
{
	LinkWalk walk;
	int64 head;

	links_begin(&walk, feed, prefix, snapshot, after);
	if (links_next(&walk))
		head = walk.feed_seq - 1;
	else
		head = end_of_walk(&walk, feed, recent_top(feed, snapshot, flinfo));
	links_end(&walk);
	return head < feed->horizon ? after : Max(head, after);
}

/* stream_feed_head(prefix, after) */
SQL_FUNCTION(stream_feed_head)
{
	const char *prefix = prefix_argument(fcinfo, 0);
	int64 after = feed_cursor_argument(fcinfo, 1);
	Feed feed;

	access_require(PRIVILEGE_READ, prefix);
	feed_catalog_require(prefix, GetActiveSnapshot(), &feed);
	if (PG_ARGISNULL(1))
		PG_RETURN_INT64(head_of_prefix(&feed, prefix, GetActiveSnapshot()));

	feed_check_cursor(&feed, prefix, after, false);
	PG_RETURN_INT64(head_after(&feed, prefix, GetActiveSnapshot(), after, fcinfo->flinfo));
}
