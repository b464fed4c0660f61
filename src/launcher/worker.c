/*
 * worker.c
 *	  What all kinds of worker have in common.
 *
 * A worker signs on in its database's slot, and exits if another has done so.
 * That makes it harmless to launch one too many, so the launcher keeps no
 * handles and can itself be restarted at any time.
 */
#include "postgres.h"

#include "access/xact.h"
#include "pgstat.h"
#include "postmaster/bgworker.h"
#include "postmaster/interrupt.h"
#include "storage/ipc.h"
#include "storage/pmsignal.h"
#include "tcop/tcopprot.h"
#include "utils/guc.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "launcher/worker.h"

/* Restarts after a failure: at once at first, then ever more slowly. */
#define FIRST_RESTART_DELAY_MS 10

/*
 * Behind VACUUM FULL, an open ALTER DATABASE or the like, give up and let other
 * databases have a turn.  This covers connecting, too.  It is well below the
 * usual deadlock_timeout, so that a DROP EXTENSION or TRUNCATE that locks the
 * tables in another order is not the one to fail.
 */
#define LOCK_TIMEOUT "400ms"

/* Settings of the database or the server that must not reach a worker. */
static const char *const overrides[][2] = {
	{"statement_timeout", "0"},
	{"lock_timeout", "0"},
	{"transaction_timeout", "0"},
	{"default_transaction_isolation", "read committed"},
	{"default_transaction_read_only", "off"},
	{"default_transaction_deferrable", "off"},
	{"exit_on_error", "off"},
	{"search_path", ""},

	/* An end entry must survive a crash, but no standby may hold us up. */
	{"synchronous_commit", "local"},
};

WorkerDefinition worker_kinds[NUM_WORKER_KINDS];

static DatabaseSlot *my_slot = NULL;
static WorkerKind my_kind;
static uint64 my_settings_version;
static int last_sqlstate;

void
worker_define(WorkerKind kind, const WorkerDefinition *definition)
{
	worker_kinds[kind] = *definition;
}

static TimestampTz
restart_time(int failures)
{
	int64 delay = (int64) FIRST_RESTART_DELAY_MS << (2 * Min(failures - 1, 8));

	return TimestampTzPlusMilliseconds(GetCurrentTimestamp(), Min(delay, MAX_RESTART_DELAY_MS));
}

/*
 * Whatever was queued while we were on our way out set our latch, not the
 * launcher's.  So the launcher is always told to look.
 */
static void
sign_off(int code, Datum arg)
{
	WorkerState *state = &my_slot->workers[my_kind];

	registry_lock(LW_EXCLUSIVE);
	state->exited_pid = state->pid;
	state->pid = 0;
	state->latch = NULL;
	state->idle = false;
	if (code != 0)
	{
		state->not_before = restart_time(++state->failures);
		if (worker_kinds[my_kind].after_failure != NULL)
			worker_kinds[my_kind].after_failure(my_slot);

		/* Perhaps the database is gone. */
		streams_registry->databases_unsure = true;
	}
	registry_unlock();
	registry_wake_launcher();
}

static bool
sign_on(Oid dbid)
{
	DatabaseSlot *slot;

	registry_lock(LW_EXCLUSIVE);
	slot = registry_find(dbid);
	if (slot != NULL)
	{
		WorkerState *state = &slot->workers[my_kind];

		state->starting = false;
		state->not_before = 0;
		if (state->pid == 0 && !registry_is_held(dbid))
		{
			state->pid = MyProcPid;
			state->latch = MyLatch;
			state->yield = false;
			my_slot = slot;
			my_settings_version = slot->settings_version;
		}
	}
	registry_unlock();
	return my_slot != NULL;
}

/* Also for the launcher.  An override wins over what connecting applies later. */
void
worker_set_up_process(void)
{
	pqsignal(SIGHUP, SignalHandlerForConfigReload);
	pqsignal(SIGTERM, die);
	BackgroundWorkerUnblockSignals();

	for (Size i = 0; i < lengthof(overrides); i++)
		if (GetConfigOption(overrides[i][0], true, false) != NULL)
			SetConfigOption(overrides[i][0], overrides[i][1], PGC_SUSET, PGC_S_OVERRIDE);
}

