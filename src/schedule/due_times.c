/*
 * due_times.c
 *	  What shared memory knows of when scheduled entries are due.
 *
 * Each database has a low-water mark, before which no scheduled entry is due.
 * The launcher starts the writer shortly before that time, and the writer walks
 * the index from there on.  So a schedule with nothing due costs nothing, and
 * the writer does not walk again over the rows that it has deleted.
 *
 * A commit lowers the mark to what it has scheduled, and the writer raises it.
 * After a start, or a change by plain SQL, the mark is found from the table.
 * README.md argues that no entry stays behind the mark.
 */
#include "postgres.h"

#include "schedule/due_times.h"
#include "schedule/scheduled_rows.h"

/* A backend that is committing scheduled entries. */
typedef struct Committer
{
	Oid dbid;			/* InvalidOid while it is not */
	TimestampTz due_at; /* of the earliest */
} Committer;

/* One for each backend.  The registry lock protects the array. */
static Committer *committers = NULL;

/* The earliest due_at that this transaction has scheduled, even in a subtransaction that was rolled back. */
static TimestampTz earliest = NEVER;

Size
due_times_shmem_size(void)
{
	return mul_size(MaxBackends, sizeof(Committer));
}

void
due_times_shmem_attach(void *area, bool initialize)
{
	committers = area;
}

/*
 * Lower the mark to due_at.  Return the latch that the caller must set once it
 * has released the registry lock, or NULL.  A writer that exits meanwhile wakes
 * the launcher itself.
 */
static Latch *
lower_mark(DatabaseSlot *slot, TimestampTz due_at)
{
	DueTimes *times = &slot->scheduled;
	DueTimes before = *times;

	AssertRegistryExclusive();
	times->mark = Min(times->mark, due_at);
	times->added = Min(times->added, due_at);
	if (slot->workers[WORKER_WRITER].pid != 0)
		return due_at < before.added ? slot->workers[WORKER_WRITER].latch : NULL;
	return due_at < before.mark ? streams_registry->launcher_latch : NULL;
}

/* Record that this transaction schedules an entry.  Call this after transaction_begin_write(). */
void
due_times_note(TimestampTz due_at)
{
	earliest = Min(earliest, due_at);
}

/*
 * Show the writer what this commit is about to make visible.  Otherwise the
 * writer could see the new entries before the mark is lowered, and append a
 * later one before an earlier one.
 */
void
due_times_pre_commit(void)
{
	if (earliest == NEVER)
		return;
	registry_lock(LW_EXCLUSIVE);
	committers[compat_proc_number()] = (Committer){MyDatabaseId, earliest};
	registry_unlock();
}

/* After a commit, lower the mark to what the transaction has scheduled. */
void
due_times_at_end(XactEvent event)
{
	DatabaseSlot *slot;
	Latch *latch = NULL;

	if (earliest == NEVER)
		return;
	slot = databases_my_slot();
	registry_lock(LW_EXCLUSIVE);
	committers[compat_proc_number()].dbid = InvalidOid;
	if (event != XACT_EVENT_ABORT)
		latch = lower_mark(slot, earliest);
	registry_unlock();

	earliest = NEVER;
	if (latch != NULL)
		SetLatch(latch);
}

/*
 * Find the mark from the table, unless shared memory has heard of all its rows.
 * It has if no SQL has changed the tables since the last time, which the cache
 * generation and the table's stamp tell.  A stamp of 0 tells nothing.
 */
void
due_times_discover(void)
{
	DatabaseSlot *slot = databases_my_slot();
	uint64 stamp = tables_stamp(TABLE_SCHEDULED);
	TimestampTz lowest;
	uint64 generation;
	Latch *latch;
	bool known;

	registry_lock(LW_SHARED);
	generation = slot->generation;
	known = stamp != 0 && slot->scheduled.stamp == stamp && slot->scheduled.generation == generation;
	registry_unlock();
	if (known)
		return;

	lowest = scheduled_lowest_due();
	registry_lock(LW_EXCLUSIVE);
	latch = lower_mark(slot, lowest);
	slot->scheduled.stamp = stamp;
	slot->scheduled.generation = generation;
	registry_unlock();
	if (latch != NULL)
		SetLatch(latch);
}

DueTimes
due_times_read(void)
{
	const DatabaseSlot *slot = databases_my_slot();
	DueTimes times;

	registry_lock(LW_SHARED);
	times = slot->scheduled;
	registry_unlock();
	return times;
}

/*
 * Return the earliest due_at that was committed since the last call, or NEVER.
 * The writer calls this before it takes a snapshot, which then shows those rows.
 */
TimestampTz
due_times_take_added(void)
{
	DatabaseSlot *slot = databases_my_slot();
	TimestampTz added;

	registry_lock(LW_EXCLUSIVE);
	added = slot->scheduled.added;
	slot->scheduled.added = NEVER;
	registry_unlock();
	return added;
}

/*
 * Return the earliest due_at that may have become visible since
 * due_times_take_added(), or NEVER.  The writer calls this after it has taken a
 * snapshot.  The same time comes again from due_times_take_added().
 */
TimestampTz
due_times_lowest_arriving(void)
{
	const DatabaseSlot *slot = databases_my_slot();
	TimestampTz lowest;

	registry_lock(LW_SHARED);
	lowest = slot->scheduled.added;
	for (int i = 0; i < MaxBackends; i++)
		if (committers[i].dbid == MyDatabaseId)
			lowest = Min(lowest, committers[i].due_at);
	registry_unlock();
	return lowest;
}

/*
 * Raise the mark.  The writer has found no entry before it, but for those added
 * since.  It has thereby done its work, so a successor is started without delay.
 */
void
due_times_advance(TimestampTz mark)
{
	DatabaseSlot *slot = databases_my_slot();

	registry_lock(LW_EXCLUSIVE);
	slot->scheduled.mark = Min(mark, slot->scheduled.added);
	slot->workers[WORKER_WRITER].failures = 0;
	registry_unlock();
}

/*
 * Give up the mark, because the writer may not work in this database now.
 * Retention keeps track of when that changes, and then discovers the mark anew.
 * It may have done so just now, so it is asked to come again.
 */
void
due_times_forget(void)
{
	DatabaseSlot *slot = databases_my_slot();

	registry_lock(LW_EXCLUSIVE);
	slot->scheduled = (DueTimes){.mark = NEVER, .added = NEVER};
	registry_unlock();
	databases_schedule_retention(GetCurrentTimestamp());
}
