/*
 * dispatch.c
 *	  Choosing the entries of a claim.
 *
 * A claim walks the items of the ready queue that are due, oldest first, from
 * the low-water mark on.  It reads items and positions in their latest state,
 * and streams and entries as the statement's snapshot shows them.  A waiter
 * makes the same walk to learn whether a claim would find anything, and writes
 * nothing.  Neither ever waits for another transaction.
 *
 * An item is a position's own if both have the same "due_at".  Any other is a
 * spare, as when several writers queue a stream at once.
 */
#include "postgres.h"

#include "access/xact.h"
#include "mb/pg_wchar.h"
#include "utils/builtins.h"
#include "utils/snapmgr.h"

#include "group/backfill.h"
#include "group/clock_repair.h"
#include "group/dispatch.h"
#include "group/expiry.h"
#include "group/failures.h"
#include "group/group_changes.h"
#include "group/group_waiters.h"
#include "group/letter_retries.h"
#include "group/position.h"
#include "group/ready_queue.h"
#include "group/redrive_dispatch.h"

/* A waiter that passes this many spare items has a claim clear them. */
#define MAX_SPARES 100

/* A claim ends once it has failed this many entries that its caller could not be sent. */
#define MAX_UNSENDABLE 256

/* When a waiter looks again behind a transaction whose end may not wake it. */
#define RECHECK_HELD_MS 1000
#define RECHECK_UNSURE_MS 20

typedef struct QueueWalk
{
	GroupCall *call;
	const ClaimRequest *request; /* NULL for a waiter */
	Claim claim;
	int64 entries;
	int64 streams;
	bool done; /* the claim is full, or the waiter has found something */
	bool more; /* the claim has left something */
	int spare_items;
	ClientEncoding client_encoding;
	int unsendable;
	TimestampTz reached;

	/* The item that is being visited, with its position and its stream. */
	LowWaterScan mark;
	CachedScan *queue;
	ReadyItem item;
	Position position;
	Stream stream;
	EntryScan entry_scan;
	bool entry_scan_is_open;
} QueueWalk;

/*
 * Leaves the current item for when that transaction has ended or, without an
 * xid, for the next walk.
 */
static void
hold_item(QueueWalk *walk, TransactionId xid)
{
	low_water_hold(&walk->mark, xid, walk->item.due_at);
}

/*
 * Does the stream have entries beyond the position, or trimmed ones to count as
 * missed?  The entries are looked at first, since a trim may commit in between.
 */
static bool
has_work_left(QueueWalk *walk)
{
	NextEntry next;
	Stream latest;

	return group_call_next_entry(walk->call, walk->item.stream_id, walk->position.stream_name, walk->position.seq, &next) ||
		   (group_call_find_stream(walk->call, walk->item.stream_id, SEE_DIRTY, &latest) &&
			latest.trimmed_seq > walk->position.seq);
}

/*
 * Deletes an item that stands for no work of its own.  A writer may have relied
 * on it, so one is left if the stream has work.
 */
static void
remove_spare(QueueWalk *walk)
{
	GroupCall *call = walk->call;
	ReadyItem *item = &walk->item;

	if (walk->request == NULL || !ready_queue_delete(&call->scans, walk->queue))
	{
		low_water_pin(&walk->mark, item->due_at);
		walk->done = walk->request == NULL && ++walk->spare_items >= MAX_SPARES;
		return;
	}
	item->after_seq = walk->position.seq;
	if (has_work_left(walk) && ready_queue_ensure(&call->scans, item))
		low_water_pin(&walk->mark, item->due_at);
}

/*
 * Deals with an item whose stream the snapshot does not show.  That stream is
 * newer, or was rolled back or deleted by hand.
 */
static void
pass_unknown(QueueWalk *walk)
{
	CachedScan *scan = scan_cache_seek_id(&walk->call->scans, INDEX_CATALOG_ID, SEE_DIRTY, walk->item.stream_id);

	if (cached_next(scan, ForwardScanDirection))
		hold_item(walk, scan->inserter);
	else if (catalog_find_id(walk->item.stream_id, LATEST, &walk->stream))
		hold_item(walk, InvalidTransactionId);
	else if (walk->request != NULL)
		(void) ready_queue_delete(&walk->call->scans, walk->queue);
	else
		low_water_pin(&walk->mark, walk->item.due_at);
}

/*
 * Writes the position in this state, and makes the current item its own.
 * Returns false if another transaction was quicker.
 */
