/*
 * id_pool.c
 *	  Shared memory for wake-ups that found no room by name.
 *
 * A set of stream ids is a chain of blocks, each a bitmap of neighbouring ids,
 * which are found through a hash table.  The notifier looks the names up.
 *
 * The pool prevents a cliff.  Without it, only the overflow range is left, and
 * a commit to 10,000 of 150,000 streams announces 92,628 names instead of
 * 10,000.  That cost grows with the streams that nobody wrote to.
 */
#include "postgres.h"

#include "common/hashfn.h"
#include "port/pg_bitutils.h"

#include "notify/id_pool.h"

/*
 * These take 2 MB for all databases together, and hold any 65,536 streams, or
 * 4 million with consecutive ids.
 */
#define NUM_BLOCKS 65536
#define IDS_PER_BLOCK 64

typedef struct IdBlock
{
	int64 first_id;
	uint64 members; /* bit n stands for first_id + n */
	Oid dbid;
	int bucket_next;
} IdBlock;

/*
 * The registry lock protects all of this.  Only the blocks on an active side
 * are in the hash buckets.
 */
typedef struct IdPool
{
	Chain free;
	int buckets[NUM_BLOCKS];
	int links[NUM_BLOCKS];
	IdBlock blocks[NUM_BLOCKS];
} IdPool;

static IdPool *pool = NULL;

Size
id_pool_shmem_size(void)
{
	return sizeof(IdPool);
}

void
id_pool_shmem_attach(void *area, bool initialize)
{
	pool = area;
	if (!initialize)
		return;

	pool->free = chain_of_all(pool->links, NUM_BLOCKS);
	for (int i = 0; i < NUM_BLOCKS; i++)
		pool->buckets[i] = NO_INDEX;
}

/*
 * Return the link that leads to a block, or else the last link of the block's
 * bucket.
 */
static int *
find_link(Oid dbid, int64 first_id)
{
	int *link = &pool->buckets[hash_combine(murmurhash32((uint32) (first_id / IDS_PER_BLOCK)), dbid) % NUM_BLOCKS];

	AssertRegistryExclusive();
	while (*link != NO_INDEX && (pool->blocks[*link].dbid != dbid || pool->blocks[*link].first_id != first_id))
		link = &pool->blocks[*link].bucket_next;
	return link;
}

/* Add an id to the active side.  Return false if there is no room. */
bool
id_pool_add(IdSet *active, int64 stream_id)
{
	int offset = (int) ((uint64) stream_id % IDS_PER_BLOCK);
	int *link = find_link(MyDatabaseId, stream_id - offset);
	uint64 bit = UINT64CONST(1) << offset;

	if (*link == NO_INDEX)
	{
		Chain one;

		if (pool->free.length == 0)
			return false;
		one = chain_cut(&pool->free, 1, pool->links);
		pool->blocks[one.first] = (IdBlock){stream_id - offset, 0, MyDatabaseId, NO_INDEX};
		*link = one.first;
		chain_move(&active->blocks, &one, pool->links);
	}

	if ((pool->blocks[*link].members & bit) == 0)
		active->count++;
	pool->blocks[*link].members |= bit;
	return true;
}

/* Move the oldest blocks, until the sending side has about "wanted" ids. */
void
id_pool_move(IdSet *sending, IdSet *active, int64 wanted)
{
	while (sending->count < wanted && active->blocks.length > 0)
	{
		Chain one = chain_cut(&active->blocks, 1, pool->links);
		const IdBlock *block = &pool->blocks[one.first];

		*find_link(block->dbid, block->first_id) = block->bucket_next;
		active->count -= pg_popcount64(block->members);
		sending->count += pg_popcount64(block->members);
		chain_move(&sending->blocks, &one, pool->links);
	}
}

/* Empty a sending side. */
void
id_pool_release(IdSet *sending)
{
	AssertRegistryExclusive();
	chain_release(&pool->free, &sending->blocks, pool->links);
	sending->count = 0;
}

/* Add an id to a list of IdRange, by extending the last range if possible. */
static List *
add_to_runs(List *runs, int64 id)
{
	IdRange *run = runs != NIL ? llast(runs) : NULL;

	if (run == NULL || run->high + 1 != id)
	{
		run = palloc(sizeof(IdRange));
		run->low = id;
		runs = lappend(runs, run);
	}
	run->high = id;
	return runs;
}

/*
 * Return the ids of a sending side as a list of IdRange.  Its notifier needs
 * no lock for that.
 */
List *
id_pool_load(const IdSet *set)
{
	List *runs = NIL;

	chain_foreach(index, &set->blocks, pool->links)
		for (uint64 left = pool->blocks[index].members; left != 0; left &= left - 1)
			runs = add_to_runs(runs, pool->blocks[index].first_id + pg_rightmost_one_pos64(left));
	return runs;
}
