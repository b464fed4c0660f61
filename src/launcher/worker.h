/*
 * worker.h
 *	  What all kinds of worker have in common.
 */
#ifndef STREAMS_WORKER_H
#define STREAMS_WORKER_H

#include "shmem/databases.h"

#include "postmaster/bgworker.h"

/* How a feature describes its kind of worker to the launcher. */
typedef struct WorkerDefinition
{
	const char *type;	  /* backend_type in pg_stat_activity */
	const char *function; /* the main function; is passed the database's OID */

	/*
	 * Return since when the database has had work for such a worker, or NEVER.
	 * The caller holds the registry lock.
	 */
	TimestampTz (*wanted_since)(const DatabaseSlot *slot);

	/*
	 * Return when to start such a worker for work that goes by the clock: a time
	 * that may lie ahead, or NEVER.  The caller holds the registry lock.  May be
	 * NULL.
	 */
	TimestampTz (*wanted_at)(const DatabaseSlot *slot);

	/*
	 * Repair the slot after such a worker has exited with an error.  The caller
	 * holds the registry lock exclusively.  May be NULL.
	 */
	void (*after_failure)(DatabaseSlot *slot);

	/* A busy worker keeps its worker slot this long, to be worth its start. */
	int turn_ms;

	/*
	 * The work is due at a time, which may lie ahead, and nobody waits for it.
	 * So only one such worker runs in the cluster, and other kinds go first.
	 */
	bool periodic;

	/* It keeps the database's synchronous_commit, and so may wait for a standby. */
	bool waits_for_standbys;
} WorkerDefinition;

/* All zeroes for a kind that no feature has defined. */
extern WorkerDefinition worker_kinds[NUM_WORKER_KINDS];

extern void worker_define(WorkerKind kind, const WorkerDefinition *definition);
extern BackgroundWorker worker_describe(const char *type, const char *function);

extern void worker_set_up_process(void);
extern DatabaseSlot *worker_start(WorkerKind kind, Oid dbid);
extern void worker_handle_interrupts(void);
extern bool worker_is_wanted_by_clock(void);
extern bool worker_should_yield(void);
extern bool worker_settings_are_stale(void);
extern void worker_begin_transaction(void);
extern void worker_commit_transaction(void);
extern ErrorData *worker_abort_transaction(MemoryContext caller);
extern bool worker_try(void (*step)(void *), void *arg);
extern bool worker_try_with_payloads(void (*step)(void *), void *arg);
extern bool worker_was_cancelled(void);

#endif /* STREAMS_WORKER_H */
