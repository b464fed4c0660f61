/*
 * retention_gate.c
 *	  Whether retention may run in this database.
 *
 * A restore loads the catalog before the entries and checkpoints, and meanwhile
 * every stream looks expired.  So retention runs only where a function has
 * written since the catalog was last loaded or emptied.  A sequence holds that
 * state, and no dump has it.
 *
 * A write in the middle of a restore must not count.  A restore can be many
 * transactions, down to one for each row, so its session holds a lock until it
 * ends.  A write that meets that lock leaves it to retention to activate itself
 * once the lock is free: psql and pg_restore exit before their backends do, and
 * the application's first write can come in between.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/table.h"
#include "catalog/pg_subscription_rel.h"
#include "utils/guc.h"
#include "utils/snapmgr.h"

#include "base/common.h"
#include "base/settings.h"
#include "rel/rows.h"
#include "shmem/databases.h"
#include "stream/append_lock.h"
#include "stream/retention_gate.h"
#include "stream/sequences.h"
#include "xact/cache_generation.h"

/* Values of the sequence.  Any other is a time, until which writes do not count. */
#define INACTIVE 0
#define ACTIVE 1
#define ACTIVE_AFTER_RESTORE 2

/* A restore begins with the entries long before this; by then it holds the load lock. */
#define AWAIT_ENTRIES_MS 60000

/* pg_locks.objsubid, beside those of append_lock.c. */
#define LOAD_LOCK_CLASS 0x5356

/* Loading and activating exclude each other, but neither excludes itself. */
#define LOADING RowExclusiveLock
#define ACTIVATING ShareLock

/* The two locks of that class, as pg_locks.objid shows them. */
typedef enum LoadLock
{
	LOCK_OF_TRANSACTION,
	LOCK_OF_SESSION
} LoadLock;

static LOCKTAG
load_lock(LoadLock which)
{
	LOCKTAG tag;

	SET_LOCKTAG_ADVISORY(tag, MyDatabaseId, 0, which, LOAD_LOCK_CLASS);
	return tag;
}

bool
retention_gate_is_open(void)
{
	return sequences_activation() == ACTIVE;
}

/* One that lies further ahead than it can means that the clock was set back. */
static bool
entries_are_awaited(int64 state)
{
	TimestampTz now = GetCurrentTimestamp();

	return state > ACTIVE_AFTER_RESTORE && state > now && state <= TimestampTzPlusMilliseconds(now, AWAIT_ENTRIES_MS);
}

static bool
another_session_restores(void)
{
	LOCKTAG lock = load_lock(LOCK_OF_SESSION);

	if (LockAcquire(&lock, ACTIVATING, false, true) == LOCKACQUIRE_NOT_AVAIL)
		return true;
	LockRelease(&lock, ACTIVATING, false);
	return false;
}

/* Returns whether retention is active now.  Without a write, it only completes what an earlier write began. */
static bool
try_to_activate(bool by_write)
{
	LOCKTAG lock = load_lock(LOCK_OF_TRANSACTION);
	int64 before;
	int64 state;

	if (LockAcquire(&lock, ACTIVATING, false, true) == LOCKACQUIRE_NOT_AVAIL)
		return false;
	state = before = sequences_activation();
	if (before != ACTIVE && (by_write ? !entries_are_awaited(before) : before == ACTIVE_AFTER_RESTORE))
		state = another_session_restores() ? ACTIVE_AFTER_RESTORE : ACTIVE;
	if (state != before)
	{
		sequences_set_activation(state);
		databases_schedule_retention(GetCurrentTimestamp());
	}
	LockRelease(&lock, ACTIVATING, false);
	return state == ACTIVE;
}

/* For every write through a function.  It outlives a rollback, and waits for no transaction. */
void
retention_gate_note_write(void)
{
	static uint64 seen_at_version = PG_UINT64_MAX;
	static uint64 seen_at_generation = NO_GENERATION;
	uint64 generation = cache_generation();
	uint64 version;

	if (seen_at_version == tables_version(TABLE_CATALOG) && seen_at_generation == generation && generation != NO_GENERATION)
		return;

	table_close(tables_open(TABLE_ENTRIES, RowShareLock), NoLock);
	version = tables_version(TABLE_CATALOG);
	if (retention_gate_is_open() || try_to_activate(true))
	{
		seen_at_version = version;
		seen_at_generation = generation;
	}
}

