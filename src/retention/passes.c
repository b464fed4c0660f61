/*
 * passes.c
 *	  The retention worker's transactions, and streams that resist them.
 *
 * Transactions are small, since the streams that one has visited stay locked
 * until it commits.  A stream on which a visit fails is set aside for a while,
 * and the others go on.
 *
 * A stream whose row is locked is skipped.  But writers that touch it in every
 * transaction would keep it locked for good, so it gets another chance: the
 * worker says which row it wants, and whoever is next lets it go first.
 */
#include "postgres.h"

#include "utils/guc.h"
#include "utils/hsearch.h"
#include "utils/memutils.h"

#include "base/settings.h"
#include "base/wait_events.h"
#include "launcher/worker.h"
#include "rel/tables.h"
#include "retention/passes.h"
#include "retention/retention.h"
#include "stream/features.h"
#include "stream/late_commits.h"
#include "stream/retention_gate.h"
#include "xact/transaction.h"

/* Rows that one transaction removes: some 20 ms, against one WAL flush. */
#define TRANSACTION_BUDGET 10000

/* A visit costs about as much as removing this many rows. */
#define VISIT_COST 50

/* Failing and waiting in vain are each followed by this much more time without. */
#define REST_FACTOR 4

/* From a stream's failure to its retry, and from one stream's retry to the next's. */
#define MIN_RETRY_MS 1000
#define MAX_RETRY_MS 600000
#define MIN_RETRY_SPACING_US 5000
#define MAX_RETRY_SPACING_US 100000

/* Whatever made one stream time out may hold up many more. */
#define LOCK_TIMEOUT_AFTER_FAILURE "20ms"

/* A row that has not changed for so long has one holder, not a succession of them. */
#define CONTENDED_WITHIN_MS 60000
#define MAX_CONTENDED 128

/* How long to wait for a row: a quarter of the maintenance interval, within these. */
#define MIN_PATIENCE_MS 100
#define MAX_PATIENCE_MS 1000

typedef struct Attempt
{
	const int64 *ids;
	int count;
	int done;
	bool visiting; /* ids[done] */
	TimestampTz visit_began;
	Outcome outcome;
} Attempt;

typedef struct StreamAt
{
	int64 id;
	TimestampTz time;
} StreamAt;

/* Streams that this worker leaves alone until their time. */
static HTAB *resting = NULL;

/* Those whose row was locked, with when it last changed. */
static StreamAt contended[MAX_CONTENDED];
static int num_contended = 0;

static void
rest_until(int64 id, TimestampTz time)
{
	HASHCTL options = {.keysize = sizeof(int64), .entrysize = sizeof(StreamAt)};

	if (resting == NULL)
		resting = hash_create("streams resting", 16, &options, HASH_ELEM | HASH_BLOBS);
	((StreamAt *) hash_search(resting, &id, HASH_ENTER, NULL))->time = time;
}

static bool
is_resting(int64 id, TimestampTz now)
{
	const StreamAt *rest = resting != NULL ? hash_search(resting, &id, HASH_FIND, NULL) : NULL;

	return rest != NULL && now < rest->time;
}

/* Keeps those that changed last, and the very last at the end. */
static void
note_contended(int64 id, TimestampTz changed_at)
{
	int place = 0;

	for (int i = 0; i < num_contended; i++)
		if (contended[i].id == id)
			return;

	if (num_contended == MAX_CONTENDED)
		memmove(contended, contended + 1, --num_contended * sizeof(StreamAt));
	while (place < num_contended && contended[place].time < changed_at)
		place++;
	memmove(contended + place + 1, contended + place, (num_contended++ - place) * sizeof(StreamAt));
	contended[place] = (StreamAt){id, changed_at};
}

static void
name_stream(void *id)
{
	errcontext("retention of stream_id %lld", (long long) late_commits_stream_of(*(int64 *) id));
}

static void
visit(Attempt *attempt, int64 id, int64 *budget)
{
	ErrorContextCallback context = {error_context_stack, name_stream, &id};
	TimestampTz changed_at;
	VisitResult result;

	attempt->visit_began = GetCurrentTimestamp();
	if (is_resting(id, attempt->visit_began))
		return;

	attempt->visiting = true;
	error_context_stack = &context;
	result = retention_visit(id, budget, &changed_at);
	error_context_stack = context.previous;
	attempt->visiting = false;

	*budget -= VISIT_COST;
	attempt->outcome.progress |= result != VISIT_SKIPPED;
	attempt->outcome.unfinished |= result == VISIT_UNFINISHED;
	if (result == VISIT_SKIPPED && !TimestampDifferenceExceeds(changed_at, attempt->visit_began, CONTENDED_WITHIN_MS))
		note_contended(id, changed_at);
}

/* A table that is locked or altered then fails the worker, and not each stream in turn. */
static void
open_tables(void)
{
	table_close(tables_open(TABLE_ENTRIES, RowExclusiveLock), NoLock);
	table_close(tables_open(TABLE_CATALOG, RowExclusiveLock), NoLock);
	table_close(tables_open(TABLE_RECHECKS, AccessShareLock), NoLock);
	table_close(tables_open(TABLE_CHECKPOINTS, AccessShareLock), NoLock);
}

static void
visit_in_transaction(void *arg)
{
	Attempt *attempt = arg;
	int64 budget = TRANSACTION_BUDGET;
	MemoryContext caller = CurrentMemoryContext;

	worker_begin_transaction();
	MemoryContextSwitchTo(TopTransactionContext);
	attempt->outcome.forbidden = !retention_gate_allows_work();
	if (!attempt->outcome.forbidden)
	{
		transaction_begin_attempt("retention");
		open_tables();
		for (; attempt->done < attempt->count && budget > 0; attempt->done++)
			visit(attempt, attempt->ids[attempt->done], &budget);
	}
	MemoryContextSwitchTo(caller);
	worker_commit_transaction();
}

