/*
 * redrive_dispatch.c
 *	  Choosing the redrive that a claim hands out.
 *
 * A claim walks the group's redrive queue, and takes the next redrive of the
 * first stream that is in no claim.  It then holds that stream through its
 * position, as any claim does, and writes nothing else.  The redrive keeps its
 * item, so it is simply found again if the claim is lost to a seek or a reset.
 *
 * Claims take turns between this queue and the ready queue, so that neither
 * waits for all of the other.  The time at which the low-water mark has "rested"
 * says that the last claim took a redrive.  Nothing here waits for a transaction.
 */
#include "postgres.h"

#include "access/xact.h"
#include "mb/pg_wchar.h"
#include "utils/builtins.h"
#include "utils/snapmgr.h"

#include "group/clock_steps.h"
#include "group/group_changes.h"
#include "group/position.h"
#include "group/redrive_dispatch.h"
#include "group/redrives.h"

/* A claim stops after this many dead letters or unsendable entries, or this many items brought forward. */
#define MAX_SETTLED 50
#define MAX_BROUGHT_FORWARD 1000

/*
 * The item of a stream that stays in a claim pins the low-water mark.  It goes
 * to the back of the queue once the walks are this far ahead of it.
 */
#define MAX_LEAD (100 * INT64CONST(1000))

typedef struct RedriveWalk
{
	GroupCall *call;
	const ClaimRequest *request; /* NULL for a waiter, which writes nothing */
	Claim *claim;
	int64 queue;
	LowWaterScan mark;
	bool found;	   /* the claim has its entry, or the waiter has found work for one */
	int settled;   /* redrives that it has dealt with in other ways */
	ReadyItem pin; /* the first item whose stream is in a claim; its stream_id is 0 if none */
} RedriveWalk;

/* Is this another transaction that the claim's statement does not see? */
static bool
is_newer_than_snapshot(const RedriveWalk *walk, TransactionId writer)
{
	return !TransactionIdIsCurrentTransactionId(writer) && XidInMVCCSnapshot(writer, walk->call->scans.snapshot);
}

/*
 * Puts the stream in the claim, and leaves its seq as it is.  Returns false if
 * another transaction was quicker.  A stream that is gone gets a position too,
 * so that its redrives come one after the other.
 */
static bool
hold_stream(RedriveWalk *walk, Position *position)
{
	GroupCall *call = walk->call;
	bool was_idle = position->due_at == NOT_QUEUED;
	Stream stream;

	if (!position->exists && group_call_find_stream(call, position->stream_id, SEE_DIRTY, &stream))
		position_set_first(call, &stream, position);
	if (was_idle)
		position->due_at = call->now;
	else
		ready_queue_note_taken(call->group->id, position->due_at);
	position->state = POSITION_CLAIMED;
	position->claim = walk->claim->id;
	if (!position_store(call, position, false))
		return false;
	if (was_idle)
		ready_queue_insert(&call->scans, &(ReadyItem){call->group->id, position->due_at, position->stream_id, position->seq});
	return true;
}

/* Makes *entry look like a scan that is at the redrive's entry, with its columns in these arrays. */
static void
present_as_entry(const Redrive *redrive, EntryScan *entry, Datum *values, bool *nulls)
{
	values[ENTRIES_STREAM_ID] = Int64GetDatum(redrive->failure.stream_id);
	values[ENTRIES_SEQ] = Int64GetDatum(redrive->failure.seq);
	values[ENTRIES_CREATED_AT] = TimestampTzGetDatum(redrive->created_at);
	values[ENTRIES_DATA] = redrive->payload.data;
	values[ENTRIES_BYTES] = redrive->payload.bytes;
	values[ENTRIES_END_STATUS] = redrive->payload.end_status;
	for (int column = 0; column < ENTRIES_COLUMNS; column++)
		nulls[column] = column > ENTRIES_CREATED_AT && values[column] == (Datum) 0;

	*entry = (EntryScan){
		.rows = {.values = values, .nulls = nulls},
		.kind = nulls[ENTRIES_END_STATUS] ? ENTRY_PAYLOAD : ENTRY_END,
		.seq = redrive->failure.seq,
	};
}

/*
 * Deals with a redrive that is due and cannot be handed out: it owes its dead
 * letter, or the caller could not be sent it.
 */
static void
settle(RedriveWalk *walk, const ReadyItem *item, int64 id)
{
	GroupCall *call = walk->call;
	FailureReport report = {
		.error = psprintf("the entry cannot be sent in the claimer's encoding \"%s\"", pg_get_client_encoding_name()),
		.at = call->now,
		.retry_in = USUAL_BACK_OFF,
	};
	Redrive locked;

	if (!redrives_lock(call, id, false, &locked) || locked.failure.due_at > call->now)
	{
		low_water_hold(&walk->mark, InvalidTransactionId, item->due_at);
		return;
	}
	if (locked.failure.given_up)
		(void) redrives_retry_letter(call, &locked);
	else
		(void) redrives_fail(call, &locked, &report);
	(void) redrives_requeue(call, item->stream_id);
	walk->settled++;
}

