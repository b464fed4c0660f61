/*
 * feed_counter.c
 *	  The counter from which a database's feeds draw their numbers.
 *
 * The counter is in shared memory.  The sequence stream_feed_last_seq holds a
 * bound that is logged before the counter passes it.  A crash or a failover can
 * lose the last bounds, and a dump has an old one or none.  So the counter never
 * passes the clock's microseconds, and jumps to them whenever it may have missed
 * numbers.  README.md argues that.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "common/pg_prng.h"
#include "storage/spin.h"

#include "base/wait_events.h"
#include "feed/feed_catalog.h"
#include "feed/feed_counter.h"
#include "shmem/databases.h"
#include "stream/append_lock.h"
#include "stream/sequences.h"
#include "xact/cache_generation.h"

/* The sequence is set once for this many numbers. */
#define AHEAD 65536

/* A jump that cannot go by the clock must exceed what a lost stretch of WAL can have drawn. */
#define JUMP (INT64CONST(1) << 32)

/* A clock beyond this, in the year 2142, is wrong, and would use up the numbers. */
#define LATEST_CLOCK (INT64CONST(1) << 52)

/*
 * A database's first number lies at most so far behind the clock.  More would let
 * a longer history be given its range at once.  But a copy of the database may have
 * been running beside the original for long before it took that one's place.
 */
#define MAX_HEAD_START USECS_PER_HOUR

/* Covers the counters of all databases.  A bound is changed only under the id lock too. */
static slock_t *mutex = NULL;

Size
feed_counter_shmem_size(void)
{
	return sizeof(slock_t);
}

void
feed_counter_shmem_attach(void *area, bool initialize)
{
	mutex = area;
	if (initialize)
		SpinLockInit(mutex);
}

/* Returns the highest number in any row of the feeds' tables, even an open one, or 0. */
static int64
highest_in_tables(void)
{
	int64 highest = rows_highest_id(INDEX_FEED_CHECKPOINTS, 0, rows_highest_id(INDEX_LINKS, 0, 0));
	ListCell *cell;

	foreach(cell, feed_catalog_all_with_open())
	{
		const Feed *feed = lfirst(cell);

		highest = rows_highest_id(INDEX_LINKS, feed->id, Max(highest, Max(feed->history_end, feed->horizon)));
	}
	return highest;
}

/*
 * Returns the highest bound that may follow this one now.  A counter that is beyond
 * the clock already shows that the clock is wrong, and is not held back by it.
 */
static int64
clock_limit(int64 bound)
{
	TimestampTz now = GetCurrentTimestamp();

	return now >= bound ? now : PG_INT64_MAX;
}

/*
 * Returns the least number to which the counter jumps from "known".  No server has
 * drawn a number beyond the clock, unless the clock is even behind "known".
 */
static int64
jump_target(int64 known)
{
	TimestampTz now = GetCurrentTimestamp();

	return now >= known && now < LATEST_CLOCK ? now : known + JUMP;
}

/*
 * Moves the counter beyond all that a lost state can have drawn after "known", and
 * makes that durable.  The caller holds the id lock.
 *
 * Before a database's first feed, nothing has been drawn since this server took the
 * database over.  That time is left to the counter, for the ranges of histories.
 */
static void
jump(FeedState *state, int64 known, TimestampTz serving_since)
{
	int64 target = jump_target(known);
	int64 bound;

	Assert(id_lock_is_held());

	/* Without the clock, chance keeps two servers that jump from one state apart. */
	if (target == known + JUMP)
		target += (int64) pg_prng_uint64_range(&pg_global_prng_state, 0, JUMP);
	else if (known == 0 && serving_since > 0 && serving_since < target)
		target = Max(serving_since, target - MAX_HEAD_START);
	bound = clock_limit(target);
	bound = Min(bound, target + AHEAD);
	sequences_set_feed_bound(bound);
	XLogFlush(XactLastRecEnd);

	SpinLockAcquire(mutex);
	state->last_number = target;
	state->bound = bound;
	SpinLockRelease(mutex);
}

/* Brings the counter and the sequence in line with each other and with the tables. */
static void
reconcile(FeedState *state, const uint64 *tables_state)
{
	int64 highest = highest_in_tables();
	TimestampTz serving_since;
	LOCKTAG id_lock;
	bool must_jump;
	int64 stored;

	id_lock_acquire(&id_lock);
	stored = sequences_feed_bound();
	highest = Max(highest, stored);
	SpinLockAcquire(mutex);
	must_jump = state->must_jump;
	serving_since = state->serving_since;
	SpinLockRelease(mutex);

	if (highest > state->bound || must_jump || state->bound == 0)
		jump(state, Max(highest, state->bound), serving_since);
	else if (stored < state->bound)
		sequences_set_feed_bound(state->bound);

	SpinLockAcquire(mutex);
	state->must_jump = state->must_jump && !must_jump;
	memcpy(state->checked_at, tables_state, sizeof(state->checked_at));
	SpinLockRelease(mutex);
	brief_lock_release(&id_lock);
}

