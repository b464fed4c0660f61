/*
 * writer.c
 *	  The worker that commits a database's autonomous appends.
 *
 * The writer takes the requests that are waiting, appends them in one
 * transaction, each with its caller's role and settings, and answers when that
 * transaction has ended.  Requests that came meanwhile are the next batch.
 * While there are none it sleeps without a transaction, and soon exits.
 *
 * There are no subtransactions: a refusal is only an answer, and an error rolls
 * back the whole batch, which is then tried again in parts.  The writer never
 * waits for another transaction.  It tells the caller what to wait for.
 *
 * Between batches, the writer appends the scheduled entries that are due
 * (schedule/scheduler.c), so that those take no further worker slot.
 */
#include "postgres.h"

#include "access/toast_compression.h"
#include "access/xact.h"
#include "pgstat.h"
#include "storage/ipc.h"
#include "tcop/tcopprot.h"
#include "utils/guc.h"
#include "utils/memutils.h"

#include "autonomous/watchdog.h"
#include "base/wait_events.h"
#include "launcher/worker.h"
#include "stream/appender.h"
#include "xact/transaction.h"

/* An idle writer holds a worker slot, but starting another costs milliseconds. */
#define IDLE_EXIT_MS 3000

/* The writer is started this long before a scheduled entry is due, to be connected by then. */
#define START_AHEAD_MS 100

/* No sleep is longer, so that a step of the clock delays a scheduled entry no more than this. */
#define MAX_SLEEP_MS 1000

/*
 * The callers that we wake take our CPU, and their next requests join the next
 * batch.  That is good while a commit is cheap.  If a commit takes this long,
 * the disk should not stand idle meanwhile, so the callers wake each other
 * instead.
 */
#define SLOW_COMMIT_US 1000

static const char *const commit_levels[] = {
	[SYNCHRONOUS_COMMIT_OFF] = "off",
	[SYNCHRONOUS_COMMIT_LOCAL_FLUSH] = "local",
	[SYNCHRONOUS_COMMIT_REMOTE_WRITE] = "remote_write",
	[SYNCHRONOUS_COMMIT_REMOTE_FLUSH] = "on",
	[SYNCHRONOUS_COMMIT_REMOTE_APPLY] = "remote_apply",
};

/* The request that is being appended, or NULL.  The watchdog's handler reads it. */
static TakenRequest *volatile current = NULL;

/* This is reset after each request. */
static MemoryContext request_context = NULL;

static TimedWork timed_work = NULL;
static bool last_commit_was_slow = false;
static volatile sig_atomic_t was_cancelled = false;

/*
 * A cancel ends the wait for a synchronous standby with no more than a warning,
 * and Postgres then forgets the cancel.  So we keep a note of our own.
 */
static void
handle_cancel(SIGNAL_ARGS)
{
	was_cancelled = true;
	StatementCancelHandler(SIGNAL_ARG_NAMES);
}

static bool
current_is_withdrawn(void)
{
	return requests_is_withdrawn(current);
}

/*
 * Make one append with its caller's role and settings, and fill in the answer.
 *
 * A user's index on stream_entries can run any code.  As in VACUUM, that code
 * gets neither the worker's rights nor a lasting effect on its settings.
 */
static void
append_as_caller(Tail *tail, const AutonomousRequest *request, Datum payload, AutonomousAnswer *answer)
{
	AppendRequest append = {
		.entries = {1, request->column, &payload, request->key[0] != '\0' ? request->key : NULL},
		.expected_seq = request->expected_seq,
		.required_id = request->required_id,
		.if_open = request->if_open,
		.is_withdrawn = current_is_withdrawn,
	};
	int guc_level = NewGUCNestLevel();
	Refusal refusal = {0};
	bool accepted;
	int context;
	Oid user;

	tail->default_ttl = request->default_ttl;
	default_toast_compression = request->toast_compression;
	GetUserIdAndSecContext(&user, &context);
	SetUserIdAndSecContext(request->role, context | SECURITY_LOCAL_USERID_CHANGE | SECURITY_RESTRICTED_OPERATION);
	accepted = appender_run(tail, request->stream, &append, 1, APPEND_NO_WAIT, &refusal) == 1;
	AtEOXact_GUC(false, guc_level);
	SetUserIdAndSecContext(user, context);

	answer->kind = accepted ? ANSWER_ACCEPTED : ANSWER_REFUSED;
	answer->seq = accepted ? append.seq : refusal.seq;
	answer->sqlstate = refusal.sqlstate;
	answer->blocker = refusal.blocker;
	strlcpy(answer->end_status, refusal.end_status != NULL ? refusal.end_status : "", sizeof(answer->end_status));
}

/*
 * Find a request's payload and append it, unless the caller has left.
 *
 * A caller withdraws before it lets go of its segment.  So if it has not
 * withdrawn after we attached, the handle was still that of its segment, and of
 * no later one.
 */
