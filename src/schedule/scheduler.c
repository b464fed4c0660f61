/*
 * scheduler.c
 *	  The writer's turns at the scheduled entries that are due.
 *
 * The writer (autonomous/writer.c) calls us between its batches of autonomous
 * appends.  A turn is up to two transactions.  The walk goes on through the
 * index of due times from a cursor, and passes over the streams that are set
 * aside.  The retry takes those streams, each from its own first entry.  They
 * are apart so that a stream which fails again rolls back nothing of the walk.
 *
 * Our state changes only after a commit, or in ways that cause more work and
 * never less.  All of it may be lost: the next writer starts at the low-water
 * mark (due_times.c).
 */
#include "postgres.h"

#include "access/xact.h"
#include "pgstat.h"
#include "utils/guc.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "launcher/worker.h"
#include "schedule/due_batch.h"
#include "schedule/due_times.h"
#include "schedule/scheduler.h"
#include "schedule/set_aside.h"
#include "stream/retention_gate.h"
#include "xact/transaction.h"

/* A longer wait for a lock would hold up other streams, and autonomous appends. */
#define LOCK_TIMEOUT "100ms"

/* The pause after an error that is no stream's fault, such as a locked table. */
#define PAUSE_AFTER_FAILURE_MS 400

/* The columns of the index of due times. */
#define NUM_DUE_KEYS 3
static const int due_columns[NUM_DUE_KEYS] = {SCHEDULED_DUE_AT, SCHEDULED_STREAM_ID, SCHEDULED_SCHEDULED_AT};

/* A place in the index of due times.  The walk goes on with the row that has these keys, or the next. */
typedef struct DueCursor
{
	int64 keys[NUM_DUE_KEYS];
} DueCursor;

/* How far a retry has got with one stream. */
typedef struct RetriedStream
{
	SetAside *stream;
	TimestampTz next_due; /* of its first due entry that is not in the batch, or NEVER */
} RetriedStream;

/* One transaction: a stretch of the walk, or a retry. */
typedef struct DueRound
{
	DueBatch batch;
	TimestampTz now;
	bool paused;   /* nothing may be appended in this database now */
	DueCursor end; /* of a walk: where the next goes on */
	List *ready;   /* of a retry: the SetAside to try; NIL for a walk */
	List *retried; /* of a retry: a RetriedStream for those that it got to */
} DueRound;

static bool started = false;
static DueCursor cursor;
static TimestampTz latest_time = DT_NOBEGIN; /* the highest that the clock has shown since the start */
static TimestampTz not_before = DT_NOBEGIN;

/*
 * The sizes of the next batches.  After an error they start again from 1 and
 * double, so that many failing streams do not each undo a whole batch.
 */
static int walk_limit = MAX_DUE_ENTRIES;
static int retry_limit = MAX_DUE_ENTRIES;

static DueCursor
cursor_at(TimestampTz due_at)
{
	return (DueCursor){{due_at, PG_INT64_MIN, PG_INT64_MIN}};
}

/* Move the cursor back, if need be, to before all entries that are due at this time. */
static void
rewind_to(TimestampTz due_at)
{
	if (due_at <= cursor.keys[0])
		cursor = cursor_at(due_at);
}

/* Forget all but what shared memory knows, as a new writer has. */
static void
start_over(void)
{
	cursor = cursor_at(due_times_read().mark);
	set_aside_clear();
	not_before = DT_NOBEGIN;
}

/*
 * Return the time.  If the clock was set back, we start over: our times for
 * retries are then too late, and entries behind the cursor may not be due.
 */
static TimestampTz
read_clock(void)
{
	TimestampTz now = GetCurrentTimestamp();

	if (now < latest_time)
		start_over();
	return latest_time = now;
}

/*
 * Collect the due entries that have the cursor's first "equal" keys, and come at
 * or after the cursor.  Returns false if the walk has found its end for now.
 *
 * The scan has the rows that the snapshot does not show too.  The first row
 * that is not due ends the walk whether or not it is visible, so that we never
 * search through entries that were unscheduled beside an old snapshot.
 */
