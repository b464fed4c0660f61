/*
 * group_call.h
 *	  The state of one call on one group, and what it needs to know about
 *	  streams.
 */
#ifndef STREAMS_GROUP_CALL_H
#define STREAMS_GROUP_CALL_H

#include "group/group_list.h"
#include "rel/scan_cache.h"
#include "stream/catalog.h"

/* One SQL call's, or one background step's, work on a group. */
typedef struct GroupCall
{
	ScanCache scans;
	const StreamGroup *group;
	Visibility visibility; /* of the group's own tables: SEE_DIRTY, or SEE_SNAPSHOT for the views */
	TimestampTz now;
	int64 missed; /* seqs that this call has counted as missed, and not stored yet */
} GroupCall;

/* An entry that is committed or still may be. */
typedef struct NextEntry
{
	int64 seq;
	TimestampTz created_at;
	TransactionId writer; /* if that is another transaction, and still open */
} NextEntry;

extern void group_call_begin(GroupCall *call, const StreamGroup *group, Snapshot snapshot);
extern void group_call_end(GroupCall *call);

extern bool group_call_find_stream(GroupCall *call, int64 id, Visibility visibility, Stream *stream);
extern bool group_call_next_entry(GroupCall *call, int64 stream_id, const char *name, int64 after, NextEntry *next);
extern int64 group_call_first_position(GroupCall *call, const Stream *stream);
extern int64 group_call_missed_so_far(GroupCall *call);

#endif /* STREAMS_GROUP_CALL_H */
