/*
 * clock_repair.c
 *	  Making streams due again that were ready before the clock was set back.
 *
 * Their markers lie in the future, among those of streams that were put off on
 * purpose.  After each step of the clock, claims go through these markers once,
 * and bring the former forward.  Leases and delays run by the clock as it is.
 */
#include "postgres.h"

#include "commit/direct_changes.h"
#include "groups/clock_repair.h"
#include "groups/progress.h"
#include "shmem/clock_steps.h"
#include "store/markers.h"

/* Markers that one claim brings forward. */
#define MAX_REPAIRS 1000

/* Replaces the current marker with one that is due. */
static void
bring_forward(Work *work, Probe *probe, Progress *progress)
{
	Marker marker = markers_read(probe);

	if (progress->due_at == marker.due_at)
		(void) progress_requeue(work, progress, work->now, false);
	else if (markers_delete(&work->desk, probe))
	{
		marker.due_at = work->now;
		markers_insert(&work->desk, &marker);
	}
}

/*
 * Returns true if it leaves something to repair, as it always does without
 * "write".  Sets *held if an open transaction keeps it from telling.
 */
bool
clock_repair(Work *work, bool write, bool *held)
{
	uint64 stamp = tables_stamp(TABLE_MARKERS);
	int budget = write ? MAX_REPAIRS : 0;
	TimestampTz reached = NEVER;
	FloorScan floor;
	Probe *probe;

	/* A floor with another stamp starts afresh.  Without a floor, every claim would make the whole walk. */
	floors_begin(&floor, work->group->id, LANE_FUTURE, (FloorOrigin){direct_changes_epoch(), stamp == 0 ? 0 : stamp + clock_steps_count()});
	*held |= floor.held;
	if (floor.from == NEVER || floor.floor == NULL)
		return false;

	probe = markers_seek_due(&work->desk, work->group->id, Max(floor.from, work->now + 1), FIRST_LETTER_MARKER - 1);
	while (reached == NEVER && probe_next(probe, ForwardScanDirection))
	{
		Marker marker = markers_read(probe);
		TransactionId changer = TransactionIdIsValid(probe->inserter) ? probe->inserter : probe->deleter;
		Progress progress;

		/* Others have been adding markers since this call read the clock. */
		if (marker.due_at <= GetCurrentTimestamp())
			continue;

		progress_find(work, marker.stream_id, &progress);
		if (TransactionIdIsValid(changer) || TransactionIdIsValid(progress.changer))
			floors_hold(&floor, TransactionIdIsValid(changer) ? changer : progress.changer, marker.due_at);
		else if (progress.due_at == marker.due_at && progress.put_off)
			continue;
		else if (budget-- == 0)
			reached = marker.due_at;
		else
		{
			/* The next walk finds it gone, or finds that we have rolled back. */
			floors_pin(&floor, marker.due_at);
			bring_forward(work, probe, &progress);
		}
	}
	(void) floors_end(&floor, reached);
	*held |= floor.held;
	return reached != NEVER;
}
