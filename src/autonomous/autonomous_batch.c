/*
 * autonomous_batch.c
 *	  One transaction of the writer: the appends of many callers.
 *
 * Each is made with its caller's role and settings.  There are no
 * subtransactions: a refusal is only an answer, and an error undoes them all.
 */
#include "postgres.h"

#include "access/toast_compression.h"
#include "access/xact.h"
#include "tcop/tcopprot.h"
#include "utils/guc.h"
#include "utils/memutils.h"

#include "autonomous/autonomous_batch.h"
#include "autonomous/watchdog.h"
#include "launcher/worker.h"
#include "stream/appender.h"
#include "xact/transaction.h"

static const char *const commit_levels[] = {
	[SYNCHRONOUS_COMMIT_OFF] = "off",
	[SYNCHRONOUS_COMMIT_LOCAL_FLUSH] = "local",
	[SYNCHRONOUS_COMMIT_REMOTE_WRITE] = "remote_write",
	[SYNCHRONOUS_COMMIT_REMOTE_FLUSH] = "on",
	[SYNCHRONOUS_COMMIT_REMOTE_APPLY] = "remote_apply",
};

static MemoryContext errand_context = NULL;
static int64 last_commit_us = 0;

/* The one that is being appended, if any. */
static Errand *volatile current = NULL;

/* A cancel ends the wait for a standby with no more than a warning, and is used up. */
static volatile sig_atomic_t was_cancelled = false;

static void
handle_cancel(SIGNAL_ARGS)
{
	was_cancelled = true;
	StatementCancelHandler(SIGNAL_ARG_NAMES);
}

static bool
current_is_withdrawn(void)
{
	return current != NULL && requests_is_withdrawn(current);
}

void
autonomous_batch_set_up(void)
{
	errand_context = AllocSetContextCreate(TopMemoryContext, "streams errand", ALLOCSET_DEFAULT_SIZES);
	pqsignal(SIGINT, handle_cancel);
	watchdog_install(current_is_withdrawn);
	SetConfigOption("lock_timeout", "0", PGC_SUSET, PGC_S_OVERRIDE);
}

/* A user's index can run any code.  As in VACUUM, that gets neither our rights nor a lasting effect. */
static bool
run_as_caller(Tail *tail, const Request *request, AppendRequest *append, Refusal *refusal)
{
	int guc_level = NewGUCNestLevel();
	bool accepted;
	int context;
	Oid user;

	tail->default_ttl = request->default_ttl;
	default_toast_compression = request->toast_compression;
	GetUserIdAndSecContext(&user, &context);
	SetUserIdAndSecContext(request->role, context | SECURITY_LOCAL_USERID_CHANGE | SECURITY_RESTRICTED_OPERATION);
	accepted = appender_run(tail, request->stream, append, 1, APPEND_NO_WAIT, refusal) == 1;
	AtEOXact_GUC(false, guc_level);
	SetUserIdAndSecContext(user, context);
	return accepted;
}

static void
append_payload(Tail *tail, const Request *request, const void *payload, Answer *answer)
{
	Datum value = PointerGetDatum(payload);
	AppendRequest append = {
		.entries = {1, request->column, &value, request->key[0] != '\0' ? request->key : NULL},
		.expected_seq = request->expected_seq,
		.required_id = request->required_id,
		.if_open = request->if_open,
		.is_withdrawn = current_is_withdrawn,
	};
	Refusal refusal;

	if (run_as_caller(tail, request, &append, &refusal))
	{
		answer->outcome = OUTCOME_ACCEPTED;
		answer->seq = append.seq;
		return;
	}
	answer->outcome = OUTCOME_REFUSED;
	answer->seq = refusal.seq;
	answer->sqlstate = refusal.sqlstate;
	answer->blocker = refusal.blocker;
	strlcpy(answer->end_status, refusal.end_status != NULL ? refusal.end_status : "", sizeof(answer->end_status));
}

/*
 * A caller withdraws before it lets go of its segment.  So if it has not after
 * we attached, the handle was still that of its segment, and of no later one.
 */
static void
append_errand(Tail *tail, Errand *errand)
{
	const Request *request = &errand->request;
	dsm_segment *segment = NULL;

	errand->answer.outcome = OUTCOME_LOST;
	if (request->segment != DSM_HANDLE_INVALID && (segment = dsm_attach(request->segment)) == NULL)
		return;
	if (!requests_is_withdrawn(errand))
		append_payload(tail, request, segment != NULL ? dsm_segment_address(segment) : request->payload.bytes,
					   &errand->answer);
	if (segment != NULL)
		dsm_detach(segment);
}

