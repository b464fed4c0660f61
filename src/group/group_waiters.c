/*
 * group_waiters.c
 *	  Backends that wait for a group to have work.
 *
 * They stand in line.  Only the first of a group is woken, and only it keeps
 * the time for retries and leases.  So an entry wakes one worker, whose claim
 * wakes the next if it leaves something.
 *
 * As in waiters.c, a waiter joins and then looks, while a committer becomes
 * visible and then wakes, so one of them sees the other.
 */
#include "postgres.h"

#include "storage/shmem.h"

#include "base/common.h"
#include "group/group_waiters.h"
#include "shmem/segment.h"

typedef struct GroupWaiter
{
	int64 group_id;
	Oid dbid;
	int proc_number;
} GroupWaiter;

/*
 * The lock covers the line, and no other is taken under it.  A committer may
 * test "count" for zero without it.
 */
typedef struct Line
{
	LWLock lock;
	int count;
	GroupWaiter waiters[FLEXIBLE_ARRAY_MEMBER];
} Line;

static Line *line = NULL;

/* These need only barriers. */
typedef struct Alarm
{
	pg_atomic_uint64 wanted; /* work that is due later than this need not wake it */
	volatile bool woken;
} Alarm;

/* By proc number. */
static Alarm *alarms = NULL;

static int64 my_group_id;
static bool joined = false;

static Size
line_size(void)
{
	return add_size(offsetof(Line, waiters), mul_size(MaxBackends, sizeof(GroupWaiter)));
}

Size
group_waiters_shmem_size(void)
{
	return add_size(line_size(), mul_size(MaxBackends, sizeof(Alarm)));
}

void
group_waiters_shmem_attach(void *area, bool initialize)
{
	line = area;
	alarms = (Alarm *) ((char *) area + line_size());
	if (!initialize)
		return;

	shmem_init_lock(&line->lock, TRANCHE_WAITERS);
	for (int i = 0; i < MaxBackends; i++)
		pg_atomic_init_u64(&alarms[i].wanted, 0);
}

/* Returns a proc number, or NO_INDEX. */
static int
first_of(int64 group_id)
{
	Assert(LWLockHeldByMe(&line->lock));
	for (int i = 0; i < line->count; i++)
		if (line->waiters[i].group_id == group_id && line->waiters[i].dbid == MyDatabaseId)
			return line->waiters[i].proc_number;
	return NO_INDEX;
}

/* Releases the lock first, since the waiter often takes over our CPU. */
static void
unlock_and_signal(int waiter, bool wake)
{
	if (waiter != NO_INDEX && wake)
		alarms[waiter].woken = true;
	LWLockRelease(&line->lock);
	if (waiter != NO_INDEX)
		SetLatch(&ProcGlobal->allProcs[waiter].procLatch);
}

void
group_waiters_join(int64 group_id)
{
	Assert(!joined);
	LWLockAcquire(&line->lock, LW_EXCLUSIVE);
	line->waiters[line->count++] = (GroupWaiter){group_id, MyDatabaseId, compat_proc_number()};
	my_group_id = group_id;
	joined = true;
	LWLockRelease(&line->lock);
}

/*
 * The next in line takes over.  It is not made to look at once if we leave to
 * claim all that there was to see.
 */
void
group_waiters_leave(bool to_claim)
{
	int me = compat_proc_number();
	int place = 0;
	bool was_first;

	if (!joined)
		return;

	LWLockAcquire(&line->lock, LW_EXCLUSIVE);
	was_first = first_of(my_group_id) == me;
	while (line->waiters[place].proc_number != me)
		place++;
	memmove(&line->waiters[place], &line->waiters[place + 1], (--line->count - place) * sizeof(GroupWaiter));
	joined = false;
	unlock_and_signal(was_first ? first_of(my_group_id) : NO_INDEX, !to_claim || alarms[me].woken);
}

bool
group_waiters_am_first(void)
{
	bool first;

	LWLockAcquire(&line->lock, LW_SHARED);
	first = first_of(my_group_id) == compat_proc_number();
	LWLockRelease(&line->lock);
	return first;
}

/* Comes before each look. */
void
group_waiters_rearm(void)
{
	alarms[compat_proc_number()].woken = false;
	group_waiters_want(NEVER);
	pg_memory_barrier();
}

/* We will look at this time anyway.  With NEVER, any change wakes us. */
void
group_waiters_want(TimestampTz due_by)
{
	pg_atomic_write_u64(&alarms[compat_proc_number()].wanted, (uint64) due_by);
}

bool
group_waiters_was_woken(void)
{
	return alarms[compat_proc_number()].woken;
}

/* There may be work from "due" on.  NEVER stands for a change that adds none.  May run after commit or abort. */
void
group_waiters_wake(int64 group_id, TimestampTz due)
{
	int waiter;

	pg_memory_barrier();
	if (((volatile Line *) line)->count == 0)
		return;

	LWLockAcquire(&line->lock, LW_SHARED);
	waiter = first_of(group_id);
	if (waiter != NO_INDEX && due > (TimestampTz) pg_atomic_read_u64(&alarms[waiter].wanted))
		waiter = NO_INDEX;
	unlock_and_signal(waiter, true);
}