static bool
lock_position(QueueWalk *walk, PositionState state)
{
	Position *position = &walk->position;
	bool is_new = !position->exists;

	/*
	 * Others pass the item from now on, so an abort must bring the mark back,
	 * even in mid-walk.
	 */
	ready_queue_note_taken(walk->item.group_id, walk->item.due_at);
	position->state = state;
	position->due_at = walk->item.due_at;
	if (!position_store(walk->call, position, false))
	{
		hold_item(walk, InvalidTransactionId);
		return false;
	}

	/* A sweep may have removed both the item and an earlier position. */
	if (is_new && !cached_still_stands(walk->queue))
	{
		(void) scan_cache_delete(&walk->call->scans, TABLE_POSITIONS, &position->tid, true);
		hold_item(walk, InvalidTransactionId);
		return false;
	}
	return true;
}

/*
 * Deals with a stream in which the snapshot shows nothing that could be claimed
 * now.
 */
static void
pass_empty(QueueWalk *walk)
{
	NextEntry next;

	if (group_call_next_entry(walk->call, walk->stream.id, walk->stream.name, walk->position.seq, &next))
		hold_item(walk, next.writer);
	else if (walk->position.due_at == NOT_QUEUED || walk->request == NULL)
		remove_spare(walk);
	else if (!position_requeue(walk->call, &walk->position, walk->call->now, false))
		hold_item(walk, InvalidTransactionId);
}

/*
 * Returns the number of the attempt at this entry, or 0 if none is to be made
 * now.  *failure keeps the stream's next failure between calls.
 */
static int64
attempt_at(QueueWalk *walk, int64 seq, Failure *failure)
{
	if (failure->seq < seq && !failures_next(walk->call, walk->stream.id, seq - 1, failure))
		failure->seq = PG_INT64_MAX;
	if (failure->seq != seq)
		return 1;
	return failure->given_up || failure->due_at > walk->call->now ? 0 : failure->attempts + 1;
}

/*
 * Adds a stream's entries to the claim, from the scan's current one on.  A
 * suspect entry fills the claim.
 */
static void
deliver(QueueWalk *walk, EntryScan *entry_scan, int64 attempt, Failure *failure)
{
	const ClaimRequest *request = walk->request;
	Datum name = CStringGetTextDatum(walk->stream.name);
	bool suspect = entry_scan->seq <= walk->position.suspect_seq;

	do
	{
		claim_add_entry(&walk->claim, walk->stream.id, name, entry_scan->seq);
		walk->done = !request->receive(request->arg, name, entry_scan, attempt, suspect) || suspect ||
					 ++walk->entries >= request->max_entries;
	} while (!walk->done && entries_next(entry_scan) && entries_fit_client(entry_scan, &walk->client_encoding) &&
			 (attempt = attempt_at(walk, entry_scan->seq, failure)) > 0);
	walk->done |= ++walk->streams >= request->max_streams;
}

/* Could the claim's caller be sent the scan's current entry, and its stream's name? */
static bool
is_sendable(const QueueWalk *walk)
{
	const ClientEncoding *encoding = &walk->client_encoding;

	return !encoding->restricts || (entries_fit_client(&walk->entry_scan, encoding) &&
									client_encoding_holds(encoding, walk->stream.name, (int) strlen(walk->stream.name)));
}

/*
 * Counts a failure of an entry that the caller could not be sent.  Returning it
 * would fail this claim's statement, and so every later one's.
 */
static void
fail_unsendable(QueueWalk *walk)
{
	FailureReport report = {
		.stream = walk->stream.name,
		.stream_id = walk->stream.id,
		.seq = walk->entry_scan.seq,
		.error = psprintf("the entry cannot be sent in the claimer's encoding \"%s\"", pg_get_client_encoding_name()),
		.at = walk->call->now,
		.retry_in = USUAL_BACK_OFF,
	};

	if (!lock_position(walk, POSITION_READY))
		return;
	walk->position.failing = true;
	(void) failures_count(walk->call, &report);
	(void) position_requeue(walk->call, &walk->position, walk->call->now, true);
	walk->done = ++walk->unsendable >= MAX_UNSENDABLE;
}

/*
 * Claims the current stream's next entries, if it has any that may be claimed
 * now.
 */
