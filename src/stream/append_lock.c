/*
 * append_lock.c
 *	  Locks that are held for microseconds, never until commit.
 *
 * They are heavyweight locks, because their holder can have to wait for a
 * relation lock, such as that of a TOAST index being rebuilt.  Those queued
 * behind it must then stay cancellable and visible to the deadlock detector,
 * which an LWLock would not give.  An error releases them.
 */
#include "postgres.h"

#include "base/common.h"
#include "base/names.h"
#include "base/wait_events.h"
#include "stream/append_lock.h"
#include "stream/lock_signals.h"

/* pg_locks.objsubid of our advisory locks; SQL can take only 1 and 2. */
#define STREAM_LOCK_CLASS 0x5354
#define ID_LOCK_CLASS 0x5355

/*
 * The lock manager hands a lock to the first in the queue, who then holds it
 * until it gets a CPU.  So once a queue has formed, every acquisition costs a
 * context switch, and while newcomers join it the queue stays.  Instead we try
 * the lock, and sleep until a release.  Whoever is running takes it meanwhile.
 *
 * Only the queue shows the deadlock detector that we wait, so we do join it
 * behind a holder that is stuck: one that we find there twice in a row.  While
 * such a queue drains the holder keeps changing, and nobody joins.
 */
#define TRIES_BEFORE_SLEEPING 8
#define LOOK_AT_HOLDER_MS 125

/* An error releases a lock without a signal, and a signal can go to another lock's waiter. */
#define FIRST_SLEEP_MS 16

static LOCKTAG
stream_tag(const char *name)
{
	uint64 hash = hash_name(name);
	LOCKTAG tag;

	SET_LOCKTAG_ADVISORY(tag, MyDatabaseId, (uint32) (hash >> 32), (uint32) hash, STREAM_LOCK_CLASS);
	return tag;
}

static LOCKTAG
ids_tag(void)
{
	LOCKTAG tag;

	SET_LOCKTAG_ADVISORY(tag, MyDatabaseId, 0, 0, ID_LOCK_CLASS);
	return tag;
}

static bool
try_acquire(const LOCKTAG *tag)
{
	return LockAcquire(tag, ExclusiveLock, false, true) != LOCKACQUIRE_NOT_AVAIL;
}

/* Replaces *holder, and returns whether it is the same as before. */
static bool
holder_is_still(const LOCKTAG *tag, VirtualTransactionId *holder)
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

static bool
acquire_unless_stuck(const LOCKTAG *tag)
{
	ConditionVariable *released = lock_signals_for(tag);
	TimestampTz looked_at = GetCurrentTimestamp();
	VirtualTransactionId holder;
	long sleep = FIRST_SLEEP_MS;
	bool acquired;

	SetInvalidVirtualTransactionId(holder);
	ConditionVariablePrepareToSleep(released);
	while (!(acquired = try_acquire(tag)))
	{
		TimestampTz now = GetCurrentTimestamp();

		if (now < looked_at || TimestampDifferenceExceeds(looked_at, now, LOOK_AT_HOLDER_MS))
		{
			if (holder_is_still(tag, &holder))
				break;
			looked_at = now;
		}
		if (wait_for_signal(released, sleep, WAIT_APPEND_LOCK))
			sleep = Min(sleep * 2, LOOK_AT_HOLDER_MS);
	}
	(void) ConditionVariableCancelSleep();
	return acquired;
}

static bool
acquire(const LOCKTAG *tag, bool queue)
{
	for (int tries = 0; tries < TRIES_BEFORE_SLEEPING; tries++)
		if (try_acquire(tag))
			return true;

	return acquire_unless_stuck(tag) ||
		   (queue && LockAcquire(tag, ExclusiveLock, false, false) != LOCKACQUIRE_NOT_AVAIL);
}

/*
 * Goes by name, so that it also covers creating the stream.  Without "queue",
 * returns false if the holder is stuck.
 */
bool
append_lock_acquire(LOCKTAG *tag, const char *name, bool queue)
{
	*tag = stream_tag(name);
	return acquire(tag, queue);
}

/* The id lock.  It may be taken under a stream's lock, never the reverse. */
void
id_lock_acquire(LOCKTAG *tag)
{
	*tag = ids_tag();
	(void) acquire(tag, true);
}

void
brief_lock_release(const LOCKTAG *tag)
{
	LockRelease(tag, ExclusiveLock, false);
	lock_signals_send(tag);
}

/* These two are for assertions. */
bool
append_lock_is_held(const char *name)
{
	LOCKTAG tag = stream_tag(name);

	return compat_lock_is_held(&tag, ExclusiveLock);
}

bool
id_lock_is_held(void)
{
	LOCKTAG tag = ids_tag();

	return compat_lock_is_held(&tag, ExclusiveLock);
}
