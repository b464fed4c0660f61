/*
 * launch_plan.c
 *	  The launcher's decisions: which worker to start, and which must give way.
 *
 * Each kind's WorkerDefinition says when a database wants such a worker.  The
 * database that has waited longest goes first.  When no worker slot is free,
 * running workers are asked to finish their batch and exit, so that all
 * databases take turns.
 */
#include "postgres.h"

#include "base/settings.h"
#include "launcher/launch_plan.h"
#include "launcher/worker.h"

/* A worker that has not signed on by then is taken to have failed to start. */
#define START_TIMEOUT_MS 1000

/*
 * A retention worker gives way to that of another database after this long.  A
 * longer share saves process starts, and makes the other database wait.
 */
#define RETENTION_SHARE_MS 500

/*
 * The postmaster tells the launcher only of the exits of its own workers, so
 * the launcher polls for a free worker slot at these intervals.
 */
#define RETRY_WHILE_TAKING_TURNS_MS 5
#define RETRY_WITHOUT_SLOT_MS 100

/*
 * A worker's slot comes free a moment after the worker has signed off, so a
 * lack of slots is reported only once it has lasted this long.
 */
#define REPORT_NO_SLOT_AFTER_MS 200

/*
 * Starting a worker costs as much as dozens of ticks.  So beyond a burst, a
 * worker gives way only once per interval, unless a database has waited too
 * long for its turn.
 */
#define HANDOVER_INTERVAL_MS 40
#define HANDOVER_BURST 32
#define MAX_WAIT_FOR_TURN_MS 250

#define NO_SLOT_MESSAGE "could not start a streams worker: no free background worker slot"
#define NO_SLOT_DETAIL "Until one is free, notifications, retention and scheduled entries wait, and autonomous appends fail."
#define SHORTAGE_MESSAGE "streams workers are taking turns: max_worker_processes is too low"
#define SHORTAGE_DETAIL "More databases are busy than there are worker slots, so each is served late."

/* Has the worker signed on, or is it still expected to? */
static bool
is_running(const WorkerState *state, TimestampTz now)
{
	return state->pid != 0 || (state->starting && now < state->not_before);
}

/*
 * Return from when the database wants a new worker of this kind: a time that
 * may lie ahead, or NEVER.  A past event that lies ahead of "now" means that
 * the clock was set back, and counts as now.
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
	if (from != NEVER && !worker_kinds[kind].periodic)
		from = Min(from, now);
	if (worker_kinds[kind].wanted_at != NULL)
		from = Min(from, worker_kinds[kind].wanted_at(slot));
	if (from == NEVER)
		return NEVER;

	if (worker_kinds[kind].periodic)
	{
		/*
		 * Pause for half of the maintenance interval between launches, which
		 * leaves the other half for doing the work in time.
		 */
		int pause = state->interrupted || launched_at < state->launched_at ? 0 : streams_maintenance_interval / 2;

		from = Max(from, TimestampTzPlusMilliseconds(launched_at, pause));
	}
	else
		from = Max(from, launched_at);

	if (from <= now && registry_bars_workers(slot->dbid))
		return NEVER;

	/* A restart that is this far ahead means that the clock was set back. */
	if (state->not_before > TimestampTzPlusMilliseconds(now, 2 * MAX_RESTART_DELAY_MS))
		return from;
	return Max(from, state->not_before);
}

/* Return some database's running worker of this kind, or NULL. */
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

/*
 * Find the worker that has been wanted for longest, among the periodic kinds or
 * among the others.  Lower *wake_at to when the next one will be wanted.
 */
static WantedWorker
longest_wanted(bool periodic, TimestampTz now, TimestampTz *wake_at)
{
	WantedWorker first = {.since = NEVER};

	for (WorkerKind kind = 0; kind < NUM_WORKER_KINDS; kind++)
		for (int i = 0; worker_kinds[kind].periodic == periodic && i < streams_registry->nslots; i++)
		{
			const DatabaseSlot *slot = &streams_registry->slots[i];
			TimestampTz from = wanted_from(slot, kind, now);

			if (from > now)
				*wake_at = Min(*wake_at, from);
			else if (from < first.since)
				first = (WantedWorker){slot->dbid, kind, from, first.count + 1};
			else
				first.count++;
		}
	return first;
}

