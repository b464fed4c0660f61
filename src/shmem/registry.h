/*
 * registry.h
 *	  What shared memory holds for each database.
 */
#ifndef STREAMS_REGISTRY_H
#define STREAMS_REGISTRY_H

#include "storage/latch.h"

#include "base/common.h"
#include "shmem/chain.h"
#include "shmem/segment.h"

/* Each is described by a WorkerDefinition; see launcher/worker.h. */
typedef enum WorkerKind
{
	WORKER_NOTIFIER,
	WORKER_RETENTION,
	WORKER_WRITER,
	NUM_WORKER_KINDS
} WorkerKind;

/* WorkerState.not_before is never further ahead, unless the clock went back. */
#define MAX_RESTART_DELAY_MS 10000

typedef struct WorkerState
{
	int pid;		/* 0 unless one has signed on */
	int exited_pid; /* the last to sign off, which may still be connected */
	Latch *latch;
	bool idle;		  /* sleeps until its latch is set */
	bool yield;		  /* was asked to exit soon */
	bool starting;	  /* was launched and has not signed on */
	bool interrupted; /* the last one gave way with work left */
	int failures;	  /* exits by error since one last did its work */
	TimestampTz launched_at;
	TimestampTz not_before; /* earliest next launch */
} WorkerState;

/* Stream ids; empty if low is 0. */
typedef struct IdRange
{
	int64 low;
	int64 high;
} IdRange;

/* Stream ids in id_pool.c.  All zeroes is an empty set. */
typedef struct IdSet
{
	Chain blocks;
	int64 count;
} IdSet;

/* One side of a database's queue.  All zeroes is an empty one. */
typedef struct Backlog
{
	Chain wakeups;
	IdSet ids;		  /* streams that found no room among the wake-ups */
	IdRange overflow; /* covers those that found none there either */
	Chain chunks;	  /* of stream_notify messages */
	int64 messages;
	TimestampTz since; /* when it ceased to be empty, else 0 */
} Backlog;

/* A lasting fault is logged this often; stream_status always shows it. */
#define LOG_INTERVAL_MS 60000

#define MAX_ERROR_LENGTH 256

typedef struct DatabaseSlot
{
	Oid dbid;			  /* InvalidOid if the slot is free */
	uint64 generation;	  /* tells apart databases that had the same OID; see also cache_generation.c */
	int64 last_stream_id; /* written under the id lock instead; tells that the sequence was set back */
	int direct_changes;	  /* open transactions that change the tables by SQL */
	bool written;		  /* the extension is in use there */

	Backlog active;	 /* committers add to this side only */
	Backlog sending; /* the notifier frees this side once it has committed */
	uint64 batches;	 /* how often it has emptied the active side of wake-ups */

	Chain requests;				/* callers whose autonomous append no writer has taken */
	TimestampTz requests_since; /* when that ceased to be empty */
	bool requests_served;		/* a writer is connected */

	WorkerState workers[NUM_WORKER_KINDS];
	TimestampTz retention_due; /* or NEVER */
	int64 awaited_stream;	   /* retention wants its catalog row; or ANY_STREAM_ID */
	int64 resume_requests_at;  /* where an interrupted retention worker was */
	TimestampTz resume_idle_at;
	TimestampTz last_retry_at; /* furthest that a failing stream was postponed */
	uint64 settings_version;   /* advanced by ALTER DATABASE or ROLE ... SET */

	int64 ticks;
	int64 notifications_sent;
	int64 overflows;
	char last_error[MAX_ERROR_LENGTH];
	TimestampTz last_error_at;
	TimestampTz last_logged_at;
} DatabaseSlot;

/*
 * "lock", the registry lock, covers all of this, and the pools of queue.c,
 * id_pool.c and message_pool.c.  It is taken after commit, so its holders do
 * little and never sleep.  Only ProcArrayLock is taken under it.
 *
 * Without the lock, a backend may read "epoch", "direct_changes" and
 * "requests_served" of its own slot, and a notifier the pool elements on its
 * "sending" side.  requests.c says what it does without.
 */
typedef struct Registry
{
	LWLock lock;
	Latch *launcher_latch;	 /* NULL unless a launcher runs */
	bool databases_unsure;	 /* the launcher should read pg_database now */
	TimestampTz evicted_due; /* earliest retention_due lost to eviction */
	uint64 last_generation;
	int nslots; /* slots beyond these have never been used */
	DatabaseSlot slots[FLEXIBLE_ARRAY_MEMBER];
} Registry;

extern Registry *streams_registry;

extern Size registry_shmem_size(void);
extern void registry_shmem_attach(void *area, bool initialize);

static inline void
registry_lock(LWLockMode mode)
{
	LWLockAcquire(&streams_registry->lock, mode);
}

static inline void
registry_unlock(void)
{
	LWLockRelease(&streams_registry->lock);
}

#define AssertRegistryLocked() Assert(LWLockHeldByMe(&streams_registry->lock))
#define AssertRegistryExclusive() Assert(LWLockHeldByMeInMode(&streams_registry->lock, LW_EXCLUSIVE))

/* The caller of these holds the registry lock. */
extern DatabaseSlot *registry_find(Oid dbid);
extern bool registry_is_held(Oid dbid);
extern void registry_set_held(Oid dbid);
extern void registry_ask_to_yield(WorkerState *state);
extern Latch *registry_rouse(WorkerState *state);

extern void registry_wake_launcher(void);
extern bool registry_report_error(Oid dbid, const char *message, const char *context);

#endif /* STREAMS_REGISTRY_H */
