/*
 * ready_cache.c
 *	  Shared memory of the streams that are known to be in a group's ready
 *	  queue.
 *
 * A hit spares an append the search of the queue's index.  Without this cache,
 * an element of stream_append_many under a group with a backlog takes 66% more
 * instructions.
 *
 * Whoever deletes an item clears its cell, and only then looks for entries, so
 * it sees those of any writer that hit.  A writer that misses puts a ticket in
 * the cell before it looks at the table, and can fill the cell only while that
 * ticket is there.  So no deletion comes in between.
 */
#include "postgres.h"

#include "common/hashfn.h"
#include "port/atomics.h"

#include "base/common.h"
#include "group/ready_cache.h"

/* 256 kB.  Streams that share a cell take turns. */
#define NUM_CELLS 32768

/* A cell has 0, a ticket, which is even, or a fingerprint, which is odd. */
static pg_atomic_uint64 *cells = NULL;

Size
ready_cache_shmem_size(void)
{
	return NUM_CELLS * sizeof(pg_atomic_uint64);
}

void
ready_cache_shmem_attach(void *area, bool initialize)
{
	cells = area;
	for (int i = 0; initialize && i < NUM_CELLS; i++)
		pg_atomic_init_u64(&cells[i], 0);
}

/* A group's id is random, and neighbouring streams never share a cell. */
static pg_atomic_uint64 *
cell_of(int64 group_id, int64 stream_id)
{
	return &cells[((uint64) group_id + (uint64) stream_id) % NUM_CELLS];
}

/* The key's cache generation also tells databases apart. */
static uint64
fingerprint(const ReadyKey *key)
{
	return hash_bytes_extended((const unsigned char *) key, sizeof(ReadyKey), 0) | 1;
}

/*
 * Is the stream known to have a committed item?  Comes after the entry is
 * inserted.  On a miss, *ticket is for ready_cache_add().
 */
bool
ready_cache_has(const ReadyKey *key, uint64 *ticket)
{
	pg_atomic_uint64 *cell = cell_of(key->group_id, key->stream_id);

	pg_memory_barrier();
	if (pg_atomic_read_u64(cell) == fingerprint(key))
		return true;

	/* A backend has one ticket out at a time. */
	*ticket = ((uint64) compat_proc_number() + 1) * 2;
	(void) pg_atomic_exchange_u64(cell, *ticket);
	return false;
}

/*
 * Notes that the stream has a committed item, unless one was deleted since the
 * ticket was drawn.
 */
void
ready_cache_add(const ReadyKey *key, uint64 ticket)
{
	if (key->generation != 0 && key->stamp != 0)
		(void) pg_atomic_compare_exchange_u64(cell_of(key->group_id, key->stream_id), &ticket, fingerprint(key));
}

/* Comes after an item of the stream has been deleted. */
void
ready_cache_forget(int64 group_id, int64 stream_id)
{
	(void) pg_atomic_exchange_u64(cell_of(group_id, stream_id), 0);
}
