/*
 * retention_batch.c
 *	  The retention worker's transactions, and streams that fail or stay locked.
 *
 * A batch is one transaction of retention passes.  Batches are small, since
 * each stream stays locked until its batch commits.  A stream whose pass fails
 * is set aside for a while, and the others go on.
 *
 * A stream whose catalog row is locked is skipped.  But writers that touch it
 * in every transaction would keep it locked for good, so they and retention
 * take turns: the worker names the stream in shared memory and keeps trying,
 * and the next writer sleeps briefly before it locks the row.  Without turns a
 * cliff returns ("trim-touched"): beside three such writers, a stream with a
 * max_entries of 100 grew to 6,650 of 14,000 entries, and with turns to 250.
 */
#include "postgres.h"

#include "utils/guc.h"
#include "utils/hsearch.h"
#include "utils/memutils.h"

#include "base/settings.h"
#include "base/wait_events.h"
#include "launcher/worker.h"
#include "rel/tables.h"
#include "retention/retention_batch.h"
#include "retention/retention_pass.h"
#include "stream/features.h"
#include "stream/retention_gate.h"
#include "xact/transaction.h"

/*
 * Rows that one batch removes, which takes some 20 ms.  More would keep streams
 * locked for longer, and fewer would spend more of the time on WAL flushes.
 */
#define TRANSACTION_BUDGET 10000

/* A pass costs about as much as removing this many rows. */
#define PASS_COST 50

/* Time lost to a failure, or to a wait in vain, defers the stream this many times as long. */
#define BACKOFF_FACTOR 4

/* Bounds on the time from a stream's failure to its retry ... */
#define MIN_RETRY_MS 1000
#define MAX_RETRY_MS 600000

/* ... and from one stream's retry to the next stream's. */
#define MIN_RETRY_SPACING_US 5000
#define MAX_RETRY_SPACING_US 100000

/* The lock that made one stream time out may hold up many more. */
#define LOCK_TIMEOUT_AFTER_FAILURE "20ms"

/*
 * A locked row that has not changed for this long has one holder, and not a
 * succession of writers.  Taking turns would not help there.
 */
#define CONTENDED_WITHIN_MS 60000

/* Contended streams beyond this many wait until a later scan finds them again. */
#define MAX_CONTENDED 128

/* We try for a row for a quarter of the maintenance interval, within these bounds. */
#define MIN_ROW_WAIT_MS 100
#define MAX_ROW_WAIT_MS 1000

/* Here and below, an id is a stream's id or a stored request; see rechecks_decode(). */
typedef struct RetentionBatch
{
	const int64 *ids;
	int count;
	int done;
	bool in_pass; /* an error now is the fault of ids[done] */
	TimestampTz pass_began;
	RetentionResult result;
} RetentionBatch;

typedef struct StreamTime
{
	int64 id;
	TimestampTz time;
} StreamTime;

/* The streams that this worker leaves alone, each until its time. */
static HTAB *deferred = NULL;

/* The streams whose row was locked, sorted by when the row last changed. */
static StreamTime contended[MAX_CONTENDED];
static int num_contended = 0;

static void
defer_until(int64 id, TimestampTz time)
{
	HASHCTL options = {.keysize = sizeof(int64), .entrysize = sizeof(StreamTime)};

	if (deferred == NULL)
		deferred = hash_create("streams deferred by retention", 16, &options, HASH_ELEM | HASH_BLOBS);
	((StreamTime *) hash_search(deferred, &id, HASH_ENTER, NULL))->time = time;
}

static bool
is_deferred(int64 id, TimestampTz now)
{
	const StreamTime *entry = deferred != NULL ? hash_search(deferred, &id, HASH_FIND, NULL) : NULL;

	return entry != NULL && now < entry->time;
}

/*
 * Add a stream to "contended".  If that is full, the stream whose row has gone
 * unchanged for longest drops out.
 */
static void
note_contended(int64 id, TimestampTz changed_at)
{
	int place = 0;

	for (int i = 0; i < num_contended; i++)
		if (contended[i].id == id)
			return;

	if (num_contended == MAX_CONTENDED)
		memmove(contended, contended + 1, --num_contended * sizeof(StreamTime));
	while (place < num_contended && contended[place].time < changed_at)
		place++;
	memmove(contended + place + 1, contended + place, (num_contended++ - place) * sizeof(StreamTime));
	contended[place] = (StreamTime){id, changed_at};
}

