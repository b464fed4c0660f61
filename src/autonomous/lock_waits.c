/*
 * lock_waits.c
 *	  Whether another process that asks for a lock would be waiting for us.
 *
 * Asking for the lock ourselves does not tell.  Our own locks never block us,
 * and Postgres lets us pass whoever in the queue is waiting for us.
 */
#include "postgres.h"

#include "utils/fmgrprotos.h"

#include "autonomous/lock_waits.h"
#include "base/arguments.h"

/* The pids of those who hold the lock, or are queued for it, in a conflicting mode. */
static List *
ahead_of_newcomer(const LOCKTAG *tag, LOCKMODE mode)
{
	LOCKMASK conflicts = GetLockTagsMethodTable(tag)->conflictTab[mode];
	const LockData *all = GetLockStatusData();
	List *pids = NIL;

	for (int i = 0; i < all->nelements; i++)
	{
		const LockInstanceData *lock = &all->locks[i];

		if (memcmp(&lock->locktag, tag, sizeof(LOCKTAG)) == 0 &&
			((lock->holdMask | LOCKBIT_ON(lock->waitLockMode)) & conflicts) != 0)
			pids = list_append_unique_int(pids, lock->leaderPid);
	}
	return pids;
}

/* Directly, or through any chain of waits. */
bool
lock_waits_for_us(const LOCKTAG *tag, LOCKMODE mode)
{
	List *pids = ahead_of_newcomer(tag, mode);

	/* The loop also reaches what it appends. */
	for (int i = 0; i < list_length(pids) && !list_member_int(pids, MyProcPid); i++)
	{
		Datum array = DirectFunctionCall1(pg_blocking_pids, Int32GetDatum(list_nth_int(pids, i)));
		Elements blockers = array_elements(DatumGetArrayTypeP(array));

		CHECK_FOR_INTERRUPTS();
		for (int n = 0; n < blockers.count; n++)
			pids = list_append_unique_int(pids, DatumGetInt32(blockers.values[n]));
	}
	return list_member_int(pids, MyProcPid);
}
