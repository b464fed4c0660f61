/*
 * tail_cache.h
 *	  Shared memory of where recently used streams end.
 */
#ifndef STREAMS_TAIL_CACHE_H
#define STREAMS_TAIL_CACHE_H

#include "stream/tail_history.h"

/*
 * The state of the tables that a hint describes.  It is compared with memcmp(),
 * so it must have no padding.
 */
typedef struct TailOrigin
{
	uint64 generation;	  /* from cache_generation() */
	uint64 catalog_stamp; /* from tables_stamp() */
	uint64 entries_stamp;
} TailOrigin;

/* What the cache knows of the last stream that had a name. */
typedef struct TailHint
{
	TailOrigin origin;

	/*
	 * Set if an append may go straight to seq + 1: the stream is committed
	 * and open, retention need not be told, and the transaction that wrote
	 * seq is not known to have aborted.
	 */
	bool appendable;
	bool settled;	/* of an appendable stream: no rollback can take back the entry at seq */
	bool dead_end;	/* many entries above seq were rolled back */
	int32 grace_ms; /* of an appendable stream; see late_commits.c */

	int64 stream_id;
	int64 seq; /* no higher one can ever commit */
	TailHistory history;
} TailHint;

extern Size tail_cache_shmem_size(void);
extern void tail_cache_shmem_attach(void *area, bool initialize);

extern bool hint_origin_holds(const TailOrigin *origin, const TailOrigin *current);
extern bool hint_origin_is_current(const TailOrigin *origin);

extern bool tail_cache_peek(const char *name, TailHint *hint);
extern bool tail_cache_peek_at_rest(const char *name, TailHint *hint);
extern bool tail_cache_take(const char *name, TailHint *hint);
extern void tail_cache_put(const char *name, const TailHint *hint);
extern void tail_cache_roll_back(const char *name, FullTransactionId writer, int64 first_seq, int64 last_seq);

#endif /* STREAMS_TAIL_CACHE_H */
