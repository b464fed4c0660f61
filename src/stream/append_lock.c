/*
 * append_lock.c
 *	  The append lock and the id lock, which are never held until commit.
 *
 * A stream's append lock is held while its next entries are numbered and
 * inserted.  A database's id lock is shared while a new stream gets its id and
 * its catalog row, and is exclusive while one of our sequences is set.  Both are
 * normally held for microseconds.
 *
 * They are heavyweight locks all the same, because their holder can have to
 * wait for a relation lock, such as that of a TOAST index being rebuilt.
 * Whoever is queued behind it must then stay cancellable and visible to the
 * deadlock detector, which an LWLock would not give.  An error releases them.
 *
 * But we avoid the lock manager's queue.  It hands a lock to the first waiter,
 * who then holds it until it gets a CPU.  So once a queue has formed, every
 * acquisition costs a context switch, and while newcomers join it the queue
 * stays.  Instead we try the lock, and sleep on a condition variable that each
 * release signals.  Whoever is running takes the lock meanwhile.
 *
 * Only the queue shows the deadlock detector that we wait, so we do join it
 * behind a holder that is stuck, which is one that we find there twice in a
 * row.  While such a queue drains the holder keeps changing, and nobody joins.
 */
#include "postgres.h"

#include <sched.h>

#include "storage/condition_variable.h"
#include "storage/proclist.h"

#include "base/common.h"
#include "base/names.h"
#include "base/wait_events.h"
#include "stream/append_lock.h"

/* These show as pg_locks.objsubid.  SQL's advisory locks have only 1 and 2. */
#define APPEND_LOCK_CLASS 0x5354
#define ID_LOCK_CLASS 0x5355

/*
 * A holder that is not done after a few tries has usually lost its CPU.  Giving it
 * ours is cheaper than a sleep and a signal: 256 writers create a sixth more
 * streams.  With CPUs to spare, a yield returns at once.
 */
#define TRIES_BEFORE_YIELDING 2
#define TRIES_BEFORE_SLEEPING 6

/*
 * A shorter interval would take a holder that merely lacks a CPU for stuck.  A
 * longer one would delay the detection of deadlocks.
 */
#define CHECK_HOLDER_MS 125

/*
 * A sleep needs a timeout, which then doubles: an error releases a lock without
 * a signal, and a signal can go to the waiter for another lock.
 */
#define FIRST_SLEEP_MS 16

/* Locks share the condition variables by hash.  Each takes 12 bytes. */
#define NUM_SIGNALS 4096

static ConditionVariable *signals = NULL;

Size
append_lock_shmem_size(void)
{
	return NUM_SIGNALS * sizeof(ConditionVariable);
}

void
append_lock_shmem_attach(void *area, bool initialize)
{
	signals = area;
	for (int i = 0; initialize && i < NUM_SIGNALS; i++)
		ConditionVariableInit(&signals[i]);
}

/*
 * The condition variable on which a lock's release is signalled.  A restore
 * takes the id lock even where the library is not preloaded; its waiters then
 * poll.
 */
static ConditionVariable *
signal_for(const LOCKTAG *tag)
{
	static ConditionVariable unshared;

	if (signals != NULL)
		return &signals[(tag->locktag_field1 ^ tag->locktag_field3) % NUM_SIGNALS];
	ConditionVariableInit(&unshared);
	return &unshared;
}

static void
set_append_tag(LOCKTAG *tag, const char *name)
{
	uint64 hash = hash_name(name);

	SET_LOCKTAG_ADVISORY(*tag, MyDatabaseId, (uint32) (hash >> 32), (uint32) hash, APPEND_LOCK_CLASS);
}

static bool
try_acquire(const LOCKTAG *tag, LOCKMODE mode)
{
	return LockAcquire(tag, mode, false, true) != LOCKACQUIRE_NOT_AVAIL;
}

/* Set *holder to the lock's holder, and return whether it is the same as before. */
static bool
holder_is_unchanged(const LOCKTAG *tag, VirtualTransactionId *holder)
{
	VirtualTransactionId previous = *holder;
	int count;
	VirtualTransactionId *holders = GetLockConflicts(tag, ExclusiveLock, &count);

	if (count > 0)
		*holder = holders[0];
	else
		SetInvalidVirtualTransactionId(*holder);
	pfree(holders);
	return count > 0 && VirtualTransactionIdEquals(*holder, previous);
}

/*
 * Try the lock after each release.  Returns false if its holder is stuck or, in
 * a "hurry", as soon as one sleep has brought no release.
 */
