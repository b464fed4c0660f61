/*
 * watchdog.c
 *	  Keeps the writer from being held up for the sake of one caller.
 *
 * Callers wait for the writer on a latch, which the deadlock detector does not
 * see.  So the writer must not wait for a lock: the holder may be a caller, or
 * be waiting for one.  The caller has to wait in the writer's place, and must
 * know for which lock.  Trying each lock first would not do, since Postgres
 * takes most of them itself: on TOAST tables, sequences, catalogs, and whatever
 * a user's index needs.  Nor would lock_timeout, which does not say which lock
 * it was, and also ends waits that are harmless.
 *
 * So a timer checks the writer's wait event.  When it finds a lock wait, it
 * wakes the caller, who looks the lock up as pg_locks does; a signal handler
 * could not.  If the next check finds the same wait, the timer cancels the
 * transaction.
 *
 * The timer also cancels work whose caller has left, so that the caller's
 * statement_timeout bounds the writer's time too.
 */
#include "postgres.h"

#include "utils/fmgrprotos.h"
#include "utils/memutils.h"
#include "utils/timeout.h"
#include "utils/wait_event.h"

#include "autonomous/watchdog.h"
#include "base/arguments.h"

/*
 * One blocked request delays the others by up to twice this.  A shorter wait is
 * not worth a rollback, and would leave the caller little time to find the
 * lock.
 */
#define CHECK_INTERVAL_MS 10

static TimeoutId timer;
static TakenRequest *volatile *current_request;
static const List *volatile watched_batch;

/* While the timer runs, only its handler uses these. */
static volatile bool was_withdrawn;
static volatile TimestampTz last_wait_start;
static volatile TimestampTz cancelled_wait_start;

/*
 * When did the process begin the lock wait that it is in?  Returns 0 if it is
 * in none, or if the lock is of a kind whose holder waits for no other
 * transaction.
 *
 * Postgres publishes both fields for reading without a lock, as the wait event
 * of pg_stat_activity and the waitstart of pg_locks.
 */
static TimestampTz
lock_wait_start(PGPROC *proc)
{
	uint32 event = *(volatile uint32 *) &proc->wait_event_info;
	uint32 type = event - PG_WAIT_LOCK;

	if (type > LOCKTAG_LAST_TYPE || type == LOCKTAG_RELATION_EXTEND || type == LOCKTAG_PAGE)
		return 0;
	return (TimestampTz) pg_atomic_read_u64(&proc->waitStart);
}

/* The timer's signal handler.  Postgres sets our latch afterwards. */
static void
check_writer(void)
{
	const TakenRequest *current = *current_request;
	bool withdrawn = current != NULL && requests_is_withdrawn(current);
	TimestampTz wait_start = lock_wait_start(MyProc);
	ListCell *cell;

	if (wait_start != 0 && wait_start == last_wait_start)
		cancelled_wait_start = wait_start;
	else if (wait_start != 0)
	{
		/* A wait outside any one request holds up the whole batch. */
		last_wait_start = wait_start;
		foreach(cell, watched_batch)
			if (current == NULL || current == lfirst(cell))
				requests_wake_caller(((const TakenRequest *) lfirst(cell))->caller);
	}

	if (cancelled_wait_start != 0 || (withdrawn && was_withdrawn))
	{
		QueryCancelPending = true;
		InterruptPending = true;
	}
	was_withdrawn = withdrawn;
}

/* The writer keeps *current pointed at the request that it is appending, or NULL. */
void
watchdog_install(TakenRequest *volatile *current)
{
	current_request = current;
	timer = RegisterTimeout(USER_TIMEOUT, check_writer);
}

/* Start the timer.  The list must not change until watchdog_stop(). */
void
watchdog_start(const List *batch)
{
	watched_batch = batch;
	was_withdrawn = false;
	last_wait_start = cancelled_wait_start = 0;
	enable_timeout_every(timer, TimestampTzPlusMilliseconds(GetCurrentTimestamp(), CHECK_INTERVAL_MS), CHECK_INTERVAL_MS);
}

/*
 * Stop the timer, if it runs.  Returns the start of the lock wait that it has
 * cancelled, or 0.  A cancel may still be pending afterwards.
 */
TimestampTz
watchdog_stop(void)
{
	disable_timeout(timer, false);
	return cancelled_wait_start;
}

/*
 * If the writer that has our request is waiting for a lock, store that wait.
 *
 * The wait may be on behalf of another caller, or end by itself.  It counts
 * only if the writer's answer names its start.
 */
void
watchdog_observe_writer(LockWait *wait)
{
	PGPROC *writer = requests_taken_by();
	TimestampTz start = writer != NULL ? lock_wait_start(writer) : 0;
	LockData *all;

	if (start == 0 || start == wait->start)
		return;

	all = GetLockStatusData();
	for (int i = 0; i < all->nelements; i++)
	{
		const LockInstanceData *lock = &all->locks[i];

		if (lock->pid == writer->pid && lock->waitLockMode != NoLock && lock->waitStart == start)
			*wait = (LockWait){start, lock->locktag, lock->waitLockMode};
	}
	pfree(all->locks);
	pfree(all);
}

/*
 * Would the writer, if it asked for this lock again, be waiting for us,
 * directly or through any chain of waits?
 *
 * Asking for the lock ourselves does not tell.  Our own locks never block us,
 * and Postgres lets us pass whoever in the queue is waiting for us.
 */
bool
watchdog_lock_waits_for_us(const LockWait *wait)
{
	/* One statement can come here any number of times, so leave nothing allocated. */
	MemoryContext scratch = AllocSetContextCreate(CurrentMemoryContext, "streams locks", ALLOCSET_DEFAULT_SIZES);
	MemoryContext old_context = MemoryContextSwitchTo(scratch);
	LOCKMASK conflicts = GetLockTagsMethodTable(&wait->tag)->conflictTab[wait->mode];
	const LockData *all = GetLockStatusData();
	List *pids = NIL;
	bool found;

	/* Start from those who hold the lock, or are queued for it, in a conflicting mode. */
	for (int i = 0; i < all->nelements; i++)
	{
		const LockInstanceData *lock = &all->locks[i];

		if (memcmp(&lock->locktag, &wait->tag, sizeof(LOCKTAG)) == 0 &&
			((lock->holdMask | LOCKBIT_ON(lock->waitLockMode)) & conflicts) != 0)
			pids = list_append_unique_int(pids, lock->leaderPid);
	}

	/* Add whoever they wait for.  The loop also reaches the pids that it appends. */
	for (int i = 0; i < list_length(pids) && !list_member_int(pids, MyProcPid); i++)
	{
		Datum array = DirectFunctionCall1(pg_blocking_pids, Int32GetDatum(list_nth_int(pids, i)));
		Elements blockers = array_elements(DatumGetArrayTypeP(array));

		CHECK_FOR_INTERRUPTS();
		for (int n = 0; n < blockers.count; n++)
			pids = list_append_unique_int(pids, DatumGetInt32(blockers.values[n]));
	}

	found = list_member_int(pids, MyProcPid);
	MemoryContextSwitchTo(old_context);
	MemoryContextDelete(scratch);
	return found;
}
