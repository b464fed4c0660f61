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
#include "replication/syncrep.h"
#include "replication/walsender.h"
#include "utils/guc.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "launcher/worker.h"
#include "schedule/due_batch.h"
#include "schedule/due_times.h"
#include "schedule/scheduler.h"
#include "schedule/set_aside.h"
#include "stream/catalog.h"
#include "stream/retention_gate.h"
#include "xact/transaction.h"

/* A longer wait for a lock would hold up other streams, and autonomous appends. */
#define LOCK_TIMEOUT "100ms"

/* The lock that made one stream fail may hold up many more, so for a while we wait even less. */
#define LOCK_TIMEOUT_AFTER_FAILURE "2ms"
#define IMPATIENT_FOR_MS 2000

/* The pause after an error that is no stream's fault, such as a locked table. */
#define PAUSE_AFTER_FAILURE_MS 400

/*
 * How many index entries a round may read as a rule, in a few milliseconds.  Rows that
 * are dead, or of a stream that is set aside, fill no batch, and there can be millions.
 */
#define ROUND_STEPS 5000

/* The index of due times has due_at, stream_id and scheduled_at. */
#define NUM_DUE_KEYS 3

/* A place in the index of due times.  The walk goes on with the row that has these keys, or the next. */
typedef struct DueCursor
{
	int64 keys[NUM_DUE_KEYS];
} DueCursor;

/*
 * What is left of the walk: everything from "cursor" on, and before that a
 * stretch in which entries were scheduled that were already old.
 */
typedef struct Walk
{
	DueCursor old_cursor; /* at NEVER if there is no such stretch */
	TimestampTz old_to;	  /* its last time, which is before that of "cursor" */
	DueCursor cursor;
} Walk;

/*
 * The steps that the walk's rounds may take, or the retries'.  Every round can be sent
 * back to the same place, and with a fixed number would never get beyond the same rows.
 * So the number doubles whenever a round starts behind where the last one ran out.
 */
typedef struct StepBudget
{
	int64 steps;
	TimestampTz ran_out_at; /* the due_at that the last round got to, or DT_NOBEGIN if it had enough */
	bool sent_back;			/* the next round starts at or before that time */
} StepBudget;

/* How far a retry has got with one stream. */
typedef struct RetriedStream
{
	SetAside *stream;
	StreamPlace next; /* where to go on, at NEVER if all its due entries are in the batch */
} RetriedStream;

/* One transaction: a stretch of the walk, or a retry. */
typedef struct DueRound
{
	DueBatch batch;
	TimestampTz now;
	StepBudget *budget;
	int64 steps_left; /* negative if the round has run out of them */
	bool paused;	  /* nothing may be appended in this database now */
	Walk rest;		  /* of a walk: what it leaves to the next */
	List *ready;	  /* of a retry: the SetAside to try; NIL for a walk */
	List *retried;	  /* of a retry: a RetriedStream for those that it got to */
} DueRound;

static TimestampTz started_at = NEVER; /* the time of this process's first turn */
static Walk ahead;
static bool had_turn = false; /* see scheduler_take_turn() */

/* All of these go by the clock, whose last reading is "latest_time". */
static TimestampTz latest_time = NEVER;
static TimestampTz not_before = DT_NOBEGIN;
static TimestampTz impatient_until = DT_NOBEGIN;

/*
 * The sizes of the next batches.  After an error they start again from 1 and
 * double, so that many failing streams do not each undo a whole batch.
 */
static int walk_limit = MAX_DUE_ENTRIES;
static int retry_limit = MAX_DUE_ENTRIES;

static StepBudget walk_budget = {ROUND_STEPS, DT_NOBEGIN};
static StepBudget retry_budget = {ROUND_STEPS, DT_NOBEGIN};

static int64
budget_steps(const StepBudget *budget)
{
	return budget->sent_back ? 2 * budget->steps : budget->steps;
}

/* Set the budget for what follows a round that has committed, and has got to this due_at. */
static void
renew_budget(const DueRound *round, TimestampTz reached)
{
	if (round->steps_left < 0)
		*round->budget = (StepBudget){budget_steps(round->budget), reached};
	else
		*round->budget = (StepBudget){ROUND_STEPS, DT_NOBEGIN};
}

