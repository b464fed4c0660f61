/*
 * ready_cache.h
 *	  Shared memory of the streams that are known to be in a group's ready
 *	  queue.
 */
#ifndef STREAMS_READY_CACHE_H
#define STREAMS_READY_CACHE_H

/*
 * A stream in a group.  Nothing is cached while the generation or the stamp is
 * 0.  It has no padding, and is hashed.
 */
typedef struct ReadyKey
{
	int64 group_id;
	int64 stream_id;
	uint64 generation;
	uint64 stamp;
} ReadyKey;

extern Size ready_cache_shmem_size(void);
extern void ready_cache_shmem_attach(void *area, bool initialize);

extern bool ready_cache_has(const ReadyKey *key, uint64 *ticket);
extern void ready_cache_add(const ReadyKey *key, uint64 ticket);
extern void ready_cache_forget(int64 group_id, int64 stream_id);

#endif /* STREAMS_READY_CACHE_H */
