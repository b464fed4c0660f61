/*
 * waiting.c
 *	  The loop of a call that waits for streams.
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

/* On a standby, where no commit can wake us. */
#define POLL_INTERVAL_MS 10

/* A poll of many streams waits this many times as long as it took. */
#define POLL_INTERVAL_PER_COST 10

/* Changes that wake nobody.  Any of them calls for a look at every stream. */
typedef struct Surroundings
{
	uint64 tables; /* their shapes, and the grants */
	uint64 generation;
	XLogRecPtr replayed;
} Surroundings;

typedef struct Loop
{
	const Waiting *waiting;
	Detachment *detachment; /* NULL in a function */
	bool deliver;
	bool watching;
	int watches;   /* one per stream, then one per checkpoint */
	bool *changed; /* per watch */
	Surroundings seen;
	TimestampTz deadline;
	TimestampTz not_before; /* of the next look at every stream */
} Loop;

/* The stream has nothing to read, perhaps because of this open entry. */
void
look_found_nothing(Look *look, int stream, int64 held_at)
{
	if (look->watching)
		waiters_want(stream, held_at != 0 ? held_at : WANT_COMMITS);
}

/* Its checkpoint is another's.  A lock taken by hand ends unannounced, so we also poll. */
void
look_found_taken(Look *look, int stream)
{
	look->retry = true;
	if (look->watching)
		waiters_want(stream, WANT_NO_ENTRIES);
}

/* Replay is read first: what comes just before a promotion wakes nobody. */
static Surroundings
read_surroundings(const Loop *loop)
{
	Surroundings now = {.replayed = RecoveryInProgress() ? GetXLogReplayRecPtr(NULL) : InvalidXLogRecPtr};

	AcceptInvalidationMessages();
	now.tables = access_version() + tables_version(TABLE_CATALOG) + tables_version(TABLE_ENTRIES);
	now.generation = loop->watching ? cache_generation() : NO_GENERATION;
	return now;
}

/* Fills in loop->changed.  Returns true if that is every stream, for want of knowing better. */
static bool
find_changes(Loop *loop, TimestampTz now, bool all)
{
	int count = loop->waiting->count;
	Surroundings surroundings = read_surroundings(loop);

	all |= memcmp(&surroundings, &loop->seen, sizeof(Surroundings)) != 0 &&
		   (now >= loop->not_before || now >= loop->deadline);
	if (all)
		loop->seen = surroundings;
	memset(loop->changed, all, loop->watches * sizeof(bool));
	if (!loop->watching)
		return all;

	waiters_take_changes(loop->changed);
	for (int i = 0; i < count; i++)
	{
		loop->changed[i] |= loop->watches > count && loop->changed[count + i];
		if (loop->changed[i])
			waiters_want(i, WANT_ANYTHING);
	}
	pg_memory_barrier();
	return all;
}

/* Might the snapshot show a commit whose watches had not all fired when we took the changes? */
static bool
is_ahead_of_watches(const Loop *loop, Snapshot snapshot)
{
	return loop->watching && memchr(loop->changed, false, loop->waiting->count) != NULL &&
		   (open_writers_unannounced(snapshot) || waiters_was_woken());
}

/*
 * A result must not hold half of a commit, so in doubt we look at every stream.
 * Not all their watches want anything then, so that look leaves them as they are.
 */
static bool
look_now(Loop *loop, Look *look)
{
	bool found;

	if (memchr(loop->changed, true, loop->waiting->count) == NULL && !look->last)
		return false;

	look->snapshot = rows_register_current();
	if (is_ahead_of_watches(loop, look->snapshot))
	{
		look->changed = NULL;
		look->watching = false;
	}
	found = loop->waiting->look(loop->waiting->call, look);
	UnregisterSnapshot(look->snapshot);
	return found;
}

