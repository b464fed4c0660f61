/*
 * schedule.h
 *	  The launcher's decisions: which worker to start, and which must give way.
 */
#ifndef STREAMS_SCHEDULE_H
#define STREAMS_SCHEDULE_H

#include "shmem/databases.h"

typedef struct Launch
{
	Oid dbid;
	WorkerKind kind;
} Launch;

typedef struct Schedule
{
	Launch next;			  /* its dbid is invalid if no worker is wanted now */
	int wanted;				  /* workers that are, including that one */
	TimestampTz prompt_since; /* of the longest wait but for retention, or NEVER */
	bool retention_wanted;	  /* by some database, even if it must wait its turn */
	TimestampTz wake_at;	  /* when the next will be wanted, or NEVER */
} Schedule;

extern Schedule schedule_next(TimestampTz now);
extern TimestampTz schedule_launching(Launch launch, TimestampTz now);
extern void schedule_launch_failed(Launch launch, TimestampTz previous_launch);
extern List *schedule_waiting_databases(TimestampTz now);
extern bool schedule_has_workers(TimestampTz now);
extern bool schedule_make_room(int wanted, TimestampTz now);

#endif /* STREAMS_SCHEDULE_H */
