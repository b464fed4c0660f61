/*
 * letter_retries.c
 *	  Trying again to write the dead letters that were refused.
 *
 * A stream whose dead letter could not be written waits in a list of its own,
 * and each claim tries a few from the front.  What refuses one letter usually
 * refuses all.  So after a refusal the whole list rests, and a group that owes
 * any number of letters spends little time on them.
 */
#include "postgres.h"

#include "group/failures.h"
#include "group/group_changes.h"
#include "group/letter_retries.h"
#include "group/position.h"
#include "group/ready_queue.h"

/*
 * One claim's share.  Each letter takes a subtransaction, and a backend caches
 * the ids of 64.
 */
#define MAX_LETTERS 50
#define MAX_LETTER_BYTES ((int64) 16 * 1024 * 1024)

typedef struct LetterWalk
{
	GroupCall *call;
	bool write; /* a waiter only looks */
	LowWaterScan mark;
	int letters;
	int64 bytes;
	bool refused;
	bool stop;
} LetterWalk;

/*
 * Tries the letter, and lines the stream up for whatever comes next.  The
 * caller has written the position.
 */
static void
retry_letter(LetterWalk *walk, const Stream *stream, Position *position)
{
	GroupCall *call = walk->call;
	Failure failure;

	if (ready_queue_awaits_letter(position_advance(call, stream, position, call->now)) &&
		failures_next(call, stream->id, position->seq, &failure))
	{
		LetterResult result = failures_retry_letter(call, &failure, stream->name);

		walk->bytes += result.bytes;
		walk->refused |= result.obstacle != NULL;
		walk->stop = result.stops_all;
	}
	(void) position_requeue(call, position, call->now, true);
	walk->stop |= ++walk->letters >= MAX_LETTERS || walk->bytes >= MAX_LETTER_BYTES;
}

/*
 * Deals with one item of the list.  Returns false if there is something to do
 * for it, and the walk may not write.
 */
static bool
visit_item(LetterWalk *walk, CachedScan *scan)
{
	GroupCall *call = walk->call;
	ReadyItem item = ready_queue_read(scan);
	TimestampTz key = item.due_at - LETTER_DELAY;
	Position position;
	Stream stream;

	position_find(call, item.stream_id, &position);
	if (TransactionIdIsValid(position.changer))
	{
		low_water_hold(&walk->mark, position.changer, key);
		return true;
	}

	/* A redrive has claimed the stream, and the end of that claim replaces the item. */
	if (position.state == POSITION_CLAIMED && position.due_at == item.due_at)
		return true;

	/* The sweep of a deleted stream removes its item. */
	if (!group_call_find_stream(call, item.stream_id, SEE_DIRTY, &stream) || stream.name == NULL)
		return true;
	if (!walk->write)
		return false;

	ready_queue_note_taken(item.group_id, item.due_at);
	if (position.due_at == item.due_at && position_store(call, &position, false))
		retry_letter(walk, &stream, &position);
	else if (position.due_at != item.due_at && ready_queue_delete(&call->scans, scan))
	{
		/*
		 * The position has moved on without it.  A writer may have relied on
		 * it, so an ordinary one takes its place.
		 */
		item.due_at = call->now;
		ready_queue_insert(&call->scans, &item);
	}
	else
		low_water_hold(&walk->mark, InvalidTransactionId, key);
	return true;
}

/*
 * Returns the time of the first item that the walk has not dealt with, or
 * NEVER.
 */
static TimestampTz
walk_items(LetterWalk *walk)
{
	GroupCall *call = walk->call;
	TimestampTz first = Max(walk->mark.from, FIRST_LETTER_ITEM - LETTER_DELAY) + LETTER_DELAY;
	CachedScan *scan = ready_queue_seek_due(&call->scans, call->group->id, first, NEVER - 1);

	while (cached_next(scan, ForwardScanDirection))
	{
		TimestampTz key = cached_int64(scan, READY_DUE_AT) - LETTER_DELAY;

		if (walk->stop || key > call->now || (cached_is_settled(scan) && !visit_item(walk, scan)))
			return key;
	}
	return NEVER;
}

/*
 * Walks the list, unless it is empty or resting.  Returns when it next needs a
 * claim, or NEVER.
 */
static TimestampTz
walk_list(LetterWalk *walk)
{
	GroupCall *call = walk->call;
	LowWaterScan *mark = &walk->mark;
	TimestampTz reached;

	group_changes_begin_scan(mark, call->group->id, LIST_LETTERS, tables_stamp(TABLE_READY));
	if (mark->from == NEVER)
		return NEVER;

	if (mark->rested_at <= call->now && mark->rested_at > call->now - LETTER_RETRY)
	{
		group_changes_end_scan(mark, call->group->id, LIST_LETTERS, mark->from);
		return mark->rested_at + LETTER_RETRY;
	}

	reached = walk_items(walk);
	if (walk->refused)
		low_water_rest(mark, call->now);
	group_changes_end_scan(mark, call->group->id, LIST_LETTERS, reached);
	return walk->refused ? call->now + LETTER_RETRY : reached;
}

/*
 * Tries one claim's share of the letters.  Returns when there is more to do, or
 * NEVER.
 */
TimestampTz
letter_retries_run(GroupCall *call)
{
	return walk_list(&(LetterWalk){.call = call, .write = true});
}

/*
 * When would a claim have a letter to try?  Sets *held if that could change
 * with the end of an open transaction.
 */
TimestampTz
letter_retries_next(GroupCall *call, bool *held)
{
	LetterWalk walk = {.call = call};
	TimestampTz next = walk_list(&walk);

	*held |= walk.mark.held;
	return next;
}
