/*
 * group_waiters.c
 *	  Backends that wait for a group to have work.
 *
 * They wait in a queue.  Only the first of each group is woken, and only that
 * one keeps the time for retries and leases.  So an entry wakes one worker,
 * whose claim wakes the next if it leaves something.
 *
 * A waiter joins the queue and then looks for work, while a committer becomes
 * visible and then wakes the first waiter.  So at least one of them sees the
 * other.
 */
#include "postgres.h"

#include "storage/shmem.h"

#include "base/common.h"
#include "group/group_waiters.h"
#include "shmem/segment.h"

typedef struct GroupWaiter
{
	int64 group_id;
	int64 redrive_queue; /* a second id under which it can be woken */
	Oid dbid;
	int proc_number;
} GroupWaiter;

/*
 * The waiters of all groups, in the order in which they came.  The lock covers
 * the rest, and no other is taken under it.  A committer may test "count" for
 * zero without it.
 */
typedef struct WaiterQueue
{
	LWLock lock;
	int count;
	GroupWaiter waiters[FLEXIBLE_ARRAY_MEMBER];
} WaiterQueue;

static WaiterQueue *queue = NULL;

/*
 * One per backend.  These fields need no lock, only the barriers in
 * group_waiters_rearm() and group_waiters_wake().
 */
typedef struct WaiterState
{
	pg_atomic_uint64 wanted; /* work that is due later than this need not wake it */
	volatile bool woken;
} WaiterState;

/* By proc number. */
static WaiterState *states = NULL;

static int64 my_group_id;
static bool joined = false;

static Size
queue_size(void)
{
	return add_size(offsetof(WaiterQueue, waiters), mul_size(MaxBackends, sizeof(GroupWaiter)));
}

Size
group_waiters_shmem_size(void)
{
	return add_size(queue_size(), mul_size(MaxBackends, sizeof(WaiterState)));
}

void
group_waiters_shmem_attach(void *area, bool initialize)
{
	queue = area;
	states = (WaiterState *) ((char *) area + queue_size());
	if (!initialize)
		return;

	shmem_init_lock(&queue->lock, TRANCHE_WAITERS);
	for (int i = 0; i < MaxBackends; i++)
		pg_atomic_init_u64(&states[i].wanted, 0);
}

/*
 * Returns the proc number of the group's first waiter, or NO_INDEX. The caller
 * holds the lock.
 */
static int
first_of(int64 group_id)
{
	Assert(LWLockHeldByMe(&queue->lock));
	for (int i = 0; i < queue->count; i++)
		if ((queue->waiters[i].group_id == group_id || queue->waiters[i].redrive_queue == group_id) &&
			queue->waiters[i].dbid == MyDatabaseId)
			return queue->waiters[i].proc_number;
	return NO_INDEX;
}

/*
 * Releases the lock, and then sets a waiter's latch, since that waiter often
 * takes over our CPU. With "wake", the waiter also looks for work.
 */
static void
unlock_and_signal(int waiter, bool wake)
{
	if (waiter != NO_INDEX && wake)
		states[waiter].woken = true;
	LWLockRelease(&queue->lock);
	if (waiter != NO_INDEX)
		SetLatch(&ProcGlobal->allProcs[waiter].procLatch);
}

void
group_waiters_join(int64 group_id, int64 redrive_queue)
{
	Assert(!joined);
	LWLockAcquire(&queue->lock, LW_EXCLUSIVE);
	queue->waiters[queue->count++] = (GroupWaiter){group_id, redrive_queue, MyDatabaseId, compat_proc_number()};
	my_group_id = group_id;
	joined = true;
	LWLockRelease(&queue->lock);
}

/*
 * Leaves the queue, and lets the next waiter take over.  If we leave in order
 * to claim, that one is not made to look at once, since it would find what we
 * are about to take.
 */
void
group_waiters_leave(bool to_claim)
{
	int me = compat_proc_number();
	int place = 0;
	bool was_first;

	if (!joined)
		return;

	LWLockAcquire(&queue->lock, LW_EXCLUSIVE);
	was_first = first_of(my_group_id) == me;
	while (queue->waiters[place].proc_number != me)
		place++;
	memmove(&queue->waiters[place], &queue->waiters[place + 1], (--queue->count - place) * sizeof(GroupWaiter));
	joined = false;
	unlock_and_signal(was_first ? first_of(my_group_id) : NO_INDEX, !to_claim || states[me].woken);
}

bool
group_waiters_am_first(void)
{
	bool first;

	LWLockAcquire(&queue->lock, LW_SHARED);
	first = first_of(my_group_id) == compat_proc_number();
	LWLockRelease(&queue->lock);
	return first;
}

/* Comes before each look for work, so that any change from now on wakes us. */
void
group_waiters_rearm(void)
{
	states[compat_proc_number()].woken = false;
	group_waiters_want(NEVER);
	pg_memory_barrier();
}

/*
 * Says that we will look at this time anyway, so work that is due later need
 * not wake us.  With NEVER, any change does.
 */
void
group_waiters_want(TimestampTz due_by)
{
	pg_atomic_write_u64(&states[compat_proc_number()].wanted, (uint64) due_by);
}

bool
group_waiters_was_woken(void)
{
	return states[compat_proc_number()].woken;
}

/*
 * Wakes the group's first waiter, if it wants to know of work that is due from
 * "due" on.  NEVER stands for a change that adds no work.  This may run after
 * commit or abort.
 */
void
group_waiters_wake(int64 group_id, TimestampTz due)
{
	int waiter;

	pg_memory_barrier();
	if (((volatile WaiterQueue *) queue)->count == 0)
		return;

	LWLockAcquire(&queue->lock, LW_SHARED);
	waiter = first_of(group_id);
	if (waiter != NO_INDEX && due > (TimestampTz) pg_atomic_read_u64(&states[waiter].wanted))
		waiter = NO_INDEX;
	unlock_and_signal(waiter, true);
}
