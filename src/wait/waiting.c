/*
 * waiting.c
 *	  The loop of a call that waits for streams.
 *
 * The loop takes a snapshot, lets the caller's function attempt a read, and
 * sleeps until a watch fires (waiters.c).  Later attempts read only the streams
 * that may have changed.  README.md argues why no commit is missed.
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/xlog.h"
#include "access/xlogrecovery.h"
#include "storage/ipc.h"
#include "utils/inval.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "acl/access.h"
#include "base/wait_events.h"
#include "caller/joined_tables.h"
#include "shmem/segment.h"
#include "wait/waiting.h"
#include "xact/cache_generation.h"
#include "xact/open_writers.h"

/*
 * How often a standby checks whether replay has moved, since no commit wakes a
 * waiter there.  Less would lower the latency, and cost idle waiters more.
 */
#define POLL_INTERVAL_MS 10

/*
 * A poll of every stream is followed by a rest this many times as long, which
 * bounds its share of a CPU.
 */
#define POLL_INTERVAL_PER_COST 10

/*
 * Counters of the changes that wake nobody.  If one moves, every stream is read
 * again.
 */
typedef struct ChangeCounters
{
	uint64 tables;	   /* their shapes, and the grants */
	uint64 generation; /* moves when SQL changes a table directly */
	uint64 common;	   /* how often the request's common watch has fired */
	XLogRecPtr replayed;
} ChangeCounters;

/* The state of one wait. */
typedef struct WaitLoop
{
	const WaitRequest *request;
	WaitingCall *waiting_call; /* NULL in a function */
	bool deliver;
	bool watching;
	int watches;   /* one per stream, then one per checkpoint, then the common one */
	bool *changed; /* per watch */
	ChangeCounters seen;
	uint64 common_fired;
	TimestampTz deadline;
	TimestampTz not_before; /* of the next poll of every stream */
} WaitLoop;

/*
 * Reports that a stream has nothing to read.  "held_at" is the open entry in
 * the way, or 0.  Only its end, or else a commit, will fire the watch.
 */
void
attempt_found_nothing(ReadAttempt *attempt, int stream, int64 held_at)
{
	if (attempt->watching)
		waiters_want(stream, held_at != 0 ? held_at : WANT_COMMITS);
}

/*
 * Reports that another transaction holds the checkpoint on a stream, so new
 * entries are of no interest.  A row lock taken by SQL ends unannounced, so the
 * loop also polls.
 */
void
attempt_found_locked(ReadAttempt *attempt, int stream)
{
	attempt->retry = true;
	if (attempt->watching)
		waiters_want(stream, WANT_NO_ENTRIES);
}

/*
 * Reads the counters.  Replay is read first, because what is replayed just
 * before a promotion wakes nobody.
 */
static ChangeCounters
read_change_counters(const WaitLoop *loop)
{
	ChangeCounters now = {.replayed = RecoveryInProgress() ? GetXLogReplayRecPtr(NULL) : InvalidXLogRecPtr};

	AcceptInvalidationMessages();
	now.tables = access_version() + tables_version(TABLE_CATALOG) + tables_version(TABLE_ENTRIES);
	now.generation = loop->watching ? cache_generation() : NO_GENERATION;
	return now;
}

/*
 * Fills in loop->changed, and lets the watches of those streams want anything
 * again.  Returns true if it has marked every stream, because "all" is set or a
 * counter has moved.
 */
static bool
find_changes(WaitLoop *loop, TimestampTz now, bool all)
{
	int count = loop->request->count;
	ChangeCounters counters = read_change_counters(loop);

	memset(loop->changed, false, loop->watches * sizeof(bool));
	if (loop->watching)
		waiters_take_changes(loop->changed);
	loop->common_fired += loop->request->common_key != 0 && loop->changed[loop->watches - 1];
	counters.common = loop->common_fired;

	all |= memcmp(&counters, &loop->seen, sizeof(ChangeCounters)) != 0 &&
		   (now >= loop->not_before || now >= loop->deadline);
	if (all)
	{
		loop->seen = counters;
		memset(loop->changed, true, loop->watches * sizeof(bool));
	}
	if (!loop->watching)
		return all;

	for (int i = 0; i < count; i++)
	{
		loop->changed[i] |= loop->request->consumer != NULL && loop->changed[count + i];
		if (loop->changed[i])
			waiters_want(i, WANT_ANYTHING);
	}
	pg_memory_barrier();
	return all;
}