/*
 * If this session is restoring a dump, no other session's write activates
 * retention until it ends.  Every dump, in any format, begins by turning
 * check_function_bodies off, which little else does.
 */
bool
retention_gate_note_restore(void)
{
	LOCKTAG lock = load_lock(LOCK_OF_SESSION);

	if (check_function_bodies)
		return false;
	if (!compat_lock_is_held(&lock, LOADING))
		(void) LockAcquire(&lock, LOADING, true, false);
	return true;
}

/* No write activates retention until this transaction has ended. */
void
retention_gate_begin_load(void)
{
	LOCKTAG lock = load_lock(LOCK_OF_TRANSACTION);

	(void) LockAcquire(&lock, LOADING, false, false);
	(void) retention_gate_note_restore();
}

static bool
has_entries_between(int64 low_id, int64 high_id)
{
	SnapshotData dirty;
	ScanKeyData keys[2];
	RowScan rows;
	bool found;

	InitDirtySnapshot(dirty);
	key_int64(&keys[0], 1, BTGreaterEqualStrategyNumber, low_id);
	key_int64(&keys[1], 1, BTLessEqualStrategyNumber, high_id);
	rows_begin(&rows, INDEX_ENTRIES_SEQ, &dirty, 2, keys);
	found = rows_next(&rows, ForwardScanDirection);
	rows_end(&rows);
	return found;
}

/*
 * A restore has copied streams with ids in this range.  Unless their entries
 * came first, the application's writes must not end the pause before they do.
 * The id lock orders this with retention_gate_entries_loaded() in a parallel job.
 */
void
retention_gate_streams_restored(int64 low_id, int64 high_id)
{
	TimestampTz until = TimestampTzPlusMilliseconds(GetCurrentTimestamp(), AWAIT_ENTRIES_MS);
	Relation entries = tables_open(TABLE_ENTRIES, AccessShareLock);
	LOCKTAG id_lock;

	id_lock_acquire(&id_lock);
	sequences_set_activation(has_entries_between(low_id, high_id) ? INACTIVE : Max(until, INACTIVE));
	brief_lock_release(&id_lock);
	table_close(entries, AccessShareLock);
}

void
retention_gate_entries_loaded(void)
{
	LOCKTAG id_lock;

	id_lock_acquire(&id_lock);
	if (sequences_activation() > ACTIVE_AFTER_RESTORE)
		sequences_set_activation(INACTIVE);
	brief_lock_release(&id_lock);
}

/* Until the next write through a function. */
void
retention_gate_close(void)
{
	int64 state = sequences_activation();

	if (state == ACTIVE || state == ACTIVE_AFTER_RESTORE)
		sequences_set_activation(INACTIVE);
}

static bool
is_subscribed(void)
{
	Relation table = table_open(SubscriptionRelRelationId, AccessShareLock);
	SysScanDesc scan = systable_beginscan(table, InvalidOid, false, NULL, 0, NULL);
	bool found = false;
	HeapTuple tuple;

	while (!found && (tuple = systable_getnext(scan)) != NULL)
		found = tables_identify(((Form_pg_subscription_rel) GETSTRUCT(tuple))->srrelid) != NUM_TABLES;
	systable_endscan(scan);
	table_close(table, AccessShareLock);
	return found;
}

/*
 * Retention asks in each of its transactions, after it has chosen the streams
 * to visit.  On a subscriber it is the publisher's job, and since nothing tells
 * us when a subscription or a restore ends, we ask again in a while.
 */
bool
retention_gate_allows_work(void)
{
	int64 state;

	if (!tables_exist())
		return false;

	/* Keeps TRUNCATE, and a restore after it, from coming between this and a visit. */
	table_close(tables_open(TABLE_CATALOG, RowShareLock), NoLock);
	state = sequences_activation();
	if (state != ACTIVE && state != ACTIVE_AFTER_RESTORE)
		return false;
	if ((state == ACTIVE || try_to_activate(false)) && !is_subscribed())
		return true;
	databases_schedule_retention(TimestampTzPlusMilliseconds(GetCurrentTimestamp(), streams_maintenance_interval));
	return false;
}
