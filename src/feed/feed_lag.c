/*
 * feed_lag.c
 *	  What feed consumers keep from retention, and what their moves set free.
 *
 * Retention asks whether a consumer has passed a stream's last entry.  No index
 * leads from an entry to its link, since every append would pay for it.  But links
 * are nearly in the order of their times, so a bisection finds it, and a scan from
 * the checkpoint is the last resort.
 */
#include "postgres.h"

#include "common/int.h"
#include "utils/builtins.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "base/intervals.h"
#include "base/names.h"
#include "feed/feed_changes.h"
#include "feed/feed_checkpoints.h"
#include "feed/feed_lag.h"
#include "feed/feed_list.h"
#include "feed/link_targets.h"
#include "feed/links.h"
#include "stream/rechecks.h"

/* A scan of this many links costs less than a bisection. */
#define SHORT_SCAN 128

/* Writers that overlap put links out of the order of their times, by about their number. */
#define NEIGHBOURS 1024

/* A move over more links than this looks at the prefix's streams instead. */
#define MAX_RELEASE_STEPS 100000

/* The question whether a consumer has yet to get one entry, and the answer once it is found. */
typedef struct LagSearch
{
	const Feed *feed;
	const Stream *stream;
	int64 seq;
	int64 checkpoint;
	bool behind;
} LagSearch;

/*
 * Scans at most "steps" links, committed or open, forward from above "number" or
 * backward from it.  Returns true if that has answered the question.
 *
 * A stream's links are in the order of its seqs.  So one beyond the checkpoint
 * that is no later than the entry answers it, and so does one up to the checkpoint
 * that is no earlier.  A scan from the checkpoint is answered by the stream's first
 * link, or by there being none.
 */
static bool
scan_links(LagSearch *search, int64 number, ScanDirection direction, int64 steps)
{
	bool from_checkpoint = ScanDirectionIsForward(direction) && number == search->checkpoint;
	StrategyNumber strategy = ScanDirectionIsForward(direction) ? BTGreaterStrategyNumber : BTLessEqualStrategyNumber;
	bool answered = false;
	bool more = true;
	ScanKeyData keys[2];
	RowScan rows;

	rows_begin_unvacuumed(&rows, links_keys(keys, search->feed, search->stream->name, strategy, number), 2, keys);
	while (!answered && steps-- > 0 && (more = rows_next(&rows, direction)))
	{
		bool beyond = link_int64(&rows, LINKS_FEED_SEQ) > search->checkpoint;

		if (link_int64(&rows, LINKS_STREAM_ID) != search->stream->id || link_int64(&rows, LINKS_FEED_ID) != search->feed->id)
			continue;
		search->behind = beyond && link_int64(&rows, LINKS_SEQ) <= search->seq;
		answered = from_checkpoint || search->behind || (!beyond && link_int64(&rows, LINKS_SEQ) >= search->seq);
	}
	rows_end(&rows);
	return answered || (from_checkpoint && !more);
}

/* Returns a number behind which the links reach the moment, if they are in the order of their times. */
static int64
bisect_by_time(const Feed *feed, TimestampTz moment)
{
	int64 low = feed->start_seq;
	int64 high = rows_highest_id(INDEX_LINKS, feed->id, low);
	ScanKeyData keys[2];
	RowScan rows;

	rows_begin_unvacuumed(&rows, links_keys(keys, feed, feed->prefix, BTGreaterStrategyNumber, low), 2, keys);
	while (low < high)
	{
		int64 middle = low + (high - low) / 2;

		keys[1].sk_argument = Int64GetDatum(middle);
		rows_rescan(&rows, 2, keys);
		if (rows_next(&rows, ForwardScanDirection) && DatumGetTimestampTz(rows.values[LINKS_CREATED_AT]) < moment)
			low = link_int64(&rows, LINKS_FEED_SEQ);
		else
			high = middle;
	}
	rows_end(&rows);
	return low;
}

/* Looks at the links around the first that reaches the moment. */
static bool
scan_near(LagSearch *search, TimestampTz moment)
{
	int64 near = bisect_by_time(search->feed, moment);

	return scan_links(search, near, ForwardScanDirection, NEIGHBOURS) || scan_links(search, near, BackwardScanDirection, NEIGHBOURS);
}

