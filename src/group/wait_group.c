/*
 * wait_group.c
 *	  stream_wait_group.
 */
#include "postgres.h"

#include "storage/ipc.h"
#include "tcop/utility.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "base/arguments.h"
#include "base/result_set.h"
#include "base/wait_events.h"
#include "caller/caller.h"
#include "group/dispatch.h"
#include "group/group_changes.h"
#include "group/group_functions.h"
#include "group/group_waiters.h"
#include "xact/cache_generation.h"
#include "xact/transaction.h"

/*
 * The time that a waiter has to claim what it found, before the next in line is
 * told of it too.
 */
#define HEAD_START_MS 100

/* When a waiter looks again if a change to its group is being committed. */
#define RECHECK_CHANGING_MS 5

typedef struct GroupWait
{
	const char *name;
	int64 lineage;
	int64 group_id; /* that we stand in line for */
	WaitingCall waiting_call;
	TimestampTz deadline;
	TimestampTz check_at; /* if we are first in line */
	uint64 generation;
	bool first;
} GroupWait;

/*
 * Returns the group that we wait for, after checking the grant again.  One that
 * has been created under its name meanwhile is another group.
 */
static const StreamGroup *
current_group(const GroupWait *wait)
{
	const StreamGroup *group = groups_find_to_consume(wait->name);

	if (group->lineage != wait->lineage)
		ereport(ERROR,
				errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("group \"%s\" was dropped", wait->name));
	return group;
}

/*
 * Gets ready to be woken, and then returns the group.  After a reset, we move to
 * the line of the group's new id.
 *
 * A change to the group wakes us before its invalidation is sent.  This sets
 * *outdated if the result may therefore be from before such a change.
 */
static const StreamGroup *
rearm(GroupWait *wait, bool *outdated)
{
	for (;;)
	{
		const StreamGroup *group;

		CHECK_FOR_INTERRUPTS();
		group_waiters_rearm();
		wait->first = group_waiters_am_first();
		wait->generation = cache_generation();
		*outdated = !group_changes_are_announced(wait->group_id, false);
		group = current_group(wait);
		if (group->id == wait->group_id)
			return group;

		group_waiters_leave(false);
		wait->group_id = group->id;
		group_waiters_join(group->id, group_redrive_queue(group));
	}
}

/*
 * Looks once whether a claim would find work.  If not, it says when to look
 * again.
 */
static bool
check_ready(GroupWait *wait)
{
	bool outdated;
	const StreamGroup *group = rearm(wait, &outdated);
	Snapshot snapshot = rows_register_current();
	bool ready = false;
	bool held;
	GroupCall call;

	group_call_begin(&call, group, snapshot);
	if (group_is_paused(group, call.now))
	{
		wait->check_at = group->resumes_at;
		group_waiters_want(WAKE_GROUP_CHANGED);
	}
	else if (!(ready = dispatch_is_ready(&call, &wait->check_at, &held)) && !held)
		group_waiters_want(Min(wait->check_at, NEVER - 1));
	if (outdated)
		wait->check_at = Min(wait->check_at, TimestampTzPlusMilliseconds(call.now, RECHECK_CHANGING_MS));
	group_call_end(&call);
	UnregisterSnapshot(snapshot);
	return ready;
}

/*
 * Sleeps until there is a reason to look again.  A revoke does not wake us, so
 * the group is also checked at intervals.
 */
static void
sleep_in_queue(GroupWait *wait)
{
	TimestampTz checked_at = GetCurrentTimestamp();

	for (;;)
	{
		TimestampTz now = GetCurrentTimestamp();
		TimestampTz until;

		if (now < checked_at || TimestampDifferenceExceeds(checked_at, now, CHECK_CALLER_MS / 2))
		{
			caller_require_connection();
			(void) current_group(wait);
			checked_at = now;
		}
		caller_before_sleep(&wait->waiting_call);

		if (!wait->first && group_waiters_am_first())
		{
			wait->first = true;
			wait->check_at = TimestampTzPlusMilliseconds(now, HEAD_START_MS);
			group_waiters_want(wait->check_at);
		}
		until = wait->first ? Min(wait->deadline, wait->check_at) : wait->deadline;
		if (now >= until || group_waiters_was_woken() || (wait->first && wait->generation != cache_generation()))
			return;
		wait_for_latch(Min(until, TimestampTzPlusMilliseconds(now, CHECK_CALLER_MS)), WAIT_READ);
	}
}

static bool
wait_until_ready(GroupWait *wait)
{
	MemoryContext scratch = AllocSetContextCreate(CurrentMemoryContext, "streams wait", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(scratch);
	bool ready;

	while (!(ready = check_ready(wait)) && GetCurrentTimestamp() < wait->deadline)
	{
		sleep_in_queue(wait);
		MemoryContextReset(scratch);
	}
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(scratch);
	return ready;
}

static void
leave_queue(int code, Datum arg)
{
	group_waiters_leave(false);
}

SQL_FUNCTION(stream_wait_group)
{
	GroupWait wait = {.name = name_argument(fcinfo, 0, "group name")};
	Interval timeout = interval_argument(fcinfo, 1, "timeout", NULL);
	TupleDesc result = result_of_procedure(fcinfo);
	const StreamGroup *group;
	int64 redrive_queue;
	bool ready;

	PreventCommandDuringRecovery("stream_wait_group()");
	transaction_join_queue("stream_wait_group()");
	group = groups_find_to_consume(wait.name);
	wait.lineage = group->lineage;
	wait.group_id = group->id;
	redrive_queue = group_redrive_queue(group);
	wait.deadline = GetCurrentTimestamp() + interval_microseconds(&timeout);
	wait.waiting_call = caller_begin_wait(fcinfo, "stream_wait_group", interval_microseconds(&timeout) > 0);

	PG_ENSURE_ERROR_CLEANUP(leave_queue, (Datum) 0);
	{
		group_waiters_join(wait.group_id, redrive_queue);
		ready = wait_until_ready(&wait);
	}
	PG_END_ENSURE_ERROR_CLEANUP(leave_queue, (Datum) 0);
	group_waiters_leave(ready);
	return result_of_one_value(result, BoolGetDatum(ready));
}