static bool
met_stuck_lock(const Answer *answer)
{
	return answer->outcome == OUTCOME_REFUSED && answer->sqlstate == ERRCODE_LOCK_NOT_AVAILABLE &&
		   !TransactionIdIsValid(answer->blocker);
}

/* It takes long to find that an append lock's holder is stuck, so that is done once for a stream. */
static void
append_unless_stuck(Tail *tail, Errand *errand, List **stuck)
{
	MemoryContext caller;
	ListCell *cell;

	foreach(cell, *stuck)
	{
		const Errand *earlier = lfirst(cell);

		if (strcmp(earlier->request.stream, errand->request.stream) == 0)
		{
			errand->answer = earlier->answer;
			return;
		}
	}

	caller = MemoryContextSwitchTo(errand_context);
	append_errand(tail, errand);
	MemoryContextSwitchTo(caller);
	MemoryContextReset(errand_context);
	if (met_stuck_lock(&errand->answer))
		*stuck = lappend(*stuck, errand);
}

/* Returns the highest synchronous_commit of those that were accepted. */
static int
append_all(const List *errands)
{
	int level = SYNCHRONOUS_COMMIT_OFF;
	List *stuck = NIL;
	ListCell *cell;
	Tail tail;

	tail_begin(&tail, "", ANY_STREAM_ID);
	foreach(cell, errands)
	{
		current = lfirst(cell);
		append_unless_stuck(&tail, current, &stuck);
		CHECK_FOR_INTERRUPTS();
		if (current->answer.outcome == OUTCOME_ACCEPTED)
			level = Max(level, current->request.synchronous_commit);
		current = NULL;
	}
	tail_end(&tail);
	return level;
}

static void
append_and_commit(const List *errands)
{
	TimestampTz started;
	int level;

	watchdog_start();
	worker_begin_transaction();
	transaction_begin_attempt("an autonomous append");
	level = append_all(errands);
	watchdog_stop();

	if (level != synchronous_commit)
		SetConfigOption("synchronous_commit", commit_levels[level], PGC_SUSET, PGC_S_OVERRIDE);
	if (level != SYNCHRONOUS_COMMIT_OFF)
		transaction_require_durability();
	was_cancelled = false;
	CHECK_FOR_INTERRUPTS();
	started = GetCurrentTimestamp();
	worker_commit_transaction();
	last_commit_us = GetCurrentTimestamp() - started;
}

int64
autonomous_batch_last_commit_us(void)
{
	return last_commit_us;
}

/* The commit may have stopped waiting for a standby. */
static void
doubt_replication(const List *errands)
{
	ListCell *cell;

	foreach(cell, errands)
	{
		Errand *errand = lfirst(cell);

		if (errand->answer.outcome == OUTCOME_ACCEPTED &&
			errand->request.synchronous_commit > SYNCHRONOUS_COMMIT_LOCAL_FLUSH)
			errand->answer.outcome = OUTCOME_UNCONFIRMED;
	}
}

/* The error is its caller's to report, so it goes neither to the log nor to stream_status. */
static void
roll_back(MemoryContext caller, Answer *failure)
{
	ErrorData *error;

	watchdog_stop();
	QueryCancelPending = false;
	error = worker_abort_transaction(caller);
	MemoryContextReset(errand_context);

	if (error->sqlerrcode == ERRCODE_QUERY_CANCELED && watchdog_met_lock(&failure->lock, &failure->mode))
		failure->outcome = OUTCOME_LOCKED;
	else
	{
		failure->outcome = OUTCOME_FAILED;
		packed_error_fill(&failure->error, error);
	}
	FreeErrorData(error);
}

/*
 * Commits the errands and fills in their answers, or else appends none and
 * returns false.  Then *failure says why, and *culprit is the one that was
 * being appended, or NULL.
 */
bool
autonomous_batch_try(const List *errands, Errand **culprit, Answer *failure)
{
	MemoryContext caller = CurrentMemoryContext;
	volatile bool committed = false;

	PG_TRY();
	{
		append_and_commit(errands);
		committed = true;
	}
	PG_CATCH();
	{
		*culprit = current;
		current = NULL;
		roll_back(caller, failure);
	}
	PG_END_TRY();

	if (committed && (was_cancelled || ProcDiePending))
		doubt_replication(errands);
	return committed;
}