/*
 * Has a consumer at this checkpoint yet to get this entry?
 *
 * The entries of a batch share their time, so we look at both ends of that moment.
 * If the checkpoint lies within the batch, the scan from there soon meets it.
 */
static bool
is_behind(const Feed *feed, const Stream *stream, const LastEntry *entry, int64 checkpoint)
{
	LagSearch search = {feed, stream, entry->seq, checkpoint};

	if (entry->kind == ENTRY_NONE)
		return false;
	if (checkpoint <= feed->start_seq || (feed->building && checkpoint < feed->history_end))
		return true;
	if (!scan_links(&search, checkpoint, ForwardScanDirection, SHORT_SCAN) && !scan_near(&search, entry->created_at) &&
		(TIMESTAMP_NOT_FINITE(entry->created_at) || !scan_near(&search, entry->created_at + 1)))
		(void) scan_links(&search, checkpoint, ForwardScanDirection, PG_INT64_MAX);
	return search.behind;
}

/* Returns the feeds that cover the stream.  One whose creation is open comes as it was first inserted. */
static List *
covering_feeds(const Stream *stream)
{
	List *feeds = NIL;
	ListCell *cell;

	foreach(cell, feed_list_covering(stream->name))
	{
		const KnownFeed *known = lfirst(cell);
		Feed *feed = palloc(sizeof(Feed));

		if (!feed_catalog_find_id(known->id, LATEST, feed))
			*feed = (Feed){.id = known->id, .history_end = PG_INT64_MAX, .building = true, .prefix = pnstrdup(stream->name, known->prefix_length)};
		feeds = lappend(feeds, feed);
	}
	return feeds;
}

/* The callback that tells retention whether a feed consumer still needs the stream. */
Lag
feed_lag_of_stream(const Stream *stream, int64 last_seq)
{
	Lag lag = LAG_NONE;
	ListCell *cell;

	foreach(cell, covering_feeds(stream))
	{
		bool changing;
		int64 checkpoint = feed_checkpoints_lowest(lfirst(cell), stream->name, &changing);
		LastEntry last;

		if (checkpoint == PG_INT64_MAX)
			continue;
		entries_last_visible_up_to(stream, LATEST, last_seq, &last);
		if (is_behind(lfirst(cell), stream, &last, checkpoint))
			lag = Max(lag, changing ? LAG_CHANGING : LAG_BEHIND);
	}
	return lag;
}

/* The callback that names the feed consumers which the active snapshot shows to be behind. */
List *
feed_lag_held_by(const Stream *stream, int64 last_seq)
{
	List *names = NIL;
	ListCell *cell;
	LastEntry last;
	Feed feed;

	if (!tables_have(TABLE_FEEDS) || !feed_catalog_covering(stream->name, GetActiveSnapshot(), &feed))
		return NIL;
	entries_last_visible_up_to(stream, GetActiveSnapshot(), last_seq, &last);
	foreach(cell, feed_checkpoints_covering(&feed, stream->name, GetActiveSnapshot(), NULL))
	{
		const FeedCheckpoint *checkpoint = lfirst(cell);

		if (is_behind(&feed, stream, &last, checkpoint->feed_seq))
			names = lappend(names, unconstify(char *, checkpoint->consumer));
	}
	return names;
}

/* Returns the last seq of the stream that a consumer at this checkpoint has passed, by bisection. */
static int64
last_passed(const Feed *feed, const Stream *stream, int64 checkpoint)
{
	int64 passed = stream->trimmed_seq;
	LastEntry entry;
	int64 high;

	entries_last_visible(stream, LATEST, &entry);
	if (!is_behind(feed, stream, &entry, checkpoint))
		return entry.seq;
	for (high = entry.seq - 1; passed < high;)
	{
		int64 middle = high - (high - passed) / 2;

		entries_last_visible_up_to(stream, LATEST, middle, &entry);
		if (is_behind(feed, stream, &entry, checkpoint))
			high = entry.seq - 1;
		else
			passed = middle;
	}
	return passed;
}

/* The callback for stream_trim_finished. */
int64
feed_lag_finished_seq(const Stream *stream)
{
	int64 finished = PG_INT64_MAX;
	ListCell *cell;

	foreach(cell, covering_feeds(stream))
	{
		bool changing;
		int64 checkpoint = feed_checkpoints_lowest(lfirst(cell), stream->name, &changing);
		int64 seq = checkpoint == PG_INT64_MAX ? PG_INT64_MAX : last_passed(lfirst(cell), stream, checkpoint);

		finished = Min(finished, seq);
	}
	return finished;
}

