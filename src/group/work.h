/*
 * work.h
 *	  One call's work on one group, and what it needs to know about streams.
 */
#ifndef STREAMS_WORK_H
#define STREAMS_WORK_H

#include "group/group_list.h"
#include "rel/scan_cache.h"
#include "stream/catalog.h"

typedef struct Work
{
	ScanCache scans;
	const StreamGroup *group;
	Visibility visibility; /* on the group's own tables: dirty, but for the views */
	TimestampTz now;
	int64 missed; /* counted, and not stored yet */
} Work;

/* An entry that is committed or still may be. */
typedef struct NextEntry
{
	int64 seq;
	TimestampTz created_at;
	TransactionId writer; /* if that is another transaction, and still open */
} NextEntry;

extern void work_begin(Work *work, const StreamGroup *group, Snapshot snapshot);
extern void work_end(Work *work);

extern bool work_find_stream(Work *work, int64 id, Visibility visibility, Stream *stream);
extern bool work_next_entry(Work *work, int64 stream_id, const char *name, int64 after, NextEntry *next);
extern int64 work_first_position(Work *work, const Stream *stream);
extern int64 work_missed_so_far(Work *work);

#endif /* STREAMS_WORK_H */
