/*
 * schedule.c
 *	  The launcher's decisions: which worker to start, and which must give way.
 *
 * Each kind says when a database wants a worker.  Whoever has waited longest goes
 * first.  Without a free worker slot, running workers are asked to finish their
 * batch and exit, so that all take turns.
 */
#include "postgres.h"

#include "base/settings.h"
#include "launcher/schedule.h"
#include "launcher/worker.h"

/* A worker that has not signed on by then is taken to have failed to start. */
#define START_TIMEOUT_MS 1000

/* Retention gives way to that of another database after this long. */
#define RETENTION_SHARE_MS 500

/* Of the workers that are wanted now, the one that has been for longest. */
typedef struct Candidate
{
	Launch launch;
	TimestampTz since; /* NEVER if there is none */
	int count;		   /* how many are wanted */
} Candidate;

static bool
is_running(const WorkerState *state, TimestampTz now)
{
	return state->pid != 0 || (state->starting && now < state->not_before);
}

/*
 * Since when the slot wants a new worker of this kind; may be in the future.
 * Past events that lie ahead of "now" mean that the clock was set back.
 */
static TimestampTz
wanted_from(const DatabaseSlot *slot, WorkerKind kind, TimestampTz now)
{
	const WorkerState *state = &slot->workers[kind];
	TimestampTz launched_at = Min(state->launched_at, now);
	TimestampTz from;

	AssertRegistryLocked();
	if (!OidIsValid(slot->dbid) || state->pid != 0 || worker_kinds[kind].wanted_since == NULL)
		return NEVER;

	from = worker_kinds[kind].wanted_since(slot);
	if (from == NEVER)
		return NEVER;

	if (worker_kinds[kind].periodic)
	{
		/* Half, which leaves the other half for doing the work in time. */
		int pause = state->interrupted || launched_at < state->launched_at ? 0 : streams_maintenance_interval / 2;

		from = Max(from, TimestampTzPlusMilliseconds(launched_at, pause));
	}
	else
		from = Max(Min(from, now), launched_at);

	if (from <= now && registry_is_held(slot->dbid))
		return NEVER;
	if (state->not_before > TimestampTzPlusMilliseconds(now, 2 * MAX_RESTART_DELAY_MS))
		return from;
	return Max(from, state->not_before);
}

static WorkerState *
running_worker(WorkerKind kind, TimestampTz now)
{
	AssertRegistryLocked();
	for (int i = 0; i < streams_registry->nslots; i++)
	{
		DatabaseSlot *slot = &streams_registry->slots[i];

		if (OidIsValid(slot->dbid) && is_running(&slot->workers[kind], now))
			return &slot->workers[kind];
	}
	return NULL;
}

/* Looks at the kinds that are periodic, or at those that are not. */
static Candidate
longest_waiting(Schedule *schedule, bool periodic, TimestampTz now)
{
	Candidate first = {.since = NEVER};

	for (WorkerKind kind = 0; kind < NUM_WORKER_KINDS; kind++)
		for (int i = 0; worker_kinds[kind].periodic == periodic && i < streams_registry->nslots; i++)
		{
			const DatabaseSlot *slot = &streams_registry->slots[i];
			TimestampTz from = wanted_from(slot, kind, now);

			if (from > now)
				schedule->wake_at = Min(schedule->wake_at, from);
			else if (from < first.since)
				first = (Candidate){{slot->dbid, kind}, from, first.count + 1};
			else
				first.count++;
		}
	return first;
}

/* Another database's retention is due while this worker runs. */
static void
share_retention(Schedule *schedule, WorkerState *running, TimestampTz now)
{
	TimestampTz turn_ends = TimestampTzPlusMilliseconds(running->launched_at, RETENTION_SHARE_MS);

	if (now < turn_ends)
		schedule->wake_at = Min(schedule->wake_at, turn_ends);
	else if (running->pid != 0)
		registry_ask_to_yield(running);
}

