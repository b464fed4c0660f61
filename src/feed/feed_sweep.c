/*
 * feed_sweep.c
 *	  Forgetting the links of removed entries, and the rows of dropped feeds.
 *
 * This is retention's work, one transaction at a time, and it waits for no other
 * transaction.  README.md says when a feed is swept, and what that costs.
 *
 * A pass visits the feeds that have lost entries, and those whose sweep_at has come.
 * Only a survey looks at every feed, and for the rows of those that are gone.
 */
#include "postgres.h"

#include "utils/builtins.h"
#include "utils/hsearch.h"
#include "utils/snapmgr.h"

#include "base/intervals.h"
#include "feed/feed_changes.h"
#include "feed/feed_checkpoints.h"
#include "feed/feed_lag.h"
#include "feed/feed_names.h"
#include "feed/feed_sweep.h"
#include "feed/link_targets.h"
#include "feed/links.h"
#include "feed/restore_state.h"
#include "shmem/databases.h"
#include "stream/append_lock.h"
#include "stream/changes.h"
#include "wait/waiters.h"
#include "xact/cache_generation.h"
#include "xact/transaction.h"

/* Rows that one transaction visits, so that retention soon has its turn again. */
#define SWEEP_BUDGET 20000

/* This also bounds the sweep locks that a transaction holds. */
#define COST_OF_A_FEED 200

/* A sweep starts again when one in this many of the links behind it may have been freed. */
#define LINKS_PER_REMOVAL 10

/*
 * A writer that has not heard of a drop yet can leave a row behind the survey that
 * the drop brings.  So a pass after this long makes a survey anyway.
 */
#define SURVEY_INTERVAL_MS (3600 * 1000)

/* The lowest checkpoint of the consumers that cover one stream. */
typedef struct StreamCheckpoint
{
	int64 stream_id;
	int64 lowest;
	bool changing;
} StreamCheckpoint;

/* The sweep of one feed in one transaction. */
typedef struct Sweep
{
	Feed feed; /* the locked row, as it will be stored */
	Snapshot snapshot;
	TimestampTz now;
	LinkTargets targets;
	HTAB *checkpoints; /* of StreamCheckpoint; NULL if the feed has no consumer */
	int64 *budget;
} Sweep;

/*
 * Has every consumer that covers the current link's stream passed the link?  A
 * change that is open may free the link without counting it, so that is done here.
 */
static bool
consumers_have_passed(Sweep *sweep, const LinkWalk *walk)
{
	int64 stream_id = link_int64(&walk->rows, LINKS_STREAM_ID);
	StreamCheckpoint *checkpoint;
	bool known;

	if (sweep->checkpoints == NULL)
		return true;
	checkpoint = hash_search(sweep->checkpoints, &stream_id, HASH_ENTER, &known);
	if (!known)
		checkpoint->lowest = feed_checkpoints_lowest(&sweep->feed, TextDatumGetCString(walk->rows.values[LINKS_STREAM]), &checkpoint->changing);
	if (checkpoint->lowest < walk->feed_seq && checkpoint->changing)
	{
		sweep->feed.removals++;
		sweep->feed.sweep_at = sweep->now;
	}
	return checkpoint->lowest >= walk->feed_seq;
}

/* Deletes the row that a scan is at, unless another transaction has locked or changed it. */
static bool
try_delete(RowScan *rows)
{
	TM_FailureData failure;

	return compat_delete_row(rows->table, &rows->tid, false, &failure) == TM_Ok;
}

/*
 * Moves a walk to its next link, if that is older than "keep".  If the link is
 * younger or open, this lowers the feed's sweep_at to when the walk may go on.
 */
static bool
next_old_link(LinkWalk *walk, Feed *feed, TimestampTz now)
{
	TimestampTz due = now;

	if (links_next(walk))
	{
		due = interval_after(DatumGetTimestampTz(walk->rows.values[LINKS_CREATED_AT]), &feed->keep);
		if (due <= now)
			return true;
	}
	else if (walk->held_at == 0)
		return false;
	feed->sweep_at = Min(feed->sweep_at, due);
	return false;
}

