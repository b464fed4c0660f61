/*
 * backfill.h
 *	  Backfill: queueing the work in streams that were there before their
 *	  group.
 */
#ifndef STREAMS_BACKFILL_H
#define STREAMS_BACKFILL_H

#include "group/group_call.h"

#include "access/xact.h"

/* Streams that one step looks at. */
#define BACKFILL_STEP 1000

/*
 * Is called for each stream of a walk, and returns false to end the walk after
 * this one.
 */
typedef bool (*StreamVisitor)(GroupCall *call, const Stream *stream, void *arg);

typedef enum BackfillStep
{
	BACKFILL_OVER,		/* the backfill was finished already */
	BACKFILL_RECORDED,	/* made, and to be recorded at commit */
	BACKFILL_UNRECORDED /* made, but another transaction is in the way of recording it */
} BackfillStep;

extern void backfill_pre_commit(void);
extern void backfill_at_end(XactEvent event);
extern void backfill_at_subabort(SubTransactionId subxact);
extern void backfill_begin(GroupCall *call);
extern BackfillStep backfill_step(GroupCall *call, int64 wanted);
extern const char *backfill_remainder(GroupCall *call);
extern const char *backfill_walk(GroupCall *call, const char *from, int64 limit, StreamVisitor visitor, void *arg);
extern void backfill_queue_now(GroupCall *call, const Stream *stream);
extern void backfill_add_stream(const Stream *stream);

#endif /* STREAMS_BACKFILL_H */
