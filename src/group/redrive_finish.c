/*
 * redrive_finish.c
 *	  The ways in which a redrive leaves its claim.
 *
 * What becomes of the entry is kept in the redrive's row.  The stream's position
 * was only borrowed, and goes back to the state that it had.
 *
 * Each function returns false if the claim turns out to be over.  In particular,
 * a reset lets a new claim take a redrive whose acknowledgement is still open.
 * Deleting the row succeeds for only one of the two, so the effect happens once.
 */
#include "postgres.h"

#include "group/group_changes.h"
#include "group/redrive_finish.h"
#include "group/redrives.h"

/*
 * Takes the stream out of the claim.  It keeps its place in the ready queue, and
 * its failures say again whether it is parked or owes a letter.
 *
 * No sweep will come for a stream that is gone, so its position goes with its
 * last redrive.
 */
static bool
hand_back(GroupCall *call, Position *position)
{
	TimestampTz ready_at = position->due_at < FIRST_LETTER_ITEM ? position->due_at : call->now;
	bool more = redrives_requeue(call, position->stream_id);
	Stream stream;

	group_changes_alert(call->group->id);
	if (!position_leave(call, position, true))
		return false;
	position_dequeue(call, position);
	if (group_call_find_stream(call, position->stream_id, SEE_DIRTY, &stream))
		position_enqueue(call, position, ready_at);
	else if (!more)
		(void) scan_cache_delete(&call->scans, TABLE_POSITIONS, &position->tid, true);
	return true;
}

bool
redrive_finish_ack(GroupCall *call, int64 id, Position *position)
{
	Redrive redrive;

	if (!redrives_lock(call, id, true, &redrive))
		return false;
	redrives_delete(call, &redrive);
	return hand_back(call, position);
}

/* Sets *last if that was the redrive's last attempt. */
bool
redrive_finish_fail(GroupCall *call, int64 id, Position *position, const FailureReport *report, bool *last)
{
	Redrive redrive;

	if (!redrives_lock(call, id, true, &redrive))
		return false;
	*last = redrives_fail(call, &redrive, report);
	return hand_back(call, position);
}

bool
redrive_finish_release(GroupCall *call, int64 id, Position *position, TimestampTz ready_at)
{
	Redrive redrive;

	if (ready_at > call->now && redrives_lock(call, id, true, &redrive))
	{
		redrive.failure.due_at = ready_at;
		redrives_store(call, &redrive);
	}
	return hand_back(call, position);
}

/*
 * As for other entries, the first expiry makes the redrive suspect, and later
 * ones count as failures.  A claim must not wait, so the expiry is not noted if
 * another transaction has the row.
 */
bool
redrive_finish_expire(GroupCall *call, int64 id, Position *position, const FailureReport *report)
{
	Redrive redrive;

	if (!redrives_lock(call, id, false, &redrive))
		return hand_back(call, position);
	if (redrive.suspect)
		(void) redrives_fail(call, &redrive, report);
	else
	{
		redrive.suspect = true;
		redrives_store(call, &redrive);
	}
	return hand_back(call, position);
}
