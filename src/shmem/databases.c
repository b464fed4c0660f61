/*
 * databases.c
 *	  Which database has which slot of the registry.
 *
 * A cluster can have any number of databases, but only a database that
 * somebody is connected to has writers or listeners.  So one slot per possible
 * backend is always enough.  When the slots run out, the slot of a database
 * without connections is taken over, and its wake-ups, which nobody could
 * hear, are dropped.  For the same reason, a backend keeps its slot for life
 * without pinning it.
 */
#include "postgres.h"

#include "storage/procarray.h"

#include "base/wait_events.h"
#include "shmem/databases.h"

/* Retention tries for the row every millisecond, if it has a CPU. */
#define MAX_GIVE_WAY_MS 20

static DatabaseSlot *my_slot = NULL;
static void (*free_callback)(DatabaseSlot *slot) = NULL;

/*
 * Set the function that gives back what a slot holds of other shared memory
 * when the slot is freed.  It runs with the registry lock held exclusively.
 */
void
databases_on_free(void (*callback)(DatabaseSlot *slot))
{
	Assert(free_callback == NULL);
	free_callback = callback;
}

/*
 * Free a slot unless its database has a worker or a connection.  A backend
 * that connects right after the count has yet to look for its slot, for which
 * it needs the registry lock.
 */
bool
databases_try_free(DatabaseSlot *slot)
{
	AssertRegistryExclusive();
	for (WorkerKind kind = 0; kind < NUM_WORKER_KINDS; kind++)
		if (slot->workers[kind].pid != 0)
			return false;
	if (CountDBBackends(slot->dbid) > 0)
		return false;

	if (free_callback != NULL)
		free_callback(slot);
	slot->dbid = InvalidOid;
	return true;
}

/* When does the database next need retention, or have a scheduled entry due or a history to number? */
static TimestampTz
next_work(const DatabaseSlot *slot)
{
	TimestampTz scheduled = due_ranges_start(slot->scheduled.pending);

	return Min(Min(slot->retention_due, scheduled), slot->feeds.history_since != 0 ? slot->feeds.history_since : NEVER);
}

/*
 * Free some slot and return it, or NULL.  Prefer a database in which no
 * work is due; otherwise leave the due time for the launcher.
 */
static DatabaseSlot *
evict(void)
{
	for (int pass = 0; pass < 2; pass++)
		for (int i = 0; i < streams_registry->nslots; i++)
		{
			DatabaseSlot *slot = &streams_registry->slots[i];

			if ((next_work(slot) == NEVER) == (pass == 0) && databases_try_free(slot))
			{
				streams_registry->evicted_due = Min(streams_registry->evicted_due, next_work(slot));
				return slot;
			}
		}
	return NULL;
}

/*
 * Find or make a database's slot.  Return NULL only if connections came and
 * went during the search, so that another try will succeed.
 */
DatabaseSlot *
databases_claim(Oid dbid)
{
	DatabaseSlot *slot = registry_find(dbid);

	AssertRegistryExclusive();
	if (slot != NULL)
		return slot;

	slot = registry_find(InvalidOid);
	if (slot == NULL && streams_registry->nslots < MaxBackends)
		slot = &streams_registry->slots[streams_registry->nslots++];
	if (slot == NULL)
		slot = evict();
	if (slot != NULL)
		*slot = (DatabaseSlot){
			.dbid = dbid,
			.generation = ++streams_registry->last_generation,
			.scheduled = {.pending = NO_DUE_RANGES, .added = NO_DUE_RANGES},
			.retention_due = NEVER,
		};
	return slot;
}

/*
 * Return this database's slot.  Only the first call in a process takes the
 * registry lock, and can wait or raise an error.
 */
DatabaseSlot *
databases_my_slot(void)
{
	while (my_slot == NULL)
	{
		CHECK_FOR_INTERRUPTS();
		registry_lock(LW_EXCLUSIVE);
		my_slot = databases_claim(MyDatabaseId);
		if (my_slot != NULL)
			my_slot->written = true;
		registry_unlock();
	}
	return my_slot;
}

/*
 * Have a retention worker run in this database no later than "due".  This
 * takes the registry lock.
 */
void
databases_schedule_retention(TimestampTz due)
{
	DatabaseSlot *slot = databases_my_slot();
	bool sooner;

	registry_lock(LW_EXCLUSIVE);
	sooner = due < slot->retention_due;
	if (sooner)
		slot->retention_due = due;
	registry_unlock();

	if (sooner)
		registry_wake_launcher();
}

/* For retention, while it waits for a stream's catalog row.  ANY_STREAM_ID ends that. */
void
databases_await_stream(int64 stream_id)
{
	DatabaseSlot *slot = databases_my_slot();

	registry_lock(LW_EXCLUSIVE);
	slot->awaited_stream = stream_id;
	registry_unlock();
}

static bool
is_awaited(int64 stream_id)
{
	const DatabaseSlot *slot = databases_my_slot();
	bool awaited;

	registry_lock(LW_SHARED);
	awaited = slot->awaited_stream == stream_id;
	registry_unlock();
	return awaited;
}

/* Comes before locking that row.  It is bounded, so it cannot be part of a deadlock. */
void
databases_give_way_to_retention(int64 stream_id)
{
	for (int waited = 0; waited < MAX_GIVE_WAY_MS && is_awaited(stream_id); waited++)
		wait_for_latch(TimestampTzPlusMilliseconds(GetCurrentTimestamp(), 1), WAIT_RETENTION_TURN);
}