/*
 * Find out which workers are wanted.  If a periodic worker is wanted while
 * another has had its share of time, ask the other to exit.
 */
LaunchPlan
launch_plan_make(TimestampTz now)
{
	LaunchPlan plan = {.wake_at = NEVER};

	registry_lock(LW_EXCLUSIVE);
	plan.prompt = longest_wanted(false, now, &plan.wake_at);
	plan.periodic = longest_wanted(true, now, &plan.wake_at);
	if (plan.periodic.count > 0)
	{
		WorkerState *running = running_worker(plan.periodic.kind, now);

		if (running == NULL)
			plan.periodic_may_run = true;
		else if (!TimestampDifferenceExceeds(running->launched_at, now, RETENTION_SHARE_MS))
			plan.wake_at = Min(plan.wake_at, TimestampTzPlusMilliseconds(running->launched_at, RETENTION_SHARE_MS));
		else if (running->pid != 0)
			registry_ask_to_yield(running);
	}
	registry_unlock();
	return plan;
}

/* Record a launch or take it back, and return the previous launch time. */
static TimestampTz
set_launch(const WantedWorker *wanted, bool starting, TimestampTz time)
{
	TimestampTz previous = 0;
	DatabaseSlot *slot;

	registry_lock(LW_EXCLUSIVE);
	slot = registry_find(wanted->dbid);
	if (slot != NULL)
	{
		WorkerState *state = &slot->workers[wanted->kind];

		previous = state->launched_at;
		state->starting = starting;
		state->launched_at = time;
		state->not_before = starting ? TimestampTzPlusMilliseconds(time, START_TIMEOUT_MS) : 0;
	}
	registry_unlock();
	return previous;
}

/*
 * Register a worker, or return false if there is no free worker slot.  The
 * launch is recorded first, because the worker may sign on at once.  A failed
 * launch is taken back, so that the database keeps its place in line.
 */
static bool
start_worker(const WantedWorker *wanted, TimestampTz now)
{
	const WorkerDefinition *kind = &worker_kinds[wanted->kind];
	BackgroundWorker worker = worker_describe(kind->type, kind->function);
	TimestampTz previous_launch = set_launch(wanted, true, now);

	snprintf(worker.bgw_name, sizeof(worker.bgw_name), "%.40s for database %u", worker.bgw_type, wanted->dbid);
	worker.bgw_main_arg = ObjectIdGetDatum(wanted->dbid);
	worker.bgw_notify_pid = MyProcPid;
	if (RegisterDynamicBackgroundWorker(&worker, NULL))
		return true;

	(void) set_launch(wanted, false, previous_launch);
	return false;
}

/*
 * Show a lack of worker slots in the stream_status of each database that wants
 * a worker, and log it once for all of them.
 */
static void
report_shortage(TimestampTz now, const char *message, const char *detail)
{
	static TimestampTz logged_at = 0;
	bool should_log = false;
	List *waiting = NIL;
	ListCell *cell;

	registry_lock(LW_SHARED);
	for (int i = 0; i < streams_registry->nslots; i++)
		for (WorkerKind kind = 0; kind < NUM_WORKER_KINDS; kind++)
			if (wanted_from(&streams_registry->slots[i], kind, now) <= now)
				waiting = list_append_unique_oid(waiting, streams_registry->slots[i].dbid);
	registry_unlock();

	foreach(cell, waiting)
		should_log |= registry_report_error(lfirst_oid(cell), message, NULL, NULL);
	list_free(waiting);

	if (!should_log || !TimestampDifferenceExceeds(logged_at, now, LOG_INTERVAL_MS))
		return;
	logged_at = now;
	ereport(LOG,
			errcode(ERRCODE_CONFIGURATION_LIMIT_EXCEEDED),
			errmsg("%s", message),
			errdetail("%s", detail),
			errhint("Raise max_worker_processes."));
}