/* Sweeps on from swept_seq.  Returns false if the budget has run out. */
static bool
sweep_forward(Sweep *sweep)
{
	Feed *feed = &sweep->feed;
	LinkWalk walk;

	links_begin(&walk, feed, feed->prefix, sweep->snapshot, feed->swept_seq);
	for (; *sweep->budget > 0 && next_old_link(&walk, feed, sweep->now); --*sweep->budget)
	{
		feed->swept_seq = walk.feed_seq;
		if (link_is_gone(&walk.rows, link_targets_stream(&sweep->targets, &walk.rows)) && consumers_have_passed(sweep, &walk) && try_delete(&walk.rows))
			feed->horizon = Max(feed->horizon, walk.feed_seq);
		else
			feed->swept_links++;
	}

	/* Deleted links that an old snapshot keeps cost the next sweep as much as others do. */
	if (feed->swept_links > 0)
		feed->swept_links += walk.rows.passed_over;
	links_end(&walk);
	if (*sweep->budget <= 0)
		feed->sweep_at = sweep->now;
	return *sweep->budget > 0;
}

static bool
should_start_again(const Feed *feed)
{
	return feed->swept_links > 0 && feed->removals >= Max(feed->swept_links / LINKS_PER_REMOVAL, 1);
}

/*
 * Sweeps on, and once that is done starts again if enough has been removed.  The
 * caller holds the feed's row and its sweep lock.
 */
