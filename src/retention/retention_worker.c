/*
 * retention_worker.c
 *	  The worker that serves a database's due streams, and then exits.
 *
 * The worker finds streams through the index on due_at and through
 * stream_rechecks, so its cost follows the work that is due.  These two work
 * lists and the features' own maintenance take turns, a transaction each, so
 * that a backlog in one does not hold up the others.
 *
 * Readers wait for the end entry that idle_timeout brings.  So while the due
 * streams are a backlog, a third list picks out those that idle_timeout may
 * have to close.  Without that list a cliff returns ("idle-timeout"): behind
 * 20,000 due streams, a silent stream was closed only after all of them had
 * expired, and with the list after 200.
 */
#include "postgres.h"

#include "pgstat.h"
#include "storage/ipc.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "base/settings.h"
#include "retention/retention_batch.h"
#include "retention/retention_worker.h"
#include "retention/work_list.h"
#include "stream/entries.h"
#include "stream/features.h"
#include "stream/retention_gate.h"

/* A chunk of the third list fits in one transaction, so that it does not go stale. */
#define IDLE_CHUNK_STREAMS 100

typedef struct RetentionWorker
{
	WorkList due;		 /* the streams whose due_at has passed */
	WorkList requested;	 /* the rows of stream_rechecks */
	WorkList idle;		 /* the due streams that idle_timeout may have to close */
	bool requests_again; /* start "requested" anew as soon as it is exhausted */
	bool features_done;	 /* their last maintenance left nothing to do at once */
	TimestampTz features_done_at;
	bool yielded; /* the launcher has asked us to exit */
	RetentionResult result;
} RetentionWorker;

/* Is this catalog row that of an open stream with an idle_timeout? */
static bool
may_time_out(const RowScan *rows)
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

/* Run one batch from the list.  Return true if that left a stream unfinished. */
static bool
take_turn(RetentionWorker *worker, WorkList *work)
{
	RetentionResult result = {0};
	int done = 0;

	if (work->exhausted || worker->result.gate_closed || worker->result.failed)
		return false;

	work_list_fill(work);
	if (work->count > 0)
		done = retention_batch_run(&work->ids[work->next], work->count - work->next, &result);
	if (work == &worker->idle)
		work_list_drop(&worker->due, &work->ids[work->next], done);
	work->progress |= result.progress;
	work_list_advance(work, done);

	worker->result.unfinished |= result.unfinished;
	worker->result.gate_closed = result.gate_closed;
	worker->result.failed = result.failed;
	return result.unfinished;
}

/*
 * Is it time to scan an exhausted list again?  We do so as often as a new
 * worker would be launched, were this one not kept by a backlog.
 */
static bool
is_out_of_date(const WorkList *work)
{
	return work->exhausted &&
		   TimestampDifferenceExceeds(work->started_at, GetCurrentTimestamp(), streams_maintenance_interval / 2);
}

/*
 * Scan the due streams again if the list is out of date and other work keeps us
 * here, or if a pass has left a stream unfinished.
 *
 * An unfinished stream is due later than all that the list had.  So for such a
 * stream we only extend the list, which spares each turn the dead entries that
 * an old snapshot keeps in the index.
 */
static void
renew_due(RetentionWorker *worker)
{
	WorkList *due = &worker->due;

	if (is_out_of_date(due) && (worker->result.unfinished || !worker->requested.exhausted || !worker->features_done))
		start_due(due, DT_NOBEGIN);
	else if (due->exhausted && worker->result.unfinished)
		work_list_extend(due, GetCurrentTimestamp() - 1);
	else
		return;
	worker->result.unfinished = false;
}

/* Start again those exhausted lists that may have gained streams. */
static void
renew_lists(RetentionWorker *worker)
{
	renew_due(worker);
	if ((worker->requested.exhausted && worker->requests_again) ||
		(is_out_of_date(&worker->requested) && (!worker->due.exhausted || !worker->features_done)))
	{
		start_requested(&worker->requested, 0);
		worker->requests_again = false;
	}

	/* The overlap is for transactions that commit a due_at after it has passed. */
	if (is_out_of_date(&worker->idle))
		start_due(&worker->idle, TimestampTzPlusMilliseconds(worker->idle.to, -(streams_maintenance_interval / 2)));
}

static bool
lists_are_exhausted(const RetentionWorker *worker)
{
	return worker->due.exhausted && worker->requested.exhausted && worker->features_done;
}

/*
 * Give the features a transaction if they have work, or have had none for a
 * while.
 */
