/*
 * enrolment.h
 *	  Marking the work in streams that were there before their group.
 */
#ifndef STREAMS_ENROLMENT_H
#define STREAMS_ENROLMENT_H

#include "groups/work.h"

/* Streams that one step looks at. */
#define ENROLMENT_STEP 1000

/* Returns false to end the walk after this stream. */
typedef bool (*StreamVisitor)(Work *work, const Stream *stream, void *arg);

typedef enum EnrolmentStep
{
	ENROLMENT_OVER,		 /* the enrolment was finished already */
	ENROLMENT_RECORDED,	 /* made, and to be recorded at commit */
	ENROLMENT_UNRECORDED /* made, but another transaction is in the way of recording it */
} EnrolmentStep;

extern void enrolment_install_callbacks(void);
extern void enrolment_begin(Work *work);
extern EnrolmentStep enrolment_step(Work *work, int64 wanted);
extern const char *enrolment_remainder(Work *work);
extern const char *enrolment_walk(Work *work, const char *from, int64 limit, StreamVisitor visitor, void *arg);
extern void enrolment_add_stream(const Stream *stream);

#endif /* STREAMS_ENROLMENT_H */
