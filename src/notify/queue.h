/*
 * queue.h
 *	  The shared queue between committing backends and notifiers.
 */
#ifndef STREAMS_QUEUE_H
#define STREAMS_QUEUE_H

#include "nodes/pg_list.h"

#include "base/names.h"
#include "shmem/registry.h"

/* For Wakeup.aborted_seq. */
#define COMMITTED 0

typedef struct Wakeup
{
	int64 stream_id;

	/* Else a seq that was rolled back: announce only if there are later ones. */
	int64 aborted_seq;

	char name[MAX_NAME_LENGTH + 1];
} Wakeup;

/* Of the ids, and of the overflow range.  Bounds memory, and the delay of others. */
#define MAX_LOOKUPS_PER_TICK 4096

/* What a notifier is to send.  Valid until queue_finish(). */
typedef struct Batch
{
	List *wakeups;	  /* of const Wakeup */
	List *messages;	  /* of Message, in commit order */
	List *ids;		  /* of IdRange: streams whose names must be looked up */
	IdRange overflow; /* the same, but of any size */
} Batch;

extern Size queue_shmem_size(void);
extern void queue_shmem_attach(void *area, bool initialize);

extern int queue_reserve(const DatabaseSlot *slot, int wanted);
extern void queue_add_wakeup(DatabaseSlot *slot, const char *name, int64 stream_id, int64 aborted_seq, bool reserved);
extern void queue_add_messages(DatabaseSlot *slot, Chain *chunks, int count);
extern void queue_count_overflow(DatabaseSlot *slot);

extern bool queue_take(DatabaseSlot *slot, Batch *batch);
extern void queue_finish(DatabaseSlot *slot, bool ids_sent, IdRange unsent, int64 ticks, int64 notifications);

/* The caller of these holds the registry lock, or has a copy of the slot. */
extern TimestampTz queue_pending_since(const DatabaseSlot *slot);
extern int64 queue_pending_count(const DatabaseSlot *slot);
extern void queue_discard(DatabaseSlot *slot);

#endif /* STREAMS_QUEUE_H */