/*
 * Might the snapshot show a commit whose watches had not all fired when we took
 * the changes?
 */
static bool
is_ahead_of_watches(const WaitLoop *loop, Snapshot snapshot)
{
	return loop->watching && memchr(loop->changed, false, loop->request->count) != NULL &&
		   (open_writers_wake_pending(snapshot) || waiters_was_woken());
}

/*
 * Makes an attempt with a new snapshot, if a stream has changed or time is up.
 * Returns whether it found something.
 *
 * A result must not hold half of a commit, so in doubt the attempt reads every
 * stream.  Not all their watches want anything then, so it must leave them as
 * they are.
 */
static bool
attempt_now(WaitLoop *loop, ReadAttempt *attempt)
{
	bool found;

	if (memchr(loop->changed, true, loop->request->count) == NULL && !attempt->last)
		return false;

	attempt->snapshot = rows_register_current();
	if (is_ahead_of_watches(loop, attempt->snapshot))
	{
		attempt->changed = NULL;
		attempt->watching = false;
	}
	found = loop->request->attempt(loop->request->call, attempt);
	UnregisterSnapshot(attempt->snapshot);
	return found;
}

/*
 * Sleeps until a watch fires, or it is time to poll or to check on the caller.
 */
static void
sleep_until_woken(WaitLoop *loop, TimestampTz now)
{
	bool polling = loop->seen.replayed != InvalidXLogRecPtr;
	TimestampTz until = Min(loop->deadline, TimestampTzPlusMilliseconds(now, polling ? POLL_INTERVAL_MS : CHECK_CALLER_MS));
	int pause = loop->watching ? waiters_pause() : 0;

	if (loop->common_fired != loop->seen.common)
		until = Min(until, loop->not_before);
	if (pause > 0)
		wait_for_latch(Min(until, TimestampTzPlusMilliseconds(now, pause)), WAIT_READ);
	else if (!loop->watching || !waiters_was_woken())
		wait_for_latch(until, WAIT_READ);
}

/*
 * Attempts and sleeps in turn.  Returns true once an attempt finds something,
 * or false at the deadline.
 */
