/*
 * worker.c
 *	  What all kinds of worker have in common.
 *
 * A worker signs on in its database's slot, and exits if another of its kind
 * has done so.  That makes it harmless to launch one too many, so the launcher
 * keeps no handles and can itself be restarted at any time.
 */
#include "postgres.h"

#include "access/xact.h"
#include "pgstat.h"
#include "postmaster/interrupt.h"
#include "storage/ipc.h"
#include "storage/pmsignal.h"
#include "tcop/tcopprot.h"
#include "utils/guc.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "launcher/worker.h"

/*
 * The pause before a restart, which grows fourfold with each failure in a row.
 */
#define FIRST_RESTART_DELAY_MS 10

/*
 * Behind VACUUM FULL, an open ALTER DATABASE or the like, a worker gives up
 * after this long, even while connecting, so that other databases get a turn.
 * The time is well below the usual deadlock_timeout, so that a DROP EXTENSION
 * or TRUNCATE that locks the tables in another order is not the one to fail.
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
};

WorkerDefinition worker_kinds[NUM_WORKER_KINDS];

static DatabaseSlot *my_slot = NULL;
static WorkerKind my_kind;
static uint64 my_settings_version;
static int last_sqlstate;

/* Tell the launcher of a kind of worker, while the library is being loaded. */
void
worker_define(WorkerKind kind, const WorkerDefinition *definition)
{
	worker_kinds[kind] = *definition;
}

/* Describe a background worker of this library that is never restarted. */
BackgroundWorker
worker_describe(const char *type, const char *function)
{
	BackgroundWorker worker = {
		.bgw_flags = BGWORKER_SHMEM_ACCESS | BGWORKER_BACKEND_DATABASE_CONNECTION,
		.bgw_start_time = BgWorkerStart_RecoveryFinished,
		.bgw_restart_time = BGW_NEVER_RESTART,
	};

	strlcpy(worker.bgw_library_name, EXTENSION_NAME, sizeof(worker.bgw_library_name));
	strlcpy(worker.bgw_function_name, function, sizeof(worker.bgw_function_name));
	strlcpy(worker.bgw_type, type, sizeof(worker.bgw_type));
	strlcpy(worker.bgw_name, type, sizeof(worker.bgw_name));
	return worker;
}

static TimestampTz
restart_time(int failures)
{
	int64 delay = (int64) FIRST_RESTART_DELAY_MS << (2 * Min(failures - 1, 8));

	return TimestampTzPlusMilliseconds(GetCurrentTimestamp(), Min(delay, MAX_RESTART_DELAY_MS));
}

/*
 * Give up this worker's place in the slot, at process exit.  Work that was
 * queued while the worker was on its way out set the worker's latch, not the
 * launcher's, so the launcher is always woken.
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
		streams_registry->reread_databases = true;
	}
	registry_unlock();
	registry_wake_launcher();
}

/*
 * Take this kind's place in the database's slot.  Return false if the slot is
 * gone, the place is taken, or a command keeps workers out.
 */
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
		if (state->pid == 0 && !registry_bars_workers(dbid))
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

/*
 * Set up signals and settings, in a worker or the launcher.  An override wins
 * over the settings that connecting to a database applies later.
 */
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

/* Sign on and connect to the database, or exit if this worker is not needed. */
DatabaseSlot *
worker_start(WorkerKind kind, Oid dbid)
{
	worker_set_up_process();
	my_kind = kind;
	if (!sign_on(dbid))
		proc_exit(0);

	/*
	 * Being registered first, sign_off() runs after any transaction is
	 * aborted.
	 */
	before_shmem_exit(sign_off, (Datum) 0);
	SetConfigOption("lock_timeout", LOCK_TIMEOUT, PGC_SUSET, PGC_S_OVERRIDE);

	/* An end entry must survive a crash, but no standby may hold up retention or notifications. */
	if (!worker_kinds[kind].waits_for_standbys)
		SetConfigOption("synchronous_commit", "local", PGC_SUSET, PGC_S_OVERRIDE);
	BackgroundWorkerInitializeConnectionByOid(dbid, InvalidOid, BGWORKER_BYPASS_ALLOWCONN);
	return my_slot;
}