static void
stream_error_context(void *id)
{
	errcontext("retention of stream_id %lld", (long long) rechecks_decode(*(int64 *) id).stream_id);
}

/* Make a pass over one stream of the batch, unless the stream is deferred. */
static void
run_pass(RetentionBatch *batch, int64 id, int64 *budget)
{
	ErrorContextCallback context = {error_context_stack, stream_error_context, &id};
	TimestampTz changed_at;
	PassResult pass;

	batch->pass_began = GetCurrentTimestamp();
	if (is_deferred(id, batch->pass_began))
		return;

	batch->in_pass = true;
	error_context_stack = &context;
	pass = retention_pass(rechecks_decode(id), budget, &changed_at);
	error_context_stack = context.previous;
	batch->in_pass = false;

	*budget -= PASS_COST;
	batch->result.progress |= pass != PASS_SKIPPED;
	batch->result.unfinished |= pass == PASS_UNFINISHED;
	if (pass == PASS_SKIPPED && !TimestampDifferenceExceeds(changed_at, batch->pass_began, CONTENDED_WITHIN_MS))
		note_contended(id, changed_at);
}

/*
 * Lock the tables that every pass uses, before the first.  One that is locked
 * or altered then fails the worker once, and not each stream in turn.  A
 * feature opens its other tables itself, for the streams that it covers.
 */
static void
open_tables(void)
{
	table_close(tables_open(TABLE_ENTRIES, RowExclusiveLock), NoLock);
	table_close(tables_open(TABLE_CATALOG, RowExclusiveLock), NoLock);
	table_close(tables_open(TABLE_RECHECKS, AccessShareLock), NoLock);
	table_close(tables_open(TABLE_CHECKPOINTS, AccessShareLock), NoLock);
}

/* Make passes in one transaction, until the streams or the budget run out. */
static void
run_batch(void *arg)
{
	RetentionBatch *batch = arg;
	int64 budget = TRANSACTION_BUDGET;
	MemoryContext caller = CurrentMemoryContext;

	worker_begin_transaction();
	MemoryContextSwitchTo(TopTransactionContext);
	batch->result.gate_closed = !retention_gate_allows_work();
	if (!batch->result.gate_closed)
	{
		transaction_begin_attempt("retention");
		open_tables();
		for (; batch->done < batch->count && budget > 0; batch->done++)
			run_pass(batch, batch->ids[batch->done], &budget);
	}
	MemoryContextSwitchTo(caller);
	worker_commit_transaction();
}

/*
 * Store a failed stream's retry time.  If a crash loses that, the stream is
 * merely retried sooner, so the commit waits neither for the disk nor for a
 * standby.
 */
static void
run_postponement(void *arg)
{
	StreamTime *retry = arg;
	ErrorContextCallback context = {error_context_stack, stream_error_context, &retry->id};

	error_context_stack = &context;
	worker_begin_transaction();
	(void) set_config_option("synchronous_commit", "off", PGC_SUSET, PGC_S_SESSION, GUC_ACTION_LOCAL, true, 0, false);
	if (retention_gate_allows_work())
		retention_postpone(rechecks_decode(retry->id), retry->time);
	worker_commit_transaction();
	error_context_stack = context.previous;
}

/*
 * Choose when to retry a stream whose pass began at "failing_since".  The
 * retries of a database's streams are spaced out, so that they take a small
 * share of the time however many streams fail.
 */
static TimestampTz
retry_time(TimestampTz failing_since)
{
	DatabaseSlot *slot = databases_my_slot();
	TimestampTz now = GetCurrentTimestamp();
	int64 backoff = BACKOFF_FACTOR * Max(now - failing_since, 0);
	int64 spacing = Min(Max(backoff, MIN_RETRY_SPACING_US), MAX_RETRY_SPACING_US);
	TimestampTz in_line;

	registry_lock(LW_EXCLUSIVE);
	in_line = Min(Max(slot->last_retry_at, now) + spacing, TimestampTzPlusMilliseconds(now, MAX_RETRY_MS));
	slot->last_retry_at = in_line;
	registry_unlock();

	return Max(in_line, TimestampTzPlusMilliseconds(now + backoff, Max(streams_maintenance_interval, MIN_RETRY_MS)));
}