static void
take_entries(QueueWalk *walk)
{
	Position *position = &walk->position;
	Failure failure = {.seq = position->failing ? 0 : PG_INT64_MAX};
	int64 attempt = 0;
	EntryScan *entry_scan = &walk->entry_scan;

	if (walk->entry_scan_is_open)
		entries_restart(entry_scan, &walk->stream, position->seq, false);
	else
		entries_begin(entry_scan, walk->call->scans.snapshot, &walk->stream, position->seq, false);
	walk->entry_scan_is_open = true;
	if (entries_next(entry_scan))
		attempt = attempt_at(walk, entry_scan->seq, &failure);

	if (attempt == 0)
		pass_empty(walk);
	else if (walk->request == NULL || (entry_scan->seq <= position->suspect_seq && walk->streams > 0))
	{
		/* A suspect entry goes alone, so it waits for the next claim. */
		low_water_pin(&walk->mark, walk->item.due_at);
		walk->done = walk->more = true;
	}
	else if (!is_sendable(walk))
		fail_unsendable(walk);
	else
	{
		position->claim = walk->claim.id;
		if (lock_position(walk, POSITION_CLAIMED))
			deliver(walk, entry_scan, attempt, &failure);
	}
}

/*
 * As take_entries(), for a stream that has failures or was trimmed past the
 * position.
 */
static void
catch_up_and_take(QueueWalk *walk)
{
	GroupCall *call = walk->call;
	Position *position = &walk->position;

	if (walk->request == NULL)
	{
		low_water_pin(&walk->mark, walk->item.due_at);
		walk->done = true;
	}
	else if (lock_position(walk, POSITION_READY))
	{
		if (position_advance(call, &walk->stream, position, call->now) > call->now)
			(void) position_requeue(call, position, call->now, true);
		else if (position_store(call, position, true))
			take_entries(walk);
	}
}

/*
 * Was the position written by a transaction that our snapshot does not show?
 * The stream must then wait for the next claim, whose statement will see what
 * the handler did for the previous entry.
 */
static bool
is_newer_than_snapshot(const QueueWalk *walk)
{
	TransactionId writer = walk->position.writer;

	return walk->position.exists && !TransactionIdIsCurrentTransactionId(writer) &&
		   XidInMVCCSnapshot(writer, walk->call->scans.snapshot);
}

/*
 * Decides what to do with one item.
 *
 * A claimed stream's own item is left behind, since the end of the claim
 * replaces it.  So is that of a deleted stream, which only the sweep needs.
 */
static void
visit_item(QueueWalk *walk)
{
	GroupCall *call = walk->call;
	Position *position = &walk->position;
	bool is_own;

	position_find(call, walk->item.stream_id, position);
	is_own = position->due_at == walk->item.due_at;
	if (is_own && position->state == POSITION_CLAIMED)
		return;

	if (TransactionIdIsValid(position->changer))
		hold_item(walk, position->changer);
	else if (!is_own && position->due_at != NOT_QUEUED)
		remove_spare(walk);
	else if (is_newer_than_snapshot(walk))
		hold_item(walk, InvalidTransactionId);
	else if (!group_call_find_stream(call, walk->item.stream_id, SEE_SNAPSHOT, &walk->stream))
		pass_unknown(walk);
	else if (walk->stream.name != NULL)
	{
		position->stream_name = walk->stream.name;
		if (!position->exists && walk->item.after_seq > 0)
			position_set_first(call, &walk->stream, position);
		if (position->failing || walk->stream.trimmed_seq > position->seq)
			catch_up_and_take(walk);
		else
			take_entries(walk);
	}
}

/*
 * Visits the items that are due by "until".  Sets walk->reached to the time of
 * the first one that it has not visited, or NEVER.
 */
static void
walk_items(QueueWalk *walk, TimestampTz until)
{
	int64 group_id = walk->call->group->id;
	TimestampTz last = walk->request != NULL ? until : FIRST_LETTER_ITEM - 1;

	group_changes_begin_scan(&walk->mark, group_id, LIST_READY, tables_stamp(TABLE_READY));
	walk->queue = ready_queue_seek_due(&walk->call->scans, group_id, walk->mark.from, last);

	walk->reached = NEVER;
	while (cached_next(walk->queue, ForwardScanDirection))
	{
		walk->item = ready_queue_read(walk->queue);
		if (walk->done || walk->item.due_at > until)
		{
			walk->reached = walk->item.due_at;
			break;
		}
		if (cached_is_settled(walk->queue))
			visit_item(walk);
	}
	if (walk->entry_scan_is_open)
		entries_end(&walk->entry_scan);
	walk->entry_scan_is_open = false;
	group_changes_end_scan(&walk->mark, group_id, LIST_READY, Min(walk->reached, last));
}

/*
 * Fills a claim from the queue, from an expired claim, or by backfilling.  An
 * empty claim means that nothing is ready, so this backfills for as long as
 * that takes.
 */
