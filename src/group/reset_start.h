/*
 * reset_start.h
 *	  The streams that a reset queues itself, ahead of the backfill.
 */
#ifndef STREAMS_RESET_START_H
#define STREAMS_RESET_START_H

#include "group/group_call.h"

extern List *reset_start_find(TimestampTz *since);
extern void reset_start_queue(GroupCall *call, const List *streams);
extern void reset_start_queue_recent(GroupCall *call);

#endif /* STREAMS_RESET_START_H */
