/*
 * retention_gate.c
 *	  Whether retention may run in this database.
 *
 * A restore loads the catalog before the entries and checkpoints, and meanwhile
 * every stream looks expired.  So retention runs only behind an open gate.
 * Loading or emptying the catalog closes the gate, and the next write through
 * one of the extension's functions opens it.  The state is the value of the
 * sequence stream_activations, which no dump has and no rollback undoes.
 *
 * A write in the middle of a restore must not open the gate.  Three things
 * hold it shut: the lock of each transaction that loads rows, the lock of a
 * session that restores a dump, and a deadline after a COPY of streams whose
 * entries have yet to come.  src/retention/README.md argues each of them.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/table.h"
#include "catalog/namespace.h"
#include "catalog/pg_subscription_rel.h"
#include "commands/extension.h"
#include "storage/lmgr.h"
#include "utils/guc.h"
#include "utils/rls.h"

#include "base/common.h"
#include "base/settings.h"
#include "rel/rows.h"
#include "shmem/databases.h"
#include "stream/append_lock.h"
#include "stream/retention_gate.h"
#include "stream/sequences.h"
#include "xact/cache_generation.h"

/*
 * Values of the sequence.  Any higher value is a timestamp: the gate is closed,
 * and until that time writes do not open it.
 */
#define GATE_CLOSED 0
#define GATE_OPEN 1
#define GATE_OPENS_AFTER_RESTORE 2 /* a write has met a restoring session */

/*
 * How long the gate waits for the entries of copied streams.  A restore begins
 * to load them long before this, and then holds the load lock.  A longer time
 * would only delay retention where no entries follow.
 */
#define AWAIT_ENTRIES_MS 60000

/* pg_locks.objsubid of the two advisory locks, beside those of append_lock.c. */
#define LOAD_LOCK_CLASS 0x5356

/* Loading and opening the gate exclude each other, but neither excludes itself. */
#define LOADING_MODE RowExclusiveLock
#define OPENING_MODE ShareLock

/* The two locks of that class, as pg_locks.objid shows them. */
typedef enum LoadLock
{
	LOAD_LOCK,	 /* held by a transaction that inserts rows by SQL */
	RESTORE_LOCK /* held by a session that restores a dump */
} LoadLock;

static LOCKTAG
lock_tag(LoadLock which)
{
	LOCKTAG tag;

	SET_LOCKTAG_ADVISORY(tag, MyDatabaseId, 0, which, LOAD_LOCK_CLASS);
	return tag;
}

bool
retention_gate_is_open(void)
{
	return sequences_activation() == GATE_OPEN;
}

/*
 * Is "state" a deadline that has yet to pass?  A deadline that lies further
 * ahead than we ever set one means that the clock was set back, and is ignored.
 */
static bool
entries_are_awaited(int64 state)
{
	TimestampTz now = GetCurrentTimestamp();

	return state > GATE_OPENS_AFTER_RESTORE && state > now && state <= TimestampTzPlusMilliseconds(now, AWAIT_ENTRIES_MS);
}

static bool
another_session_holds(LoadLock which)
{
	LOCKTAG lock = lock_tag(which);

	if (LockAcquire(&lock, OPENING_MODE, false, true) == LOCKACQUIRE_NOT_AVAIL)
		return true;
	LockRelease(&lock, OPENING_MODE, false);
	return false;
}

/* Is another session restoring a dump, or in a transaction that has inserted rows by SQL? */
bool
retention_gate_others_are_loading(void)
{
	return another_session_holds(LOAD_LOCK) || another_session_holds(RESTORE_LOCK);
}

/* Has a function written during a load or restore, since the gate was last open? */
bool
retention_gate_met_write(void)
{
	return shmem_is_preloaded() && databases_my_slot()->wrote_behind_gate;
}

/* Does the gate stay closed until a function writes? */
bool
retention_gate_awaits_write(void)
{
	int64 state = sequences_activation();

	return state != GATE_OPEN && state != GATE_OPENS_AFTER_RESTORE;
}

/*
 * Open the gate unless rows are being loaded, and return whether it is open.
 * This never waits.
 *
 * A write that meets a restoring session leaves GATE_OPENS_AFTER_RESTORE, and
 * retention, which passes false for "by_write", finishes the job later.  The
 * write must not simply be forgotten: psql and pg_restore exit before their
 * backends do, and the application's only write can come in between.
 */
static bool
try_to_open(bool by_write)
{
	LOCKTAG lock = lock_tag(LOAD_LOCK);
	int64 before;
	int64 state;

	if (LockAcquire(&lock, OPENING_MODE, false, true) == LOCKACQUIRE_NOT_AVAIL)
		return false;
	state = before = sequences_activation();
	if (before != GATE_OPEN && (by_write ? !entries_are_awaited(before) : before == GATE_OPENS_AFTER_RESTORE))
		state = another_session_holds(RESTORE_LOCK) ? GATE_OPENS_AFTER_RESTORE : GATE_OPEN;
	if (state != before)
	{
		sequences_set_activation(state);
		databases_my_slot()->wrote_behind_gate = state != GATE_OPEN;
		databases_schedule_retention(GetCurrentTimestamp());
	}
	LockRelease(&lock, OPENING_MODE, false);
	return state == GATE_OPEN;
}

