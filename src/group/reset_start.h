/*
 * reset_start.h
 *	  Keeping a reset from skipping the entries that are open at its call.
 */
#ifndef STREAMS_RESET_START_H
#define STREAMS_RESET_START_H

#include "group/group_call.h"

extern List *reset_start_find(TimestampTz *since);
extern void reset_start_queue(GroupCall *call, const List *streams);

#endif /* STREAMS_RESET_START_H */
