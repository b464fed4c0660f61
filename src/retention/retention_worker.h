/*
 * retention_worker.h
 *	  The worker that serves a database's due streams.
 */
#ifndef STREAMS_RETENTION_WORKER_H
#define STREAMS_RETENTION_WORKER_H

#include "launcher/worker.h"

extern const WorkerDefinition retention_worker;
extern PGDLLEXPORT void streams_retention_main(Datum dbid);

#endif /* STREAMS_RETENTION_WORKER_H */