static DueCursor
cursor_at(TimestampTz due_at)
{
	return (DueCursor){{due_at, PG_INT64_MIN, PG_INT64_MIN}};
}

static Walk
walk_from(DueCursor cursor)
{
	return (Walk){cursor_at(NEVER), DT_NOBEGIN, cursor};
}

/* The earliest due_at that the walk has yet to look at. */
static TimestampTz
walk_position(void)
{
	return Min(ahead.old_cursor.keys[0], ahead.cursor.keys[0]);
}

/* Move a cursor back, if need be, to before all entries that are due at this time. */
static void
move_back(DueCursor *cursor, TimestampTz due_at)
{
	if (due_at <= cursor->keys[0])
		*cursor = cursor_at(due_at);
}

/* Make the walk cover new entries.  A stretch of old ones that reaches the rest becomes part of it. */
static void
extend_walk(DueRanges added)
{
	walk_budget.sent_back |= due_ranges_start(added) <= walk_budget.ran_out_at;
	retry_budget.sent_back |= due_ranges_start(added) <= retry_budget.ran_out_at;
	move_back(&ahead.cursor, added.from);
	move_back(&ahead.old_cursor, added.old_from);
	ahead.old_to = Max(ahead.old_to, added.old_to);
	if (ahead.old_cursor.keys[0] != NEVER && ahead.old_to >= ahead.cursor.keys[0])
	{
		move_back(&ahead.cursor, ahead.old_cursor.keys[0]);
		ahead = walk_from(ahead.cursor);
	}
}

/* Forget all but what shared memory knows, as a new writer has. */
static void
start_over(void)
{
	ahead = walk_from(cursor_at(NEVER));
	extend_walk(due_times_read().pending);
	set_aside_clear();
	not_before = impatient_until = DT_NOBEGIN;
}

/*
 * Return the time.  The first time, or if the clock was set back, we start over:
 * our times for retries are then too late, and entries that the walk has passed
 * may not be due.
 */
static TimestampTz
read_clock(void)
{
	TimestampTz now = GetCurrentTimestamp();

	if (now < latest_time)
		start_over();
	started_at = Min(started_at, now);
	return latest_time = now;
}

/*
 * Collect the entries up to the time "until" that have the cursor's first "equal"
 * keys, and come at or after the cursor.  Returns true, with the cursor at the
 * row, if it has met a row that is later or does not fit in the round.
 *
 * The scan has the rows that the snapshot does not show too.  The first later
 * row stops us whether or not it is visible, so that we never search through
 * entries that were unscheduled beside an old snapshot.
 */
static bool
collect_range(DueRound *round, DueCursor *cursor, int equal, TimestampTz until)
{
	ScanKeyData keys[NUM_DUE_KEYS];
	RowSearch search;
	RowScan rows;

	for (int i = 0; i < equal; i++)
		key_int64(&keys[i], i + 1, BTEqualStrategyNumber, cursor->keys[i]);
	key_int64(&keys[equal], equal + 1, equal == NUM_DUE_KEYS - 1 ? BTGreaterEqualStrategyNumber : BTGreaterStrategyNumber,
			  cursor->keys[equal]);

	rows_begin_unvacuumed(&rows, INDEX_SCHEDULED_DUE, equal + 1, keys);
	while ((search = rows_next_within(&rows, &round->steps_left, cursor->keys)) == SEARCH_FOUND &&
		   cursor->keys[0] <= until && !due_batch_is_full(&round->batch))
	{
		SetAside *waiting = set_aside_find(DatumGetInt64(rows.values[SCHEDULED_STREAM_ID]));

		if (waiting != NULL)
			waiting->from = place_before(waiting->from, cursor->keys[0]);
		else if (rows_fate(&rows, GetActiveSnapshot()) == FATE_VISIBLE)
			due_batch_add(&round->batch, &rows);
	}
	rows_end(&rows);
	return search != SEARCH_NO_ROW;
}

/*
 * Collect the entries from a cursor up to a time, and return where to go on.
 * What follows a place in the index is three ranges: the rest of that stream at
 * that time, the other streams at that time, and all later times.
 */
