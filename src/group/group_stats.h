/*
 * group_stats.h
 *	  Where a group or a consumer stands in a stream, for those who watch.
 */
#ifndef STREAMS_GROUP_STATS_H
#define STREAMS_GROUP_STATS_H

#include "group/work.h"

typedef enum LagState
{
	LAG_STATE_IDLE,
	LAG_STATE_READY,
	LAG_STATE_WORKING,
	LAG_STATE_RETRYING,
	LAG_STATE_PARKED,
	LAG_STATE_BLOCKED,
	LAG_STATE_TRIMMED,
	NUM_STATES
} LagState;

typedef struct StreamLag
{
	LagState state;
	int64 checkpoint;
	int64 lag;
	TimestampTz oldest;		 /* when the first unfinished entry was written, or NEVER */
	TimestampTz ready_since; /* for LAG_STATE_READY */
	int64 attempts;
	const char *error; /* or NULL */
	int64 missed;	   /* and not counted yet */
} StreamLag;

/* The stream's name is NULL if it is deleted. */
typedef void (*StreamLagReceiver)(const StreamGroup *group, const Stream *stream, const StreamLag *standing, void *arg);

extern StreamLag group_stats_behind(const Stream *stream, int64 seq, Snapshot snapshot);
extern void group_stats_in_stream(const StreamGroup *group, const Stream *stream, StreamLagReceiver receive, void *arg);
extern int64 group_stats_of_unfinished(const StreamGroup *group, StreamLagReceiver receive, void *arg);

#endif /* STREAMS_GROUP_STATS_H */
