/*
 * id_pool.h
 *	  Shared memory for wake-ups that found no room by name.
 */
#ifndef STREAMS_ID_POOL_H
#define STREAMS_ID_POOL_H

#include "nodes/pg_list.h"

#include "shmem/registry.h"

extern Size id_pool_shmem_size(void);
extern void id_pool_shmem_attach(void *area, bool initialize);

extern List *id_pool_load(const IdSet *set);

/* The caller of these holds the registry lock exclusively. */
extern bool id_pool_add(IdSet *active, int64 stream_id);
extern void id_pool_move(IdSet *sending, IdSet *active, int64 wanted);
extern void id_pool_release(IdSet *sending);

#endif /* STREAMS_ID_POOL_H */
