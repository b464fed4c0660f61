/*
 * segment.h
 *	  The extension's shared memory and lock tranches.
 */
#ifndef STREAMS_SEGMENT_H
#define STREAMS_SEGMENT_H

#include "storage/lwlock.h"

typedef enum Tranche
{
	TRANCHE_REGISTRY,
	TRANCHE_WAITERS,
	TRANCHE_TAIL_CACHE,
	TRANCHE_GROUPS,
	NUM_TRANCHES
} Tranche;

/* Links between elements are indexes, and this one stands for none. */
#define NO_INDEX (-1)

extern void shmem_add_part(Size (*size)(void), void (*attach)(void *area, bool initialize));
extern bool shmem_is_preloaded(void);
extern void shmem_init_lock(LWLock *lock, Tranche tranche);

#endif /* STREAMS_SEGMENT_H */