static void
sleep_until_woken(Loop *loop, TimestampTz now)
{
	bool polling = loop->seen.replayed != InvalidXLogRecPtr;
	TimestampTz until = Min(loop->deadline, TimestampTzPlusMilliseconds(now, polling ? POLL_INTERVAL_MS : CHECK_CALLER_MS));
	int pause = loop->watching ? waiters_pause() : 0;

	if (pause > 0)
		wait_for_latch(Min(until, TimestampTzPlusMilliseconds(now, pause)), WAIT_READ);
	else if (!loop->watching || !waiters_was_woken())
		wait_for_latch(until, WAIT_READ);
}

static bool
run_loop(Loop *loop)
{
	MemoryContext scratch = AllocSetContextCreate(CurrentMemoryContext, "streams wait", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(scratch);
	TimestampTz checked_at = GetCurrentTimestamp();
	bool retry = false;
	bool found;

	for (bool all = true;; MemoryContextReset(scratch))
	{
		TimestampTz started = GetCurrentTimestamp();
		Look look = {.changed = loop->changed, .deliver = loop->deliver, .may_renew = true, .last = started >= loop->deadline, .watching = loop->watching};
		TimestampTz now;

		all = find_changes(loop, started, all);
		found = look_now(loop, &look);
		if (found || look.last)
			break;

		now = GetCurrentTimestamp();
		if (all)
			loop->not_before = now + Max(now - started, 0) * POLL_INTERVAL_PER_COST;
		retry = look.retry || (retry && !all);
		if (loop->detachment != NULL)
			caller_detach(loop->detachment);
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

static void
start_watching(const Loop *loop)
{
	const Waiting *waiting = loop->waiting;
	uint64 *keys = palloc_extended(loop->watches * sizeof(uint64), MCXT_ALLOC_HUGE);

	for (int i = 0; i < loop->watches; i++)
	{
		CHECK_FOR_INTERRUPTS();
		keys[i] = waiters_key(waiting->streams[i % waiting->count], i < waiting->count ? NULL : waiting->consumer);
	}
	waiters_register(keys, loop->watches);
	pfree(keys);
}

/* Looks with a new snapshot whenever a stream may have changed, until there is something or time is up. */
static bool
wait_for_streams(const Waiting *waiting, Detachment *detachment, bool deliver)
{
	bool will_wait = waiting->microseconds > 0 && waiting->count > 0;
	Loop loop = {
		.waiting = waiting,
		.detachment = detachment,
		.deliver = deliver,
		.watching = will_wait && shmem_is_preloaded(),
		.watches = waiting->count * (waiting->consumer != NULL ? 2 : 1),
		.deadline = will_wait ? GetCurrentTimestamp() + waiting->microseconds : DT_NOBEGIN,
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

/* The look only tells. */
void
wait_in_procedure(const Waiting *waiting, Detachment *detachment)
{
	(void) wait_for_streams(waiting, detachment, false);
}

/* Delivers what the snapshot of the statement shows, and what it has written so far. */
static bool
look_as_statement(const Waiting *waiting, bool may_renew, bool last)
{
	Look look = {.deliver = true, .may_renew = may_renew, .last = last};
	bool found;

	joined_tables_push_snapshot();
	look.snapshot = GetActiveSnapshot();
	found = waiting->look(waiting->call, &look);
	PopActiveSnapshot();
	return found;
}

/*
 * A statement that reads tables must get no entry that is newer than they are.
 * So its wait ends with no rows, and the caller's loop comes again.
 */
void
wait_in_function(const Waiting *waiting, FunctionCallInfo fcinfo)
{
	bool alone = !joined_tables_exist(fcinfo);

	if (waiting->microseconds > 0)
		caller_require_read_committed();

	if (waiting->microseconds == 0)
		(void) look_as_statement(waiting, alone, true);
	else if (alone)
		(void) wait_for_streams(waiting, NULL, true);
	else if (!look_as_statement(waiting, false, false))
	{
		bool ready = wait_for_streams(waiting, NULL, false);
		bool delivered = waiting->consumer != NULL && look_as_statement(waiting, false, true);

		if (ready && !delivered)
			joined_tables_note_stale_wait((int) waiters_key(waiting->streams[0], waiting->consumer));
	}
}
