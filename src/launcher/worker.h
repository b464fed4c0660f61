/*
 * worker.h
 *	  What all kinds of worker have in common.
 */
#ifndef STREAMS_WORKER_H
#define STREAMS_WORKER_H

#include "shmem/databases.h"

extern PGDLLEXPORT void streams_launcher_main(Datum arg);
extern PGDLLEXPORT void streams_notifier_main(Datum dbid);
extern PGDLLEXPORT void streams_retention_main(Datum dbid);
extern PGDLLEXPORT void streams_writer_main(Datum dbid);

extern void worker_set_up_process(void);
extern DatabaseSlot *worker_start(WorkerKind kind, Oid dbid);
extern void worker_handle_interrupts(void);
extern bool worker_should_yield(void);
extern bool worker_settings_are_stale(void);
extern void worker_begin_transaction(void);
extern void worker_commit_transaction(void);
extern ErrorData *worker_abort_transaction(MemoryContext caller);
extern bool worker_try(void (*step)(void *), void *arg);
extern bool worker_was_cancelled(void);

#endif /* STREAMS_WORKER_H */
