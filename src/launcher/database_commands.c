/*
 * database_commands.c
 *	  Keeps workers out of the way of commands on a whole database.
 *
 * Dropping, renaming, copying or moving a database fails while anyone else is
 * connected, and an owner's DROP ... FORCE may not terminate our workers.  So
 * the workers are stopped first, and kept out until the command ends.  What is
 * queued stays queued, in case the command fails.
 *
 * Postgres applies ALTER DATABASE ... SET only to new connections, so such a
 * command also makes the database's notifier reconnect.
 */
#include "postgres.h"

#include <signal.h>

#include "access/xlog.h"
#include "catalog/pg_authid.h"
#include "catalog/pg_database.h"
#include "commands/dbcommands.h"
#include "commands/defrem.h"
#include "storage/ipc.h"
#include "storage/procarray.h"
#include "utils/memutils.h"
#include "utils/syscache.h"

#include "base/wait_events.h"
#include "launcher/database_commands.h"
#include "shmem/databases.h"

/*
 * A worker that is stuck behind a lock does not see the request to exit, and
 * is terminated after this long.
 */
#define TERMINATE_AFTER_MS 1000

/* After this long the command goes on, and Postgres reports who is left. */
#define GIVE_UP_AFTER_MS 5000

/*
 * The databases whose settings this transaction has changed, in
 * TopTransactionContext.  InvalidOid stands for all databases.
 */
static List *reconfigured = NIL;

static DefElem *
find_option(const List *options, const char *name)
{
	ListCell *cell;

	foreach(cell, options)
		if (strcmp(lfirst_node(DefElem, cell)->defname, name) == 0)
			return lfirst(cell);
	return NULL;
}

/* Return the name of the database that the command needs to itself, or NULL. */
static const char *
database_needed_alone(Node *command)
{
	DefElem *option;

	switch (nodeTag(command))
	{
		case T_DropdbStmt:
			return castNode(DropdbStmt, command)->dbname;

		case T_RenameStmt:
			if (castNode(RenameStmt, command)->renameType != OBJECT_DATABASE)
				return NULL;
			return castNode(RenameStmt, command)->subname;

		case T_AlterDatabaseStmt:
			if (find_option(castNode(AlterDatabaseStmt, command)->options, "tablespace") == NULL)
				return NULL;
			return castNode(AlterDatabaseStmt, command)->dbname;

		case T_CreatedbStmt:
			option = find_option(castNode(CreatedbStmt, command)->options, "template");
			return option != NULL && option->arg != NULL ? defGetString(option) : "template1";

		default:
			return NULL;
	}
}

/*
 * May the current user stop the database's workers for this command?  Only the
 * owner may, except that anyone may copy a template.
 */
static bool
may_run(Node *command, Oid dbid)
{
	HeapTuple tuple = SearchSysCache1(DATABASEOID, ObjectIdGetDatum(dbid));
	bool is_template;

	if (!HeapTupleIsValid(tuple))
		return false;
	is_template = ((Form_pg_database) GETSTRUCT(tuple))->datistemplate;
	ReleaseSysCache(tuple);

	return (IsA(command, CreatedbStmt) && is_template) || compat_owns_database(dbid);
}

static bool
is_connected(int pid, Oid dbid)
{
	const PGPROC *proc = BackendPidGetProc(pid);

	return proc != NULL && proc->databaseId == dbid;
}

/*
 * Keep new workers out of the database, and ask or force its running workers
 * to exit.  Return false once none is connected.  A worker that has signed off
 * stays connected for a moment longer.
 */
static bool
urge_workers(Oid dbid, bool terminate)
{
	DatabaseSlot *slot;
	bool any = false;

	registry_lock(LW_EXCLUSIVE);
	registry_set_held(dbid);
	slot = registry_find(dbid);
	for (WorkerKind kind = 0; slot != NULL && kind < NUM_WORKER_KINDS; kind++)
	{
		WorkerState *state = &slot->workers[kind];

		any |= state->pid != 0 || is_connected(state->exited_pid, dbid);
		if (state->pid == 0)
			continue;

		registry_ask_to_yield(state);
		if (terminate)
			(void) kill(state->pid, SIGTERM);
	}
	registry_unlock();
	return any;
}

