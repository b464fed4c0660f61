/*
 * queue.c
 *	  The shared queue between committing backends and notifiers.
 *
 * A database's queue has two sides.  Committers add to the active side, where
 * wake-ups form a set: a stream is in it once.  The notifier moves all that to
 * the sending side, and frees it only after its NOTIFY transaction committed.
 * So a notifier that fails or is terminated leaves the batch to the next, and
 * a commit that arrives during the sending is never merged with a wake-up that
 * has gone out too early for it.
 *
 * The adding functions run after commit.  They cannot raise, allocate or wait
 * for room.  When the pool is used up, they keep just the stream's id, and the
 * notifier works those off over several ticks.  When there is no room for that
 * either, they widen a range of ids, and it announces every stream in it.
 */
#include "postgres.h"

#include "base/names.h"
#include "notify/id_pool.h"
#include "notify/message_pool.h"
#include "notify/queue.h"

/*
 * Wake-ups of all databases together, at 284 bytes each.  With a 1 ms tick it
 * takes a stalled notifier, or one transaction on more streams, to run out.
 */
#define POOL_SIZE (4096 + RESERVE)
#define NUM_BUCKETS 4096

/*
 * The last are only for backends that have added few to the batch.  So their
 * streams do not queue behind the ids of a commit to very many.
 */
#define RESERVE 1024
#define FEW_WAKEUPS 64

typedef struct Element
{
	Wakeup wakeup;
	Oid dbid;
	int bucket;
	int bucket_next;
} Element;

/* Under the registry lock.  The buckets hold the active sides only. */
typedef struct WakeupPool
{
	Chain free;
	int promised; /* of the free ones, by queue_reserve() */
	int buckets[NUM_BUCKETS];
	int links[POOL_SIZE];
	Element elements[POOL_SIZE];
} WakeupPool;

static WakeupPool *pool = NULL;

Size
queue_shmem_size(void)
{
	return sizeof(WakeupPool);
}

void
queue_shmem_attach(void *area, bool initialize)
{
	pool = area;
	if (!initialize)
		return;

	pool->free = chain_of_all(pool->links, POOL_SIZE);
	for (int i = 0; i < NUM_BUCKETS; i++)
		pool->buckets[i] = NO_INDEX;
}

/*
 * Releases the lock after an addition, and wakes who must act on it.  A busy
 * notifier looks again by itself, so under load this makes no system call.
 */
static void
unlock_and_wake(DatabaseSlot *slot)
{
	Latch *latch = NULL;

	AssertRegistryExclusive();
	if (slot->active.since == 0)
	{
		slot->active.since = GetCurrentTimestamp();
		latch = registry_rouse(&slot->workers[WORKER_NOTIFIER]);
	}
	registry_unlock();

	if (latch != NULL)
		SetLatch(latch);
}

static Wakeup *
find_wakeup(int bucket, const char *name)
{
	for (int i = pool->buckets[bucket]; i != NO_INDEX; i = pool->elements[i].bucket_next)
		if (pool->elements[i].dbid == MyDatabaseId && strcmp(pool->elements[i].wakeup.name, name) == 0)
			return &pool->elements[i].wakeup;
	return NULL;
}

static void
insert_wakeup(DatabaseSlot *slot, int bucket, const char *name, int64 stream_id, int64 aborted_seq)
{
	Chain one = chain_cut(&pool->free, 1, pool->links);
	Element *element = &pool->elements[one.first];

	AssertRegistryExclusive();
	element->wakeup.stream_id = stream_id;
	element->wakeup.aborted_seq = aborted_seq;
	strlcpy(element->wakeup.name, name, sizeof(element->wakeup.name));
	element->dbid = MyDatabaseId;
	element->bucket = bucket;
	element->bucket_next = pool->buckets[bucket];
	pool->buckets[bucket] = one.first;
	chain_move(&slot->active.wakeups, &one, pool->links);
}

/* Has the pool room for another wake-up of this backend?  If so, counts it as added. */
static bool
has_room_by_name(const DatabaseSlot *slot)
{
	static uint64 batch = 0;
	static int added = 0;

	if (batch != slot->batches)
	{
		batch = slot->batches;
		added = 0;
	}
	if (pool->free.length - pool->promised <= (added < FEW_WAKEUPS ? 0 : RESERVE))
		return false;
	added++;
	return true;
}

static void
add_by_id(DatabaseSlot *slot, int64 stream_id)
{
	IdRange *range = &slot->active.overflow;

	if (slot->active.ids.count == 0 && range->low == 0)
		slot->overflows++;
	if (id_pool_add(&slot->active.ids, stream_id))
		return;

	range->low = range->low == 0 ? stream_id : Min(range->low, stream_id);
	range->high = Max(range->high, stream_id);
}

/*
 * Before commit: sets room aside for wake-ups by name, and returns for how many.
 * Whether the transaction commits or aborts, it must call queue_add_wakeup()
 * with "reserved" exactly that often.
 */
int
queue_reserve(const DatabaseSlot *slot, int wanted)
{
	int granted = 0;

	registry_lock(LW_EXCLUSIVE);
	for (; granted < wanted && has_room_by_name(slot); granted++)
		pool->promised++;
	registry_unlock();
	return granted;
}

