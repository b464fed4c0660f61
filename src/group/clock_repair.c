/*
 * clock_repair.c
 *	  Making streams due again that were ready before the clock was set back.
 *
 * Their items in the ready queue lie in the future, among those of streams that
 * were delayed on purpose.  After each step of the clock, claims walk the
 * future items once, and bring the former forward.  Leases and delays run by
 * the clock as it is.
 */
#include "postgres.h"

#include "group/clock_repair.h"
#include "group/clock_steps.h"
#include "group/group_changes.h"
#include "group/position.h"
#include "group/ready_queue.h"

/* Items that one claim brings forward. */
#define MAX_REPAIRS 1000

/*
 * Replaces the item that the scan is at with one that is due.  Returns false if
 * another transaction is in the way.
 */
static bool
bring_forward(GroupCall *call, CachedScan *scan, Position *position)
{
	ReadyItem item = ready_queue_read(scan);

	/* If we roll back, the item must be found again. */
	group_changes_take(item.group_id, LIST_FUTURE, item.due_at);
	group_changes_alert(item.group_id);
	if (position->due_at == item.due_at)
		return position_requeue(call, position, call->now, false);
	if (!ready_queue_delete(&call->scans, scan))
		return false;
	item.due_at = call->now;
	ready_queue_insert(&call->scans, &item);
	return true;
}

/*
 * Does one claim's share of the repair.  Returns true if it leaves something,
 * as a waiter, which passes false for "write", always does.  Sets *held if an
 * open transaction keeps it from telling.
 */
bool
clock_repair(GroupCall *call, bool write, bool *held)
{
	uint64 stamp = tables_stamp(TABLE_READY);
	int budget = write ? MAX_REPAIRS : 0;
	TimestampTz reached = NEVER;
	LowWaterScan mark;
	CachedScan *scan;

	/*
	 * Each step of the clock changes the stamp, which starts the mark afresh.
	 * A new cache generation does not.  Where no mark can be kept we repair
	 * nothing, since every claim would make the whole walk.
	 */
	low_water_begin(&mark, call->group->id, LIST_FUTURE, (LowWaterOrigin){1, stamp == 0 ? 0 : stamp + clock_steps_count()});
	*held |= mark.held;
	if (mark.from == NEVER || mark.mark == NULL)
		return false;

	scan = ready_queue_seek_due(&call->scans, call->group->id, Max(mark.from, call->now + 1), FIRST_LETTER_ITEM - 1);
	while (reached == NEVER && cached_next(scan, ForwardScanDirection))
	{
		ReadyItem item = ready_queue_read(scan);
		TransactionId changer = TransactionIdIsValid(scan->inserter) ? scan->inserter : scan->deleter;
		Position position;

		/* Others have been adding items since this call read the clock. */
		if (item.due_at <= GetCurrentTimestamp())
			continue;

		position_find(call, item.stream_id, &position);
		if (position.due_at == item.due_at && position.state == POSITION_DELAYED)
			continue;
		if (TransactionIdIsValid(changer) || TransactionIdIsValid(position.changer))
			low_water_hold(&mark, TransactionIdIsValid(changer) ? changer : position.changer, item.due_at);
		else if (position.due_at == item.due_at && position.state == POSITION_CLAIMED)
			continue; /* the end of its claim replaces the item */
		else if (budget-- == 0)
			reached = item.due_at;
		else if (!bring_forward(call, scan, &position))
			low_water_hold(&mark, InvalidTransactionId, item.due_at);
	}
	(void) low_water_end(&mark, reached);
	*held |= mark.held;
	return reached != NEVER;
}
