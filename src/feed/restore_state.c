/*
 * restore_state.c
 *	  What a restore of feeds must remember over a restart, or show to a standby.
 *
 * The state is the value of the sequence stream_feed_restore, which no dump has and
 * no rollback undoes.  It is a time with flags below it, and is changed under the id lock.
 */
#include "postgres.h"

#include "access/table.h"

#include "base/settings.h"
#include "feed/restore_state.h"
#include "shmem/databases.h"
#include "stream/append_lock.h"
#include "stream/retention_gate.h"
#include "stream/sequences.h"

/* The lowest bit means nothing, since test cleaners set sequences to 1. */
#define LOADING 0x02 /* a feed's rows may be incomplete, and a loader at work */
#define AWAITS_FEEDS 0x04
#define AWAITS_LINKS 0x08
#define AWAITS_CHECKPOINTS 0x10
#define AWAITS_ALL (AWAITS_FEEDS | AWAITS_LINKS | AWAITS_CHECKPOINTS)
#define TIME_UNIT 0x20

static const int64 awaits_flag[NUM_TABLES] = {
	[TABLE_FEEDS] = AWAITS_FEEDS,
	[TABLE_LINKS] = AWAITS_LINKS,
	[TABLE_FEED_CHECKPOINTS] = AWAITS_CHECKPOINTS,
};

/* Takes the id lock, and returns the state.  The sequence is found through stream_catalog, so any wait for that comes first. */
static int64
begin_change(LOCKTAG *id_lock)
{
	table_close(tables_open(TABLE_CATALOG, AccessShareLock), NoLock);
	id_lock_acquire(id_lock);
	return sequences_feed_restore();
}

static void
end_change(LOCKTAG *id_lock, int64 state)
{
	if (state != sequences_feed_restore())
		sequences_set_feed_restore(state);
	brief_lock_release(id_lock);
}

/* Returns a time before which no entry that is here was appended here. */
TimestampTz
restore_state_appended_since(void)
{
	return sequences_feed_restore() / TIME_UNIT;
}

/* Such a time stays true, so the latest is kept.  But one in the future shows that the clock was set back. */
void
restore_state_raise_appended_since(TimestampTz since)
{
	LOCKTAG id_lock;
	int64 state = begin_change(&id_lock);

	if (since > state / TIME_UNIT || state / TIME_UNIT > GetCurrentTimestamp())
		state = Max(since, 0) * TIME_UNIT + state % TIME_UNIT;
	end_change(&id_lock, state);
}

/* Has a restore loaded another table of feeds, and not yet this one? */
bool
restore_state_awaits(TableId table)
{
	return (sequences_feed_restore() & awaits_flag[table]) != 0;
}

/* A restore is about to load a table.  If nothing awaited it and "may_be_first", the others are awaited from now on. */
void
restore_state_note_table(TableId table, bool may_be_first)
{
	LOCKTAG id_lock;
	int64 state = begin_change(&id_lock);

	if (may_be_first && (state & awaits_flag[table]) == 0)
		state |= AWAITS_ALL;
	end_change(&id_lock, state & ~awaits_flag[table]);
}

void
restore_state_await_nothing(void)
{
	LOCKTAG id_lock;
	int64 state = begin_change(&id_lock);

	end_change(&id_lock, state & ~AWAITS_ALL);
}

/* This is for a standby, which sees no loader's lock. */
bool
restore_state_is_loading(void)
{
	return (sequences_feed_restore() & LOADING) != 0;
}

/* Keeps standbys from reading feeds until the loaders are gone.  The caller holds the load lock. */
void
restore_state_note_loading(void)
{
	LOCKTAG id_lock;
	int64 state;

	/* No worker would take the flag back. */
	if (!shmem_is_preloaded())
		return;
	state = begin_change(&id_lock);
	end_change(&id_lock, state | LOADING);
	if ((state & LOADING) == 0)
		databases_schedule_retention(GetCurrentTimestamp());
}

/* The callback for retention's worker.  Nothing tells us when a restore ends, so we schedule another look. */
void
restore_state_check_loaders(void)
{
	LOCKTAG id_lock;
	int64 state;
	bool ended;

	if (!tables_exist() || !tables_have(TABLE_FEEDS) || !restore_state_is_loading())
		return;
	state = begin_change(&id_lock);
	ended = retention_gate_is_open() || !retention_gate_others_are_loading();
	end_change(&id_lock, ended ? state & ~LOADING : state);
	if (!ended)
		databases_schedule_retention(TimestampTzPlusMilliseconds(GetCurrentTimestamp(), streams_maintenance_interval));
}