static DueCursor
collect_from(DueRound *round, DueCursor cursor, TimestampTz until)
{
	for (int equal = NUM_DUE_KEYS - 1; equal >= 0 && cursor.keys[0] != NEVER; equal--)
		if (collect_range(round, &cursor, equal, until))
			return cursor;
	return cursor_at(NEVER);
}

/* Collect the walk's next entries.  The stretch of old ones is finished before any other is taken. */
static void
collect_walk(DueRound *round)
{
	round->rest = ahead;
	round->rest.old_cursor = collect_from(round, ahead.old_cursor, Min(ahead.old_to, round->now));
	if (round->rest.old_cursor.keys[0] > ahead.old_to)
		round->rest = walk_from(collect_from(round, ahead.cursor, round->now));
}

/*
 * Collect a stream's due entries from a place on, until the batch has "most": with
 * "same_time" those that are due at the place's time, and otherwise the later ones.
 * Returns true, with the place of the first that is left out, if it stops early.
 */
static bool
collect_stream_range(DueRound *round, int64 stream_id, StreamPlace *place, bool same_time, int most)
{
	int64 reached[3] = {stream_id, place->due_at, place->scheduled_at};
	ScanKeyData keys[3];
	RowSearch search;
	RowScan rows;

	key_int64(&keys[0], 1, BTEqualStrategyNumber, stream_id);
	key_int64(&keys[1], 2, same_time ? BTEqualStrategyNumber : BTGreaterStrategyNumber, place->due_at);
	if (same_time)
		key_int64(&keys[2], 3, BTGreaterEqualStrategyNumber, place->scheduled_at);
	else
		key_int64(&keys[2], 2, BTLessEqualStrategyNumber, round->now);

	rows_begin(&rows, INDEX_SCHEDULED_STREAM, GetActiveSnapshot(), 3, keys);
	while ((search = rows_next_within(&rows, &round->steps_left, reached)) == SEARCH_FOUND &&
		   round->batch.count < most && !due_batch_is_full(&round->batch))
		due_batch_add(&round->batch, &rows);
	rows_end(&rows);
	*place = (StreamPlace){reached[1], reached[2]};
	return search != SEARCH_NO_ROW;
}

/*
 * Collect the due entries of a stream that is set aside, and return where to go on,
 * which is at NEVER if none is left.  After an error we take one entry alone, so
 * that those before the bad one get through.
 */
static StreamPlace
collect_stream(DueRound *round, const SetAside *stream)
{
	int most = round->batch.count + (stream->failed ? 1 : MAX_DUE_ENTRIES);
	StreamPlace place = place_before(stream->from, walk_position());
	Stream found;

	/* Rows without a stream stay where they are; see due_batch.c. */
	if (place.due_at <= round->now && catalog_find_id(stream->stream_id, GetActiveSnapshot(), &found) &&
		(collect_stream_range(round, stream->stream_id, &place, true, most) ||
		 collect_stream_range(round, stream->stream_id, &place, false, most)))
		return place;
	return (StreamPlace){NEVER};
}

