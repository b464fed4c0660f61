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
#include "group/position.h"
#include "group/ready_queue.h"
#include "xact/cache_generation.h"

/* Markers that one claim brings forward. */
#define MAX_REPAIRS 1000

/* Replaces the current marker with one that is due. */
static void
bring_forward(Work *work, CachedScan *probe, Position *progress)
{
	ReadyItem marker = ready_queue_read(probe);

	if (progress->due_at == marker.due_at)
		(void) position_requeue(work, progress, work->now, false);
	else if (ready_queue_delete(&work->scans, probe))
	{
		marker.due_at = work->now;
		ready_queue_insert(&work->scans, &marker);
	}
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
	low_water_begin(&floor, work->group->id, LANE_FUTURE, (LowWaterOrigin){cache_generation(), stamp == 0 ? 0 : stamp + clock_steps_count()});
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
		if (TransactionIdIsValid(changer) || TransactionIdIsValid(progress.changer))
			low_water_hold(&floor, TransactionIdIsValid(changer) ? changer : progress.changer, marker.due_at);
		else if (progress.due_at == marker.due_at && progress.put_off)
			continue;
		else if (budget-- == 0)
			reached = marker.due_at;
		else
		{
			/* The next walk finds it gone, or finds that we have rolled back. */
			low_water_pin(&floor, marker.due_at);
			bring_forward(work, probe, &progress);
		}
	}
	(void) low_water_end(&floor, reached);
	*held |= floor.held;
	return reached != NEVER;
}