/* Hands out a redrive that is due, if the caller can be sent it and its stream can be had. */
static void
take(RedriveWalk *walk, const ReadyItem *item, const Redrive *redrive, Position *position)
{
	ClientEncoding encoding = client_encoding_of_result();
	Datum name = CStringGetTextDatum(redrive->stream);
	Datum values[ENTRIES_COLUMNS] = {0};
	bool nulls[ENTRIES_COLUMNS];
	EntryScan entry;

	present_as_entry(redrive, &entry, values, nulls);
	if (redrive->failure.given_up || !entries_fit_client(&entry, &encoding) ||
		(encoding.restricts && !client_encoding_holds(&encoding, redrive->stream, (int) strlen(redrive->stream))))
		settle(walk, item, redrive->id);
	else if (!hold_stream(walk, position))
		low_water_hold(&walk->mark, InvalidTransactionId, item->due_at);
	else
	{
		walk->found = true;
		walk->claim->redrive = redrive->id;
		claim_add_entry(walk->claim, item->stream_id, name, entry.seq);
		(void) walk->request->receive(walk->request->arg, name, &entry, redrive->failure.attempts + 1, redrive->suspect);
	}
}

/*
 * Deletes the position of a stream that is gone and has no redrives left.  The
 * end of the last one's claim has left it, if another claim was moving the item.
 */
static void
drop_position_if_gone(GroupCall *call, Position *position)
{
	Stream stream;

	if (position->exists && !position->failing && !group_call_find_stream(call, position->stream_id, SEE_DIRTY, &stream))
		(void) scan_cache_delete(&call->scans, TABLE_POSITIONS, &position->tid, false);
}

/* Deals with an item whose stream is in no claim. */
static void
visit_free_stream(RedriveWalk *walk, const ReadyItem *item, Position *position)
{
	GroupCall *call = walk->call;
	TransactionId pending;
	Redrive redrive;
	bool exists = redrives_first(call, item->stream_id, &redrive, &pending);

	if (TransactionIdIsValid(pending))
		low_water_hold(&walk->mark, pending, item->due_at);
	else if (exists && (redrive.being_replaced || is_newer_than_snapshot(walk, redrive.writer)))
		low_water_hold(&walk->mark, InvalidTransactionId, item->due_at);
	else
	{
		low_water_pin(&walk->mark, item->due_at);
		if (walk->request == NULL)
			walk->found = true;
		else if (exists && redrive.failure.due_at <= call->now)
			take(walk, item, &redrive, position);
		else if (!redrives_requeue(call, item->stream_id))
			drop_position_if_gone(call, position);
	}
}

/*
 * Deals with one item that is due.  The end of a claim does not know that a
 * redrive waits for its stream, so such an item is looked at by every walk.
 */
static void
visit_item(RedriveWalk *walk, const ReadyItem *item)
{
	Position position;

	position_find(walk->call, item->stream_id, &position);
	if (position.state == POSITION_CLAIMED || TransactionIdIsValid(position.changer))
	{
		low_water_pin(&walk->mark, item->due_at);
		walk->mark.held = true;
		if (walk->pin.stream_id == 0)
			walk->pin = *item;
	}
	else if (position.exists && is_newer_than_snapshot(walk, position.writer))
		low_water_hold(&walk->mark, InvalidTransactionId, item->due_at);
	else
		visit_free_stream(walk, item, &position);
}

/*
 * Visits the items that are due, and ends the scan of the mark.  Returns the time
 * of the first item that it has not visited, or NEVER.
 */
static TimestampTz
walk_items(RedriveWalk *walk)
{
	GroupCall *call = walk->call;
	CachedScan *scan = ready_queue_seek_due(&call->scans, walk->queue, walk->mark.from, REDRIVE_PARKED);
	TimestampTz reached = NEVER;
	ReadyItem item = {0};

	while (reached == NEVER && cached_next(scan, ForwardScanDirection))
	{
		if (walk->found || walk->settled >= MAX_SETTLED || cached_int64(scan, READY_DUE_AT) > call->now)
			reached = cached_int64(scan, READY_DUE_AT);
		else if (cached_is_settled(scan))
		{
			item = ready_queue_read(scan);
			visit_item(walk, &item);
		}
	}
	group_changes_end_scan(&walk->mark, walk->queue, LIST_READY, reached);

	if (walk->request != NULL && walk->found && walk->pin.stream_id != 0 && walk->pin.due_at < item.due_at - MAX_LEAD)
		(void) redrives_requeue(call, walk->pin.stream_id);
	return reached;
}

