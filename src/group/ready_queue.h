/*
 * ready_queue.h
 *	  The ready queue: rows of stream_group_markers, which tell a group where
 *	  it has work.
 */
#ifndef STREAMS_READY_QUEUE_H
#define STREAMS_READY_QUEUE_H

#include "group/low_water.h"
#include "rel/scan_cache.h"
#include "stream/features.h"

/*
 * The item of a stream that waits for a dead letter to be written has this
 * added to its time.  Such items then form a list of their own behind all
 * others, so claims get to healthy streams without passing them.
 */
#define LETTER_DELAY (INT64CONST(100000) * 365 * USECS_PER_DAY)

/* All other items are below this, or due NEVER. */
#define FIRST_LETTER_ITEM (LETTER_DELAY / 2)

static inline bool
ready_queue_awaits_letter(TimestampTz due_at)
{
	return due_at >= FIRST_LETTER_ITEM && due_at != NEVER;
}

/*
 * A row of stream_group_markers: from "due_at" on, the group may have work in
 * the stream.
 */
typedef struct ReadyItem
{
	int64 group_id;
	TimestampTz due_at;
	int64 stream_id;
	int64 after_seq; /* the group's work in the stream begins no later than behind this */
} ReadyItem;

extern ReadyItem ready_queue_read(const CachedScan *scan);
extern CachedScan *ready_queue_seek_due(ScanCache *scans, int64 group_id, TimestampTz first, TimestampTz last);
extern void ready_queue_note_taken(int64 group_id, TimestampTz due_at);
extern void ready_queue_insert(ScanCache *scans, const ReadyItem *item);
extern bool ready_queue_ensure(ScanCache *scans, const ReadyItem *item);
extern bool ready_queue_delete(ScanCache *scans, CachedScan *scan);
extern void ready_queue_delete_at(ScanCache *scans, int64 group_id, int64 stream_id, TimestampTz due_at);
extern int64 ready_queue_delete_free(ScanCache *scans, int64 group_id, int64 stream_id);
extern int64 ready_queue_lowest_seq(ScanCache *scans, Visibility visibility, int64 group_id, int64 stream_id);

extern void ready_queue_note_append(const InsertedEntries *entries, int count);

#endif /* STREAMS_READY_QUEUE_H */
