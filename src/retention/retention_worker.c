/*
 * retention_worker.c
 *	  The worker that visits a database's due streams, and then exits.
 *
 * It finds them through the index on due_at and through stream_rechecks, so
 * its cost follows the work that is due.  The lists take turns, so a backlog in
 * one does not hold up the other.  Readers wait for the end entry that
 * idle_timeout brings, so behind a backlog a third list picks those streams out.
 */
#include "postgres.h"

#include "pgstat.h"
#include "storage/ipc.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "base/settings.h"
#include "launcher/worker.h"
#include "retention/passes.h"
#include "retention/retention.h"
#include "retention/work_list.h"
#include "stream/entries.h"
#include "stream/retention_gate.h"

/* Few enough for one transaction, so that a chunk does not go stale. */
#define IDLE_CHUNK_STREAMS 100

typedef struct Run
{
	WorkList due;
	WorkList requested;
	WorkList idle;		 /* the due streams that idle_timeout may have to close */
	bool requests_again; /* at once, when they are exhausted */
	bool group_maintenance_done;
	TimestampTz group_maintenance_done_at;
	bool yielded;
	Outcome outcome;
} Run;

static bool
may_be_abandoned(const RowScan *rows)
{
	LastEntry last;
	Stream stream;

	if (rows->nulls[CATALOG_IDLE_TIMEOUT])
		return false;
	catalog_read_row(rows, &stream);
	entries_last_visible(&stream, GetActiveSnapshot(), &last);
	return last.kind != ENTRY_END;
}

static void
start_due(WorkList *work, TimestampTz from)
{
	work_list_start(work, from, GetCurrentTimestamp() - 1);
}

static void
start_requested(WorkList *work, int64 from)
{
	work_list_start(work, from, PG_INT64_MAX);
}

/* Gives the list one transaction.  Returns true if that left a stream unfinished. */
static bool
take_turn(Run *run, WorkList *work)
{
	Outcome outcome = {0};
	int visited = 0;

	if (work->exhausted || run->outcome.forbidden || run->outcome.failed)
		return false;

	work_list_fill(work);
	if (work->count > 0)
		visited = passes_run(&work->ids[work->next], work->count - work->next, &outcome);
	if (work == &run->idle)
		work_list_drop(&run->due, &work->ids[work->next], visited);
	work->progress |= outcome.progress;
	work_list_advance(work, visited);

	run->outcome.unfinished |= outcome.unfinished;
	run->outcome.forbidden = outcome.forbidden;
	run->outcome.failed = outcome.failed;
	return outcome.unfinished;
}

/* As often as a new worker would look, were this one not kept by a backlog. */
static bool
is_out_of_date(const WorkList *work)
{
	return work->exhausted &&
		   TimestampDifferenceExceeds(work->started_at, GetCurrentTimestamp(), streams_maintenance_interval / 2);
}

/*
 * An unfinished stream is due after all that the list had.  Starting there
 * spares each turn the dead entries that an old snapshot keeps in the index.
 */
static void
renew_due(Run *run)
{
	WorkList *due = &run->due;

	if (is_out_of_date(due) && (run->outcome.unfinished || !run->requested.exhausted || !run->group_maintenance_done))
		start_due(due, DT_NOBEGIN);
	else if (due->exhausted && run->outcome.unfinished)
		work_list_extend(due, GetCurrentTimestamp() - 1);
	else
		return;
	run->outcome.unfinished = false;
}

static void
renew_lists(Run *run)
{
	renew_due(run);
	if ((run->requested.exhausted && run->requests_again) ||
		(is_out_of_date(&run->requested) && (!run->due.exhausted || !run->group_maintenance_done)))
	{
		start_requested(&run->requested, 0);
		run->requests_again = false;
	}

	/* The overlap is for transactions that commit a due_at after it has passed. */
	if (is_out_of_date(&run->idle))
		start_due(&run->idle, TimestampTzPlusMilliseconds(run->idle.to, -(streams_maintenance_interval / 2)));
}

static bool
lists_are_exhausted(const Run *run)
{
	return run->due.exhausted && run->requested.exhausted && run->group_maintenance_done;
}

static void
do_chores(Run *run)
{
	if (run->group_maintenance_done &&
		!TimestampDifferenceExceeds(run->group_maintenance_done_at, GetCurrentTimestamp(), streams_maintenance_interval / 2))
		return;
	run->group_maintenance_done = !passes_run_chores();
	run->group_maintenance_done_at = GetCurrentTimestamp();
}