/* Idle workers give way first, and then those that have run longest. */
static bool
yields_before(const WorkerState *a, const WorkerState *b)
{
	return a->idle != b->idle ? a->idle : a->launched_at < b->launched_at;
}

/*
 * Ask one more worker that has had its turn to exit, unless "wanted" workers
 * are about to.  Return whether one was asked.
 */
static bool
make_room(int wanted, TimestampTz now)
{
	WorkerState *choice = NULL;

	registry_lock(LW_EXCLUSIVE);
	for (int i = 0; i < streams_registry->nslots; i++)
		for (WorkerKind kind = 0; kind < NUM_WORKER_KINDS; kind++)
		{
			WorkerState *state = &streams_registry->slots[i].workers[kind];
			bool had_turn = state->idle || TimestampDifferenceExceeds(state->launched_at, now, worker_kinds[kind].turn_ms);

			if (state->pid != 0 && state->yield)
				wanted--;
			else if (state->pid != 0 && had_turn && (choice == NULL || yields_before(state, choice)))
				choice = state;
		}
	if (choice != NULL && wanted > 0)
		registry_ask_to_yield(choice);
	registry_unlock();
	return choice != NULL && wanted > 0;
}

/*
 * Have one of our workers give up its worker slot, at a bounded rate.  Return
 * when to try the launch again.
 */
static TimestampTz
take_turns(const LaunchPlan *plan, TimestampTz now)
{
	static TimestampTz next_handover = 0;
	TimestampTz overdue_at = NEVER;

	/* Save up unused time for a burst, and survive a step back of the clock. */
	next_handover = Max(next_handover, TimestampTzPlusMilliseconds(now, -HANDOVER_BURST * HANDOVER_INTERVAL_MS));
	next_handover = Min(next_handover, TimestampTzPlusMilliseconds(now, HANDOVER_INTERVAL_MS));
	if (plan->prompt.count > 0)
		overdue_at = TimestampTzPlusMilliseconds(plan->prompt.since, MAX_WAIT_FOR_TURN_MS);

	if (now < next_handover || now >= overdue_at)
		report_shortage(now, SHORTAGE_MESSAGE, SHORTAGE_DETAIL);
	if (now < Min(next_handover, overdue_at))
		return Min(next_handover, overdue_at);

	if (make_room(plan->prompt.count + (plan->periodic_may_run ? 1 : 0), now))
		next_handover = TimestampTzPlusMilliseconds(next_handover, HANDOVER_INTERVAL_MS);
	return TimestampTzPlusMilliseconds(now, RETRY_WHILE_TAKING_TURNS_MS);
}

/* Does any of our workers hold a worker slot? */
static bool
any_worker_runs(TimestampTz now)
{
	bool any = false;

	registry_lock(LW_SHARED);
	for (WorkerKind kind = 0; kind < NUM_WORKER_KINDS; kind++)
		any |= running_worker(kind, now) != NULL;
	registry_unlock();
	return any;
}

/* Start at most one worker, and return when the launcher should plan again. */
TimestampTz
launch_plan_carry_out(const LaunchPlan *plan, TimestampTz now)
{
	static TimestampTz slotless_since = NEVER;
	const WantedWorker *next = &plan->prompt;

	/* The other kinds go first, but cannot keep retention out for good. */
	if (plan->periodic_may_run &&
		(next->count == 0 || TimestampDifferenceExceeds(plan->periodic.since, next->since, streams_maintenance_interval / 2)))
		next = &plan->periodic;

	if (next->count == 0 || start_worker(next, now))
	{
		slotless_since = NEVER;
		return next->count > 0 ? now : plan->wake_at;
	}
	if (any_worker_runs(now))
		return take_turns(plan, now);

	slotless_since = Min(slotless_since, now);
	if (!TimestampDifferenceExceeds(slotless_since, now, REPORT_NO_SLOT_AFTER_MS))
		return TimestampTzPlusMilliseconds(now, RETRY_WHILE_TAKING_TURNS_MS);

	report_shortage(now, NO_SLOT_MESSAGE, NO_SLOT_DETAIL);
	return TimestampTzPlusMilliseconds(now, RETRY_WITHOUT_SLOT_MS);
}
