/*
 * tail.h
 *	  The end of a stream, under its append lock.
 */
#ifndef STREAMS_TAIL_H
#define STREAMS_TAIL_H

#include "stream/append_lock.h"
#include "stream/entries.h"
#include "stream/features.h"
#include "stream/insert.h"
#include "stream/stream_settings.h"

/* Options of tail_lock(). */
#define TAIL_CREATE 0x01   /* create a missing stream, unless an id is given */
#define TAIL_INSPECT 0x02  /* fill in all of "last", not just kind and seq */
#define TAIL_NO_WAIT 0x04  /* give up rather than wait for a transaction */
#define TAIL_NO_QUEUE 0x08 /* give up rather than queue for the append lock */
#define TAIL_RESERVE 0x10  /* as TAIL_CREATE, but leave the creating to tail_create() */
#define TAIL_HURRY 0x20	   /* as TAIL_NO_QUEUE, but give up within milliseconds */

/*
 * With "may_defer", so many streams stay locked, and their entries are inserted
 * together.  That takes a sixth off an element of stream_append_many.  More would
 * keep the streams' other writers waiting longer, and save little.
 */
#define MAX_KEPT_LOCKS 32

/*
 * A writer's handle on the end of a stream.  Between tail_begin() and
 * tail_end() it can be locked and unlocked any number of times, also for
 * different streams.
 */
typedef struct Tail
{
	/* Set by tail_begin(); all but the batch may be replaced while unlocked. */
	const char *name;
	int64 required_id;
	GivenSettings given;  /* for a new stream; these override its prefix's settings */
	Interval default_ttl; /* for a new stream that gets no ttl from either */
	bool may_defer;		  /* entries may be inserted after tail_unlock(); see there */
	RowBatch batch;

	/* Set by tail_lock(). */
	int64 stream_id;	   /* ANY_STREAM_ID if the name is only reserved */
	LastEntry last;		   /* the highest entry that is committed or still may be */
	bool created;		   /* this call has created the stream */
	bool gave_up;		   /* because of TAIL_NO_WAIT, TAIL_NO_QUEUE or TAIL_HURRY */
	TransactionId blocker; /* what it gave up waiting for, if a transaction */

	/* Private. */
	LOCKTAG lock;
	uint64 catalog_stamp;
	uint64 entries_stamp;
	TailHint hint;	 /* taken out of the tail cache while we hold the lock */
	bool took_id;	 /* we have created a stream since tail_begin() */
	bool has_closed; /* we have appended the end entry under this lock */
	bool from_hint;	 /* the tail was taken from the hint, and not searched for */
	bool committed;	 /* the stream's creation has committed */
	bool limited;	 /* retention must hear of appends, and may not have */
	int32 grace_ms;	 /* see late_commits.c */

	/* The entries that are in the batch, and the locks that are kept for them. */
	MemoryContext context; /* of tail_begin() */
	InsertedEntries pending[MAX_KEPT_LOCKS];
	ItemPointerData pending_tids[MAX_KEPT_LOCKS]; /* of those that are single entries */
	int num_pending;
	LOCKTAG kept_locks[MAX_KEPT_LOCKS];
	int num_kept;
} Tail;

/* Has the locked stream a ttl or an idle_timeout? */
static inline bool
tail_has_clocks(const Tail *tail)
{
	return tail->grace_ms != 0;
}

extern void tail_begin(Tail *tail, const char *name, int64 required_id);
extern bool tail_lock(Tail *tail, int options);
extern void tail_create(Tail *tail);
extern int64 tail_append(Tail *tail, const NewEntries *calls, int ncalls);
extern int64 tail_append_end(Tail *tail, const char *status);
extern void tail_append_tombstone(Tail *tail);
extern void tail_keep_hint(Tail *tail);
extern void tail_unlock(Tail *tail);
extern void tail_flush(Tail *tail);
extern void tail_unlock_and_wait(Tail *tail, TransactionId xid);
extern void tail_end(Tail *tail);

#endif /* STREAMS_TAIL_H */