/* Has a ttl of so many microseconds, which ran from "since", run out by "now"? */
static bool
has_run_out(TimestampTz since, int64 ttl, TimestampTz now)
{
	TimestampTz deadline;

	return ttl > 0 && !pg_add_s64_overflow(since, ttl, &deadline) && deadline <= now;
}

/*
 * Requests a recheck for each stream under the prefix that may have expired, and
 * returns how many streams it has looked at.
 */
int64
feed_lag_release_streams(const char *prefix)
{
	MemoryContext scratch = AllocSetContextCreate(CurrentMemoryContext, "streams release", ALLOCSET_DEFAULT_SIZES);
	TimestampTz now = GetCurrentTimestamp();
	bool under_prefix = true;
	int64 count = 0;
	ScanKeyData key;
	RowScan rows;

	key_text(&key, 1, BTGreaterEqualStrategyNumber, prefix);
	rows_begin(&rows, INDEX_CATALOG_NAME, LATEST, 1, &key);
	for (; under_prefix && rows_next(&rows, ForwardScanDirection); count++)
	{
		MemoryContext caller = MemoryContextSwitchTo(scratch);
		Stream stream;

		catalog_read_row(&rows, &stream);
		under_prefix = has_prefix(stream.name, prefix);
		if (under_prefix && has_run_out(stream.touched_at, interval_microseconds(&stream.settings.ttl), now))
			(void) rechecks_request(stream.id);
		MemoryContextSwitchTo(caller);
		MemoryContextReset(scratch);
	}
	rows_end(&rows);
	MemoryContextDelete(scratch);
	return count;
}

/*
 * May retention have found this link's stream expired, and left it to wait for us?
 * The time of an entry can be changed by SQL, so the link's alone does not tell.
 */
static bool
may_be_waiting(const LinkedStream *stream, const RowScan *link, TimestampTz now)
{
	return has_run_out(stream->touched_at, stream->ttl, now) &&
		   (stream->due_at == NEVER || has_run_out(DatumGetTimestampTz(link->values[LINKS_CREATED_AT]), stream->ttl, now));
}

/* Does the work of feed_lag_release() link by link.  Returns false if it cannot get to "to". */
static bool
release_links(const Feed *feed, const char *prefix, Snapshot snapshot, int64 from, int64 to)
{
	TimestampTz now = GetCurrentTimestamp();
	int64 requested = ANY_STREAM_ID;
	LinkTargets targets;
	int64 gone = 0;
	LinkWalk walk;

	link_targets_begin(&targets, snapshot);
	links_begin(&walk, feed, prefix, snapshot, from);

	/* An open link's stream has not expired, and no sweep has passed it. */
	walk.passes_unseen = true;
	while (walk.passed < to && walk.steps < MAX_RELEASE_STEPS && links_next(&walk) && walk.feed_seq <= to)
	{
		const LinkedStream *stream = link_targets_stream(&targets, &walk.rows);

		if (link_is_gone(&walk.rows, stream))
			gone++;
		if (stream->exists && stream->id != requested && may_be_waiting(stream, &walk.rows, now))
			(void) rechecks_request(requested = stream->id);
	}
	links_end(&walk);
	link_targets_end(&targets);

	if (gone > 0)
		feed_changes_count_removals(feed->id, gone);
	return walk.passed >= to || (walk.steps < MAX_RELEASE_STEPS && walk.held_at == 0);
}

/*
 * Tells retention and the sweep what a consumer no longer keeps from them, now
 * that it has moved from one cursor to a later one.
 *
 * This must come after the change to the checkpoint: retention then either sees
 * that change, or has yet to serve the requests.
 */
void
feed_lag_release(int64 feed_id, const char *prefix, int64 from, int64 to)
{
	Snapshot snapshot = rows_register_latest();
	Feed feed;

	if (feed_catalog_find_id(feed_id, snapshot, &feed) && !release_links(&feed, prefix, snapshot, from, to))
	{
		(void) feed_lag_release_streams(prefix);
		feed_changes_count_removals(feed_id, ALL_LINKS);
	}
	UnregisterSnapshot(snapshot);
}
