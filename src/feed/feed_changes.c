/*
 * feed_changes.c
 *	  What a transaction has done to feeds, and what its end does about it.
 *
 * Nothing here is undone by the rollback of a subtransaction.  At worst, the end
 * of the transaction then causes a needless read or sweep.
 */
#include "postgres.h"

#include "common/hashfn.h"

#include "feed/feed_changes.h"
#include "feed/feed_list.h"
#include "feed/feed_names.h"
#include "feed/feed_writers.h"
#include "notify/queue.h"
#include "shmem/databases.h"
#include "stream/changes.h"
#include "wait/waiters.h"
#include "xact/transaction.h"

static struct
{
	bool any;
	bool list;					   /* a feed was created or dropped */
	SubTransactionId list_subxact; /* no later one has done so */
	bool announce;				   /* every prefix's listeners are to read */
	bool lowered;				   /* a checkpoint was created or moved back */
	bool history;				   /* a feed's history is left to the worker */
	uint64 surveyed_state;		   /* maintenance has looked at every feed in this state of the tables, or 0 */
	Removals counted;			   /* go to shared memory at a commit */
	Removals taken;				   /* go back there at an abort */
} pending;

/* The entries that this transaction has trimmed, under a feed or not, and the list's version before the first. */
static int64 trimmed = 0;
static uint32 trimmed_at_version;

/* Has every waiter and listener of any feed read again when this transaction ends. */
void
feed_changes_note_built(void)
{
	changes_note_numbers(waiters_key(FEED_LIST_NAME, NULL), 0, 0, true);
	pending.any = pending.announce = true;
}

/* Must be called before a feed's row is inserted or deleted. */
void
feed_changes_note_list(void)
{
	feed_changes_note_built();
	pending.list = true;
	pending.list_subxact = Max(pending.list_subxact, GetCurrentSubTransactionId());
}

void
feed_changes_note_checkpoint_lowered(void)
{
	pending.any = pending.lowered = true;
}

/* Has this transaction created a checkpoint, or moved one back? */
bool
feed_changes_checkpoint_lowered(void)
{
	return pending.lowered;
}

void
feed_changes_want_history_worker(void)
{
	pending.any = pending.history = true;
}

static int
shared_place(int64 feed_id)
{
	return (int) (murmurhash32((uint32) feed_id) % NUM_SHARED_COUNTS);
}

static void
add_to_count(int64 *total, int64 count)
{
	*total = Min(*total + Min(count, ALL_LINKS), ALL_LINKS);
}

/* Returns the place of a feed's own count, or num_feeds if it has none. */
static int
own_place(const Removals *removals, int64 feed_id)
{
	int place = 0;

	while (place < removals->num_feeds && removals->feeds[place].id != feed_id)
		place++;
	return place;
}

static void
add_for_feed(Removals *removals, int64 feed_id, int64 count)
{
	int place = own_place(removals, feed_id);

	if (place == MAX_COUNTED_FEEDS)
	{
		removals->any_shared = true;
		add_to_count(&removals->shared[shared_place(feed_id)], count);
		return;
	}
	removals->num_feeds = Max(removals->num_feeds, place + 1);
	removals->feeds[place].id = feed_id;
	add_to_count(&removals->feeds[place].count, count);
}

static void
add_for_every_feed(Removals *removals, int64 count)
{
	removals->any_shared = true;
	for (int i = 0; i < NUM_SHARED_COUNTS; i++)
		add_to_count(&removals->shared[i], count);
}

/* Adds one set of counts to another.  Cannot fail. */
static void
add_all(Removals *total, const Removals *more)
{
	for (int i = 0; i < more->num_feeds; i++)
		add_for_feed(total, more->feeds[i].id, more->feeds[i].count);
	for (int i = 0; more->any_shared && i < NUM_SHARED_COUNTS; i++)
		add_to_count(&total->shared[i], more->shared[i]);
	total->any_shared |= more->any_shared;
}

int64
feed_changes_removals_of(const Removals *removals, int64 feed_id)
{
	int place = own_place(removals, feed_id);

	return (place < removals->num_feeds ? removals->feeds[place].count : 0) + removals->shared[shared_place(feed_id)];
}