void
queue_add_wakeup(DatabaseSlot *slot, const char *name, int64 stream_id, int64 aborted_seq, bool reserved)
{
	int bucket = (int) ((hash_name(name) + MyDatabaseId) % NUM_BUCKETS);
	Wakeup *queued;

	StaticAssertStmt(COMMITTED == 0, "a commit must be lower than any aborted seq");

	registry_lock(LW_EXCLUSIVE);
	if (reserved)
		pool->promised--;
	Assert(pool->promised >= 0 && pool->promised <= pool->free.length);
	queued = find_wakeup(bucket, name);
	if (queued != NULL)
		queued->aborted_seq = queued->stream_id == stream_id ? Min(queued->aborted_seq, aborted_seq) : COMMITTED;
	else if (reserved || has_room_by_name(slot))
		insert_wakeup(slot, bucket, name, stream_id, aborted_seq);
	else
		add_by_id(slot, stream_id);
	unlock_and_wake(slot);
}

/* Takes over the chunks, which message_pool_store() filled before commit. */
void
queue_add_messages(DatabaseSlot *slot, Chain *chunks, int count)
{
	registry_lock(LW_EXCLUSIVE);
	message_pool_move(&slot->active.chunks, chunks);
	slot->active.messages += count;
	unlock_and_wake(slot);
}

void
queue_count_overflow(DatabaseSlot *slot)
{
	registry_lock(LW_EXCLUSIVE);
	slot->overflows++;
	registry_unlock();
}

static void
remove_from_bucket(int element)
{
	int *link = &pool->buckets[pool->elements[element].bucket];

	while (*link != element)
		link = &pool->elements[*link].bucket_next;
	*link = pool->elements[element].bucket_next;
}

/*
 * A range that is partly sent is finished before the next is begun.  Merging
 * them could start from the low end forever, and never reach the high one.
 */
static void
move_to_sending(DatabaseSlot *slot)
{
	Backlog *active = &slot->active;
	Backlog *sending = &slot->sending;

	AssertRegistryExclusive();
	chain_foreach(element, &active->wakeups, pool->links)
		remove_from_bucket(element);
	chain_move(&sending->wakeups, &active->wakeups, pool->links);
	slot->batches++;
	id_pool_move(&sending->ids, &active->ids, MAX_LOOKUPS_PER_TICK);

	message_pool_move(&sending->chunks, &active->chunks);
	sending->messages += active->messages;
	active->messages = 0;

	if (sending->since == 0)
		sending->since = active->since;
	if (sending->overflow.low == 0)
	{
		sending->overflow = active->overflow;
		active->overflow = (IdRange){0};
	}
	if (active->ids.count == 0 && active->overflow.low == 0)
		active->since = 0;
}

static void
free_sending(DatabaseSlot *slot)
{
	AssertRegistryExclusive();
	chain_release(&pool->free, &slot->sending.wakeups, pool->links);
	message_pool_release(&slot->sending.chunks);
	slot->sending.messages = 0;
}

/* If there is nothing to send, the next addition sets the notifier's latch. */
bool
queue_take(DatabaseSlot *slot, Batch *batch)
{
	Backlog taken;

	registry_lock(LW_EXCLUSIVE);
	move_to_sending(slot);
	taken = slot->sending;
	slot->workers[WORKER_NOTIFIER].idle = taken.since == 0;
	registry_unlock();

	*batch = (Batch){
		.messages = message_pool_load(&taken.chunks),
		.ids = id_pool_load(&taken.ids),
		.overflow = taken.overflow,
	};
	chain_foreach(element, &taken.wakeups, pool->links)
		batch->wakeups = lappend(batch->wakeups, &pool->elements[element].wakeup);
	return taken.since != 0;
}

/* The batch is sent, but for this part of its overflow range, and perhaps its ids. */
void
queue_finish(DatabaseSlot *slot, bool ids_sent, IdRange unsent, int64 ticks, int64 notifications)
{
	registry_lock(LW_EXCLUSIVE);
	free_sending(slot);
	if (ids_sent)
		id_pool_release(&slot->sending.ids);
	slot->sending.overflow = unsent;
	if (slot->sending.ids.count == 0 && unsent.low == 0)
		slot->sending.since = 0;
	slot->ticks += ticks;
	slot->notifications_sent += notifications;
	slot->workers[WORKER_NOTIFIER].failures = 0;
	registry_unlock();
}

/* When the oldest that is pending was added, or 0. */
TimestampTz
queue_pending_since(const DatabaseSlot *slot)
{
	return slot->sending.since != 0 ? slot->sending.since : slot->active.since;
}

static int64
backlog_count(const Backlog *backlog)
{
	return backlog->wakeups.length + backlog->ids.count + backlog->messages + (backlog->overflow.low != 0 ? 1 : 0);
}

int64
queue_pending_count(const DatabaseSlot *slot)
{
	return backlog_count(&slot->active) + backlog_count(&slot->sending);
}

/* Gives back what a slot that is being freed holds of the pools. */
void
queue_discard(DatabaseSlot *slot)
{
	move_to_sending(slot);
	free_sending(slot);
	id_pool_move(&slot->sending.ids, &slot->active.ids, PG_INT64_MAX);
	id_pool_release(&slot->sending.ids);
}