/*
 * Brings forward the items that are later than their redrive is due.  That can
 * be so after a reset, which voids the attempts, and after the clock was set
 * back.  Either starts the mark afresh, so the future items are walked once.
 * Returns true if it has changed an item or, for a waiter, found one to change.
 */
static bool
bring_forward(RedriveWalk *walk, bool *held)
{
	GroupCall *call = walk->call;
	uint64 stamp = tables_stamp(TABLE_READY);
	int budget = walk->request != NULL ? MAX_BROUGHT_FORWARD : 0;
	TimestampTz reached = NEVER;
	bool any = false;
	LowWaterScan mark;
	CachedScan *scan;

	low_water_begin(&mark, walk->queue, LIST_FUTURE, (LowWaterOrigin){call->group->id, stamp == 0 ? 0 : stamp + clock_steps_count()});
	*held |= mark.held;
	if (mark.from == NEVER)
		return false;

	scan = ready_queue_seek_due(&call->scans, walk->queue, Max(mark.from, call->now + 1), REDRIVE_PARKED);
	while (reached == NEVER && cached_next(scan, ForwardScanDirection))
	{
		ReadyItem item = ready_queue_read(scan);
		TransactionId changer = TransactionIdIsValid(scan->inserter) ? scan->inserter : scan->deleter;
		Redrive redrive;

		/* Others have been adding items since this call read the clock. */
		if (item.due_at <= GetCurrentTimestamp())
			continue;

		if (!TransactionIdIsValid(changer) && redrives_first(call, item.stream_id, &redrive, &changer) &&
			redrive_item_time(&redrive, call->now) >= item.due_at)
			continue;
		if (TransactionIdIsValid(changer))
			low_water_hold(&mark, changer, item.due_at);
		else if (budget-- == 0)
			reached = item.due_at;
		else
		{
			/* If we roll back, the item must be found again. */
			group_changes_take(walk->queue, LIST_FUTURE, item.due_at);
			(void) redrives_requeue(call, item.stream_id);
			any = true;
		}
	}
	(void) low_water_end(&mark, reached);
	*held |= mark.held;
	return any || reached != NEVER;
}

/* Begins the scan of the mark.  Returns false if the queue is known to be empty. */
static bool
begin_walk(RedriveWalk *walk, GroupCall *call, const ClaimRequest *request, Claim *claim)
{
	walk->call = call;
	walk->request = request;
	walk->claim = claim;
	walk->queue = group_redrive_queue(call->group);
	walk->found = false;
	walk->settled = 0;
	walk->pin.stream_id = 0;
	group_changes_begin_scan(&walk->mark, walk->queue, LIST_READY, tables_stamp(TABLE_READY));
	return walk->mark.from != NEVER;
}

/*
 * Fills an empty claim with one redrive, if any is due and free.  With
 * "may_yield", it does not if the last claim took one.
 */
RedriveOutcome
redrive_dispatch_claim(GroupCall *call, const ClaimRequest *request, Claim *claim, bool may_yield)
{
	RedriveWalk walk;
	bool held = false;

	if (!begin_walk(&walk, call, request, claim))
		return REDRIVE_QUEUE_EMPTY;
	if (may_yield && walk.mark.rested_at != DT_NOBEGIN)
	{
		low_water_rest(&walk.mark, DT_NOBEGIN);
		group_changes_end_scan(&walk.mark, walk.queue, LIST_READY, walk.mark.from);
		return REDRIVE_YIELDED;
	}

	/* The items that this adds can lie below the mark. */
	if (bring_forward(&walk, &held))
		walk.mark.from = Min(walk.mark.from, call->now);
	(void) walk_items(&walk);
	if (!walk.found)
		return REDRIVE_NONE_FREE;
	low_water_rest(&walk.mark, call->now);
	return REDRIVE_TAKEN;
}

/*
 * Would a claim have work in the redrive queue?  If not, lowers *check_again to
 * when that could change by itself.  Sets *held if the end of a transaction
 * could change it, and *unsure if that may not wake us.
 */
bool
redrive_dispatch_is_ready(GroupCall *call, TimestampTz *check_again, bool *held, bool *unsure)
{
	RedriveWalk walk;

	if (begin_walk(&walk, call, NULL, NULL))
	{
		TimestampTz reached;

		walk.found = bring_forward(&walk, held);
		reached = walk_items(&walk);
		*check_again = Min(*check_again, reached);
	}
	*held |= walk.mark.held;
	*unsure |= walk.mark.unsure;
	return walk.found;
}