static void
take_turns(Run *run)
{
	(void) take_turn(run, &run->due);
	run->requests_again |= take_turn(run, &run->requested);
	if (!run->due.exhausted)
		(void) take_turn(run, &run->idle);
	do_chores(run);
	renew_lists(run);
	passes_serve_contended(!lists_are_exhausted(run), &run->outcome);
	renew_lists(run);
}

static TimestampTz
next_due(Run *run)
{
	WorkList requested = run->requested;
	WorkList due = run->due;

	requested.chunk_streams = due.chunk_streams = 0;
	start_requested(&requested, 0);
	work_list_fill(&requested);
	if (!requested.last)
		return GetCurrentTimestamp();

	work_list_start(&due, DT_NOBEGIN, NEVER);
	work_list_fill(&due);
	return due.last ? NEVER : due.from;
}

static bool
may_run_here(void)
{
	bool allowed;

	worker_begin_transaction();
	allowed = retention_gate_allows_work();
	worker_commit_transaction();
	return allowed;
}

static void
work_off(void *arg)
{
	MemoryContext scratch = AllocSetContextCreate(CurrentMemoryContext, "streams turn", ALLOCSET_DEFAULT_SIZES);
	Run *run = arg;

	MemoryContextSwitchTo(scratch);
	if (!may_run_here())
		return;

	while (!run->yielded && (!lists_are_exhausted(run) || passes_any_contended()))
	{
		worker_handle_interrupts();
		take_turns(run);
		if (run->outcome.forbidden || run->outcome.failed)
			return;
		MemoryContextReset(scratch);
		(void) pgstat_report_stat(false);
		run->yielded = worker_should_yield();
	}
	databases_schedule_retention(run->group_maintenance_done ? next_due(run) : GetCurrentTimestamp());
}

/* Streams that keep coming back would else starve those behind them, if we must keep giving way. */
static void
resume(Run *run, const DatabaseSlot *slot)
{
	bool interrupted = slot->workers[WORKER_RETENTION].interrupted;

	start_due(&run->due, DT_NOBEGIN);
	start_due(&run->idle, interrupted ? slot->resume_idle_at : DT_NOBEGIN);
	start_requested(&run->requested, interrupted ? slot->resume_requests_at : 0);
	run->requests_again = run->requested.from != 0;
}

static void
suspend(const Run *run, DatabaseSlot *slot)
{
	const WorkList *requested = &run->requested;

	slot->workers[WORKER_RETENTION].interrupted = run->yielded;
	slot->resume_idle_at = run->idle.from;
	if (requested->next < requested->count)
		slot->resume_requests_at = requested->ids[requested->next];
	else
		slot->resume_requests_at = requested->exhausted ? 0 : requested->from;
}

void
streams_retention_main(Datum dbid)
{
	DatabaseSlot *slot = worker_start(WORKER_RETENTION, DatumGetObjectId(dbid));
	Run run = {
		.due = {INDEX_CATALOG_DUE, CATALOG_DUE_AT, CATALOG_ID, NULL, MAX_CHUNK_STREAMS},
		.requested = {INDEX_RECHECKS, RECHECKS_STREAM_ID, RECHECKS_STREAM_ID, NULL, MAX_CHUNK_STREAMS},
		.idle = {INDEX_CATALOG_DUE, CATALOG_DUE_AT, CATALOG_ID, may_be_abandoned, IDLE_CHUNK_STREAMS},
	};
	bool succeeded;

	/* Before our first snapshot: what commits later schedules another visit. */
	registry_lock(LW_EXCLUSIVE);
	slot->retention_due = NEVER;
	resume(&run, slot);
	registry_unlock();

	succeeded = worker_try(work_off, &run) && !run.outcome.failed;

	registry_lock(LW_EXCLUSIVE);
	slot->workers[WORKER_RETENTION].failures = 0;
	slot->awaited_stream = ANY_STREAM_ID;
	suspend(&run, slot);
	if (!succeeded)
		slot->retention_due = Min(slot->retention_due, GetCurrentTimestamp());
	registry_unlock();
	proc_exit(0);
}

static TimestampTz
wanted_since(const DatabaseSlot *slot)
{
	return slot->retention_due;
}

/* The failed worker's work is still due, and it waits for no row any more. */
static void
after_failure(DatabaseSlot *slot)
{
	slot->retention_due = Min(slot->retention_due, GetCurrentTimestamp());
	slot->awaited_stream = ANY_STREAM_ID;
}

const WorkerDefinition retention_worker = {
	.type = "streams retention",
	.function = "streams_retention_main",
	.wanted_since = wanted_since,
	.turn_ms = 50,
	.after_failure = after_failure,
	.periodic = true,
};
