/*
 * wait_events.h
 *	  Sleeping, under a name that pg_stat_activity shows.
 */
#ifndef STREAMS_WAIT_EVENTS_H
#define STREAMS_WAIT_EVENTS_H

#include "datatype/timestamp.h"
#include "storage/condition_variable.h"

typedef enum StreamsWait
{
	WAIT_LAUNCHER_MAIN,
	WAIT_NOTIFIER_IDLE,
	WAIT_NOTIFIER_TICK,
	WAIT_APPEND_LOCK,
	WAIT_READ,
	WAIT_MESSAGE_SPACE,
	WAIT_WORKER_EXIT,
	WAIT_RETENTION_TURN,
	WAIT_FEED_CLOCK,
	WAIT_WRITER_IDLE,
	WAIT_AUTONOMOUS_APPEND,
	NUM_WAITS
} StreamsWait;

extern void wait_for_latch(TimestampTz deadline, StreamsWait reason);
extern bool wait_for_signal(ConditionVariable *signal, long milliseconds, StreamsWait reason);
extern void wait_briefly(long microseconds, StreamsWait reason);

#endif /* STREAMS_WAIT_EVENTS_H */