static bool
walk_range(DueRound *round, int equal)
{
	ScanKeyData keys[NUM_DUE_KEYS];
	bool more = true;
	RowScan rows;

	for (int i = 0; i < equal; i++)
		key_int64(&keys[i], i + 1, BTEqualStrategyNumber, cursor.keys[i]);
	key_int64(&keys[equal], equal + 1, equal == NUM_DUE_KEYS - 1 ? BTGreaterEqualStrategyNumber : BTGreaterStrategyNumber,
			  cursor.keys[equal]);

	rows_begin_unvacuumed(&rows, INDEX_SCHEDULED_DUE, equal + 1, keys);
	while (more && rows_next(&rows, ForwardScanDirection))
	{
		TimestampTz due_at = DatumGetTimestampTz(rows.values[SCHEDULED_DUE_AT]);
		SetAside *waiting = set_aside_find(DatumGetInt64(rows.values[SCHEDULED_STREAM_ID]));

		more = due_at <= round->now && !due_batch_is_full(&round->batch);
		if (!more)
			for (int i = 0; i < NUM_DUE_KEYS; i++)
				round->end.keys[i] = DatumGetInt64(rows.values[due_columns[i]]);
		else if (waiting != NULL)
			waiting->from = Min(waiting->from, due_at);
		else if (rows_fate(&rows, GetActiveSnapshot()) == FATE_VISIBLE)
			due_batch_add(&round->batch, &rows);
	}
	rows_end(&rows);
	return more;
}

/*
 * Collect the due entries from the cursor on.  What follows a place in the index
 * is three ranges: the rest of that stream at that time, the other streams at
 * that time, and all later times.
 */
static void
collect_walk(DueRound *round)
{
	int equal = NUM_DUE_KEYS - 1;

	round->end = cursor_at(NEVER);
	while (equal >= 0 && walk_range(round, equal))
		equal--;
}

/*
 * Collect the due entries of a stream that is set aside, and return the due_at
 * of the first that is left out, or NEVER.  After an error we take one entry
 * alone, so that those before the bad one get through.
 */
static TimestampTz
collect_stream(DueRound *round, const SetAside *stream)
{
	int most = round->batch.count + (stream->failed ? 1 : MAX_DUE_ENTRIES);
	TimestampTz next_due = NEVER;
	ScanKeyData keys[3];
	RowScan rows;

	key_int64(&keys[0], 1, BTEqualStrategyNumber, stream->stream_id);
	key_int64(&keys[1], 2, BTGreaterEqualStrategyNumber, Min(stream->from, cursor.keys[0]));
	key_int64(&keys[2], 2, BTLessEqualStrategyNumber, round->now);
	rows_begin(&rows, INDEX_SCHEDULED_STREAM, GetActiveSnapshot(), 3, keys);
	while (next_due == NEVER && rows_next(&rows, ForwardScanDirection))
	{
		if (round->batch.count == most || due_batch_is_full(&round->batch))
			next_due = DatumGetTimestampTz(rows.values[SCHEDULED_DUE_AT]);
		else
			due_batch_add(&round->batch, &rows);
	}
	rows_end(&rows);
	return next_due;
}

static void
collect_retries(DueRound *round)
{
	ListCell *cell;

	foreach(cell, round->ready)
	{
		RetriedStream *retried;

		if (due_batch_is_full(&round->batch))
			break;
		retried = palloc(sizeof(RetriedStream));
		*retried = (RetriedStream){lfirst(cell), collect_stream(round, lfirst(cell))};
		round->retried = lappend(round->retried, retried);
	}
}

/* Change a setting until the end of the transaction. */
static void
set_local(const char *name, const char *value)
{
	(void) set_config_option(name, value, PGC_SUSET, PGC_S_SESSION, GUC_ACTION_LOCAL, true, 0, false);
}

/*
 * Replace the transaction's snapshot, and move the cursor before every entry
 * that the new one shows and the walk has not seen.
 */
static void
take_snapshot(void)
{
	due_times_discover();
	rewind_to(due_times_take_added());
	PopActiveSnapshot();
	PushActiveSnapshot(GetTransactionSnapshot());
	rewind_to(due_times_lowest_arriving());
}