static void
maintain_features(RetentionWorker *worker)
{
	if (worker->features_done &&
		!TimestampDifferenceExceeds(worker->features_done_at, GetCurrentTimestamp(), streams_maintenance_interval / 2))
		return;
	worker->features_done = !retention_batch_maintain_features();
	worker->features_done_at = GetCurrentTimestamp();
}

/* Give each list, the features and one contended stream a turn. */
static void
run_round(RetentionWorker *worker)
{
	(void) take_turn(worker, &worker->due);
	worker->requests_again |= take_turn(worker, &worker->requested);
	if (!worker->due.exhausted)
		(void) take_turn(worker, &worker->idle);
	maintain_features(worker);
	renew_lists(worker);
	retention_batch_serve_contended(!lists_are_exhausted(worker), &worker->result);
	renew_lists(worker);
}

/*
 * Return when this database next needs retention.  That is now if any request
 * stands, and otherwise the lowest due_at.  A chunk of no streams makes a work
 * list stop at its first row.
 */
static TimestampTz
next_due(RetentionWorker *worker)
{
	WorkList requested = worker->requested;
	WorkList due = worker->due;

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
	features_worker_started();
	allowed = retention_gate_allows_work();
	worker_commit_transaction();
	return allowed;
}

/*
 * Run rounds until no work is left or we must give way, and schedule the next
 * worker.
 */
static void
work_until_done(void *arg)
{
	MemoryContext scratch = AllocSetContextCreate(CurrentMemoryContext, "streams turn", ALLOCSET_DEFAULT_SIZES);
	RetentionWorker *worker = arg;

	MemoryContextSwitchTo(scratch);
	if (!may_run_here())
		return;

	while (!worker->yielded && (!lists_are_exhausted(worker) || retention_batch_any_contended()))
	{
		worker_handle_interrupts();
		run_round(worker);
		if (worker->result.gate_closed || worker->result.failed)
			return;
		MemoryContextReset(scratch);
		(void) pgstat_report_stat(false);
		worker->yielded = worker_should_yield();
	}
	databases_schedule_retention(worker->features_done ? next_due(worker) : GetCurrentTimestamp());
}

/*
 * Start the work lists where the previous worker stopped, if it had to give
 * way.  Otherwise, when workers must give way again and again, streams that
 * keep coming back would starve those behind them.  The caller holds the
 * registry lock.
 */
static void
resume(RetentionWorker *worker, const DatabaseSlot *slot)
{
	bool interrupted = slot->workers[WORKER_RETENTION].interrupted;

	AssertRegistryLocked();
	start_due(&worker->due, DT_NOBEGIN);
	start_due(&worker->idle, interrupted ? slot->resume_idle_at : DT_NOBEGIN);
	start_requested(&worker->requested, interrupted ? slot->resume_requests_at : 0);
	worker->requests_again = worker->requested.from != 0;
}

/*
 * Leave our position for resume().  The caller holds the registry lock
 * exclusively.
 */
static void
suspend(const RetentionWorker *worker, DatabaseSlot *slot)
{
	const WorkList *requested = &worker->requested;

	AssertRegistryExclusive();
	slot->workers[WORKER_RETENTION].interrupted = worker->yielded;
	slot->resume_idle_at = worker->idle.from;
	if (requested->next < requested->count)
		slot->resume_requests_at = requested->ids[requested->next];
	else
		slot->resume_requests_at = requested->exhausted ? 0 : requested->from;
}

void
streams_retention_main(Datum dbid)
{
	DatabaseSlot *slot = worker_start(WORKER_RETENTION, DatumGetObjectId(dbid));
	RetentionWorker worker = {
		.due = {.index = INDEX_CATALOG_DUE, .key_column = CATALOG_DUE_AT, .id_column = CATALOG_ID, .chunk_streams = MAX_CHUNK_STREAMS},
		.requested = {.index = INDEX_RECHECKS, .key_column = RECHECKS_STREAM_ID, .id_column = RECHECKS_STREAM_ID, .chunk_streams = MAX_CHUNK_STREAMS},
	};
	bool succeeded;

	worker.idle = worker.due;
	worker.idle.filter = may_time_out;
	worker.idle.chunk_streams = IDLE_CHUNK_STREAMS;

	/* This comes before our first snapshot, so a later commit schedules another worker. */
	registry_lock(LW_EXCLUSIVE);
	slot->retention_due = NEVER;
	resume(&worker, slot);
	registry_unlock();

	succeeded = worker_try(work_until_done, &worker) && !worker.result.failed;

	registry_lock(LW_EXCLUSIVE);
	slot->workers[WORKER_RETENTION].failures = 0;
	slot->awaited_stream = ANY_STREAM_ID;
	suspend(&worker, slot);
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