/* Connects to the database, or exits if there is no call for this worker. */
DatabaseSlot *
worker_start(WorkerKind kind, Oid dbid)
{
	worker_set_up_process();
	my_kind = kind;
	if (!sign_on(dbid))
		proc_exit(0);

	/* Registered before connecting, it runs after our transaction is aborted. */
	before_shmem_exit(sign_off, (Datum) 0);
	SetConfigOption("lock_timeout", LOCK_TIMEOUT, PGC_SUSET, PGC_S_OVERRIDE);
	BackgroundWorkerInitializeConnectionByOid(dbid, InvalidOid, BGWORKER_BYPASS_ALLOWCONN);
	return my_slot;
}

/* A worker with a backlog never waits, so it must ask after the postmaster. */
void
worker_handle_interrupts(void)
{
	if (!PostmasterIsAlive())
		proc_exit(1);

	CHECK_FOR_INTERRUPTS();
	if (ConfigReloadPending)
	{
		ConfigReloadPending = false;
		ProcessConfigFile(PGC_SIGHUP);
	}
}

/* Does another database need our worker slot, or a command need us gone? */
bool
worker_should_yield(void)
{
	bool yield;

	registry_lock(LW_SHARED);
	yield = my_slot->workers[my_kind].yield;
	registry_unlock();
	return yield;
}

/* A database's settings are applied only when connecting to it. */
bool
worker_settings_are_stale(void)
{
	bool stale;

	registry_lock(LW_SHARED);
	stale = my_slot->settings_version != my_settings_version;
	registry_unlock();
	return stale;
}

/* Both of these leave the memory context as it is. */
void
worker_begin_transaction(void)
{
	MemoryContext caller = CurrentMemoryContext;

	SetCurrentStatementStartTimestamp();
	StartTransactionCommand();
	PushActiveSnapshot(GetTransactionSnapshot());
	MemoryContextSwitchTo(caller);
}

void
worker_commit_transaction(void)
{
	MemoryContext caller = CurrentMemoryContext;

	PopActiveSnapshot();
	CommitTransactionCommand();
	MemoryContextSwitchTo(caller);
}

static const char *
outermost_context(const ErrorData *error)
{
	const char *line_break = error->context != NULL ? strrchr(error->context, '\n') : NULL;

	return line_break != NULL ? line_break + 1 : error->context;
}

/* In a PG_CATCH() block.  Returns the error, in the given context, to which it switches. */
ErrorData *
worker_abort_transaction(MemoryContext caller)
{
	ErrorData *error;

	HOLD_INTERRUPTS();
	MemoryContextSwitchTo(caller);
	error = CopyErrorData();
	FlushErrorState();
	AbortOutOfAnyTransaction();
	LWLockReleaseAll();
	MemoryContextSwitchTo(caller);
	RESUME_INTERRUPTS();
	return error;
}

static void
recover_from_error(MemoryContext caller)
{
	ErrorData *error = worker_abort_transaction(caller);

	last_sqlstate = error->sqlerrcode;
	if (registry_report_error(MyDatabaseId, error->message != NULL ? error->message : "unknown error",
							  outermost_context(error)))
	{
		error->elevel = WARNING;
		ThrowErrorData(error);
	}
	FreeErrorData(error);
}

/*
 * Runs a step that makes its own transactions.  If it fails, the error goes to
 * stream_status and, at a bounded rate, to the log.
 */
bool
worker_try(void (*step)(void *), void *arg)
{
	MemoryContext caller = CurrentMemoryContext;
	volatile bool succeeded = true;

	PG_TRY();
	{
		step(arg);
	}
	PG_CATCH();
	{
		recover_from_error(caller);
		succeeded = false;
	}
	PG_END_TRY();
	return succeeded;
}

/* Is that why worker_try() last failed? */
bool
worker_was_cancelled(void)
{
	return last_sqlstate == ERRCODE_QUERY_CANCELED;
}
