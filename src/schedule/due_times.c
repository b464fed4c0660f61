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

/* An entry that is this far in the past at the call counts as old; see DueRanges. */
#define OLD_AFTER_MS 1000

/* A backend that is committing scheduled entries. */
typedef struct Committer
{
	Oid dbid; /* InvalidOid while it is not */
	DueRanges times;
} Committer;

/* One for each backend.  The registry lock protects the array. */
static Committer *committers = NULL;

/* What this transaction has scheduled, even in a subtransaction that was rolled back. */
static bool has_scheduled = false;
static DueRanges own_times;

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

static DueRanges
merged(DueRanges a, DueRanges b)
{
	return (DueRanges){Min(a.old_from, b.old_from), Max(a.old_to, b.old_to), Min(a.from, b.from)};
}

/*
 * Lower the mark to new entries.  Return the latch that the caller must set once
 * it has released the registry lock, or NULL.  A writer that exits meanwhile
 * wakes the launcher itself.
 */
static Latch *
lower_mark(DatabaseSlot *slot, DueRanges added)
{
	TimestampTz due_at = due_ranges_start(added);
	DueTimes before = slot->scheduled;

	AssertRegistryExclusive();
	slot->scheduled.pending = merged(before.pending, added);
	slot->scheduled.added = merged(before.added, added);
	if (slot->workers[WORKER_WRITER].pid != 0)
		return due_at < due_ranges_start(before.added) ? slot->workers[WORKER_WRITER].latch : NULL;
	return due_at < due_ranges_start(before.pending) ? streams_registry->launcher_latch : NULL;
}

/* Record that this transaction schedules an entry.  Call this after transaction_begin_write(). */
void
due_times_note(TimestampTz due_at)
{
	DueRanges times = NO_DUE_RANGES;

	if (due_at < TimestampTzPlusMilliseconds(GetCurrentTimestamp(), -OLD_AFTER_MS))
		times.old_from = times.old_to = due_at;
	else
		times.from = due_at;
	own_times = has_scheduled ? merged(own_times, times) : times;
	has_scheduled = true;
}

/*
 * Show the writer what this commit is about to make visible.  Otherwise the
 * writer could see the new entries before the mark is lowered, and append a
 * later one before an earlier one.
 */
void
due_times_pre_commit(void)
{
	if (!has_scheduled)
		return;
	registry_lock(LW_EXCLUSIVE);
	committers[compat_proc_number()] = (Committer){MyDatabaseId, own_times};
	registry_unlock();
}

/* After a commit, lower the mark to what the transaction has scheduled. */
void
due_times_at_end(XactEvent event)
{
	DatabaseSlot *slot;
	Latch *latch = NULL;

	if (!has_scheduled)
		return;
	slot = databases_my_slot();
	registry_lock(LW_EXCLUSIVE);
	committers[compat_proc_number()].dbid = InvalidOid;
	if (event != XACT_EVENT_ABORT)
		latch = lower_mark(slot, own_times);
	registry_unlock();

	has_scheduled = false;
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
	DueRanges found = NO_DUE_RANGES;
	uint64 generation;
	Latch *latch;
	bool known;

	registry_lock(LW_SHARED);
	generation = slot->generation;
	known = stamp != 0 && slot->scheduled.stamp == stamp && slot->scheduled.generation == generation;
	registry_unlock();
	if (known)
		return;

	found.from = scheduled_lowest_due();
	registry_lock(LW_EXCLUSIVE);
	latch = lower_mark(slot, found);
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
 * Return what was committed since the last call.  The writer calls this before
 * it takes a snapshot, which then shows those rows.  It is busy from now on, so
 * the launcher grants it a whole turn.
 */
DueRanges
due_times_take_added(void)
{
	DatabaseSlot *slot = databases_my_slot();
	DueRanges added;

	registry_lock(LW_EXCLUSIVE);
	added = slot->scheduled.added;
	slot->scheduled.added = NO_DUE_RANGES;
	slot->workers[WORKER_WRITER].idle = false;
	registry_unlock();
	return added;
}

/*
 * Return what may have become visible since due_times_take_added().  The writer
 * calls this after it has taken a snapshot.  The same times come again from
 * due_times_take_added().
 */
DueRanges
due_times_arriving(void)
{
	const DatabaseSlot *slot = databases_my_slot();
	DueRanges arriving;

	registry_lock(LW_SHARED);
	arriving = slot->scheduled.added;
	for (int i = 0; i < MaxBackends; i++)
		if (committers[i].dbid == MyDatabaseId)
			arriving = merged(arriving, committers[i].times);
	registry_unlock();
	return arriving;
}

/*
 * Raise the mark.  The writer has left no entry outside "left", but for those
 * added since.  It has thereby done its work, so a successor is started without delay.
 */
void
due_times_advance(DueRanges left)
{
	DatabaseSlot *slot = databases_my_slot();

	registry_lock(LW_EXCLUSIVE);
	slot->scheduled.pending = merged(left, slot->scheduled.added);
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
	slot->scheduled = (DueTimes){.pending = NO_DUE_RANGES, .added = NO_DUE_RANGES};
	registry_unlock();
	databases_schedule_retention(GetCurrentTimestamp());
}