static bool
acquire_unless_stuck(const LOCKTAG *tag, LOCKMODE mode, bool hurry)
{
	ConditionVariable *released = signal_for(tag);
	TimestampTz checked_at = GetCurrentTimestamp();
	VirtualTransactionId holder;
	long sleep = FIRST_SLEEP_MS;
	bool acquired;

	SetInvalidVirtualTransactionId(holder);
	ConditionVariablePrepareToSleep(released);
	while (!(acquired = try_acquire(tag, mode)))
	{
		TimestampTz now = GetCurrentTimestamp();

		if (hurry && sleep > FIRST_SLEEP_MS)
			break;
		if (now < checked_at || TimestampDifferenceExceeds(checked_at, now, CHECK_HOLDER_MS))
		{
			if (holder_is_unchanged(tag, &holder))
				break;
			checked_at = now;
		}
		if (wait_for_signal(released, sleep, WAIT_APPEND_LOCK))
			sleep = Min(sleep * 2, CHECK_HOLDER_MS);
	}
	(void) ConditionVariableCancelSleep();
	return acquired;
}

static bool
acquire(const LOCKTAG *tag, LOCKMODE mode, bool queue)
{
	for (int tries = 1; tries <= TRIES_BEFORE_SLEEPING; tries++)
	{
		if (try_acquire(tag, mode))
			return true;
		if (tries >= TRIES_BEFORE_YIELDING)
			(void) sched_yield();
	}

	return acquire_unless_stuck(tag, mode, false) ||
		   (queue && LockAcquire(tag, mode, false, false) != LOCKACQUIRE_NOT_AVAIL);
}

/*
 * Take a stream's append lock, and fill in *tag for brief_lock_release().  The
 * lock goes by name, so that it also covers creating the stream.  Without
 * "queue", this returns false if the holder is stuck.
 */
bool
append_lock_acquire(LOCKTAG *tag, const char *name, bool queue)
{
	set_append_tag(tag, name);
	return acquire(tag, ExclusiveLock, queue);
}

/* Take a stream's append lock if it is free. */
bool
append_lock_try(LOCKTAG *tag, const char *name)
{
	set_append_tag(tag, name);
	return try_acquire(tag, ExclusiveLock);
}

/* As append_lock_acquire() without "queue", but gives up on a holder after FIRST_SLEEP_MS. */
bool
append_lock_acquire_in_hurry(LOCKTAG *tag, const char *name)
{
	set_append_tag(tag, name);
	return try_acquire(tag, ExclusiveLock) || acquire_unless_stuck(tag, ExclusiveLock, true);
}

static void
set_id_tag(LOCKTAG *tag)
{
	SET_LOCKTAG_ADVISORY(*tag, MyDatabaseId, 0, 0, ID_LOCK_CLASS);
}

/*
 * Take the id lock exclusively.  It may be taken under an append lock, never the
 * reverse.  Only the lock manager's queue holds back further sharers.
 */
void
id_lock_acquire(LOCKTAG *tag)
{
	set_id_tag(tag);
	(void) LockAcquire(tag, ExclusiveLock, false, false);
}

/* Take the id lock exclusively if it is free. */
bool
id_lock_try(LOCKTAG *tag)
{
	set_id_tag(tag);
	return try_acquire(tag, ExclusiveLock);
}

/* Share the id lock with others who create streams, until id_lock_release_shared(). */
void
id_lock_acquire_shared(LOCKTAG *tag)
{
	set_id_tag(tag);
	(void) acquire(tag, ShareLock, true);
}

/*
 * Release a lock, and wake one waiter, whose own release wakes the next.
 *
 * The list of waiters can be read without its spinlock.  A waiter joins the
 * list before it tries the lock, and both that try and our release pass through
 * the lock manager's LWLock.  So a waiter whose try failed is on the list by
 * now.
 */
static void
release(const LOCKTAG *tag, LOCKMODE mode)
{
	ConditionVariable *signal = signal_for(tag);

	LockRelease(tag, mode, false);
	if (!proclist_is_empty(&signal->wakeup))
		ConditionVariableSignal(signal);
}

/* Release an append lock, or the exclusive id lock. */
void
brief_lock_release(const LOCKTAG *tag)
{
	release(tag, ExclusiveLock);
}

void
id_lock_release_shared(const LOCKTAG *tag)
{
	release(tag, ShareLock);
}

bool
append_lock_is_held(const char *name)
{
	LOCKTAG tag;

	set_append_tag(&tag, name);
	return compat_lock_is_held(&tag, ExclusiveLock);
}

bool
id_lock_is_held(void)
{
	LOCKTAG tag;

	set_id_tag(&tag);
	return compat_lock_is_held(&tag, ExclusiveLock);
}
