/*
 * low_water.c
 *	  Low-water marks: where a walk over one of a group's lists may start.
 *
 * The front of such a list is full of rows that are of no use to a claim: dead
 * ones that an old snapshot keeps from vacuum, those of claimed streams, and
 * those that wait for an open transaction.  Each walk raises the mark past
 * them, so that they are walked once.
 *
 * Whatever makes a row below the mark matter again lowers it.  That is the end
 * of the transaction that wrote or took the row (group_changes.c), or the next
 * walk, when it finds that a transaction which held a row back has ended.
 *
 * A mark that is too low only costs time, so any mark may be evicted.
 */
#include "postgres.h"

#include "access/xact.h"
#include "storage/procarray.h"

#include "base/common.h"
#include "group/low_water.h"
#include "shmem/segment.h"

/* There is room for the lists of about 850 groups at work, in 4.3 MB. */
#define NUM_SETS 640
#define NUM_WAYS 8

/*
 * A walk during which the mark is lowered more often than this does not raise
 * it.
 */
#define HISTORY 64

/* The mark of one list of one group.  The lock of its set covers every field. */
typedef struct LowWater
{
	Oid dbid;
	WalkedList list;
	int64 group_id;
	LowWaterOrigin origin;
	TimestampTz key;
	TimestampTz rested_at;
	uint64 lowerings;
	TimestampTz history[HISTORY]; /* the keys of the latest */
	XactHolds holds;
} LowWater;

typedef struct LowWaterSet
{
	LWLock lock;
	int next_victim;
	LowWater ways[NUM_WAYS];
} LowWaterSet;

static LowWaterSet *sets = NULL;

Size
low_water_shmem_size(void)
{
	return NUM_SETS * sizeof(LowWaterSet);
}

void
low_water_shmem_attach(void *area, bool initialize)
{
	sets = area;
	for (int i = 0; initialize && i < NUM_SETS; i++)
		shmem_init_lock(&sets[i].lock, TRANCHE_GROUPS);
}

/* A group's id is random, so it needs no hashing. */
static LowWaterSet *
set_for(int64 group_id, WalkedList list)
{
	return &sets[((uint64) group_id + MyDatabaseId + list) % NUM_SETS];
}

static LowWaterSet *
set_of(const LowWater *mark)
{
	return &sets[((const char *) mark - (const char *) sets) / sizeof(LowWaterSet)];
}

/* Returns NULL if the list has no mark.  The caller holds the set's lock. */
static LowWater *
find_mark(LowWaterSet *set, int64 group_id, WalkedList list)
{
	Assert(LWLockHeldByMe(&set->lock));
	for (LowWater *mark = set->ways; mark < set->ways + NUM_WAYS; mark++)
		if (mark->group_id == group_id && mark->dbid == MyDatabaseId && mark->list == list)
			return mark;
	return NULL;
}

/*
 * Finds the list's mark, or starts one afresh, which voids the walks that are
 * under way on that place.  The caller holds the set's lock.
 */
static LowWater *
claim_mark(LowWaterSet *set, int64 group_id, WalkedList list, LowWaterOrigin origin)
{
	LowWater *mark = find_mark(set, group_id, list);

	if (mark != NULL && mark->origin.generation == origin.generation && mark->origin.stamp == origin.stamp)
		return mark;

	if (mark == NULL)
	{
		set->next_victim = (set->next_victim + 1) % NUM_WAYS;
		mark = &set->ways[set->next_victim];
	}
	mark->dbid = MyDatabaseId;
	mark->list = list;
	mark->group_id = group_id;
	mark->origin = origin;
	mark->key = mark->rested_at = DT_NOBEGIN;
	mark->lowerings += HISTORY + 1;
	mark->holds.count = 0;
	return mark;
}

/* Lowers the mark, and notes the key for the walks that are under way. */
static void
lower(LowWater *mark, TimestampTz key)
{
	Assert(LWLockHeldByMeInMode(&set_of(mark)->lock, LW_EXCLUSIVE));
	mark->key = Min(mark->key, key);
	mark->history[mark->lowerings++ % HISTORY] = key;
}

/*
 * Is this another transaction that has not ended?  Our own holds back other
 * backends' walks, but not ours.
 */
static bool
is_still_open(TransactionId xid)
{
	return !TransactionIdIsCurrentTransactionId(xid) && TransactionIdIsInProgress(xid);
}

/*
 * Lowers the mark to the rows that a transaction, which has ended, was holding
 * back.
 */
static void
release_hold(LowWater *mark, TransactionId xid)
{
	XactHolds *holds = &mark->holds;

	for (int i = 0; i < holds->count; i++)
		if (holds->holds[i].xid == xid)
		{
			lower(mark, holds->holds[i].key);
			holds->holds[i] = holds->holds[--holds->count];
			return;
		}
}

