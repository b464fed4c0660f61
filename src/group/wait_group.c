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
#include "group/group_functions.h"
#include "group/group_waiters.h"
#include "xact/cache_generation.h"
#include "xact/transaction.h"

/* The time that a waiter has to claim what it found, before the next in line is told of it too. */
#define HEAD_START_MS 100

typedef struct GroupWait
{
	const char *name;
	int64 group_id;
	Detachment detachment;
	TimestampTz deadline;
	TimestampTz look_at; /* if we are first in line */
	uint64 generation;
	bool first;
} GroupWait;

/* A group that is created under the name of ours is another one. */
static const StreamGroup *
current_group(const GroupWait *wait)
{
	const StreamGroup *group = groups_find_to_consume(wait->name);

	if (group->id != wait->group_id)
		ereport(ERROR,
				errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("group \"%s\" was dropped", wait->name));
	return group;
}

static bool
look(GroupWait *wait)
{
	const StreamGroup *group;
	Snapshot snapshot;
	bool ready;
	bool held;
	Work work;

	group_waiters_rearm();
	wait->first = group_waiters_am_first();
	wait->generation = cache_generation();
	group = current_group(wait);

	snapshot = rows_register_current();
	work_begin(&work, group, snapshot);
	ready = dispatch_is_ready(&work, &wait->look_at, &held);
	if (!ready && !held)
		group_waiters_want(Min(wait->look_at, NEVER - 1));
	work_end(&work);
	UnregisterSnapshot(snapshot);
	return ready;
}

/* Returns once there is a reason to look.  A drop wakes us before its invalidation is sent, hence the checks. */
static void
sleep_in_line(GroupWait *wait)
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
		caller_detach(&wait->detachment);

		if (!wait->first && group_waiters_am_first())
		{
			wait->first = true;
			wait->look_at = TimestampTzPlusMilliseconds(now, HEAD_START_MS);
			group_waiters_want(wait->look_at);
		}
		until = wait->first ? Min(wait->deadline, wait->look_at) : wait->deadline;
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

	while (!(ready = look(wait)) && GetCurrentTimestamp() < wait->deadline)
	{
		sleep_in_line(wait);
		MemoryContextReset(scratch);
	}
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(scratch);
	return ready;
}

static void
leave_line(int code, Datum arg)
{
	group_waiters_leave(false);
}

SQL_FUNCTION(stream_wait_group)
{
	GroupWait wait = {.name = name_argument(fcinfo, 0, "group name")};
	Interval timeout = interval_argument(fcinfo, 1, "timeout", NULL);
	TupleDesc result = result_of_procedure(fcinfo);
	bool ready;

	PreventCommandDuringRecovery("stream_wait_group()");
	transaction_join_queue("stream_wait_group()");
	wait.group_id = groups_find_to_consume(wait.name)->id;
	wait.deadline = GetCurrentTimestamp() + interval_microseconds(&timeout);
	wait.detachment = caller_prepare_to_detach(fcinfo, "stream_wait_group", interval_microseconds(&timeout) > 0);

	PG_ENSURE_ERROR_CLEANUP(leave_line, (Datum) 0);
	{
		group_waiters_join(wait.group_id);
		ready = wait_until_ready(&wait);
	}
	PG_END_ENSURE_ERROR_CLEANUP(leave_line, (Datum) 0);
	group_waiters_leave(ready);
	return result_of_one_value(result, BoolGetDatum(ready));
}