static void
postpone_in_transaction(void *arg)
{
	StreamAt *retry = arg;
	ErrorContextCallback context = {error_context_stack, name_stream, &retry->id};

	error_context_stack = &context;
	worker_begin_transaction();
	(void) set_config_option("synchronous_commit", "off", PGC_SUSET, PGC_S_SESSION, GUC_ACTION_LOCAL, true, 0, false);
	if (retention_gate_allows_work())
		retention_postpone(retry->id, retry->time);
	worker_commit_transaction();
	error_context_stack = context.previous;
}

/* However many streams fail, their retries take a small share of the time. */
static TimestampTz
retry_time(TimestampTz failing_since)
{
	DatabaseSlot *slot = databases_my_slot();
	TimestampTz now = GetCurrentTimestamp();
	int64 rest = REST_FACTOR * Max(now - failing_since, 0);
	int64 spacing = Min(Max(rest, MIN_RETRY_SPACING_US), MAX_RETRY_SPACING_US);
	TimestampTz in_line;

	registry_lock(LW_EXCLUSIVE);
	in_line = Min(Max(slot->last_retry_at, now) + spacing, TimestampTzPlusMilliseconds(now, MAX_RETRY_MS));
	slot->last_retry_at = in_line;
	registry_unlock();

	return Max(in_line, TimestampTzPlusMilliseconds(now + rest, Max(streams_maintenance_interval, MIN_RETRY_MS)));
}

/* Later workers learn of it through due_at, unless changing that fails too. */
static void
set_aside(int64 id, TimestampTz failing_since)
{
	StreamAt retry = {id, retry_time(failing_since)};

	rest_until(id, retry.time);
	SetConfigOption("lock_timeout", LOCK_TIMEOUT_AFTER_FAILURE, PGC_SUSET, PGC_S_OVERRIDE);
	(void) worker_try(postpone_in_transaction, &retry);
}

/*
 * Visits as many of the streams as fit in one transaction, and returns how many.
 * If one fails, those before it are visited again without it.
 */
int
passes_run(const int64 *ids, int count, Outcome *outcome)
{
	Attempt attempt = {.ids = ids, .count = count, .outcome = *outcome};

	while (!worker_try(visit_in_transaction, &attempt))
	{
		if (!attempt.visiting || worker_was_cancelled())
		{
			outcome->failed = true;
			return 0;
		}
		set_aside(ids[attempt.done], attempt.visit_began);
		outcome->progress = true;
		attempt = (Attempt){.ids = ids, .count = attempt.done + 1, .outcome = *outcome};
	}
	*outcome = attempt.outcome;
	return attempt.done;
}

static void
group_maintenance_in_transaction(void *arg)
{
	bool *more = arg;
	MemoryContext caller = CurrentMemoryContext;

	worker_begin_transaction();
	MemoryContextSwitchTo(TopTransactionContext);
	if (retention_gate_allows_work())
	{
		transaction_begin_attempt("retention");
		*more = features_maintain();
	}
	MemoryContextSwitchTo(caller);
	worker_commit_transaction();
}

/* One transaction of the groups' chores.  Returns true if another should follow. */
bool
passes_run_chores(void)
{
	bool more = false;

	if (worker_try(group_maintenance_in_transaction, &more))
		return more;
	databases_schedule_retention(TimestampTzPlusMilliseconds(GetCurrentTimestamp(), MIN_RETRY_MS));
	return false;
}

bool
passes_any_contended(void)
{
	return num_contended > 0;
}

/* Returns false if the row stayed locked. */
static bool
visit_when_free(int64 id, TimestampTz now, Outcome *outcome)
{
	int patience = Min(Max(streams_maintenance_interval / 4, MIN_PATIENCE_MS), MAX_PATIENCE_MS);

	databases_await_stream(id);
	for (int waited = 0; waited < patience && !worker_should_yield(); waited++)
	{
		(void) passes_run(&id, 1, outcome);
		if (outcome->progress || outcome->forbidden || outcome->failed ||
			TimestampDifferenceExceeds(now, GetCurrentTimestamp(), patience))
			break;
		wait_for_latch(TimestampTzPlusMilliseconds(GetCurrentTimestamp(), 1), WAIT_RETENTION_TURN);
		worker_handle_interrupts();
	}
	databases_await_stream(ANY_STREAM_ID);
	return outcome->progress;
}

/*
 * Waits for the row that changed last.  If that is in vain, the others are held
 * even longer.  Beside other work, waiting gets half of the time at most.
 */
void
passes_serve_contended(bool other_work, Outcome *outcome)
{
	static TimestampTz not_before = DT_NOBEGIN;
	TimestampTz began = GetCurrentTimestamp();
	Outcome own = {0};
	TimestampTz now;
	bool served;
	int64 id;

	if (num_contended == 0 || (other_work && began < not_before))
		return;

	/* It stays listed meanwhile, so the tries do not list it again. */
	id = contended[num_contended - 1].id;
	served = is_resting(id, began) || visit_when_free(id, began, &own);
	num_contended--;

	now = GetCurrentTimestamp();
	not_before = now + (now - began);
	if (!served)
	{
		num_contended = 0;
		rest_until(id, now + REST_FACTOR * (now - began));
	}
	else if (!own.unfinished && !is_resting(id, now))
		rest_until(id, TimestampTzPlusMilliseconds(now, streams_maintenance_interval / 2));

	outcome->unfinished |= own.unfinished;
	outcome->forbidden |= own.forbidden;
	outcome->failed |= own.failed;
}
