/*
 * clock_repair.c
 *	  Making streams due again that were ready before the clock was set back.
 *
 * Their markers lie in the future, among those of streams that were put off on
 * purpose.  After each step of the clock, claims go through these markers once,
 * and bring the former forward.  Leases and delays run by the clock as it is.
 */
#include "postgres.h"

#include "group/clock_repair.h"
#include "group/clock_steps.h"
#include "group/group_changes.h"
#include "group/position.h"
#include "group/ready_queue.h"

/* Markers that one claim brings forward. */
#define MAX_REPAIRS 1000

static bool
bring_forward(Work *work, CachedScan *probe, Position *progress)
{
	ReadyItem marker = ready_queue_read(probe);

	/* If we roll back, the item must be found again. */
	group_changes_take(marker.group_id, LIST_FUTURE, marker.due_at);
	group_changes_alert(marker.group_id);
	if (progress->due_at == marker.due_at)
		return position_requeue(work, progress, work->now, false);
	if (!ready_queue_delete(&work->scans, probe))
		return false;
	marker.due_at = work->now;
	ready_queue_insert(&work->scans, &marker);
	return true;
}

/*
 * Returns true if it leaves something to repair, as it always does without
 * "write".  Sets *held if an open transaction keeps it from telling.
 */
bool
clock_repair(Work *work, bool write, bool *held)
{
	uint64 stamp = tables_stamp(TABLE_READY);
	int budget = write ? MAX_REPAIRS : 0;
	TimestampTz reached = NEVER;
	LowWaterScan floor;
	CachedScan *probe;

	/* A floor with another stamp starts afresh.  Without a floor, every claim would make the whole walk. */
	low_water_begin(&floor, work->group->id, LIST_FUTURE, (LowWaterOrigin){1, stamp == 0 ? 0 : stamp + clock_steps_count()});
	*held |= floor.held;
	if (floor.from == NEVER || floor.floor == NULL)
		return false;

	probe = ready_queue_seek_due(&work->scans, work->group->id, Max(floor.from, work->now + 1), FIRST_LETTER_MARKER - 1);
	while (reached == NEVER && cached_next(probe, ForwardScanDirection))
	{
		ReadyItem marker = ready_queue_read(probe);
		TransactionId changer = TransactionIdIsValid(probe->inserter) ? probe->inserter : probe->deleter;
		Position progress;

		/* Others have been adding markers since this call read the clock. */
		if (marker.due_at <= GetCurrentTimestamp())
			continue;

		position_find(work, marker.stream_id, &progress);
		if (progress.due_at == marker.due_at && progress.state == POSITION_DELAYED)
			continue;
		if (TransactionIdIsValid(changer) || TransactionIdIsValid(progress.changer))
			low_water_hold(&floor, TransactionIdIsValid(changer) ? changer : progress.changer, marker.due_at);
		else if (budget-- == 0)
			reached = marker.due_at;
		else if (!bring_forward(work, probe, &progress))
			low_water_hold(&floor, InvalidTransactionId, marker.due_at);
	}
	(void) low_water_end(&floor, reached);
	*held |= floor.held;
	return reached != NEVER;
}
