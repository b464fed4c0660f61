/*
 * retention.h
 *	  Enforcing one stream's settings.
 */
#ifndef STREAMS_RETENTION_H
#define STREAMS_RETENTION_H

#include "datatype/timestamp.h"

#include "launcher/worker.h"

typedef enum VisitResult
{
	VISIT_SKIPPED, /* someone has the stream's catalog row locked */
	VISIT_DONE,
	VISIT_UNFINISHED /* there is more to do at once */
} VisitResult;

extern VisitResult retention_visit(int64 request, int64 *budget, TimestampTz *changed_at);
extern void retention_postpone(int64 request, TimestampTz time);

extern const WorkerDefinition retention_worker;
extern PGDLLEXPORT void streams_retention_main(Datum dbid);

#endif /* STREAMS_RETENTION_H */