static void
collect_retries(DueRound *round)
{
	ListCell *cell;

	foreach(cell, round->ready)
	{
		RetriedStream *retried;

		if (due_batch_is_full(&round->batch) || round->steps_left < 0)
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
 * Replace the transaction's snapshot, and make the walk cover every entry that
 * the new one shows and the walk has not seen.
 */
static void
take_snapshot(void)
{
	due_times_discover();
	extend_walk(due_times_take_added());
	PopActiveSnapshot();
	PushActiveSnapshot(GetTransactionSnapshot());
	extend_walk(due_times_arriving());
}

/*
 * Raise an error if our commit would wait for a standby that is not there.  That
 * wait would keep our worker slot, and hold up the autonomous appends that have
 * asked for no standby.
 */
static void
require_standbys(void)
{
	SyncRepStandbyData *standbys;

	if (SyncRepRequested() && SyncRepConfig != NULL && SyncRepGetCandidateStandbys(&standbys) < SyncRepConfig->num_sync)
		ereport(ERROR,
				errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("scheduled entries are waiting for a synchronous standby"));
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
	set_local("lock_timeout", round->now < impatient_until ? LOCK_TIMEOUT_AFTER_FAILURE : LOCK_TIMEOUT);
	if (synchronous_commit == SYNCHRONOUS_COMMIT_OFF)
		set_local("synchronous_commit", "local");

	round->paused = !retention_gate_allows_work() || !tables_have(TABLE_SCHEDULED);
	if (!round->paused)
	{
		transaction_begin_attempt("appending scheduled entries");
		table_close(tables_open(TABLE_SCHEDULED, RowExclusiveLock), NoLock);
		take_snapshot();
		round->steps_left = budget_steps(round->budget);
		if (round->ready == NIL)
			collect_walk(round);
		else
			collect_retries(round);
		if (round->batch.count > 0)
			require_standbys();
		due_batch_append(&round->batch);
	}
	worker_commit_transaction();
}

/* After an error, set aside the stream that is at fault, or else pause. */
static void
note_failure(const DueBatch *batch)
{
	TimestampTz now = GetCurrentTimestamp();

	if (batch->current != NULL)
	{
		set_aside_put_off(batch->current->stream_id, batch->current->due_at, batch->current_since)->failed = true;
		impatient_until = TimestampTzPlusMilliseconds(now, IMPATIENT_FOR_MS);
	}
	else
		not_before = TimestampTzPlusMilliseconds(now, PAUSE_AFTER_FAILURE_MS);
}

/*
 * Run a round of up to *limit entries, and adjust that limit.  Returns true if
 * the round has collected its entries and committed.
 */
static bool
try_round(DueRound *round, int *limit)
{
	round->batch = due_batch_make(*limit);
	if (!worker_try_with_payloads(run_round, round))
	{
		*limit = 1;
		note_failure(&round->batch);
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
	DueRound round = {.now = now, .budget = &walk_budget};

	if (!try_round(&round, &walk_limit))
		return;
	ahead = round.rest;
	renew_budget(&round, walk_position());
	had_turn |= (round.batch.limit == MAX_DUE_ENTRIES && round.steps_left >= 0) || walk_position() > started_at;
}

/*
 * Try again the streams whose time has come.  One that the round has put off
 * again is as it should be.  One with no due entry left is the walk's again.
 */
static void
retry(TimestampTz now)
{
	DueRound round = {.now = now, .budget = &retry_budget, .ready = set_aside_ready(now, retry_limit)};
	ListCell *cell;

	if (!try_round(&round, &retry_limit))
		return;

	/* A round that runs out of steps does so in the last stream that it gets to. */
	renew_budget(&round, round.retried == NIL ? DT_NOBEGIN : ((const RetriedStream *) llast(round.retried))->next.due_at);
	foreach(cell, round.retried)
	{
		const RetriedStream *retried = lfirst(cell);

		/* A round that ran out of steps may not have got to the entry that failed. */
		retried->stream->failed &= round.steps_left < 0;
		if (retried->stream->put_off)
			continue;
		if (retried->next.due_at == NEVER)
			set_aside_remove(retried->stream);
		else
			retried->stream->from = retried->next;
	}
}

static TimestampTz
next_walk_at(void)
{
	TimestampTz added = due_ranges_start(due_times_read().added);

	return Max(Min(walk_position(), added), not_before);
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
 * *may_yield is false until the walk has got past the failing streams that it
 * began with.  Every writer meets those first, so writers that gave up their
 * worker slot any sooner would never get to the other streams.
 */
TimestampTz
scheduler_take_turn(bool *may_yield)
{
	bool is_first = started_at == NEVER;
	TimestampTz now = read_clock();
	TimestampTz walk_at = next_walk_at();
	TimestampTz retry_at = next_retry_at();

	/* A new writer walks at once, which has it look up the tables before the first entry is due. */
	if (is_first && walk_at != NEVER)
		walk_at = now;
	*may_yield = true;
	if (Min(walk_at, retry_at) > now)
		return Min(walk_at, retry_at);

	if (walk_at <= now)
		walk(now);
	if (next_retry_at() <= now)
		retry(now);
	*may_yield = had_turn || walk_at > now;

	/* The mark stays behind the streams that are set aside, for our successor. */
	if (set_aside_next_retry() == NEVER)
		due_times_advance((DueRanges){ahead.old_cursor.keys[0], ahead.old_to, ahead.cursor.keys[0]});
	(void) pgstat_report_stat(false);
	return now;
}
