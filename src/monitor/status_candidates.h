/*
 * status_candidates.h
 *	  The few streams that a page of stream_group_status can have.
 */
#ifndef STREAMS_STATUS_CANDIDATES_H
#define STREAMS_STATUS_CANDIDATES_H

#include "group/group_call.h"

/* Ids of streams under the group's prefix, some perhaps twice. */
typedef struct Candidates
{
	int64 *ids;
	int64 count;
} Candidates;

extern bool status_candidates_find(GroupCall *call, bool only_blocked, int64 budget, Candidates *found);

#endif /* STREAMS_STATUS_CANDIDATES_H */