static void
append_request(Tail *tail, TakenRequest *taken)
{
	const AutonomousRequest *request = &taken->request;
	bool is_inline = request->segment == DSM_HANDLE_INVALID;
	MemoryContext old_context = MemoryContextSwitchTo(request_context);
	dsm_segment *segment = is_inline ? NULL : dsm_attach(request->segment);

	if ((!is_inline && segment == NULL) || requests_is_withdrawn(taken))
		taken->answer.kind = ANSWER_LOST;
	else
		append_as_caller(tail, request, PointerGetDatum(is_inline ? request->payload.bytes : dsm_segment_address(segment)),
						 &taken->answer);

	if (segment != NULL)
		dsm_detach(segment);
	MemoryContextSwitchTo(old_context);
	MemoryContextReset(request_context);
}

/*
 * Append a request, unless an earlier one found its stream's append lock stuck.
 *
 * It takes 250 ms to tell that a holder is stuck, so a batch does that once for
 * a stream.  *stuck lists the requests that were refused for that reason.
 */
static void
append_unless_stuck(Tail *tail, TakenRequest *taken, List **stuck)
{
	AutonomousAnswer *answer = &taken->answer;
	ListCell *cell;

	foreach(cell, *stuck)
	{
		const TakenRequest *earlier = lfirst(cell);

		if (strcmp(earlier->request.stream, taken->request.stream) == 0)
		{
			*answer = earlier->answer;
			return;
		}
	}

	append_request(tail, taken);
	if (answer->kind == ANSWER_REFUSED && answer->sqlstate == ERRCODE_LOCK_NOT_AVAILABLE &&
		!TransactionIdIsValid(answer->blocker))
		*stuck = lappend(*stuck, taken);
}

/* Append a batch, and commit at the highest synchronous_commit of those accepted. */
static void
append_and_commit(const List *batch)
{
	int level = SYNCHRONOUS_COMMIT_OFF;
	List *stuck = NIL;
	TimestampTz started;
	ListCell *cell;
	Tail tail;

	watchdog_start(batch);
	worker_begin_transaction();
	transaction_begin_attempt("an autonomous append");
	tail_begin(&tail, "", ANY_STREAM_ID);
	foreach(cell, batch)
	{
		current = lfirst(cell);
		append_unless_stuck(&tail, current, &stuck);
		CHECK_FOR_INTERRUPTS();
		if (current->answer.kind == ANSWER_ACCEPTED)
			level = Max(level, current->request.synchronous_commit);
		current = NULL;
	}
	tail_end(&tail);
	(void) watchdog_stop();

	if (level != synchronous_commit)
		(void) set_config_option("synchronous_commit", commit_levels[level], PGC_SUSET, PGC_S_SESSION, GUC_ACTION_LOCAL, true, 0, false);
	if (level != SYNCHRONOUS_COMMIT_OFF)
		transaction_require_durability();
	was_cancelled = false;
	CHECK_FOR_INTERRUPTS();
	started = GetCurrentTimestamp();
	worker_commit_transaction();
	last_commit_was_slow = GetCurrentTimestamp() - started >= SLOW_COMMIT_US;
}

/*
 * Abort after an error, and describe the error in *failure.  It is the caller's
 * to report, so it goes neither to the log nor to stream_status.
 */
static void
roll_back(MemoryContext old_context, AutonomousAnswer *failure)
{
	ErrorData *error;

	failure->wait_start = watchdog_stop();
	QueryCancelPending = false;
	error = worker_abort_transaction(old_context);
	MemoryContextReset(request_context);

	failure->kind = error->sqlerrcode == ERRCODE_QUERY_CANCELED && failure->wait_start != 0 ? ANSWER_LOCKED : ANSWER_FAILED;
	packed_error_fill(&failure->error, error);
	FreeErrorData(error);
}

/*
 * Commit a batch and send its answers, or else append nothing and return false.
 * Then *failure says why, and *culprit is the request that was being appended,
 * or NULL.
 */
static bool
try_batch(const List *batch, TakenRequest **culprit, AutonomousAnswer *failure)
{
	MemoryContext old_context = CurrentMemoryContext;
	volatile bool committed = false;
	ListCell *cell;

	PG_TRY();
	{
		append_and_commit(batch);
		committed = true;
	}
	PG_CATCH();
	{
		*culprit = current;
		current = NULL;
		roll_back(old_context, failure);
	}
	PG_END_TRY();
	if (!committed)
		return false;

	/* After either signal, the commit may have stopped waiting for a standby. */
	foreach(cell, batch)
	{
		TakenRequest *taken = lfirst(cell);

		if ((was_cancelled || ProcDiePending) && taken->answer.kind == ANSWER_ACCEPTED &&
			taken->request.synchronous_commit > SYNCHRONOUS_COMMIT_LOCAL_FLUSH)
			taken->answer.kind = ANSWER_UNCONFIRMED;
	}
	requests_answer(batch, last_commit_was_slow);
	return true;
}