/*
 * Act on signals.  A worker with a backlog never waits on its latch, so the
 * postmaster's death is checked for here too.
 */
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

/* Has the time of this kind's "wanted_at" come, so that an exit would only bring a successor? */
bool
worker_is_wanted_by_clock(void)
{
	TimestampTz wanted_at;

	registry_lock(LW_SHARED);
	wanted_at = worker_kinds[my_kind].wanted_at(my_slot);
	registry_unlock();
	return wanted_at <= GetCurrentTimestamp();
}

/* Does another database need this worker slot, or a command need it gone? */
bool
worker_should_yield(void)
{
	bool yield;

	registry_lock(LW_SHARED);
	yield = my_slot->workers[my_kind].yield;
	registry_unlock();
	return yield;
}

/*
 * Have the database's settings changed since this worker signed on?  Postgres
 * applies them only when a process connects.
 */
bool
worker_settings_are_stale(void)
{
	bool stale;

	registry_lock(LW_SHARED);
	stale = my_slot->settings_version != my_settings_version;
	registry_unlock();
	return stale;
}

/* Start a transaction with an active snapshot, in the same memory context. */
void
worker_begin_transaction(void)
{
	MemoryContext caller = CurrentMemoryContext;

	SetCurrentStatementStartTimestamp();
	StartTransactionCommand();
	PushActiveSnapshot(GetTransactionSnapshot());
	MemoryContextSwitchTo(caller);
}

/* Commit the worker's transaction, and stay in the same memory context. */
void
worker_commit_transaction(void)
{
	MemoryContext caller = CurrentMemoryContext;

	PopActiveSnapshot();
	CommitTransactionCommand();
	MemoryContextSwitchTo(caller);
}

/* Return the last line of an error's context, or NULL. */
static const char *
outermost_context(const ErrorData *error)
{
	const char *line_break = error->context != NULL ? strrchr(error->context, '\n') : NULL;

	return line_break != NULL ? line_break + 1 : error->context;
}

/*
 * Abort the transaction, in a PG_CATCH() block.  Switch to the context
 * "caller", and return a copy of the error in it.
 */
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

/* Clean up after an error in try_step(), and report the error. */
static void
recover_from_error(MemoryContext caller, bool handles_payloads)
{
	ErrorData *error = worker_abort_transaction(caller);
	const char *context = outermost_context(error);
	char in_public[MAX_PUBLIC_ERROR_LENGTH];

	last_sqlstate = error->sqlerrcode;
	snprintf(in_public, sizeof(in_public), "SQLSTATE %s (%s)", unpack_sql_state(last_sqlstate), context != NULL ? context : "");
	if (registry_report_error(MyDatabaseId, error->message != NULL ? error->message : "unknown error", context,
							  handles_payloads && context != NULL ? in_public : NULL))
	{
		error->elevel = WARNING;
		ThrowErrorData(error);
	}
	FreeErrorData(error);
}

static bool
try_step(void (*step)(void *), void *arg, bool handles_payloads)
{
	MemoryContext caller = CurrentMemoryContext;
	volatile bool succeeded = true;

	PG_TRY();
	{
		step(arg);
	}
	PG_CATCH();
	{
		recover_from_error(caller, handles_payloads);
		succeeded = false;
	}
	PG_END_TRY();
	return succeeded;
}

/*
 * Run a step that makes its own transactions, and return whether it succeeded.
 * An error goes to stream_status and, at a bounded rate, to the log.
 */
bool
worker_try(void (*step)(void *), void *arg)
{
	return try_step(step, arg, false);
}

/*
 * As worker_try(), for a step that sets an error context while it handles
 * payloads.  The message of such an error can quote one, so stream_status shows
 * it only to the database's owner.
 */
bool
worker_try_with_payloads(void (*step)(void *), void *arg)
{
	return try_step(step, arg, true);
}

/* Did worker_try() last fail because the query was cancelled? */
bool
worker_was_cancelled(void)
{
	return last_sqlstate == ERRCODE_QUERY_CANCELED;
}
