/*
 * history_worker.h
 *	  The worker that numbers long histories.
 */
#ifndef STREAMS_HISTORY_WORKER_H
#define STREAMS_HISTORY_WORKER_H

#include "launcher/worker.h"

extern const WorkerDefinition history_worker;

extern PGDLLEXPORT void streams_history_main(Datum dbid);

#endif /* STREAMS_HISTORY_WORKER_H */