Schedule
schedule_next(TimestampTz now)
{
	Schedule schedule = {.wake_at = NEVER};
	Candidate prompt;
	Candidate periodic;
	WorkerState *running;

	registry_lock(LW_EXCLUSIVE);
	prompt = longest_waiting(&schedule, false, now);
	periodic = longest_waiting(&schedule, true, now);
	schedule.next = prompt.launch;
	schedule.wanted = prompt.count;
	schedule.prompt_since = prompt.since;
	schedule.retention_wanted = periodic.count > 0;

	running = periodic.count > 0 ? running_worker(periodic.launch.kind, now) : NULL;
	if (running != NULL)
		share_retention(&schedule, running, now);
	else if (periodic.count > 0)
	{
		/* The others go first, but cannot keep retention out for good. */
		schedule.wanted++;
		if (prompt.count == 0 ||
			TimestampDifferenceExceeds(periodic.since, prompt.since, streams_maintenance_interval / 2))
			schedule.next = periodic.launch;
	}
	registry_unlock();
	return schedule;
}

/* Returns the previous launch time. */
static TimestampTz
set_launch(Launch launch, bool starting, TimestampTz time)
{
	TimestampTz previous = 0;
	DatabaseSlot *slot;

	registry_lock(LW_EXCLUSIVE);
	slot = registry_find(launch.dbid);
	if (slot != NULL)
	{
		WorkerState *state = &slot->workers[launch.kind];

		previous = state->launched_at;
		state->starting = starting;
		state->launched_at = time;
		state->not_before = starting ? TimestampTzPlusMilliseconds(time, START_TIMEOUT_MS) : 0;
	}
	registry_unlock();
	return previous;
}

/* Comes before registering the worker, which may sign on at once. */
TimestampTz
schedule_launching(Launch launch, TimestampTz now)
{
	return set_launch(launch, true, now);
}

/* Takes what schedule_launching() returned, so the database keeps its place. */
void
schedule_launch_failed(Launch launch, TimestampTz previous_launch)
{
	(void) set_launch(launch, false, previous_launch);
}

/* The OIDs of the databases that want a worker now. */
List *
schedule_waiting_databases(TimestampTz now)
{
	List *waiting = NIL;

	registry_lock(LW_SHARED);
	for (int i = 0; i < streams_registry->nslots; i++)
		for (WorkerKind kind = 0; kind < NUM_WORKER_KINDS; kind++)
			if (wanted_from(&streams_registry->slots[i], kind, now) <= now)
				waiting = list_append_unique_oid(waiting, streams_registry->slots[i].dbid);
	registry_unlock();
	return waiting;
}

static bool
has_had_turn(const WorkerState *state, WorkerKind kind, TimestampTz now)
{
	return state->idle || TimestampDifferenceExceeds(state->launched_at, now, worker_kinds[kind].turn_ms);
}

/* Idle workers give way first, then those that have run longest. */
static bool
yields_before(const WorkerState *a, const WorkerState *b)
{
	if (b == NULL || a->idle != b->idle)
		return b == NULL || a->idle;
	return a->launched_at < b->launched_at;
}

/* If not, only others can free a slot. */
bool
schedule_has_workers(TimestampTz now)
{
	bool any = false;

	registry_lock(LW_SHARED);
	for (WorkerKind kind = 0; kind < NUM_WORKER_KINDS; kind++)
		any |= running_worker(kind, now) != NULL;
	registry_unlock();
	return any;
}

/* Asks one more worker to exit, unless enough are about to.  Returns whether it did. */
bool
schedule_make_room(int wanted, TimestampTz now)
{
	WorkerState *choice = NULL;

	registry_lock(LW_EXCLUSIVE);
	for (int i = 0; i < streams_registry->nslots; i++)
		for (WorkerKind kind = 0; kind < NUM_WORKER_KINDS; kind++)
		{
			WorkerState *state = &streams_registry->slots[i].workers[kind];

			if (state->pid != 0 && state->yield)
				wanted--;
			else if (state->pid != 0 && has_had_turn(state, kind, now) && yields_before(state, choice))
				choice = state;
		}
	if (choice != NULL && wanted > 0)
		registry_ask_to_yield(choice);
	registry_unlock();
	return choice != NULL && wanted > 0;
}
