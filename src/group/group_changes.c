/*
 * group_changes.c
 *	  What a transaction has done to groups' lists, and what its end does
 *	  about that.
 *
 * Other backends' walks pass over the rows that an open transaction has added
 * or taken, and raise the low-water mark past them.  So a commit lowers the
 * mark to what it added, and an abort lowers it to what it took.  Either then
 * wakes a waiter that would otherwise look too late.  None of that can fail.
 */
#include "postgres.h"

#include "access/xact.h"
#include "storage/lock.h"
#include "utils/memutils.h"

#include "base/common.h"
#include "group/group_changes.h"
#include "group/group_waiters.h"
#include "xact/cache_generation.h"

/* pg_locks.objsubid of the locks that cover the commit of a change to a group. */
#define COMMIT_LOCK_CLASS 0x5358

/* Groups share those locks, so that one transaction can change any number. */
#define NUM_COMMIT_LOCKS 64

/*
 * What this transaction has done to one list.  Each time is the lowest such
 * key, or NEVER.
 */
typedef struct ListChange
{
	TimestampTz added;
	TimestampTz taken;
	TimestampTz own_mark; /* others may have raised the shared one past our rows */

	/*
	 * The following let a subtransaction's abort lower the mark only to what
	 * that subtransaction took.
	 */
	SubTransactionId last_taker;
	TimestampTz last_taken;		  /* since another subtransaction took something */
	SubTransactionId other_taker; /* the highest that took something before that */
} ListChange;

typedef struct GroupChange
{
	int64 group_id;
	ListChange lists[NUM_WALKED_LISTS];
	bool urgent;
	bool defined; /* the group itself has changed */
	char status;
} GroupChange;

#define SH_PREFIX group_change
#define SH_ELEMENT_TYPE GroupChange
#define SH_KEY_TYPE int64
#define SH_KEY group_id
#define SH_HASH_KEY(table, key) ((uint32) (key))
#define SH_EQUAL(table, a, b) ((a) == (b))
#define SH_SCOPE static inline
#define SH_DECLARE
#define SH_DEFINE
#include "lib/simplehash.h"

/* In TopTransactionContext. */
static group_change_hash *changes = NULL;

/* A bit for each commit lock that this transaction is to take. */
static uint64 commit_locks = 0;

/* Finds or adds the group's entry. */
static GroupChange *
change_of(int64 group_id)
{
	GroupChange *change;
	bool found;

	if (changes == NULL)
		changes = group_change_create(TopTransactionContext, 2, NULL);
	change = group_change_insert(changes, group_id, &found);
	if (!found)
		change->urgent = change->defined = false;
	for (WalkedList list = 0; !found && list < NUM_WALKED_LISTS; list++)
		change->lists[list] = (ListChange){.added = NEVER, .taken = NEVER, .own_mark = NEVER, .last_taken = NEVER};
	return change;
}

/* Has our end, whether commit or abort, wake a waiter of the group. */
void
group_changes_alert(int64 group_id)
{
	change_of(group_id)->urgent = true;
}

/*
 * Has our end wake a waiter of the group that an open transaction is holding
 * back.
 */
void
group_changes_touch(int64 group_id)
{
	(void) change_of(group_id);
}

/* Notes that we have added a row with this key to one of the group's lists. */
void
group_changes_add(int64 group_id, WalkedList list, TimestampTz key)
{
	ListChange *change = &change_of(group_id)->lists[list];

	change->added = Min(change->added, key);
	change->own_mark = Min(change->own_mark, key);
}

/*
 * Notes that others will pass over the row with this key for as long as we stay
 * open.
 */
void
group_changes_take(int64 group_id, WalkedList list, TimestampTz key)
{
	ListChange *change = &change_of(group_id)->lists[list];

	if (change->last_taker != GetCurrentSubTransactionId())
	{
		change->other_taker = Max(change->other_taker, change->last_taker);
		change->last_taker = GetCurrentSubTransactionId();
		change->last_taken = NEVER;
	}
	change->last_taken = Min(change->last_taken, key);
	change->taken = Min(change->taken, key);
}

/*
 * Returns a key no higher than any that this subtransaction, or one that began
 * after it, has taken.
 */
static TimestampTz
taken_since(const ListChange *change, SubTransactionId subxact)
{
	if (change->other_taker >= subxact)
		return change->taken;
	return change->last_taker >= subxact ? change->last_taken : NEVER;
}