/*
 * Try to open the gate, as every write through a function does.  This waits for
 * no transaction, and its effect outlives a rollback.
 *
 * Whatever closes the gate also changes the catalog table's version or the
 * cache generation.  So a backend reads the sequence again only after one of
 * those has changed.
 */
void
retention_gate_note_write(void)
{
	static uint64 open_at_version = PG_UINT64_MAX;
	static uint64 open_at_generation = NO_GENERATION;
	uint64 generation = cache_generation();
	uint64 version;

	if (open_at_version == tables_version(TABLE_CATALOG) && open_at_generation == generation && generation != NO_GENERATION)
		return;

	/* Every write locks stream_entries before any other table. */
	table_close(tables_open(TABLE_ENTRIES, RowShareLock), NoLock);
	version = tables_version(TABLE_CATALOG);
	if (retention_gate_is_open() || try_to_open(true))
	{
		open_at_version = version;
		open_at_generation = generation;
	}
	else
		databases_my_slot()->wrote_behind_gate = true;
}

/*
 * Does this session have the settings with which every dump begins?
 *
 * A dump in any format turns check_function_bodies off.  So do migration tools
 * and every extension script, so we ask for a second sign.  A dump also turns
 * row_security off and empties search_path, and either will do, since an option
 * of pg_dump changes the first and people edit the second out.
 */
static bool
has_settings_of_dump(void)
{
	return !check_function_bodies && !creating_extension && (!row_security || namespace_search_path[0] == '\0');
}

/*
 * If this session is restoring a dump, take the restore lock and return true.
 * No other session's write opens the gate until this session ends or gives up
 * those settings.  A lock per transaction would not do, since a restore can be
 * many transactions, down to one for each row.
 */
bool
retention_gate_begin_restore(void)
{
	LOCKTAG lock = lock_tag(RESTORE_LOCK);

	if (!has_settings_of_dump())
		return false;
	if (!compat_lock_is_held(&lock, LOADING_MODE))
		(void) LockAcquire(&lock, LOADING_MODE, true, false);
	return true;
}

/*
 * Release the restore lock if a SET or RESET has ended the settings of a dump,
 * as when a pooled connection is put to other use.  An extension script in the
 * middle of a restore does not end the restore.
 */
void
retention_gate_check_restore_ended(void)
{
	LOCKTAG lock = lock_tag(RESTORE_LOCK);

	if (!creating_extension && !has_settings_of_dump() && compat_lock_is_held(&lock, LOADING_MODE))
		LockRelease(&lock, LOADING_MODE, true);
}

/* Keep other sessions from opening the gate until this transaction has ended. */
void
retention_gate_begin_load(void)
{
	LOCKTAG lock = lock_tag(LOAD_LOCK);

	(void) LockAcquire(&lock, LOADING_MODE, false, false);
	(void) retention_gate_begin_restore();
}

/* Wait for the transactions that have inserted rows by SQL so far.  Later ones go on. */
void
retention_gate_wait_for_loads(void)
{
	WaitForLockers(lock_tag(LOAD_LOCK), OPENING_MODE, false);
}

/* Close the gate until the next write through a function. */
void
retention_gate_close(void)
{
	int64 state = sequences_activation();

	if (state == GATE_OPEN || state == GATE_OPENS_AFTER_RESTORE)
		sequences_set_activation(GATE_CLOSED);
}

/*
 * Keep writes from opening the gate until entries are loaded, or for
 * AWAIT_ENTRIES_MS.  With "only_renew", move the deadline only if one is set.
 *
 * The id lock orders this with retention_gate_entries_loaded() in another job
 * of a parallel restore.
 */
void
retention_gate_await_entries(bool only_renew)
{
	TimestampTz until = TimestampTzPlusMilliseconds(GetCurrentTimestamp(), AWAIT_ENTRIES_MS);
	LOCKTAG id_lock;

	id_lock_acquire(&id_lock);
	if (!only_renew || sequences_activation() > GATE_OPENS_AFTER_RESTORE)
		sequences_set_activation(Max(until, GATE_CLOSED));
	brief_lock_release(&id_lock);
}

/* Cancel the deadline of retention_gate_await_entries(). */
void
retention_gate_entries_loaded(void)
{
	LOCKTAG id_lock;

	id_lock_acquire(&id_lock);
	if (sequences_activation() > GATE_OPENS_AFTER_RESTORE)
		sequences_set_activation(GATE_CLOSED);
	brief_lock_release(&id_lock);
}

/* Does a subscription write to any of the extension's tables? */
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
 * May retention change rows in this transaction?  The worker asks in each of its
 * transactions, after it has chosen the streams to work on.
 *
 * On a subscriber, retention is the publisher's job.  Nothing tells us when a
 * subscription or a restore ends, so in both cases we schedule another try.
 */
bool
retention_gate_allows_work(void)
{
	int64 state;

	if (!tables_exist())
		return false;

	/* This lock keeps a TRUNCATE, and a restore after it, out until we commit. */
	table_close(tables_open(TABLE_CATALOG, RowShareLock), NoLock);
	state = sequences_activation();
	if (state != GATE_OPEN && state != GATE_OPENS_AFTER_RESTORE)
		return false;
	if ((state == GATE_OPEN || try_to_open(false)) && !is_subscribed())
		return true;
	databases_schedule_retention(TimestampTzPlusMilliseconds(GetCurrentTimestamp(), streams_maintenance_interval));
	return false;
}
