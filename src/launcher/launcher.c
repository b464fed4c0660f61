/*
 * launcher.c
 *	  The process that starts the other workers.
 *
 * It is connected to no database.  schedule.c tells it what to start.  It also
 * follows pg_database: it frees the slots of databases that are gone, and has
 * retention visit each that it has not seen before.  After a start or a
 * promotion that is all of them, which is how shared memory learns what is due.
 */
#include "postgres.h"

#include "access/tableam.h"
#include "catalog/pg_database.h"
#include "storage/ipc.h"
#include "utils/builtins.h"
#include "utils/memutils.h"

#include "base/settings.h"
#include "base/wait_events.h"
#include "launcher/launcher_request.h"
#include "launcher/schedule.h"
#include "launcher/worker.h"

/* Nothing tells us when a worker slot comes free, unless it was one of ours. */
#define RETRY_WHILE_TAKING_TURNS_MS 5
#define RETRY_WITHOUT_SLOT_MS 100

/* Our last worker's slot comes free a moment after it has signed off. */
#define REPORT_NO_SLOT_AFTER_MS 200

/*
 * Starting a worker costs as much as dozens of ticks.  So beyond a burst, one
 * gives way only this often, unless a database has waited too long for it.
 */
#define HANDOVER_INTERVAL_MS 40
#define HANDOVER_BURST 32
#define MAX_WAIT_FOR_TURN_MS 250

/* Both in TopMemoryContext.  The first is sorted. */
static List *known_databases = NIL;
static List *unvisited_databases = NIL;

static bool
contains(const List *sorted, Oid dbid)
{
	ListCell key = {.oid_value = dbid};

	return sorted != NIL &&
		   bsearch(&key, sorted->elements, list_length(sorted), sizeof(ListCell), oid_cmp) != NULL;
}

/* Replaces known_databases, and adds the new ones to unvisited_databases. */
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
			unvisited_databases = lappend_oid(unvisited_databases, database->oid);
	}
	table_endscan(scan);
	table_close(table, AccessShareLock);
	worker_commit_transaction();

	list_sort(found, list_oid_cmp);
	list_free(known_databases);
	known_databases = found;
}

/*
 * A database created since the scan is not known either.  Its slot is safe
 * while anyone is connected, and retention visits it after the next scan.
 */
static void
follow_databases(TimestampTz now)
{
	registry_lock(LW_EXCLUSIVE);
	streams_registry->databases_unsure = false;
	if (streams_registry->evicted_due <= now && unvisited_databases == NIL)
	{
		/* We no longer know whose retention that was, so visit them all. */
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
	unsure = streams_registry->databases_unsure;
	registry_unlock();
	return unsure;
}

/* One at a time, since there may be more databases than slots. */
static void
schedule_first_visit(TimestampTz now)
{
	Oid dbid = linitial_oid(unvisited_databases);
	DatabaseSlot *slot = NULL;

	/* It may have been dropped while it stood in line.  A drop has the main loop read pg_database again. */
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
	unvisited_databases = list_delete_first(unvisited_databases);
}

static bool
start_worker(Launch launch, TimestampTz now)
{
	const WorkerDefinition *kind = &worker_kinds[launch.kind];
	BackgroundWorker worker = launcher_describe_worker(kind->type, kind->function);
	TimestampTz previous_launch = schedule_launching(launch, now);

	snprintf(worker.bgw_name, sizeof(worker.bgw_name), "%.40s for database %u", worker.bgw_type, launch.dbid);
	worker.bgw_main_arg = ObjectIdGetDatum(launch.dbid);
	worker.bgw_notify_pid = MyProcPid;
	if (RegisterDynamicBackgroundWorker(&worker, NULL))
		return true;

	schedule_launch_failed(launch, previous_launch);
	return false;
}

/* There is no free slot, but some are ours.  Returns when to try again. */
static TimestampTz
take_turns(const Schedule *schedule, TimestampTz now)
{
	static TimestampTz next_handover = 0;
	TimestampTz overdue_at = NEVER;

	/* Time that went unused is saved up for a burst.  The clock can be set back. */
	next_handover = Max(next_handover, TimestampTzPlusMilliseconds(now, -HANDOVER_BURST * HANDOVER_INTERVAL_MS));
	next_handover = Min(next_handover, TimestampTzPlusMilliseconds(now, HANDOVER_INTERVAL_MS));
	if (schedule->prompt_since != NEVER)
		overdue_at = TimestampTzPlusMilliseconds(schedule->prompt_since, MAX_WAIT_FOR_TURN_MS);

	if (now < next_handover || now >= overdue_at)
		launcher_report_shortage(schedule_waiting_databases(now));
	if (now < Min(next_handover, overdue_at))
		return Min(next_handover, overdue_at);

	if (schedule_make_room(schedule->wanted, now))
		next_handover = TimestampTzPlusMilliseconds(next_handover, HANDOVER_INTERVAL_MS);
	return TimestampTzPlusMilliseconds(now, RETRY_WHILE_TAKING_TURNS_MS);
}

/* Starts at most one worker, and returns when to come back. */
static TimestampTz
launch_next(TimestampTz now)
{
	static TimestampTz slotless_since = NEVER;
	Schedule schedule = schedule_next(now);

	if (!schedule.retention_wanted && unvisited_databases != NIL)
	{
		schedule_first_visit(now);
		return now;
	}

	if (!OidIsValid(schedule.next.dbid) || start_worker(schedule.next, now))
	{
		slotless_since = NEVER;
		return OidIsValid(schedule.next.dbid) ? now : schedule.wake_at;
	}
	if (schedule_has_workers(now))
		return take_turns(&schedule, now);

	slotless_since = Min(slotless_since, now);
	if (!TimestampDifferenceExceeds(slotless_since, now, REPORT_NO_SLOT_AFTER_MS))
		return TimestampTzPlusMilliseconds(now, RETRY_WHILE_TAKING_TURNS_MS);

	launcher_report_no_slot(schedule_waiting_databases(now));
	return TimestampTzPlusMilliseconds(now, RETRY_WITHOUT_SLOT_MS);
}

static void
sign_off(int code, Datum arg)
{
	registry_lock(LW_EXCLUSIVE);
	streams_registry->launcher_latch = NULL;
	registry_unlock();
}

static void
sign_on(void)
{
	registry_lock(LW_EXCLUSIVE);
	streams_registry->launcher_latch = MyLatch;
	registry_unlock();
}

/* An error or a signal ends the process with status 1, which restarts it. */
void
streams_launcher_main(Datum arg)
{
	TimestampTz followed_at = 0;

	worker_set_up_process();
	sign_on();
	before_shmem_exit(sign_off, (Datum) 0);

	BackgroundWorkerInitializeConnection(NULL, NULL, 0);
	MemoryContextSwitchTo(TopMemoryContext);

	for (;;)
	{
		TimestampTz now = GetCurrentTimestamp();
		TimestampTz wake_at;

		worker_handle_interrupts();
		if (databases_are_unsure() || TimestampDifferenceExceeds(followed_at, now, streams_maintenance_interval))
		{
			follow_databases(now);
			followed_at = now;
		}

		wake_at = launch_next(now);
		wake_at = Min(wake_at, TimestampTzPlusMilliseconds(followed_at, streams_maintenance_interval));
		if (wake_at > now)
			wait_for_latch(wake_at, WAIT_LAUNCHER_MAIN);
	}
}