static bool
run_loop(WaitLoop *loop)
{
	MemoryContext scratch = AllocSetContextCreate(CurrentMemoryContext, "streams wait", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(scratch);
	TimestampTz checked_at = GetCurrentTimestamp();
	bool retry = false;
	bool found;

	for (bool all = true;; MemoryContextReset(scratch))
	{
		TimestampTz started = GetCurrentTimestamp();
		ReadAttempt attempt = {.changed = loop->changed, .deliver = loop->deliver, .may_renew = true, .last = started >= loop->deadline, .watching = loop->watching};
		TimestampTz now;

		all = find_changes(loop, started, all);
		found = attempt_now(loop, &attempt);
		if (found || attempt.last)
			break;

		now = GetCurrentTimestamp();
		if (all)
			loop->not_before = now + Max(now - started, 0) * POLL_INTERVAL_PER_COST;
		retry = attempt.retry || (retry && !all);
		if (loop->waiting_call != NULL)
			caller_before_sleep(loop->waiting_call);
		sleep_until_woken(loop, now);

		now = GetCurrentTimestamp();
		all = false;
		if (now < checked_at || TimestampDifferenceExceeds(checked_at, now, CHECK_CALLER_MS / 2))
		{
			caller_require_connection();
			checked_at = now;
			all = retry && now >= loop->not_before;
		}
		CHECK_FOR_INTERRUPTS();
	}
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(scratch);
	return found;
}

static void
stop_watching(int code, Datum arg)
{
	waiters_unregister();
}

/*
 * Registers a watch for each stream, then one for each of the consumer's
 * checkpoints, and then the common one.
 */
static void
start_watching(const WaitLoop *loop)
{
	const WaitRequest *request = loop->request;
	uint64 *keys = palloc_extended(loop->watches * sizeof(uint64), MCXT_ALLOC_HUGE);

	for (int i = 0; i < loop->watches; i++)
	{
		CHECK_FOR_INTERRUPTS();
		keys[i] = waiters_key(request->streams[i % request->count], i < request->count ? NULL : request->consumer);
	}
	if (request->common_key != 0)
		keys[loop->watches - 1] = request->common_key;
	waiters_register(keys, loop->watches);
	if (request->common_key != 0)
		waiters_want(loop->watches - 1, request->common_wanted);
	pfree(keys);
}

/*
 * Runs the loop with watches registered, and returns its result.  Without
 * shared memory it only polls.
 */
static bool
wait_for_streams(const WaitRequest *request, WaitingCall *waiting_call, bool deliver)
{
	bool will_wait = request->microseconds > 0 && request->count > 0;
	WaitLoop loop = {
		.request = request,
		.waiting_call = waiting_call,
		.deliver = deliver,
		.watching = will_wait && shmem_is_preloaded(),
		.watches = request->count * (request->consumer != NULL ? 2 : 1) + (request->common_key != 0 ? 1 : 0),
		.deadline = will_wait ? GetCurrentTimestamp() + request->microseconds : DT_NOBEGIN,
	};
	bool found;

	loop.changed = palloc(loop.watches * sizeof(bool));
	if (!loop.watching)
		return run_loop(&loop);

	PG_ENSURE_ERROR_CLEANUP(stop_watching, (Datum) 0);
	{
		start_watching(&loop);
		found = run_loop(&loop);
	}
	PG_END_ENSURE_ERROR_CLEANUP(stop_watching, (Datum) 0);
	waiters_unregister();
	return found;
}

/*
 * Waits, holding no snapshot if possible, until a stream is ready.  The
 * attempts deliver nothing.
 */
void
wait_in_procedure(const WaitRequest *request, WaitingCall *waiting_call)
{
	(void) wait_for_streams(request, waiting_call, false);
}

/*
 * Makes one attempt that delivers what the statement's snapshot shows, and what
 * the transaction has written so far.
 */
static bool
attempt_as_statement(const WaitRequest *request, bool may_renew, bool last)
{
	ReadAttempt attempt = {.deliver = true, .may_renew = may_renew, .last = last};
	bool found;

	joined_tables_push_snapshot();
	attempt.snapshot = GetActiveSnapshot();
	found = request->attempt(request->call, &attempt);
	PopActiveSnapshot();
	return found;
}

/*
 * Delivers the rows of a set-returning function, waiting for them if need be.
 *
 * A statement that reads tables must get no entry that is newer than its
 * snapshot (see joined_tables.c).  So its wait ends with no rows, and the
 * caller's next statement gets them.  A consumer makes one more attempt, since
 * the wait may have ended because its checkpoint became free.
 */
void
wait_in_function(const WaitRequest *request, FunctionCallInfo fcinfo)
{
	bool alone = !joined_tables_exist(fcinfo);

	if (request->microseconds > 0)
		caller_require_read_committed();

	if (request->microseconds == 0)
		(void) attempt_as_statement(request, alone, true);
	else if (alone)
		(void) wait_for_streams(request, NULL, true);
	else if (!attempt_as_statement(request, false, false))
	{
		bool ready = wait_for_streams(request, NULL, false);
		bool delivered = request->consumer != NULL && attempt_as_statement(request, false, true);

		if (ready && !delivered)
			joined_tables_note_stale_wait((int) waiters_key(request->streams[0], request->consumer));
	}
}
