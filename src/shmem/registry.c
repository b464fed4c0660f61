/*
 * registry.c
 *	  What shared memory holds for each database.
 */
#include "postgres.h"

#include "mb/pg_wchar.h"
#include "storage/shmem.h"

#include "shmem/registry.h"

/* A fault with a new message is logged this soon after the previous one. */
#define LOG_INTERVAL_CHANGED_MS 5000

Registry *streams_registry = NULL;

/*
 * For each backend, the database that its command keeps workers out of, or
 * InvalidOid.  The registry lock protects the array.
 */
static Oid *held_databases = NULL;

static Size
registry_size(void)
{
	return add_size(offsetof(Registry, slots), mul_size(MaxBackends, sizeof(DatabaseSlot)));
}

Size
registry_shmem_size(void)
{
	return add_size(registry_size(), mul_size(MaxBackends, sizeof(Oid)));
}

void
registry_shmem_attach(void *area, bool initialize)
{
	streams_registry = area;
	held_databases = (Oid *) ((char *) area + registry_size());
	if (initialize)
	{
		shmem_init_lock(&streams_registry->lock, TRANCHE_REGISTRY);
		streams_registry->evicted_due = NEVER;
	}
}

/* Return a database's slot, or NULL.  InvalidOid finds a free slot. */
DatabaseSlot *
registry_find(Oid dbid)
{
	AssertRegistryLocked();
	for (int i = 0; i < streams_registry->nslots; i++)
		if (streams_registry->slots[i].dbid == dbid)
			return &streams_registry->slots[i];
	return NULL;
}

/* Does some command keep workers out of this database? */
bool
registry_bars_workers(Oid dbid)
{
	AssertRegistryLocked();
	for (int i = 0; i < MaxBackends; i++)
		if (held_databases[i] == dbid)
			return true;
	return false;
}

/*
 * Keep workers from signing on in a database, until this backend names
 * another, or InvalidOid.
 */
void
registry_set_held(Oid dbid)
{
	AssertRegistryExclusive();
	held_databases[compat_proc_number()] = dbid;
}

/* Ask a worker that has signed on to exit after its current batch. */
void
registry_ask_to_yield(WorkerState *state)
{
	AssertRegistryExclusive();
	state->yield = true;
	SetLatch(state->latch);
}

/*
 * Note that a worker has been given work.  Return the latch that the caller
 * must set once it has released the registry lock: the launcher's if there is
 * no worker, and NULL if the worker is busy and will look again by itself.
 */
Latch *
registry_rouse(WorkerState *state)
{
	bool was_idle = state->idle;

	AssertRegistryExclusive();
	state->idle = false;
	if (state->pid == 0)
		return streams_registry->launcher_latch;
	return was_idle ? state->latch : NULL;
}

/*
 * Wake the launcher, if one runs; one that starts later looks at everything
 * anyway.  This takes the registry lock.
 */
void
registry_wake_launcher(void)
{
	Latch *latch;

	registry_lock(LW_SHARED);
	latch = streams_registry->launcher_latch;
	registry_unlock();

	if (latch != NULL)
		SetLatch(latch);
}

/*
 * Show a worker's error in stream_status, with its context unless that is
 * NULL.  If the message can quote a payload, "in_public" is what those see who
 * may not read it, and otherwise NULL.  Return true if the caller should also log
 * the error.  This takes the registry lock.
 */
bool
registry_report_error(Oid dbid, const char *message, const char *context, const char *in_public)
{
	char *shown = context != NULL ? psprintf("%s (%s)", message, context) : pstrdup(message);
	int length = pg_mbcliplen(shown, (int) strlen(shown), MAX_ERROR_LENGTH - 1);
	TimestampTz now = GetCurrentTimestamp();
	bool should_log = false;
	DatabaseSlot *slot;

	registry_lock(LW_EXCLUSIVE);
	slot = registry_find(dbid);
	if (slot != NULL)
	{
		bool same = strncmp(slot->last_error, message, Min(strlen(message), (Size) length)) == 0;

		should_log = TimestampDifferenceExceeds(slot->last_logged_at, now,
												same ? LOG_INTERVAL_MS : LOG_INTERVAL_CHANGED_MS);
		strlcpy(slot->last_error, shown, length + 1);
		strlcpy(slot->last_error_in_public, in_public != NULL ? in_public : "", sizeof(slot->last_error_in_public));
		slot->last_error_at = now;
		if (should_log)
			slot->last_logged_at = now;
	}
	registry_unlock();
	pfree(shown);
	return should_log;
}
