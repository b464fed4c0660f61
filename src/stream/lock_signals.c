/*
 * lock_signals.c
 *	  Where those who wait for an append lock hear of its release.
 */
#include "postgres.h"

#include "storage/proclist.h"

#include "stream/lock_signals.h"

/* Locks share them by hash, at 12 bytes each. */
#define NUM_SIGNALS 4096

static ConditionVariable *signals = NULL;

Size
lock_signals_shmem_size(void)
{
	return NUM_SIGNALS * sizeof(ConditionVariable);
}

void
lock_signals_shmem_attach(void *area, bool initialize)
{
	signals = area;
	for (int i = 0; initialize && i < NUM_SIGNALS; i++)
		ConditionVariableInit(&signals[i]);
}

/* A restore takes the id lock even where there is no shared memory.  Its waiters poll. */
ConditionVariable *
lock_signals_for(const LOCKTAG *tag)
{
	static ConditionVariable unshared;

	if (signals != NULL)
		return &signals[(tag->locktag_field1 ^ tag->locktag_field3) % NUM_SIGNALS];
	ConditionVariableInit(&unshared);
	return &unshared;
}

/*
 * Wakes one waiter, whose own release wakes the next.  The list can be read
 * without its spinlock: a waiter joins it before it tries the lock, and both
 * that and the release pass through the lock manager's LWLock.
 */
void
lock_signals_send(const LOCKTAG *tag)
{
	ConditionVariable *signal = lock_signals_for(tag);

	if (!proclist_is_empty(&signal->wakeup))
		ConditionVariableSignal(signal);
}