static LOCKTAG
commit_lock(uint64 number)
{
	LOCKTAG tag;

	SET_LOCKTAG_ADVISORY(tag, MyDatabaseId, 0, (uint32) (number % NUM_COMMIT_LOCKS), COMMIT_LOCK_CLASS);
	return tag;
}

/*
 * Notes that this transaction creates, changes or drops the group, which wakes
 * a waiter even during a pause.
 *
 * A commit is visible a moment before other backends are told to read the
 * groups again, and Postgres releases locks after both.  So a lock that is taken
 * just before the commit covers that moment, and hardly any other.
 */
void
group_changes_define(int64 group_id)
{
	change_of(group_id)->defined = true;
	commit_locks |= UINT64CONST(1) << ((uint64) group_id % NUM_COMMIT_LOCKS);
}

/*
 * Has every change to the group that we can see also sent its invalidation?
 * With "wait", it has on return.
 */
bool
group_changes_are_announced(int64 group_id, bool wait)
{
	LOCKTAG tag = commit_lock((uint64) group_id);

	if (LockAcquire(&tag, ShareLock, false, !wait) == LOCKACQUIRE_NOT_AVAIL)
		return false;
	LockRelease(&tag, ShareLock, false);
	return true;
}

/*
 * Takes the locks that group_changes_define() has asked for, in a mode that
 * does not conflict with itself.
 */
void
group_changes_pre_commit(void)
{
	for (uint64 number = 0; number < NUM_COMMIT_LOCKS && commit_locks >> number != 0; number++)
	{
		LOCKTAG tag = commit_lock(number);

		if ((commit_locks >> number) & 1)
			(void) LockAcquire(&tag, RowExclusiveLock, false, false);
	}
}

static ListChange *
find_list(int64 group_id, WalkedList list)
{
	GroupChange *change = changes == NULL ? NULL : group_change_lookup(changes, group_id);

	return change == NULL ? NULL : &change->lists[list];
}

/*
 * As low_water_begin(), for a walk that must also see this transaction's own
 * rows.  "stamp" is that of the list's table.
 */
void
group_changes_begin_scan(LowWaterScan *scan, int64 group_id, WalkedList list, uint64 stamp)
{
	ListChange *change = find_list(group_id, list);

	low_water_begin(scan, group_id, list, (LowWaterOrigin){cache_generation(), stamp});
	if (change != NULL && change->own_mark != NEVER)
	{
		scan->from = Min(scan->from, change->own_mark);
		group_changes_take(group_id, list, scan->from);
		change->own_mark = NEVER;
	}
}

/*
 * As low_water_end().  Rows that the walk passed over because we have taken
 * them matter again if we abort.
 */
void
group_changes_end_scan(LowWaterScan *scan, int64 group_id, WalkedList list, TimestampTz reached)
{
	TimestampTz next;
	ListChange *change;

	if (TransactionIdIsValid(GetTopTransactionIdIfAny()))
		group_changes_take(group_id, list, scan->from);
	next = low_water_end(scan, reached);

	change = find_list(group_id, list);
	if (change != NULL && change->added != NEVER)
		change->own_mark = Min(change->own_mark, Max(next, change->added));
}

/*
 * Lowers the marks and wakes the waiters.  "aborted" is the subtransaction that
 * was rolled back, or InvalidSubTransactionId after a commit.
 */
static void
announce(SubTransactionId aborted)
{
	group_change_iterator iterator;
	GroupChange *change;

	if (changes == NULL)
		return;

	group_change_start_iterate(changes, &iterator);
	while ((change = group_change_iterate(changes, &iterator)) != NULL)
	{
		TimestampTz due = change->urgent ? WAKE_WORK_READY : NEVER;

		for (WalkedList list = 0; list < NUM_WALKED_LISTS; list++)
		{
			ListChange *keys = &change->lists[list];
			TimestampTz key = aborted == InvalidSubTransactionId ? keys->added : taken_since(keys, aborted);

			if (key != NEVER)
				low_water_lower(change->group_id, list, key);
			due = Min(due, key);
			keys->own_mark = Min(keys->own_mark, Max(key, keys->added));
		}
		group_waiters_wake(change->group_id, change->defined ? WAKE_GROUP_CHANGED : Max(due, WAKE_WORK_READY));
	}
}

void
group_changes_at_end(XactEvent event)
{
	announce(event == XACT_EVENT_COMMIT ? InvalidSubTransactionId : TopSubTransactionId);
	changes = NULL;
	commit_locks = 0;
}

void
group_changes_at_subabort(SubTransactionId subxact)
{
	announce(subxact);
}
