/*
 * launch_plan.h
 *	  The launcher's decisions: which worker to start, and which must give way.
 */
#ifndef STREAMS_LAUNCH_PLAN_H
#define STREAMS_LAUNCH_PLAN_H

#include "shmem/registry.h"

/* The worker that has been wanted for longest, among those of some kinds. */
typedef struct WantedWorker
{
	Oid dbid; /* InvalidOid if none is wanted now */
	WorkerKind kind;
	TimestampTz since; /* NEVER if none is wanted now */
	int count;		   /* how many of those kinds are wanted in all */
} WantedWorker;

typedef struct LaunchPlan
{
	WantedWorker prompt;   /* among the kinds that somebody waits for */
	WantedWorker periodic; /* among the others */
	bool periodic_may_run; /* one is wanted, and none is running */
	TimestampTz wake_at;   /* when to plan again, or NEVER */
} LaunchPlan;

extern LaunchPlan launch_plan_make(TimestampTz now);
extern TimestampTz launch_plan_carry_out(const LaunchPlan *plan, TimestampTz now);

#endif /* STREAMS_LAUNCH_PLAN_H */