/* Wait, for a bounded time, until the database has no workers. */
static void
stop_workers(Oid dbid)
{
	TimestampTz started = GetCurrentTimestamp();
	TimestampTz now = started;

	while (urge_workers(dbid, TimestampDifferenceExceeds(started, now, TERMINATE_AFTER_MS)) &&
		   !TimestampDifferenceExceeds(started, now, GIVE_UP_AFTER_MS))
	{
		wait_for_latch(TimestampTzPlusMilliseconds(now, 1), WAIT_WORKER_EXIT);
		now = GetCurrentTimestamp();
	}
}

/*
 * Undo stop_workers(), and have the launcher look whether the command dropped
 * or made a database.
 */
static void
let_workers_in(int code, Datum arg)
{
	registry_lock(LW_EXCLUSIVE);
	registry_set_held(InvalidOid);
	streams_registry->reread_databases = true;
	registry_unlock();
	registry_wake_launcher();
}

/*
 * Does this ALTER ROLE ... SET apply to workers?  They connect as the
 * bootstrap superuser, and so get that role's settings.
 */
static bool
sets_for_workers(const AlterRoleSetStmt *command)
{
	return superuser() && (command->role == NULL || get_rolespec_oid(command->role, true) == BOOTSTRAP_SUPERUSERID);
}

/*
 * Remember that a database's settings change.  NULL stands for all databases.
 */
static void
note_new_settings(const char *database)
{
	Oid dbid = database != NULL ? get_database_oid(database, true) : InvalidOid;
	MemoryContext caller;

	if (database != NULL && !OidIsValid(dbid))
		return;
	caller = MemoryContextSwitchTo(TopTransactionContext);
	reconfigured = list_append_unique_oid(reconfigured, dbid);
	MemoryContextSwitchTo(caller);
}

/*
 * Make the notifiers of the reconfigured databases reconnect before their next
 * tick.  A busy notifier would otherwise never do so.
 */
void
database_commands_at_end(XactEvent event)
{
	ListCell *cell;

	if (event == XACT_EVENT_ABORT)
		reconfigured = NIL;
	foreach(cell, reconfigured)
	{
		Oid dbid = lfirst_oid(cell);

		registry_lock(LW_EXCLUSIVE);
		for (int i = 0; i < streams_registry->nslots; i++)
			if (!OidIsValid(dbid) || streams_registry->slots[i].dbid == dbid)
				streams_registry->slots[i].settings_version++;
		registry_unlock();
	}
	reconfigured = NIL;
}

/*
 * Note changes of settings, and stop the workers around a command that needs a
 * database to itself.
 */
void
database_commands_utility(Node *command, UtilityCall *call)
{
	const char *name = RecoveryInProgress() ? NULL : database_needed_alone(command);
	Oid dbid = name != NULL ? get_database_oid(name, true) : InvalidOid;

	if (IsA(command, AlterDatabaseSetStmt))
		note_new_settings(castNode(AlterDatabaseSetStmt, command)->dbname);
	if (IsA(command, AlterRoleSetStmt) && sets_for_workers(castNode(AlterRoleSetStmt, command)))
		note_new_settings(castNode(AlterRoleSetStmt, command)->database);

	if (!OidIsValid(dbid) || !may_run(command, dbid))
	{
		utility_continue(call);
		return;
	}

	PG_ENSURE_ERROR_CLEANUP(let_workers_in, (Datum) 0);
	{
		stop_workers(dbid);
		utility_continue(call);
	}
	PG_END_ENSURE_ERROR_CLEANUP(let_workers_in, (Datum) 0);
	let_workers_in(0, (Datum) 0);
}