/* Counts links of a feed that a sweep may be able to delete once this transaction has committed. */
void
feed_changes_count_removals(int64 feed_id, int64 count)
{
	pending.any = true;
	add_for_feed(&pending.counted, feed_id, count);
	transaction_schedule_retention(GetCurrentTimestamp());
}

/* Must be called for each trim, before it looks for the feeds that cover its stream. */
void
feed_changes_note_trim(int64 count)
{
	if (!shmem_is_preloaded())
		return;
	if (trimmed == 0)
		trimmed_at_version = databases_my_slot()->feeds.list_version;
	pg_read_barrier();
	add_to_count(&trimmed, count);
}

/*
 * A feed that was created while our trims were open has links for their entries, and
 * no count of them.  We no longer know the streams' names, so every feed gets the count.
 * One that is published after this look sees the trims, which have committed.
 */
static void
count_trims_for_new_feeds(void)
{
	if (databases_my_slot()->feeds.list_version == trimmed_at_version)
		return;
	pending.any = true;
	add_for_every_feed(&pending.counted, trimmed);
	transaction_schedule_retention(GetCurrentTimestamp());
}

/* Has every feed swept from its beginning. */
void
feed_changes_count_everywhere(void)
{
	pending.any = true;
	add_for_every_feed(&pending.counted, ALL_LINKS);
	transaction_schedule_retention(GetCurrentTimestamp());
}

/*
 * Takes the counts of committed transactions out of shared memory, to which they
 * return if this transaction aborts.  A start of the server has lost them, and they
 * are then ALL_LINKS.
 */
const Removals *
feed_changes_take_removals(void)
{
	FeedState *state = &databases_my_slot()->feeds;

	pending.any = true;
	registry_lock(LW_EXCLUSIVE);
	add_all(&pending.taken, &state->removals);
	if (!state->removals_known)
		add_for_every_feed(&pending.taken, ALL_LINKS);
	memset(&state->removals, 0, sizeof(Removals));
	state->removals_known = true;
	registry_unlock();
	return &pending.taken;
}

/* Records, if this transaction commits, that it has completed a survey; see feed_sweep.c. */
void
feed_changes_note_survey(uint64 tables_state)
{
	pending.any = true;
	pending.surveyed_state = tables_state;
}

static void
give_back_removals(FeedState *state)
{
	registry_lock(LW_EXCLUSIVE);
	add_all(&state->removals, &pending.taken);
	registry_unlock();
}

static void
store_committed(FeedState *state)
{
	registry_lock(LW_EXCLUSIVE);
	add_all(&state->removals, &pending.counted);
	if (pending.surveyed_state != 0)
	{
		state->surveyed_state = pending.surveyed_state;
		state->surveyed_at = GetCurrentTransactionStartTimestamp();
	}
	if (pending.history && state->history_since == 0)
		state->history_since = GetCurrentTimestamp();
	registry_unlock();
	if (pending.history)
		registry_wake_launcher();
}

void
feed_changes_at_end(XactEvent event)
{
	feed_writers_clear();
	if (trimmed > 0 && event != XACT_EVENT_ABORT)
		count_trims_for_new_feeds();
	trimmed = 0;
	if (!pending.any)
		return;

	if (event != XACT_EVENT_ABORT)
		store_committed(&databases_my_slot()->feeds);
	else
		give_back_removals(&databases_my_slot()->feeds);
	if (pending.announce)
		queue_add_all_prefixes(databases_my_slot());

	/* A dropped feed leaves rows to sweep, and so does a creation that was rolled back. */
	if (pending.list)
	{
		feed_list_publish();
		databases_schedule_retention(GetCurrentTimestamp());
	}
	memset(&pending, 0, sizeof(pending));
}

/* The rollback may have brought a dropped feed back, to which this backend must link again. */
void
feed_changes_at_subabort(SubTransactionId subxact)
{
	if (pending.list_subxact < subxact)
		return;
	pending.list_subxact = subxact - 1;
	feed_list_publish();
	queue_add_all_prefixes(databases_my_slot());
}