static void
sweep_links(Sweep *sweep)
{
	HASHCTL options = {.keysize = sizeof(int64), .entrysize = sizeof(StreamCheckpoint), .hcxt = CurrentMemoryContext};
	Feed *feed = &sweep->feed;
	bool left_behind = feed->swept_links > 0;

	if (feed_checkpoints_exist(feed->id))
		sweep->checkpoints = hash_create("streams checkpoints", 256, &options, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	table_close(tables_open(TABLE_LINKS, RowExclusiveLock), NoLock);
	sweep->snapshot = rows_register_latest();
	link_targets_begin(&sweep->targets, sweep->snapshot);

	feed->sweep_at = NEVER;
	if (!left_behind)
		feed->removals = 0;
	if (sweep_forward(sweep) && should_start_again(feed))
	{
		/* A new snapshot no longer shows the links that we have just deleted. */
		link_targets_end(&sweep->targets);
		UnregisterSnapshot(sweep->snapshot);
		sweep->snapshot = rows_register_latest();
		link_targets_begin(&sweep->targets, sweep->snapshot);

		feed->swept_seq = feed->start_seq;
		feed->swept_links = feed->removals = 0;
		(void) sweep_forward(sweep);
	}
	link_targets_end(&sweep->targets);
	UnregisterSnapshot(sweep->snapshot);
}

/*
 * Would sweep_links() do anything?  Sets the sweep_at of this copy of the feed to
 * when it would.  This takes no lock.
 */
static bool
has_work(Feed *feed, TimestampTz now)
{
	Snapshot snapshot = rows_register_latest();
	LinkWalk walk;
	bool found;

	feed->sweep_at = NEVER;
	links_begin(&walk, feed, feed->prefix, snapshot, feed->swept_seq);
	found = next_old_link(&walk, feed, now) || should_start_again(feed);
	links_end(&walk);
	UnregisterSnapshot(snapshot);
	if (found)
		feed->sweep_at = now;
	return found;
}

/*
 * Adds the removals to a feed's row, sweeps the feed as far as the budget goes, and
 * leaves in the row when to go on.  The sweep lock is kept until commit.  Returns the
 * horizon if it has risen, or 0.
 */
static int64
sweep_feed(Feed *seen, int64 removals, int64 *budget)
{
	Sweep sweep = {.now = GetCurrentTimestamp(), .budget = budget};
	TimestampTz stored_at = Max(seen->sweep_at, sweep.now);
	bool counts = removals > 0 && seen->swept_links > 0;
	bool sweeps;
	LOCKTAG lock;

	if (*budget <= 0 && !counts && stored_at == sweep.now)
		return 0;
	seen->removals += removals;
	sweeps = has_work(seen, sweep.now) && *budget > 0;
	if (!sweeps && !counts && seen->sweep_at == stored_at)
		return 0;

	/* Any count brings the next pass back to the feed. */
	if (!feed_catalog_lock(seen->id, false, &sweep.feed))
	{
		feed_changes_count_removals(seen->id, Max(removals, 1));
		return 0;
	}

	sweep.feed.removals = Min(sweep.feed.removals + removals, ALL_LINKS);
	sweep.feed.sweep_at = seen->sweep_at;
	if (sweeps && append_lock_acquire(&lock, feed_sweep_lock_name(seen->id), false))
	{
		sweep_links(&sweep);
		*budget -= COST_OF_A_FEED;
	}
	feed_catalog_store(&sweep.feed);
	return sweep.feed.horizon > seen->horizon ? sweep.feed.horizon : 0;
}

/* Returns the lowest feed id above "after" in an index that begins with it, or 0. */
static int64
next_feed_id(IndexId index, int64 after)
{
	ScanKeyData key;
	RowScan rows;
	int64 id = 0;

	StaticAssertStmt((int) LINKS_FEED_ID == (int) FEED_CHECKPOINTS_FEED_ID, "both tables have the feed's id in one place");
	key_int64(&key, 1, BTGreaterStrategyNumber, after);
	rows_begin_unvacuumed(&rows, index, 1, &key);
	if (rows_next(&rows, ForwardScanDirection))
		id = link_int64(&rows, LINKS_FEED_ID);
	rows_end(&rows);
	return id;
}

/* Has the feed a row, committed or open?  A row of the feed that was found before this call proves that it once had. */
static bool
feed_may_exist(int64 id)
{
	Snapshot snapshot = rows_register_latest();
	ScanKeyData key;
	RowScan rows;
	bool found;

	key_int64(&key, 1, BTEqualStrategyNumber, id);
	rows_begin_unvacuumed(&rows, INDEX_FEEDS, 1, &key);
	found = rows_next_or_unseen(&rows, snapshot) != FATE_OTHER;
	rows_end(&rows);
	UnregisterSnapshot(snapshot);
	return found;
}

/*
 * Deletes the links or checkpoints of a feed that is gone.  Streams may have been
 * waiting for the latter.  Returns false if another transaction is in the way of some.
 */
static bool
delete_remains(IndexId index, int64 feed_id, int64 *budget)
{
	bool in_use = false;
	ScanKeyData key;
	RowScan rows;

	table_close(tables_open(tables_table_of(index), RowExclusiveLock), NoLock);
	key_int64(&key, 1, BTEqualStrategyNumber, feed_id);
	rows_begin(&rows, index, LATEST, 1, &key);
	while (*budget > 0 && rows_next(&rows, ForwardScanDirection))
	{
		if (!try_delete(&rows))
			in_use = true;
		else if (index == INDEX_FEED_CHECKPOINTS)
			*budget -= 1 + feed_lag_release_streams(TextDatumGetCString(rows.values[FEED_CHECKPOINTS_PREFIX]));
		else
			--*budget;
	}
	rows_end(&rows);
	return !in_use && !TransactionIdIsValid(rows.pending);
}

/* Returns true if no row of a feed that is gone is left in the index's table. */
static bool
sweep_remains(IndexId index, int64 *budget)
{
	bool done = true;

	for (int64 id = next_feed_id(index, 0); id != 0 && *budget > 0; id = next_feed_id(index, id))
		if (!feed_may_exist(id))
			done &= delete_remains(index, id, budget);
	return done && *budget > 0;
}

/*
 * Is a survey due?  It is after a feed was created or dropped, and after SQL has
 * changed a table, as it does to set "keep".  *tables_state is what tells, and is 0
 * while such a change is open.
 */
static bool
needs_survey(uint64 *tables_state)
{
	const FeedState *state = &databases_my_slot()->feeds;
	uint64 generation = cache_generation();
	uint64 stamps = tables_stamp(TABLE_FEEDS) + tables_stamp(TABLE_LINKS);
	TimestampTz now = GetCurrentTimestamp();
	bool needed;

	registry_lock(LW_SHARED);
	*tables_state = generation == NO_GENERATION ? 0 : hash_combine64(stamps, generation + state->list_version);
	needed = *tables_state == 0 || *tables_state != state->surveyed_state ||
			 TimestampDifferenceExceeds(state->surveyed_at, now, SURVEY_INTERVAL_MS);
	registry_unlock();
	return needed;
}

/* Returns the feeds that have a count of their own, or whose sweep_at has come. */
static List *
feeds_with_work(const Removals *removals, TimestampTz now)
{
	List *feeds = NIL;
	ScanKeyData key;
	RowScan rows;

	key_int64(&key, 1, BTLessEqualStrategyNumber, now);
	rows_begin(&rows, INDEX_FEEDS_SWEEP, LATEST, 1, &key);
	while (rows_next(&rows, ForwardScanDirection))
	{
		if (feed_changes_removals_of(removals, DatumGetInt64(rows.values[FEEDS_ID])) > 0)
			continue;
		feeds = lappend(feeds, palloc(sizeof(Feed)));
		feed_catalog_read_row(&rows, llast(feeds));
	}
	rows_end(&rows);

	for (int i = 0; i < removals->num_feeds; i++)
	{
		Feed *feed = palloc(sizeof(Feed));

		if (removals->feeds[i].count > 0 && feed_catalog_find_id(removals->feeds[i].id, LATEST, feed))
			feeds = lappend(feeds, feed);
	}
	return feeds;
}

/* Has retention come back at the lowest sweep_at. */
static void
schedule_next_pass(void)
{
	ScanKeyData key;
	RowScan rows;

	key_int64(&key, 1, BTLessStrategyNumber, NEVER);
	rows_begin(&rows, INDEX_FEEDS_SWEEP, LATEST, 1, &key);
	if (rows_next(&rows, ForwardScanDirection))
		transaction_schedule_retention(DatumGetTimestampTz(rows.values[FEEDS_SWEEP_AT]));
	rows_end(&rows);
}

/*
 * Does one transaction's share of the sweeping, and returns true if there is more
 * to do at once.  Each transaction begins with another feed, so that a large one
 * holds up no other.
 */
bool
feed_sweep_all(void)
{
	static uint32 turn = 0;
	TimestampTz now = GetCurrentTimestamp();
	int64 budget = SWEEP_BUDGET;
	int64 budget_for_remains = SWEEP_BUDGET / 2;
	int64 horizon = 0;
	const Removals *removals;
	uint64 tables_state;
	bool surveys;
	List *feeds;

	/* These come first, so that every snapshot below shows the changes that they tell of. */
	removals = feed_changes_take_removals();
	surveys = needs_survey(&tables_state);

	feeds = surveys || removals->any_shared ? feed_catalog_all(LATEST) : feeds_with_work(removals, now);
	turn++;
	for (int i = 0; i < list_length(feeds); i++)
	{
		Feed *feed = list_nth(feeds, (int) ((turn + i) % list_length(feeds)));
		int64 count = feed_changes_removals_of(removals, feed->id);
		int64 risen = 0;

		CHECK_FOR_INTERRUPTS();
		if (feed->building)
			feed_changes_want_history_worker();
		else if (surveys || count > 0 || feed->sweep_at <= now)
			risen = sweep_feed(feed, count, &budget);
		horizon = Max(horizon, risen);
	}

	/* A waiter whose cursor lies below a new horizon is ready now. */
	if (horizon > 0)
		changes_note_numbers(waiters_key(FEED_LIST_NAME, NULL), 1, horizon - 1, false);
	schedule_next_pass();

	/* Rows that a restore has loaded ahead of their feed's are no remains. */
	if (surveys && restore_state_awaits(TABLE_FEEDS))
		feed_changes_note_survey(tables_state);
	else if (surveys)
	{
		bool done = sweep_remains(INDEX_FEED_CHECKPOINTS, &budget_for_remains);

		if (sweep_remains(INDEX_LINKS, &budget_for_remains) && done)
			feed_changes_note_survey(tables_state);
		else
			transaction_schedule_retention(now);
	}
	return budget <= 0 || budget_for_remains <= 0;
}