/* Raises the bound so that "count" more numbers fit well below it, as far as the clock allows. */
static void
raise_bound(FeedState *state, int64 count)
{
	Relation catalog = tables_open(TABLE_CATALOG, AccessShareLock); /* the sequence is found through it */
	LOCKTAG id_lock;
	int64 needed;
	int64 bound;

	id_lock_acquire(&id_lock);
	SpinLockAcquire(mutex);
	needed = state->last_number + count;
	SpinLockRelease(mutex);

	bound = clock_limit(state->bound);
	bound = Min(bound, needed + AHEAD);
	if (needed + AHEAD / 2 > state->bound && bound > state->bound)
	{
		sequences_set_feed_bound(bound);
		SpinLockAcquire(mutex);
		state->bound = bound;
		SpinLockRelease(mutex);
	}
	brief_lock_release(&id_lock);
	table_close(catalog, AccessShareLock);
}

/*
 * Must be called before drawing, and before taking a feed's lock, since it may
 * wait for a table.  It reads the tables after a start, and when SQL has changed or
 * replaced one of them.  It also raises the bound early, so that a draw hardly ever must.
 */
void
feed_counter_prepare(void)
{
	FeedState *state = &databases_my_slot()->feeds;

	/*
	 * The end of an open change by SQL starts a new generation, so one check in
	 * between is enough.  Adding 1 keeps that state apart from the one after a start.
	 */
	uint64 current[3] = {cache_generation() + 1, tables_stamp(TABLE_FEEDS), tables_stamp(TABLE_LINKS)};
	bool checked;
	int64 room;

	SpinLockAcquire(mutex);
	checked = !state->must_jump && state->checked_at[0] == current[0] && state->checked_at[1] == current[1] &&
			  state->checked_at[2] == current[2];
	room = state->bound - state->last_number;
	SpinLockRelease(mutex);
	if (!checked)
		reconcile(state, current);
	if (room < AHEAD / 2)
		raise_bound(state, 0);
}

/* Returns for how many microseconds a draw of "count" numbers would have to wait for the clock. */
int64
feed_counter_delay(int64 count)
{
	const FeedState *state = &databases_my_slot()->feeds;
	int64 needed;
	int64 bound;
	int64 limit;

	SpinLockAcquire(mutex);
	needed = state->last_number + count;
	bound = state->bound;
	SpinLockRelease(mutex);
	limit = clock_limit(bound);
	return needed > limit ? needed - limit : 0;
}

/* Sleeps until the clock allows "count" more numbers. */
void
feed_counter_wait(int64 count)
{
	int64 delay;

	while ((delay = feed_counter_delay(count)) > 0)
		wait_for_latch(GetCurrentTimestamp() + delay, WAIT_FEED_CLOCK);
}

/*
 * Draws "count" consecutive numbers, and returns the first.  This can wait a
 * microsecond for each, so a caller that needs many waits before it takes a lock.
 */
int64
feed_counter_draw(int64 count)
{
	FeedState *state = &databases_my_slot()->feeds;

	for (;;)
	{
		int64 first;
		bool fits;

		SpinLockAcquire(mutex);
		first = state->last_number + 1;
		fits = count <= state->bound - state->last_number;
		if (fits)
			state->last_number += count;
		SpinLockRelease(mutex);
		if (fits)
			return first;
		feed_counter_wait(count);
		raise_bound(state, count);
	}
}

/*
 * Can this number have been given out, on a primary?  Before the counter has
 * made a jump that is due, all that the jump will leave out counts as drawn.
 * This writes nothing.
 */
bool
feed_counter_may_have_drawn(int64 number)
{
	bool must_jump = false;
	int64 bound = 0;
	int64 last = 0;
	int64 highest;
	int64 stored;

	if (shmem_is_preloaded())
	{
		const FeedState *state = &databases_my_slot()->feeds;

		SpinLockAcquire(mutex);
		last = state->last_number;
		bound = state->bound;
		must_jump = state->must_jump;
		SpinLockRelease(mutex);
	}
	if (number <= last)
		return true;

	/* After a start this is asked for every cursor, and the tables cost as much as there are feeds. */
	stored = sequences_feed_bound();
	if (stored > bound && number <= stored)
		return true;
	highest = highest_in_tables();
	stored = Max(stored, highest);
	return (stored > bound || (must_jump && stored > 0)) && number <= jump_target(stored);
}

/* Has the counter jump before its next number, since SQL has loaded rows from a server that may have drawn more. */
void
feed_counter_note_load(void)
{
	FeedState *state;

	if (!shmem_is_preloaded())
		return;
	state = &databases_my_slot()->feeds;
	SpinLockAcquire(mutex);
	state->must_jump = true;
	state->serving_since = 0;
	SpinLockRelease(mutex);
}

/* Notes that the database is in use here, as a primary and not in the middle of a restore. */
void
feed_counter_note_serving(void)
{
	FeedState *state = &databases_my_slot()->feeds;
	TimestampTz now = GetCurrentTimestamp();

	SpinLockAcquire(mutex);
	if (state->serving_since == 0)
		state->serving_since = now;
	SpinLockRelease(mutex);
}
