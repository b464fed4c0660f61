/*
 * queue.h
 *	  The shared queue between committing backends and notifiers.
 */
#ifndef STREAMS_QUEUE_H
#define STREAMS_QUEUE_H

#include "nodes/pg_list.h"

#include "base/names.h"
#include "shmem/registry.h"

/* The aborted_seq of a wake-up that a commit has added. */
#define COMMITTED 0

/* A request to announce one stream. */
typedef struct Wakeup
{
	int64 stream_id;

	/*
	 * COMMITTED, or a seq that was rolled back.  A rollback is announced only
	 * if a committed entry follows that seq.
	 */
	int64 aborted_seq;

	char name[MAX_NAME_LENGTH + 1];
} Wakeup;

/*
 * The most names that one tick looks up for queued ids, and again for the
 * overflow range.  A higher limit drains a wide commit in fewer ticks, but
 * takes more memory and delays other streams for longer.
 */
#define MAX_LOOKUPS_PER_TICK 4096

/* What a notifier is to send.  Valid until queue_finish(). */
typedef struct NotifyBatch
{
	List *wakeups;	   /* of const Wakeup */
	List *messages;	   /* of Message, in commit order */
	List *ids;		   /* of IdRange: streams whose names must be looked up */
	IdRange overflow;  /* more such streams; may be of any size */
	bool all_prefixes; /* see queue_add_all_prefixes() */
} NotifyBatch;

/* A stream that a transaction's end is to announce. */
typedef struct NewWakeup
{
	const char *name;
	uint64 hash; /* of the name and the database, the same in every backend */
	int64 stream_id;
	int64 aborted_seq; /* COMMITTED, or the first seq that was rolled back */
	bool reserved;	   /* by queue_reserve() */
	bool linked;	   /* the stream's entries are in a feed */
} NewWakeup;

extern Size queue_shmem_size(void);
extern void queue_shmem_attach(void *area, bool initialize);

extern int queue_reserve(const DatabaseSlot *slot, int wanted);
extern void queue_add_wakeups(DatabaseSlot *slot, const NewWakeup *wakeups, int count);
extern void queue_add_all_prefixes(DatabaseSlot *slot);
extern void queue_add_messages(DatabaseSlot *slot, Chain *chunks, int count);
extern void queue_count_overflow(DatabaseSlot *slot);

extern bool queue_take(DatabaseSlot *slot, NotifyBatch *batch);
extern void queue_finish(DatabaseSlot *slot, bool ids_sent, IdRange unsent, int64 ticks, int64 notifications);

extern TimestampTz queue_pending_since(const DatabaseSlot *slot);
extern int64 queue_pending_count(const DatabaseSlot *slot);
extern void queue_discard(DatabaseSlot *slot);

#endif /* STREAMS_QUEUE_H */
