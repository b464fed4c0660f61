/*
 * watchdog.c
 *	  Keeps the writer from being held up for the sake of one caller.
 *
 * Callers wait for the writer on a latch, which the deadlock detector does not
 * see.  So the writer must not wait for a lock: the holder may be a caller, or
 * be waiting for one.  Trying each lock first would not do, since Postgres takes
 * most of them itself: on TOAST tables, sequences, catalogs, and whatever a
 * user's index needs.  Nor would lock_timeout, which does not say which it was.
 *
 * So a timer looks at what the process waits for, and cancels the work if it
 * finds the same lock twice in a row.  Likewise if it twice finds work whose
 * caller has left, so that the caller's statement_timeout also bounds ours.
 */
#include "postgres.h"

#include "utils/timeout.h"

#include "autonomous/watchdog.h"
#include "base/common.h"

/* Others lose up to twice this, and a shorter wait is not worth a rollback. */
#define LOOK_INTERVAL_MS 10

static TimeoutId timer;
static bool (*work_is_pointless)(void);

/* What the last look found.  While the timer runs, only its handler uses these. */
static volatile bool was_pointless;
static volatile bool was_waiting;
static volatile bool gave_up_waiting;
static LOCKTAG awaited;
static LOCKMODE awaited_mode;

/* The holder of these waits for no other transaction. */
static bool
is_brief(const LOCKTAG *tag)
{
	return tag->locktag_type == LOCKTAG_RELATION_EXTEND || tag->locktag_type == LOCKTAG_PAGE;
}

/* Another process may grant the lock meanwhile, but it stays in the table until we let go. */
static bool
still_waits(void)
{
	const LOCK *lock = ((volatile PGPROC *) MyProc)->waitLock;
	bool same;

	if (lock == NULL || is_brief(&lock->tag))
	{
		was_waiting = false;
		return false;
	}
	same = was_waiting && memcmp(&awaited, &lock->tag, sizeof(LOCKTAG)) == 0;
	awaited = lock->tag;
	awaited_mode = MyProc->waitLockMode;
	was_waiting = true;
	return same;
}

/* A signal handler.  Postgres sets our latch. */
static void
look(void)
{
	bool pointless = work_is_pointless();

	gave_up_waiting = gave_up_waiting || still_waits();
	if (gave_up_waiting || (pointless && was_pointless))
	{
		QueryCancelPending = true;
		InterruptPending = true;
	}
	was_pointless = pointless;
}

void
watchdog_install(bool (*is_pointless)(void))
{
	work_is_pointless = is_pointless;
	timer = RegisterTimeout(USER_TIMEOUT, look);
}

void
watchdog_start(void)
{
	was_pointless = was_waiting = gave_up_waiting = false;
	enable_timeout_every(timer, TimestampTzPlusMilliseconds(GetCurrentTimestamp(), LOOK_INTERVAL_MS), LOOK_INTERVAL_MS);
}

/* A cancel may be pending afterwards. */
void
watchdog_stop(void)
{
	disable_timeout(timer, false);
}

/* After it has stopped: did it cancel a wait, and for which lock? */
bool
watchdog_met_lock(LOCKTAG *tag, LOCKMODE *mode)
{
	*tag = awaited;
	*mode = awaited_mode;
	return gave_up_waiting;
}
