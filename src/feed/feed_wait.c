/*
 * feed_wait.c
 *	  stream_wait_feed.
 *
 * The loop is that of stream_wait, in wait/waiting.c.  In place of a stream, each
 * prefix watches its part or its feed.  One more watch is for what concerns all
 * prefixes: a drop, the end of building, and a horizon that passes a cursor.
 */
#include "postgres.h"

#include "utils/builtins.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "acl/access.h"
#include "base/arguments.h"
#include "base/result_set.h"
#include "feed/feed_checkpoints.h"
#include "feed/feed_names.h"
#include "feed/feed_read.h"
#include "feed/links.h"
#include "wait/waiting.h"

/* What a wait knows of one prefix. */
typedef struct AwaitedPrefix
{
	int64 feed_id; /* of the feed that covered it when the wait began */
	bool ready;

	/* No link under the prefix lies between these, so later attempts need not look there again. */
	int64 empty_from;
	int64 empty_to;
} AwaitedPrefix;

typedef struct FeedWait
{
	FeedCursors cursors;
	const char *consumer; /* whose checkpoints stand in for the cursors, or NULL */
	AwaitedPrefix *awaited;
} FeedWait;

/* Checks the grant, and finds the prefix's feed as feed_find_for_reading() does. */
static void
find_feed(const FeedWait *wait, int i, Snapshot snapshot, Feed *feed)
{
	access_require(wait->consumer != NULL ? PRIVILEGE_CONSUME : PRIVILEGE_READ, wait->cursors.prefixes[i]);
	feed_find_for_reading(wait->cursors.prefixes[i], snapshot, feed);
}

/* Is there a row to read behind "after"?  If not, this tells the watch what to wait for. */
static bool
has_rows(FeedWait *wait, int i, const Feed *feed, int64 after, ReadAttempt *attempt)
{
	AwaitedPrefix *awaited = &wait->awaited[i];
	LinkWalk walk;
	bool found;

	feed_check_building(feed, wait->cursors.prefixes[i], after);
	links_begin(&walk, feed, wait->cursors.prefixes[i], attempt->snapshot, after == awaited->empty_from ? Max(after, awaited->empty_to) : after);
	found = links_next(&walk);
	links_end(&walk);
	if (found)
		return true;

	awaited->empty_from = after;
	awaited->empty_to = walk.passed;
	attempt_found_nothing(attempt, i, walk.held_at);
	return false;
}

static bool
consumer_is_ready(FeedWait *wait, int i, const Feed *feed, ReadAttempt *attempt)
{
	FeedCheckpoint checkpoint = feed_checkpoint_find(feed, wait->cursors.prefixes[i], wait->consumer, attempt->snapshot);

	if (!has_rows(wait, i, feed, checkpoint.feed_seq, attempt))
		return false;
	if (!feed_checkpoint_is_taken(&checkpoint))
		return true;
	attempt_found_locked(attempt, i);
	return false;
}

static bool
is_ready(FeedWait *wait, int i, Feed *feed, ReadAttempt *attempt)
{
	int64 after = wait->cursors.after[i];

	find_feed(wait, i, attempt->snapshot, feed);
	if (feed->id != wait->awaited[i].feed_id)
		ereport(ERROR,
				errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("the feed for prefix \"%s\" was dropped", wait->cursors.prefixes[i]),
				errhint("Another feed covers the prefix now. Read that one from the start, or from stream_feed_head."));
	if (wait->consumer != NULL)
		return consumer_is_ready(wait, i, feed, attempt);
	return feed_cursor_is_forgotten(feed, after, false) || feed_cursor_is_unknown(feed, after) || has_rows(wait, i, feed, after, attempt);
}

/* The AttemptFunction.  Memory is freed after each prefix. */
static bool
attempt_wait(void *arg, ReadAttempt *attempt)
{
	FeedWait *wait = arg;
	Feed *feed = palloc0(sizeof(Feed));
	MemoryContext scratch = AllocSetContextCreate(CurrentMemoryContext, "streams read", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(scratch);
	bool found = false;

	for (int i = 0; i < wait->cursors.count; i++)
	{
		if (!attempt_includes(attempt, i))
			continue;
		CHECK_FOR_INTERRUPTS();
		wait->awaited[i].ready = is_ready(wait, i, feed, attempt);
		found |= wait->awaited[i].ready;
		MemoryContextReset(scratch);
	}
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(scratch);
	return found;
}

/* Notes each prefix's feed, and returns the names to watch. */
static const char **
watch_names(FeedWait *wait)
{
	const char **names = palloc(wait->cursors.count * sizeof(char *));
	Snapshot snapshot = rows_register_current();
	Feed *feed = palloc0(sizeof(Feed));

	for (int i = 0; i < wait->cursors.count; i++)
	{
		CHECK_FOR_INTERRUPTS();
		find_feed(wait, i, snapshot, feed);
		wait->awaited[i].feed_id = feed->id;
		names[i] = feed_watch_name(feed->id, feed->prefix, wait->cursors.prefixes[i]);
	}
	UnregisterSnapshot(snapshot);
	return names;
}

/* Returns the lowest cursor that a horizon can pass, or else WANT_NO_ENTRIES. */
static int64
lowest_cursor(const FeedCursors *cursors)
{
	int64 lowest = WANT_NO_ENTRIES;

	for (int i = 0; i < cursors->count; i++)
		if (cursors->after[i] > 0)
			lowest = Min(lowest, cursors->after[i]);
	return lowest;
}

static Datum
ready_prefixes(const FeedWait *wait)
{
	Datum *prefixes = palloc(wait->cursors.count * sizeof(Datum));
	int count = 0;

	for (int i = 0; i < wait->cursors.count; i++)
	{
		CHECK_FOR_INTERRUPTS();
		if (wait->awaited[i].ready)
			prefixes[count++] = CStringGetTextDatum(wait->cursors.prefixes[i]);
	}
	return PointerGetDatum(construct_array(prefixes, count, TEXTOID, -1, false, TYPALIGN_INT));
}

/* CALL stream_wait_feed(prefixes, after, timeout, consumer, INOUT ready) */
SQL_FUNCTION(stream_wait_feed)
{
	FeedWait wait = {.cursors = feed_cursors_argument(fcinfo)};
	Interval timeout = interval_argument(fcinfo, 2, "timeout", NULL);
	TupleDesc result = result_of_procedure(fcinfo);
	WaitRequest request = {
		.count = wait.cursors.count,
		.microseconds = interval_microseconds(&timeout),
		.attempt = attempt_wait,
		.call = &wait,
		.common_key = waiters_key(FEED_LIST_NAME, NULL),
		.common_wanted = lowest_cursor(&wait.cursors),
	};
	WaitingCall waiting_call;

	request.consumer = wait.consumer = PG_ARGISNULL(3) ? NULL : name_argument(fcinfo, 3, "consumer name");
	if (wait.consumer != NULL && !PG_ARGISNULL(1))
		ereport(ERROR,
				errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("cannot wait from both \"after\" and \"consumer\""),
				errhint("A consumer waits from its checkpoints."));
	wait.awaited = palloc0(wait.cursors.count * sizeof(AwaitedPrefix));

	waiting_call = caller_begin_wait(fcinfo, "stream_wait_feed", request.microseconds > 0);
	request.streams = watch_names(&wait);
	wait_in_procedure(&request, &waiting_call);
	return result_of_one_value(result, ready_prefixes(&wait));
}
