/*
 * open_entries.h
 *	  Keeping a reset from skipping the entries that are open at its call.
 */
#ifndef STREAMS_OPEN_ENTRIES_H
#define STREAMS_OPEN_ENTRIES_H

#include "group/group_call.h"

extern List *open_entries_before(TimestampTz *since);
extern void open_entries_queue(GroupCall *call, const List *streams);

#endif /* STREAMS_OPEN_ENTRIES_H */