/* Merges a hold into a set of them.  Returns false if there is no room. */
static bool
add_hold(XactHolds *holds, XactHold hold)
{
	for (int i = 0; i < holds->count; i++)
		if (holds->holds[i].xid == hold.xid)
		{
			holds->holds[i].key = Min(holds->holds[i].key, hold.key);
			return true;
		}
	if (holds->count == MAX_HOLDS)
		return false;
	holds->holds[holds->count++] = hold;
	return true;
}

/*
 * Begins a walk, before it reads its first row: sets scan->from, after
 * releasing the holds of transactions that have ended.
 */
void
low_water_begin(LowWaterScan *scan, int64 group_id, WalkedList list, LowWaterOrigin origin)
{
	LowWaterSet *set = set_for(group_id, list);
	XactHolds earlier;

	scan->from = scan->rested_at = DT_NOBEGIN;
	scan->held = scan->unsure = false;
	scan->mark = NULL;
	scan->pinned = NEVER;
	scan->holds.count = 0;
	if (origin.generation == 0 || origin.stamp == 0)
		return;

	LWLockAcquire(&set->lock, LW_EXCLUSIVE);
	scan->mark = claim_mark(set, group_id, list, origin);
	scan->from = scan->mark->key;
	scan->rested_at = scan->mark->rested_at;
	scan->ticket = scan->mark->lowerings;
	earlier.count = scan->mark->holds.count;
	memcpy(earlier.holds, scan->mark->holds.holds, earlier.count * sizeof(XactHold));
	LWLockRelease(&set->lock);

	for (int i = 0; i < earlier.count; i++)
	{
		if (is_still_open(earlier.holds[i].xid))
		{
			scan->held = true;
			continue;
		}
		LWLockAcquire(&set->lock, LW_EXCLUSIVE);
		release_hold(scan->mark, earlier.holds[i].xid);
		LWLockRelease(&set->lock);
		scan->from = Min(scan->from, earlier.holds[i].key);
	}
}

/*
 * Keeps the mark from rising above this key, so that the next walk sees the row
 * again.
 */
void
low_water_pin(LowWaterScan *scan, TimestampTz key)
{
	scan->pinned = Min(scan->pinned, key);
}

/*
 * Has a walk see the row with this key again once that transaction has ended.
 * Without an xid, the row may be free at any moment, so every walk does.
 */
void
low_water_hold(LowWaterScan *scan, TransactionId xid, TimestampTz key)
{
	scan->held = true;
	if (!TransactionIdIsValid(xid) || !add_hold(&scan->holds, (XactHold){xid, key}))
	{
		scan->unsure = true;
		low_water_pin(scan, key);
	}
}

/*
 * Notes for later scans that this one has failed at its work.  It does no harm
 * if the mark is another's by now.
 */
void
low_water_rest(LowWaterScan *scan, TimestampTz now)
{
	if (scan->mark == NULL)
		return;
	LWLockAcquire(&set_of(scan->mark)->lock, LW_EXCLUSIVE);
	scan->mark->rested_at = now;
	LWLockRelease(&set_of(scan->mark)->lock);
}

/*
 * Ends a walk that has dealt with every row below "reached", and raises the
 * mark that far, but no further than any key that it was lowered to meanwhile.
 * Returns where this backend's next walk could start.
 */
TimestampTz
low_water_end(LowWaterScan *scan, TimestampTz reached)
{
	LowWater *mark = scan->mark;
	TimestampTz key = Min(reached, scan->pinned);

	if (mark == NULL)
		return DT_NOBEGIN;

	LWLockAcquire(&set_of(mark)->lock, LW_EXCLUSIVE);
	if (mark->lowerings - scan->ticket <= HISTORY)
	{
		TimestampTz shared = key;

		for (uint64 i = scan->ticket; i < mark->lowerings; i++)
			shared = Min(shared, mark->history[i % HISTORY]);
		for (int i = 0; i < scan->holds.count; i++)
			if (!add_hold(&mark->holds, scan->holds.holds[i]))
				shared = key = Min(shared, scan->holds.holds[i].key);
		mark->key = Max(mark->key, shared);
	}
	else
		key = scan->from;
	LWLockRelease(&set_of(mark)->lock);
	return key;
}

/*
 * Lowers a list's mark, if it has one.  This runs after commit or abort, and
 * cannot fail.
 */
void
low_water_lower(int64 group_id, WalkedList list, TimestampTz key)
{
	LowWaterSet *set = set_for(group_id, list);
	LowWater *mark;

	LWLockAcquire(&set->lock, LW_EXCLUSIVE);
	mark = find_mark(set, group_id, list);
	if (mark != NULL)
		lower(mark, key);
	LWLockRelease(&set->lock);
}