/*
 * Defer a stream whose pass has failed.  Later workers learn of the retry time
 * through due_at, unless changing that fails too.
 */
static void
set_aside(int64 id, TimestampTz failing_since)
{
	StreamTime retry = {id, retry_time(failing_since)};

	defer_until(id, retry.time);
	SetConfigOption("lock_timeout", LOCK_TIMEOUT_AFTER_FAILURE, PGC_SUSET, PGC_S_OVERRIDE);
	(void) worker_try(run_postponement, &retry);
}

/*
 * Make passes over as many of the streams as fit in one transaction, and return
 * how many that were.  The caller is in no transaction.
 *
 * If a pass fails, its stream is set aside, and the streams before it, whose
 * passes were rolled back too, are done again.
 */
int
retention_batch_run(const int64 *ids, int count, RetentionResult *result)
{
	RetentionBatch batch = {.ids = ids, .count = count, .result = *result};

	while (!worker_try(run_batch, &batch))
	{
		if (!batch.in_pass || worker_was_cancelled())
		{
			result->failed = true;
			return 0;
		}
		set_aside(ids[batch.done], batch.pass_began);
		result->progress = true;
		batch = (RetentionBatch){.ids = ids, .count = batch.done + 1, .result = *result};
	}
	*result = batch.result;
	return batch.done;
}

static void
run_feature_maintenance(void *arg)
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

/*
 * Give the features, such as groups, one transaction for their background work.
 * Return true if another should follow at once.
 */
bool
retention_batch_maintain_features(void)
{
	bool more = false;

	if (worker_try(run_feature_maintenance, &more))
		return more;
	databases_schedule_retention(TimestampTzPlusMilliseconds(GetCurrentTimestamp(), MIN_RETRY_MS));
	return false;
}

bool
retention_batch_any_contended(void)
{
	return num_contended > 0;
}

/*
 * Ask writers to let us lock the stream's row, and try for it every
 * millisecond.  Return false if the row stayed locked.  catalog_lock() has the
 * writers' half.
 */
static bool
run_pass_when_free(int64 id, TimestampTz now, RetentionResult *result)
{
	int max_wait_ms = Min(Max(streams_maintenance_interval / 4, MIN_ROW_WAIT_MS), MAX_ROW_WAIT_MS);

	databases_await_stream(id);
	for (int waited = 0; waited < max_wait_ms && !worker_should_yield(); waited++)
	{
		(void) retention_batch_run(&id, 1, result);
		if (result->progress || result->gate_closed || result->failed ||
			TimestampDifferenceExceeds(now, GetCurrentTimestamp(), max_wait_ms))
			break;
		wait_for_latch(TimestampTzPlusMilliseconds(GetCurrentTimestamp(), 1), WAIT_RETENTION_TURN);
		worker_handle_interrupts();
	}
	databases_await_stream(ANY_STREAM_ID);
	return result->progress;
}

/*
 * Take a turn at the contended stream whose row changed last.
 *
 * If that wait is in vain we forget the other streams, whose rows have been
 * held even longer.  While there is "other_work", waiting gets half of the time
 * at most.
 */
void
retention_batch_serve_contended(bool other_work, RetentionResult *result)
{
	static TimestampTz not_before = DT_NOBEGIN;
	TimestampTz began = GetCurrentTimestamp();
	RetentionResult own = {0};
	TimestampTz now;
	bool served;
	int64 id;

	if (num_contended == 0 || (other_work && began < not_before))
		return;

	/* The stream stays listed during the tries, so that they do not list it again. */
	id = contended[num_contended - 1].id;
	served = is_deferred(id, began) || run_pass_when_free(id, began, &own);
	num_contended--;

	now = GetCurrentTimestamp();
	not_before = now + (now - began);
	if (!served)
	{
		num_contended = 0;
		defer_until(id, now + BACKOFF_FACTOR * (now - began));
	}
	else if (!own.unfinished && !is_deferred(id, now))
		defer_until(id, TimestampTzPlusMilliseconds(now, streams_maintenance_interval / 2));

	result->unfinished |= own.unfinished;
	result->gate_closed |= own.gate_closed;
	result->failed |= own.failed;
}
