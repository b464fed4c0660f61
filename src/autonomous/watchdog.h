/*
 * watchdog.h
 *	  Keeps the writer from being held up for the sake of one caller.
 */
#ifndef STREAMS_WATCHDOG_H
#define STREAMS_WATCHDOG_H

#include "autonomous/requests.h"

/* A wait of the writer for a heavyweight lock, as a caller saw it. */
typedef struct LockWait
{
	TimestampTz start; /* tells one wait from another; 0 if none was seen */
	LOCKTAG tag;
	LOCKMODE mode;
} LockWait;

/* For the writer. */
extern void watchdog_install(TakenRequest *volatile *current);
extern void watchdog_start(const List *batch);
extern TimestampTz watchdog_stop(void);

/* For a caller. */
extern void watchdog_observe_writer(LockWait *wait);
extern bool watchdog_lock_waits_for_us(const LockWait *wait);

#endif /* STREAMS_WATCHDOG_H */