/*
 * Answer every request of a batch, committing as many as possible together.
 *
 * A request that meets an error is set aside, and tried alone after the others.
 * Only then is an error its answer, since in a batch the error may come from
 * another caller's entry, which has not committed.
 */
static void
serve_batch(List *batch)
{
	List *suspects = NIL;
	TakenRequest *culprit;
	AutonomousAnswer failure;
	ListCell *cell;

	while (batch != NIL && !try_batch(batch, &culprit, &failure))
	{
		List *affected = culprit != NULL ? list_make1(culprit) : batch;

		if (failure.kind == ANSWER_LOCKED || (list_length(batch) == 1 && suspects == NIL))
		{
			foreach(cell, affected)
				((TakenRequest *) lfirst(cell))->answer = failure;
			requests_answer(affected, false);
		}
		else
			suspects = list_concat(suspects, affected);

		batch = culprit != NULL ? list_delete_ptr(batch, culprit) : NIL;
	}

	foreach(cell, suspects)
		serve_batch(list_make1(lfirst(cell)));
}

/*
 * The writer's exit callback.  A FATAL error leaves the watchdog running, and
 * it reads memory that is about to go.  We roll back before we answer, or the
 * callers' next entries would find ours still open.
 */
static void
end_service(int code, Datum arg)
{
	(void) watchdog_stop();
	AbortOutOfAnyTransaction();
	requests_end_service();
}

/*
 * Sleep until a request comes or the timed work is due.  Returns false if the
 * writer should exit instead: it has been idle for long, or the database's
 * settings have changed, which only a new connection would get.
 */
static bool
sleep_while_idle(TimestampTz timed_work_at, TimestampTz idle_since, TimestampTz now)
{
	TimestampTz exit_at = TimestampTzPlusMilliseconds(idle_since, IDLE_EXIT_MS);
	TimestampTz wake_at = Min(timed_work_at, TimestampTzPlusMilliseconds(now, MAX_SLEEP_MS));

	if (now >= exit_at || worker_should_yield() || worker_settings_are_stale())
		return false;
	wait_for_latch(Min(wake_at, exit_at), WAIT_WRITER_IDLE);
	return true;
}

void
streams_writer_main(Datum dbid)
{
	TimestampTz idle_since;
	MemoryContext batch_context;
	TakenRequest *space;
	bool may_yield;

	(void) worker_start(WORKER_WRITER, DatumGetObjectId(dbid));
	space = MemoryContextAlloc(TopMemoryContext, MAX_BATCH_REQUESTS * sizeof(TakenRequest));
	batch_context = AllocSetContextCreate(TopMemoryContext, "streams autonomous batch", ALLOCSET_DEFAULT_SIZES);
	request_context = AllocSetContextCreate(TopMemoryContext, "streams autonomous request", ALLOCSET_DEFAULT_SIZES);
	pqsignal(SIGINT, handle_cancel);
	watchdog_install(&current);
	SetConfigOption("lock_timeout", "0", PGC_SUSET, PGC_S_OVERRIDE);
	before_shmem_exit(end_service, (Datum) 0);
	requests_begin_service();

	MemoryContextSwitchTo(batch_context);
	idle_since = GetCurrentTimestamp();
	do
	{
		TimestampTz timed_work_at;
		TimestampTz now;
		List *batch;

		worker_handle_interrupts();
		MemoryContextReset(batch_context);
		timed_work_at = timed_work(&may_yield);
		batch = requests_take(space);
		if (batch != NIL)
		{
			serve_batch(batch);
			(void) pgstat_report_stat(false);
		}

		now = GetCurrentTimestamp();
		if (batch != NIL || now < idle_since || worker_is_wanted_by_clock())
			idle_since = now;
		if (batch == NIL && timed_work_at > now && !sleep_while_idle(timed_work_at, idle_since, now))
			break;
	} while (!may_yield || !worker_should_yield());
	proc_exit(0);
}

/* Since when has the database had a request queued? */
static TimestampTz
wanted_since(const DatabaseSlot *slot)
{
	return slot->requests.length > 0 ? slot->requests_since : NEVER;
}

/* When must the database have a writer for its scheduled entries?  A row inserted by hand can be due at -infinity. */
static TimestampTz
wanted_at(const DatabaseSlot *slot)
{
	TimestampTz due_at = due_ranges_start(slot->scheduled.pending);

	return due_at != NEVER ? TimestampTzPlusMilliseconds(Max(due_at, MIN_TIMESTAMP), -START_AHEAD_MS) : NEVER;
}

/* Describe the writer to the launcher, while the library is being loaded. */
void
writer_define(TimedWork work)
{
	const WorkerDefinition definition = {
		.type = "streams writer",
		.function = "streams_writer_main",
		.wanted_since = wanted_since,
		.wanted_at = wanted_at,
		.turn_ms = 50,
		.waits_for_standbys = true,
	};

	timed_work = work;
	worker_define(WORKER_WRITER, &definition);
}
