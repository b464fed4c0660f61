/*
 * low_water.c
 *	  Where a scan of a group's markers or leases may start.
 *
 * The front of such a list is full of rows that are of no use to a claim: dead
 * ones that an old snapshot keeps from vacuum, those of claimed streams, and
 * those that wait for an open transaction.  Each scan raises the floor past
 * them, so that they are walked once.  Whatever makes a row below it matter
 * again lowers it: the end of the transaction that wrote or took the row, or
 * the next scan, on finding that a transaction that was in the way has ended.
 *
 * A floor that is too low only costs time, so any may be evicted.
 */
#include "postgres.h"

#include "access/xact.h"
#include "storage/procarray.h"

#include "base/common.h"
#include "group/low_water.h"
#include "shmem/segment.h"

/* Room for 1024 groups at work, in 3.5 MB. */
#define NUM_SETS 640
#define NUM_WAYS 8

/* A scan during which the floor is lowered more often than this does not raise it. */
#define HISTORY 64

/* The set's lock covers all of it. */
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
	Holds holds;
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

/* A group's id is random. */
static LowWaterSet *
set_for(int64 group_id, WalkedList list)
{
	return &sets[((uint64) group_id + MyDatabaseId + list) % NUM_SETS];
}

static LowWaterSet *
set_of(const LowWater *floor)
{
	return &sets[((const char *) floor - (const char *) sets) / sizeof(LowWaterSet)];
}

static LowWater *
find_floor(LowWaterSet *set, int64 group_id, WalkedList list)
{
	Assert(LWLockHeldByMe(&set->lock));
	for (LowWater *floor = set->ways; floor < set->ways + NUM_WAYS; floor++)
		if (floor->group_id == group_id && floor->dbid == MyDatabaseId && floor->list == list)
			return floor;
	return NULL;
}

/* Finds or makes it.  Starting afresh voids the scans that are under way. */
static LowWater *
take_floor(LowWaterSet *set, int64 group_id, WalkedList list, LowWaterOrigin origin)
{
	LowWater *floor = find_floor(set, group_id, list);

	if (floor != NULL && floor->origin.generation == origin.generation && floor->origin.stamp == origin.stamp)
		return floor;

	if (floor == NULL)
	{
		set->next_victim = (set->next_victim + 1) % NUM_WAYS;
		floor = &set->ways[set->next_victim];
	}
	floor->dbid = MyDatabaseId;
	floor->list = list;
	floor->group_id = group_id;
	floor->origin = origin;
	floor->key = floor->rested_at = DT_NOBEGIN;
	floor->lowerings += HISTORY + 1;
	floor->holds.count = 0;
	return floor;
}

static void
lower(LowWater *floor, TimestampTz key)
{
	Assert(LWLockHeldByMeInMode(&set_of(floor)->lock, LW_EXCLUSIVE));
	floor->key = Min(floor->key, key);
	floor->history[floor->lowerings++ % HISTORY] = key;
}

/* Our own transaction is in nobody's way but others'. */
static bool
is_in_the_way(TransactionId xid)
{
	return !TransactionIdIsCurrentTransactionId(xid) && TransactionIdIsInProgress(xid);
}

static void
release_hold(LowWater *floor, TransactionId xid)
{
	Holds *holds = &floor->holds;

	for (int i = 0; i < holds->count; i++)
		if (holds->holds[i].xid == xid)
		{
			lower(floor, holds->holds[i].key);
			holds->holds[i] = holds->holds[--holds->count];
			return;
		}
}

/* Returns false if there is no room. */
static bool
add_hold(Holds *holds, Hold hold)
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

/* Comes before the scan reads its first row. */
void
low_water_begin(LowWaterScan *scan, int64 group_id, WalkedList list, LowWaterOrigin origin)
{
	LowWaterSet *set = set_for(group_id, list);
	Holds earlier;

	scan->from = scan->rested_at = DT_NOBEGIN;
	scan->held = scan->unsure = false;
	scan->floor = NULL;
	scan->pinned = NEVER;
	scan->holds.count = 0;
	if (origin.generation == 0 || origin.stamp == 0)
		return;

	LWLockAcquire(&set->lock, LW_EXCLUSIVE);
	scan->floor = take_floor(set, group_id, list, origin);
	scan->from = scan->floor->key;
	scan->rested_at = scan->floor->rested_at;
	scan->ticket = scan->floor->lowerings;
	earlier.count = scan->floor->holds.count;
	memcpy(earlier.holds, scan->floor->holds.holds, earlier.count * sizeof(Hold));
	LWLockRelease(&set->lock);

	for (int i = 0; i < earlier.count; i++)
	{
		if (is_in_the_way(earlier.holds[i].xid))
		{
			scan->held = true;
			continue;
		}
		LWLockAcquire(&set->lock, LW_EXCLUSIVE);
		release_hold(scan->floor, earlier.holds[i].xid);
		LWLockRelease(&set->lock);
		scan->from = Min(scan->from, earlier.holds[i].key);
	}
}

/* The next scan must see the row with this key again. */
void
low_water_pin(LowWaterScan *scan, TimestampTz key)
{
	scan->pinned = Min(scan->pinned, key);
}

/* The same, once the transaction has ended.  Without an xid, at any moment. */
void
low_water_hold(LowWaterScan *scan, TransactionId xid, TimestampTz key)
{
	scan->held = true;
	if (!TransactionIdIsValid(xid) || !add_hold(&scan->holds, (Hold){xid, key}))
	{
		scan->unsure = true;
		low_water_pin(scan, key);
	}
}

/* Notes for later scans that this one has failed at its work.  It does no harm if the floor is another's by now. */
void
low_water_rest(LowWaterScan *scan, TimestampTz now)
{
	if (scan->floor == NULL)
		return;
	LWLockAcquire(&set_of(scan->floor)->lock, LW_EXCLUSIVE);
	scan->floor->rested_at = now;
	LWLockRelease(&set_of(scan->floor)->lock);
}

/* The scan has dealt with every row below "reached".  Returns where it would go on. */
TimestampTz
low_water_end(LowWaterScan *scan, TimestampTz reached)
{
	LowWater *floor = scan->floor;
	TimestampTz key = Min(reached, scan->pinned);

	if (floor == NULL)
		return DT_NOBEGIN;

	LWLockAcquire(&set_of(floor)->lock, LW_EXCLUSIVE);
	if (floor->lowerings - scan->ticket <= HISTORY)
	{
		TimestampTz shared = key;

		for (uint64 i = scan->ticket; i < floor->lowerings; i++)
			shared = Min(shared, floor->history[i % HISTORY]);
		for (int i = 0; i < scan->holds.count; i++)
			if (!add_hold(&floor->holds, scan->holds.holds[i]))
				shared = key = Min(shared, scan->holds.holds[i].key);
		floor->key = Max(floor->key, shared);
	}
	else
		key = scan->from;
	LWLockRelease(&set_of(floor)->lock);
	return key;
}

/* Runs after commit or abort. */
void
low_water_lower(int64 group_id, WalkedList list, TimestampTz key)
{
	LowWaterSet *set = set_for(group_id, list);
	LowWater *floor;

	LWLockAcquire(&set->lock, LW_EXCLUSIVE);
	floor = find_floor(set, group_id, list);
	if (floor != NULL)
		lower(floor, key);
	LWLockRelease(&set->lock);
}
