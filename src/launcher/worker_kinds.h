/*
 * worker_kinds.h
 *	  The kinds of worker that the launcher starts for a database.
 */
#ifndef STREAMS_WORKER_KINDS_H
#define STREAMS_WORKER_KINDS_H

#include "shmem/registry.h"

typedef struct KindOfWorker
{
	const char *type;	  /* backend_type in pg_stat_activity */
	const char *function; /* is passed the database's OID */

	/* Since when the database has work for one, or NEVER.  Under the registry lock. */
	TimestampTz (*wanted_since)(const DatabaseSlot *slot);

	/* A busy one keeps its worker slot this long, so that starting it was worthwhile. */
	int turn_ms;

	/*
	 * Its work is due at a time, which may lie ahead, and nobody waits for it.
	 * So only one runs in the cluster, and other kinds go first.
	 */
	bool periodic;
} KindOfWorker;

extern const KindOfWorker worker_kinds[NUM_WORKER_KINDS];

#endif /* STREAMS_WORKER_KINDS_H */
