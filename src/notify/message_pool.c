/*
 * message_pool.c
 *	  Shared memory for the messages of stream_notify.
 *
 * A transaction's messages lie end to end in a chain of chunks.  The
 * transaction takes and fills the chain before commit, while it may still
 * fail.  All that remains after commit is to link the chain to the database's
 * queue.
 */
#include "postgres.h"

#include "lib/stringinfo.h"

#include "notify/message_pool.h"
#include "shmem/registry.h"

/*
 * These take 4 MB for all databases together.  A transaction takes at least
 * one chunk, so small chunks let more commits through while a notifier is held
 * up.
 */
#define NUM_CHUNKS 32768
#define CHUNK_BYTES 124

typedef struct Chunk
{
	int used;
	char bytes[CHUNK_BYTES];
} Chunk;

/*
 * The registry lock protects "free" and changes to the links.  A chunk belongs
 * to the transaction or the notifier whose chain it is in.
 */
typedef struct MessagePool
{
	Chain free;
	int links[NUM_CHUNKS];
	Chunk chunks[NUM_CHUNKS];
} MessagePool;

static MessagePool *pool = NULL;

Size
message_pool_shmem_size(void)
{
	return sizeof(MessagePool);
}

void
message_pool_shmem_attach(void *area, bool initialize)
{
	pool = area;
	if (initialize)
		pool->free = chain_of_all(pool->links, NUM_CHUNKS);
}

/*
 * One transaction gets half of the pool at most, so that it cannot shut all
 * others out.
 */
bool
message_pool_can_hold(Size bytes)
{
	return bytes <= (Size) NUM_CHUNKS / 2 * CHUNK_BYTES;
}

/* Append to the chunk *current, and go on to the next chunk when it is full. */
static void
write_bytes(int *current, const char *bytes, int size)
{
	while (size > 0)
	{
		Chunk *chunk = &pool->chunks[*current];
		int part = Min(size, CHUNK_BYTES - chunk->used);

		memcpy(chunk->bytes + chunk->used, bytes, part);
		chunk->used += part;
		bytes += part;
		size -= part;
		if (size > 0)
			*current = pool->links[*current];
	}
}

/*
 * Copy messages of "bytes" bytes in all into new chunks, or return false if
 * there is no room now.  The caller must later queue or release the chunks.
 * This takes the registry lock, but copies without it.
 */
bool
message_pool_store(const List *messages, Size bytes, Chain *chunks)
{
	int needed = (int) ((bytes + CHUNK_BYTES - 1) / CHUNK_BYTES);
	ListCell *cell;
	int current;

	Assert(chunks->length == 0 && message_pool_can_hold(bytes));

	registry_lock(LW_EXCLUSIVE);
	if (pool->free.length >= needed)
		*chunks = chain_cut(&pool->free, needed, pool->links);
	registry_unlock();
	if (chunks->length == 0)
		return false;

	chain_foreach(chunk, chunks, pool->links)
		pool->chunks[chunk].used = 0;

	current = chunks->first;
	foreach(cell, messages)
	{
		const Message *message = lfirst(cell);

		write_bytes(&current, message->bytes, message->size);
	}
	return true;
}

/* Return copies of the messages in a chain that the caller owns. */
List *
message_pool_load(const Chain *chunks)
{
	List *messages = NIL;
	StringInfoData all;

	if (chunks->length == 0)
		return NIL;

	initStringInfo(&all);
	chain_foreach(chunk, chunks, pool->links)
		appendBinaryStringInfo(&all, pool->chunks[chunk].bytes, pool->chunks[chunk].used);

	for (int offset = 0; offset < all.len;)
	{
		const char *channel = all.data + offset;
		Message *message = message_make(channel, channel + strlen(channel) + 1);

		messages = lappend(messages, message);
		offset += message->size;
	}
	return messages;
}

void
message_pool_move(Chain *to, Chain *from)
{
	AssertRegistryExclusive();
	chain_move(to, from, pool->links);
}

void
message_pool_release(Chain *chunks)
{
	AssertRegistryExclusive();
	chain_release(&pool->free, chunks, pool->links);
}
