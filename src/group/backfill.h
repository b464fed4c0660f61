/*
 * backfill.h
 *	  Marking the work in streams that were there before their group.
 */
#ifndef STREAMS_BACKFILL_H
#define STREAMS_BACKFILL_H

#include "group/work.h"

#include "access/xact.h"

/* Streams that one step looks at. */
#define BACKFILL_STEP 1000

/* Returns false to end the walk after this stream. */
typedef bool (*StreamVisitor)(Work *work, const Stream *stream, void *arg);

typedef enum BackfillStep
{
	BACKFILL_OVER,		/* the enrolment was finished already */
	BACKFILL_RECORDED,	/* made, and to be recorded at commit */
	BACKFILL_UNRECORDED /* made, but another transaction is in the way of recording it */
} BackfillStep;

extern void backfill_pre_commit(void);
extern void backfill_at_end(XactEvent event);
extern void backfill_at_subabort(SubTransactionId subxact);
extern void backfill_begin(Work *work);
extern BackfillStep backfill_step(Work *work, int64 wanted);
extern const char *backfill_remainder(Work *work);
extern const char *backfill_walk(Work *work, const char *from, int64 limit, StreamVisitor visitor, void *arg);
extern void backfill_add_stream(const Stream *stream);

#endif /* STREAMS_BACKFILL_H */
