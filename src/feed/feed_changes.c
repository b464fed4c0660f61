/*
 * feed_changes.c
 *	  What a transaction has done to feeds, and what its end does about it.
 *
 * Nothing here is undone by the rollback of a subtransaction.  At worst, the end
 * of the transaction then causes a needless read or sweep.
 */
#include "postgres.h"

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
	bool took_removals;			   /* the feeds' rows now have what shared memory had counted */
	int64 removals[NUM_REMOVAL_COUNTS];
} pending;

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

/* Counts links of a feed that a sweep may be able to delete once this transaction has committed. */
void
feed_changes_count_removals(int64 feed_id, int64 count)
{
	int64 *total = &pending.removals[feed_removals_place(feed_id)];

	pending.any = true;
	*total = Min(*total + Min(count, ALL_LINKS), ALL_LINKS);
	transaction_schedule_retention(GetCurrentTimestamp());
}

/* Has every feed swept from its beginning. */
void
feed_changes_count_everywhere(void)
{
	pending.any = true;
	for (int i = 0; i < NUM_REMOVAL_COUNTS; i++)
		pending.removals[i] = ALL_LINKS;
	transaction_schedule_retention(GetCurrentTimestamp());
}

/*
 * Copies the NUM_REMOVAL_COUNTS counts of committed transactions, which leave
 * shared memory if this transaction commits.  A start of the server has lost
 * them, and they are then ALL_LINKS.
 */
void
feed_changes_take_removals(int64 *removals)
{
	const FeedState *state = &databases_my_slot()->feeds;

	registry_lock(LW_SHARED);
	for (int i = 0; i < NUM_REMOVAL_COUNTS; i++)
	{
		removals[i] = state->removals_known ? state->removals[i] : ALL_LINKS;
		pending.removals[i] -= state->removals[i];
	}
	registry_unlock();
	pending.any = pending.took_removals = true;
}

static void
store_committed(FeedState *state)
{
	registry_lock(LW_EXCLUSIVE);
	for (int i = 0; i < NUM_REMOVAL_COUNTS; i++)
		state->removals[i] = Min(state->removals[i] + pending.removals[i], 2 * ALL_LINKS);
	state->removals_known |= pending.took_removals;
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
	if (!pending.any)
		return;

	if (event != XACT_EVENT_ABORT)
		store_committed(&databases_my_slot()->feeds);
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