/*
 * The transaction of a round.  It commits as the database's synchronous_commit
 * says, but at least to disk: readers must not see an entry that a crash then
 * takes back, only to have it appended again.
 */
static void
run_round(void *arg)
{
	DueRound *round = arg;

	worker_begin_transaction();
	set_local("lock_timeout", LOCK_TIMEOUT);
	if (synchronous_commit == SYNCHRONOUS_COMMIT_OFF)
		set_local("synchronous_commit", "local");

	round->paused = !retention_gate_allows_work() || !tables_have(TABLE_SCHEDULED);
	if (!round->paused)
	{
		transaction_begin_attempt("appending scheduled entries");
		table_close(tables_open(TABLE_SCHEDULED, RowExclusiveLock), NoLock);
		take_snapshot();
		if (round->ready == NIL)
			collect_walk(round);
		else
			collect_retries(round);
		due_batch_append(&round->batch);
	}
	worker_commit_transaction();
}

/*
 * Run a round of up to *limit entries, and adjust that limit.  Returns true if
 * the round has collected its entries and committed.
 */
static bool
try_round(DueRound *round, int *limit)
{
	const DueBatch *batch = &round->batch;

	round->batch = due_batch_make(*limit);
	if (!worker_try(run_round, round))
	{
		*limit = 1;
		if (batch->current != NULL)
			set_aside_put_off(batch->current->stream_id, batch->current->due_at, batch->current_since)->failed = true;
		else
			not_before = TimestampTzPlusMilliseconds(GetCurrentTimestamp(), PAUSE_AFTER_FAILURE_MS);
		return false;
	}

	*limit = Min(*limit * 2, MAX_DUE_ENTRIES);
	if (round->paused)
	{
		due_times_forget();
		start_over();
	}
	return !round->paused;
}

static void
walk(TimestampTz now)
{
	DueRound round = {.now = now};

	if (try_round(&round, &walk_limit))
		cursor = round.end;
}

/*
 * Try again the streams whose time has come.  One that the round has put off
 * again is as it should be.  One with no due entry left is the walk's again.
 */
static void
retry(TimestampTz now)
{
	DueRound round = {.now = now, .ready = set_aside_ready(now, retry_limit)};
	ListCell *cell;

	if (!try_round(&round, &retry_limit))
		return;

	foreach(cell, round.retried)
	{
		const RetriedStream *retried = lfirst(cell);

		retried->stream->failed = false;
		if (retried->stream->put_off)
			continue;
		if (retried->next_due == NEVER)
			set_aside_remove(retried->stream);
		else
			retried->stream->from = retried->next_due;
	}
}

static TimestampTz
next_walk_at(void)
{
	TimestampTz added = due_times_read().added;

	return Max(Min(cursor.keys[0], added), not_before);
}

static TimestampTz
next_retry_at(void)
{
	TimestampTz retry_at = set_aside_next_retry();

	return Max(retry_at, not_before);
}

/*
 * Append a share of what is due, and return when to be called again.  A commit
 * that makes that time earlier sets our latch.  The caller is in no transaction,
 * and resets the current memory context afterwards.
 *
 * A new writer walks at once if anything is scheduled, which has it look up the
 * tables before the first entry is due.
 */
TimestampTz
scheduler_take_turn(void)
{
	TimestampTz now = read_clock();
	TimestampTz walk_at;
	TimestampTz retry_at;

	if (!started)
		start_over();
	walk_at = next_walk_at();
	if (!started && walk_at != NEVER)
		walk_at = now;
	started = true;
	retry_at = next_retry_at();
	if (Min(walk_at, retry_at) > now)
		return Min(walk_at, retry_at);

	if (walk_at <= now)
		walk(now);
	if (next_retry_at() <= now)
		retry(now);

	/* The mark stays behind the streams that are set aside, for our successor. */
	if (set_aside_next_retry() == NEVER)
		due_times_advance(cursor.keys[0]);
	(void) pgstat_report_stat(false);
	return now;
}