static void
fill_claim(QueueWalk *walk)
{
	GroupCall *call = walk->call;
	bool may_backfill = true;

	for (;;)
	{
		Expiry expiry = expiry_find(call, true);
		int unsendable = walk->unsendable;
		int64 wanted;

		CHECK_FOR_INTERRUPTS();
		walk_items(walk, expiry.found ? expiry.deadline : call->now);
		wanted = Min(walk->request->max_entries - walk->entries, walk->request->max_streams - walk->streams);
		walk->more |= (expiry.found && walk->streams > 0) || walk->reached != NEVER;
		if (walk->done)
			return;
		if (walk->streams == 0 && walk->unsendable > unsendable)
			continue; /* a dead letter may have freed its stream's next entry */
		if (expiry.found && walk->streams == 0)
			expiry_enforce(call, &expiry.claim);
		else if (expiry.found || !may_backfill || backfill_step(call, wanted) == BACKFILL_OVER)
			return;
		else
			may_backfill = walk->streams == 0;
	}
}

/*
 * Makes a claim, passes its entries to the request's receiver, and wakes a
 * waiter if it may leave work behind.  A paused group hands out nothing.
 */
void
dispatch_claim(GroupCall *call, const ClaimRequest *request)
{
	QueueWalk walk = {.call = call, .request = request, .claim = {.id = request->claim, .group_id = call->group->id}};
	RedriveOutcome redrives;
	bool held = false;

	if (group_is_paused(call->group, call->now))
		return;
	walk.client_encoding = client_encoding_of_result();
	walk.more = clock_repair(call, true, &held);
	walk.more |= letter_retries_run(call) <= call->now;

	redrives = redrive_dispatch_claim(call, request, &walk.claim, true);
	if (redrives != REDRIVE_TAKEN)
		fill_claim(&walk);
	if (walk.claim.count == 0 && redrives != REDRIVE_QUEUE_EMPTY)
		redrives = redrive_dispatch_claim(call, request, &walk.claim, false);

	if (walk.claim.count > 0)
		claims_insert(call, &walk.claim, call->now + request->lease);
	if (walk.more || redrives == REDRIVE_TAKEN || redrives == REDRIVE_YIELDED)
		group_waiters_wake(call->group->id, WAKE_WORK_READY);
}

/*
 * A StreamVisitor that sets *found, and ends the walk, at a stream that has
 * work and no item yet.
 */
static bool
note_unqueued_work(GroupCall *call, const Stream *stream, void *found)
{
	Position position;
	NextEntry next;

	position_find(call, stream->id, &position);
	if (position.due_at != NOT_QUEUED || TransactionIdIsValid(position.changer))
		return true;
	if (!position.exists)
		position.seq = group_call_first_position(call, stream);
	*(bool *) found |= group_call_next_entry(call, stream->id, stream->name, position.seq, &next) && !TransactionIdIsValid(next.writer);
	return !*(bool *) found;
}

/*
 * Would a claim find entries, or have other work to do?  If not, sets
 * *check_again to when that could change by itself, and *held if the end of any
 * open transaction could change it.
 */
bool
dispatch_is_ready(GroupCall *call, TimestampTz *check_again, bool *held)
{
	QueueWalk walk = {.call = call};
	const char *remainder;
	TimestampTz next_letter;
	Expiry expiry;

	walk_items(&walk, call->now);
	if (walk.done)
		return true;
	expiry = expiry_find(call, false);
	*held = false;
	next_letter = letter_retries_next(call, held);
	if (expiry.found || next_letter <= call->now || clock_repair(call, false, held))
		return true;

	/*
	 * A waiter looks through one step of the backfill.  If more is left, it has
	 * a claim do the rest.
	 */
	remainder = backfill_remainder(call);
	if (remainder != NULL && (backfill_walk(call, remainder, BACKFILL_STEP, note_unqueued_work, &walk.done) != NULL || walk.done))
		return true;

	*check_again = Min(Min(walk.reached, expiry.deadline), next_letter);
	if (redrive_dispatch_is_ready(call, check_again, held, &walk.mark.unsure))
		return true;
	*held |= walk.mark.held || expiry.held || remainder != NULL;
	if (walk.mark.unsure)
		*check_again = Min(*check_again, TimestampTzPlusMilliseconds(call->now, RECHECK_UNSURE_MS));
	else if (*held)
		*check_again = Min(*check_again, TimestampTzPlusMilliseconds(call->now, RECHECK_HELD_MS));
	return false;
}
