/*
 * launcher.c
 *	  The process that starts the other workers.
 *
 * The launcher is connected to no database.  launch_plan.c decides what it
 * starts.  It also follows pg_database: it frees the slots of databases that
 * are gone, and has a retention worker run in each database that it has not
 * seen before.  After a start or a promotion those are all databases, which is
 * how shared memory learns what is due.
 */
#include "postgres.h"

#include "access/tableam.h"
#include "catalog/pg_database.h"
#include "storage/ipc.h"
#include "utils/builtins.h"
#include "utils/memutils.h"

#include "base/settings.h"
#include "base/wait_events.h"
#include "launcher/launch_plan.h"
#include "launcher/launcher.h"
#include "launcher/worker.h"
#include "shmem/server_settings.h"

/* No worker is started until a dead launcher is back, so the pause is short. */
#define LAUNCHER_RESTART_SECONDS 1

/*
 * The OIDs in pg_database, sorted, and those in which retention has yet to be
 * scheduled.  Both lists are in TopMemoryContext.
 */
static List *known_databases = NIL;
static List *new_databases = NIL;

static bool
contains(const List *sorted, Oid dbid)
{
	ListCell key = {.oid_value = dbid};

	return sorted != NIL &&
		   bsearch(&key, sorted->elements, list_length(sorted), sizeof(ListCell), oid_cmp) != NULL;
}

/*
 * Replace known_databases, and add the databases not seen before to
 * new_databases.
 */
static void
read_databases(void)
{
	List *found = NIL;
	TableScanDesc scan;
	HeapTuple tuple;
	Relation table;

	worker_begin_transaction();
	table = table_open(DatabaseRelationId, AccessShareLock);
	scan = table_beginscan_catalog(table, 0, NULL);
	while ((tuple = heap_getnext(scan, ForwardScanDirection)) != NULL)
	{
		Form_pg_database database = (Form_pg_database) GETSTRUCT(tuple);

		if (database_is_invalid_form(database) || database->oid == Template0DbOid)
			continue;
		found = lappend_oid(found, database->oid);
		if (!contains(known_databases, database->oid))
			new_databases = lappend_oid(new_databases, database->oid);
	}
	table_endscan(scan);
	table_close(table, AccessShareLock);
	worker_commit_transaction();

	list_sort(found, list_oid_cmp);
	list_free(known_databases);
	known_databases = found;
}

/*
 * Read pg_database, and free the slots of the databases that are gone.
 *
 * A database that was created since the scan looks gone too.  Its slot is safe
 * while anyone is connected to it, and the next scan schedules its retention.
 */
static void
follow_databases(TimestampTz now)
{
	registry_lock(LW_EXCLUSIVE);
	streams_registry->reread_databases = false;
	if (streams_registry->evicted_due <= now && new_databases == NIL)
	{
		/* Retention is due in some evicted database, so treat all as new. */
		streams_registry->evicted_due = NEVER;
		list_free(known_databases);
		known_databases = NIL;
	}
	registry_unlock();

	read_databases();

	registry_lock(LW_EXCLUSIVE);
	for (int i = 0; i < streams_registry->nslots; i++)
	{
		DatabaseSlot *slot = &streams_registry->slots[i];

		if (OidIsValid(slot->dbid) && !contains(known_databases, slot->dbid))
			(void) databases_try_free(slot);
	}
	registry_unlock();
}

static bool
databases_are_unsure(void)
{
	bool unsure;

	registry_lock(LW_SHARED);
	unsure = streams_registry->reread_databases;
	registry_unlock();
	return unsure;
}

/*
 * Make retention due in the first new database.  They are taken one at a time,
 * because there may be more databases than slots.
 */
static void
schedule_new_database(TimestampTz now)
{
	Oid dbid = linitial_oid(new_databases);
	DatabaseSlot *slot = NULL;

	/*
	 * The database may have been dropped while it stood in line.  A drop makes
	 * the main loop read pg_database again, so known_databases tells.
	 */
	if (contains(known_databases, dbid))
	{
		registry_lock(LW_EXCLUSIVE);
		slot = databases_claim(dbid);
		if (slot != NULL)
			slot->retention_due = Min(slot->retention_due, now);
		registry_unlock();
		if (slot == NULL)
			return;
	}
	new_databases = list_delete_first(new_databases);
}

/* Publish the launcher's latch, or withdraw it at process exit. */
static void
set_launcher_latch(int code, Datum latch)
{
	registry_lock(LW_EXCLUSIVE);
	streams_registry->launcher_latch = (Latch *) DatumGetPointer(latch);
	registry_unlock();
}

/* An error or a signal ends the process with status 1, which restarts it. */
void
streams_launcher_main(Datum arg)
{
	TimestampTz followed_at = 0;

	worker_set_up_process();
	set_launcher_latch(0, PointerGetDatum(MyLatch));
	before_shmem_exit(set_launcher_latch, PointerGetDatum(NULL));

	BackgroundWorkerInitializeConnection(NULL, NULL, 0);
	MemoryContextSwitchTo(TopMemoryContext);

	for (;;)
	{
		TimestampTz now = GetCurrentTimestamp();
		TimestampTz wake_at;
		LaunchPlan plan;

		worker_handle_interrupts();
		server_settings_publish();

		/* No sleep is longer than this interval, so a step of the clock is noticed by then. */
		if (databases_are_unsure() || now < followed_at || TimestampDifferenceExceeds(followed_at, now, streams_maintenance_interval))
		{
			follow_databases(now);
			followed_at = now;
		}

		plan = launch_plan_make(now);
		if (plan.periodic.count == 0 && new_databases != NIL)
		{
			schedule_new_database(now);
			continue;
		}

		wake_at = launch_plan_carry_out(&plan, now);
		wake_at = Min(wake_at, TimestampTzPlusMilliseconds(followed_at, streams_maintenance_interval));
		if (wake_at > now)
			wait_for_latch(wake_at, WAIT_LAUNCHER_MAIN);
	}
}

/* Ask the postmaster for the launcher, while the library is being preloaded. */
void
launcher_register(void)
{
	BackgroundWorker worker = worker_describe("streams launcher", "streams_launcher_main");

	worker.bgw_restart_time = LAUNCHER_RESTART_SECONDS;
	if (!IsBinaryUpgrade)
		RegisterBackgroundWorker(&worker);
}
