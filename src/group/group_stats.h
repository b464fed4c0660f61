/*
 * group_stats.h
 *	  How far a group or a consumer is behind in a stream, for the monitoring
 *	  views.
 */
#ifndef STREAMS_GROUP_STATS_H
#define STREAMS_GROUP_STATS_H

#include "utils/uuid.h"

#include "group/group_call.h"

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
	int64 missed;	   /* seqs that are gone, and not counted as missed yet */

	/* The following are set for groups only. */
	int64 next_seq;		  /* of the first unfinished entry */
	TimestampTz retry_at; /* for LAG_STATE_RETRYING */
	bool claimed;		  /* "claim" holds the stream, though its lease may have run out */
	pg_uuid_t claim;
} StreamLag;

extern const char *const lag_state_names[NUM_STATES];

/* Takes one stream's lag.  The stream's name is NULL if it has been deleted and has no redrives. */
typedef void (*StreamLagReceiver)(const StreamGroup *group, const Stream *stream, const StreamLag *stats, void *arg);

extern StreamLag group_stats_behind(const Stream *stream, int64 seq, Snapshot snapshot);
extern void group_stats_begin(GroupCall *call, const StreamGroup *group);
extern bool group_stats_has_redrives(GroupCall *call);
extern Stream group_stats_find_stream(GroupCall *call, int64 id);
extern StreamLag group_stats_of_stream(GroupCall *call, Stream *stream, bool with_redrives);
extern void group_stats_in_stream(const StreamGroup *group, const Stream *stream, StreamLagReceiver receive, void *arg);
extern int64 group_stats_of_unfinished(const StreamGroup *group, StreamLagReceiver receive, void *arg);

#endif /* STREAMS_GROUP_STATS_H */
