/*
 * retention.h
 *	  Enforcing one stream's settings.
 */
#ifndef STREAMS_RETENTION_H
#define STREAMS_RETENTION_H

#include "datatype/timestamp.h"

typedef enum VisitResult
{
	VISIT_SKIPPED, /* someone has the stream's catalog row locked */
	VISIT_DONE,
	VISIT_UNFINISHED /* there is more to do at once */
} VisitResult;

extern VisitResult retention_visit(int64 request, int64 *budget, TimestampTz *changed_at);
extern void retention_postpone(int64 request, TimestampTz time);

#endif /* STREAMS_RETENTION_H */
