/*
 * wait_events.c
 *	  Sleeping, under a name that pg_stat_activity shows.
 */
#include "postgres.h"

#include "storage/latch.h"

#include "base/common.h"
#include "base/wait_events.h"

static const char *const wait_names[NUM_WAITS] = {
	[WAIT_LAUNCHER_MAIN] = "StreamsLauncherMain",
	[WAIT_NOTIFIER_IDLE] = "StreamsNotifierIdle",
	[WAIT_NOTIFIER_TICK] = "StreamsNotifierTick",
	[WAIT_APPEND_LOCK] = "StreamsShortLock",
	[WAIT_READ] = "StreamsRead",
	[WAIT_MESSAGE_SPACE] = "StreamsMessageSpace",
	[WAIT_WORKER_EXIT] = "StreamsWorkerExit",
	[WAIT_RETENTION_TURN] = "StreamsRetentionTurn",
	[WAIT_FEED_CLOCK] = "StreamsFeedClock",
	[WAIT_WRITER_IDLE] = "StreamsWriterIdle",
	[WAIT_AUTONOMOUS_APPEND] = "StreamsAutonomousAppend",
};

/* Return the number of a wait event, and register its name on first use. */
static uint32
wait_event(StreamsWait reason)
{
	static uint32 events[NUM_WAITS];

	if (events[reason] == 0)
		events[reason] = compat_wait_event(wait_names[reason]);
	return events[reason];
}

/* Sleep on a condition variable.  Return true if the time ran out. */
bool
wait_for_signal(ConditionVariable *signal, long milliseconds, StreamsWait reason)
{
	return ConditionVariableTimedSleep(signal, milliseconds, wait_event(reason));
}

/* Sleep for less than a millisecond, which a wait on a latch cannot do. */
void
wait_briefly(long microseconds, StreamsWait reason)
{
	pgstat_report_wait_start(wait_event(reason));
	pg_usleep(microseconds);
	pgstat_report_wait_end();
	CHECK_FOR_INTERRUPTS();
}

/*
 * Sleep until this process's latch is set or the deadline, which may be NEVER,
 * has passed.  The latch is reset on return, so check the condition
 * afterwards.
 */
void
wait_for_latch(TimestampTz deadline, StreamsWait reason)
{
	long timeout = 0;

	if (deadline != NEVER)
		timeout = TimestampDifferenceMilliseconds(GetCurrentTimestamp(), deadline);

	(void) WaitLatch(MyLatch, WL_LATCH_SET | WL_EXIT_ON_PM_DEATH | (deadline != NEVER ? WL_TIMEOUT : 0),
					 Min(timeout, INT_MAX), wait_event(reason));
	ResetLatch(MyLatch);
	CHECK_FOR_INTERRUPTS();
}
