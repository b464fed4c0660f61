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

/* One claim's share.  Each letter takes a subtransaction, and a backend caches the ids of 64. */
#define MAX_LETTERS 50
#define MAX_LETTER_BYTES ((int64) 16 * 1024 * 1024)

typedef struct LetterWalk
{
	Work *work;
	bool write; /* a waiter only looks */
	LowWaterScan floor;
	int letters;
	int64 bytes;
	bool refused;
	bool stop;
} LetterWalk;

/* Tries the letter, and lines the stream up for whatever comes next.  The caller has written the position. */
static void
retry_letter(LetterWalk *walk, const Stream *stream, Position *progress)
{
	Work *work = walk->work;
	Failure failure;

	if (ready_queue_awaits_letter(position_advance(work, stream, progress, work->now)) &&
		failures_next(work, stream->id, progress->seq, &failure))
	{
		LetterResult result = failures_retry_letter(work, &failure, stream->name);

		walk->bytes += result.bytes;
		walk->refused |= result.obstacle != NULL;
		walk->stop = result.stops_all;
	}
	(void) position_requeue(work, progress, work->now, true);
	walk->stop |= ++walk->letters >= MAX_LETTERS || walk->bytes >= MAX_LETTER_BYTES;
}

/* Returns false if there is something to do for the current marker, and the walk may not write. */
static bool
visit_marker(LetterWalk *walk, CachedScan *probe)
{
	Work *work = walk->work;
	ReadyItem marker = ready_queue_read(probe);
	TimestampTz key = marker.due_at - LETTER_DELAY;
	Position progress;
	Stream stream;

	position_find(work, marker.stream_id, &progress);
	if (TransactionIdIsValid(progress.changer))
	{
		low_water_hold(&walk->floor, progress.changer, key);
		return true;
	}

	/* The sweep of a deleted stream removes its marker. */
	if (!work_find_stream(work, marker.stream_id, SEE_DIRTY, &stream) || stream.name == NULL)
		return true;
	if (!walk->write)
		return false;

	ready_queue_note_taken(marker.group_id, marker.due_at);
	if (progress.due_at == marker.due_at && position_store(work, &progress, false))
		retry_letter(walk, &stream, &progress);
	else if (progress.due_at != marker.due_at && ready_queue_delete(&work->scans, probe))
	{
		/* The position has moved on without it.  A writer may have relied on it, so an ordinary one takes its place. */
		marker.due_at = work->now;
		ready_queue_insert(&work->scans, &marker);
	}
	else
		low_water_hold(&walk->floor, InvalidTransactionId, key);
	return true;
}

/* Returns the time of the first marker that it has not dealt with, or NEVER. */
static TimestampTz
walk_markers(LetterWalk *walk)
{
	Work *work = walk->work;
	TimestampTz first = Max(walk->floor.from, FIRST_LETTER_MARKER - LETTER_DELAY) + LETTER_DELAY;
	CachedScan *probe = ready_queue_seek_due(&work->scans, work->group->id, first, NEVER - 1);

	while (cached_next(probe, ForwardScanDirection))
	{
		TimestampTz key = cached_int64(probe, READY_DUE_AT) - LETTER_DELAY;

		if (walk->stop || key > work->now || (cached_is_settled(probe) && !visit_marker(walk, probe)))
			return key;
	}
	return NEVER;
}

/* Returns when the list next needs a claim, or NEVER. */
static TimestampTz
walk_list(LetterWalk *walk)
{
	Work *work = walk->work;
	LowWaterScan *floor = &walk->floor;
	TimestampTz reached;

	group_changes_begin_scan(floor, work->group->id, LIST_LETTERS, tables_stamp(TABLE_READY));
	if (floor->from == NEVER)
		return NEVER;

	if (floor->rested_at <= work->now && floor->rested_at > work->now - LETTER_RETRY)
	{
		group_changes_end_scan(floor, work->group->id, LIST_LETTERS, floor->from);
		return floor->rested_at + LETTER_RETRY;
	}

	reached = walk_markers(walk);
	if (walk->refused)
		low_water_rest(floor, work->now);
	group_changes_end_scan(floor, work->group->id, LIST_LETTERS, reached);
	return walk->refused ? work->now + LETTER_RETRY : reached;
}

/* Does a claim's share.  Returns when there is more to do, or NEVER. */
TimestampTz
letter_retries_run(Work *work)
{
	return walk_list(&(LetterWalk){.work = work, .write = true});
}

/* When would a claim have a letter to try?  Sets *held if that could change with the end of an open transaction. */
TimestampTz
letter_retries_next(Work *work, bool *held)
{
	LetterWalk walk = {.work = work};
	TimestampTz next = walk_list(&walk);

	*held |= walk.floor.held;
	return next;
}
