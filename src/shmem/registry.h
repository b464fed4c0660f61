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
	WORKER_HISTORY,
	WORKER_WRITER,
	NUM_WORKER_KINDS
} WorkerKind;

/*
 * The longest pause before a failed worker is restarted.  A longer one logs
 * less about a lasting fault, and notices its end later.
 */
#define MAX_RESTART_DELAY_MS 10000

/* A database's worker of one kind.  The registry lock protects all fields. */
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

/* A range of stream ids, with both ends.  It is empty if "low" is 0. */
typedef struct IdRange
{
	int64 low;
	int64 high;
} IdRange;

/* A set of stream ids in notify/id_pool.c.  All zeroes is an empty set. */
typedef struct IdSet
{
	Chain blocks;
	int64 count;
} IdSet;

/* One side of a database's queue (notify/queue.c).  All zeroes is empty. */
typedef struct QueueSide
{
	Chain wakeups;
	IdSet ids;		  /* streams that found no room among the wake-ups */
	IdRange overflow; /* covers streams that found none among the ids */
	Chain chunks;	  /* of stream_notify messages */
	int64 messages;
	bool all_prefixes; /* an empty payload is to be sent */
	TimestampTz since; /* when it ceased to be empty, else 0 */
} QueueSide;

/*
 * The times at which some scheduled entries may be due.  Those that were long
 * past at the call are a range of their own, so that the writer need not walk
 * from them to the present.
 */
typedef struct DueRanges
{
	TimestampTz old_from; /* the earliest and ... */
	TimestampTz old_to;	  /* ... the latest of those */
	TimestampTz from;	  /* the earliest of the others */
} DueRanges;

#define NO_DUE_RANGES ((DueRanges){NEVER, DT_NOBEGIN, NEVER})

/* The earliest time in the ranges, or NEVER. */
static inline TimestampTz
due_ranges_start(DueRanges ranges)
{
	return Min(ranges.old_from, ranges.from);
}

/* When a database's scheduled entries are due; see schedule/due_times.c. */
typedef struct DueTimes
{
	DueRanges pending; /* covers all of them; its start is the low-water mark */
	DueRanges added;   /* covers those committed since the writer looked */

	/* The cache generation and the table's stamp when "pending" was last found from the table. */
	uint64 generation;
	uint64 stamp;
} DueTimes;

/* If more feeds than this lose entries between two sweeps, the sweep reads every feed's row. */
#define MAX_COUNTED_FEEDS 128

/* The feeds beyond those share so many counts by the hash of their ids.  Fewer would cause more needless sweeps. */
#define NUM_SHARED_COUNTS 256

/* The links that feeds may be able to forget; see feed/feed_changes.c.  All zeroes is none. */
typedef struct Removals
{
	int num_feeds;
	bool any_shared;
	struct
	{
		int64 id;
		int64 count;
	} feeds[MAX_COUNTED_FEEDS];
	int64 shared[NUM_SHARED_COUNTS];
} Removals;

/* The state of a database's feeds.  All zeroes is that after a start. */
typedef struct FeedState
{
	/* The spinlock of feed/feed_counter.c protects these. */
	int64 last_number;
	int64 bound;		  /* that the sequence holds */
	uint64 checked_at[3]; /* the state of the tables when the bound was compared with them */
	bool must_jump;
	TimestampTz serving_since; /* the first maintenance after a start or a load, or 0 */

	/* The registry lock protects the rest, but the first two may be read without it. */
	uint32 list_version;	   /* see feed/feed_list.c */
	bool restoring;			   /* see feed/feed_guards.c */
	TimestampTz history_since; /* when a history worker became wanted, or 0 */
	bool began_unused;		   /* the last restore began with no entry, behind a closed gate; see feed/restored_feeds.c */
	bool removals_known;	   /* they have been counted since the last sweep of every feed */
	Removals removals;
	uint64 surveyed_state; /* of the tables at the last survey; see feed/feed_sweep.c */
	TimestampTz surveyed_at;
} FeedState;

/* A lasting fault is logged this often; stream_status always shows it. */
#define LOG_INTERVAL_MS 60000

#define MAX_ERROR_LENGTH 256
#define MAX_PUBLIC_ERROR_LENGTH 96

/*
 * The shared state of one database.  The registry lock protects every field
 * but those that FeedState names.  A backend may read "generation", "last_stream_id",
 * "direct_changes" and "requests_served" of its own slot without the lock.
 */
typedef struct DatabaseSlot
{
	Oid dbid;					/* InvalidOid if the slot is free */
	uint64 generation;			/* see xact/cache_generation.c; never used twice */
	int64 last_stream_id;		/* the last handed out */
	int64 unrecorded_stream_id; /* the same until the sequence has it, and then 0 */
	int direct_changes;			/* open transactions that change the tables by SQL */
	bool written;				/* the extension is in use, so stream_status lists it */

	QueueSide active;  /* committers add to this side only */
	QueueSide sending; /* the notifier frees this side once it has committed */
	uint64 batches;	   /* how often the notifier has taken the active side */

	Chain requests;				/* callers whose autonomous append no writer has taken */
	TimestampTz requests_since; /* when "requests" ceased to be empty */
	bool requests_served;		/* a writer is connected */
	DueTimes scheduled;

	WorkerState workers[NUM_WORKER_KINDS];
	TimestampTz retention_due; /* or NEVER */
	int64 awaited_stream;	   /* retention wants its catalog row; or ANY_STREAM_ID */
	int64 resume_requests_at;  /* where an interrupted retention worker was */
	TimestampTz resume_idle_at;
	TimestampTz last_retry_at; /* furthest that a failing stream was postponed */
	uint64 settings_version;   /* advanced by ALTER DATABASE or ROLE ... SET */

	bool wrote_behind_gate; /* see retention_gate_met_write(); needs no lock */
	FeedState feeds;

	/* For stream_status. */
	int64 ticks;
	int64 notifications_sent;
	int64 overflows;
	char last_error[MAX_ERROR_LENGTH];
	char last_error_in_public[MAX_PUBLIC_ERROR_LENGTH]; /* if not empty, for all but the database's owner */
	TimestampTz last_error_at;
	TimestampTz last_logged_at;
} DatabaseSlot;

/*
 * "lock", the registry lock, protects all of this, and the pools of notify/.
 * It is taken after commit, so its holders do little and never sleep.  The
 * only lock that is taken under it is ProcArrayLock.
 */
typedef struct Registry
{
	LWLock lock;
	Latch *launcher_latch;	 /* NULL unless a launcher runs */
	bool reread_databases;	 /* the launcher should read pg_database now */
	TimestampTz evicted_due; /* earliest work that was lost to eviction */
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
extern bool registry_bars_workers(Oid dbid);
extern void registry_set_held(Oid dbid);
extern void registry_ask_to_yield(WorkerState *state);
extern Latch *registry_rouse(WorkerState *state);

extern void registry_wake_launcher(void);
extern bool registry_report_error(Oid dbid, const char *message, const char *context, const char *in_public);

#endif /* STREAMS_REGISTRY_H */
