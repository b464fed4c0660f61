/*
 * queue.c
 *	  The shared queue between committing backends and notifiers.
 *
 * A database's queue has two sides.  Committers add to the active side, which
 * holds each stream once.  The notifier moves the active side to the sending
 * side, and frees that side only after its NOTIFY transactions have committed.
 * README.md argues why no wake-up is lost.
 *
 * The functions that add run after commit, so they cannot raise an error,
 * allocate or wait for room.  When the pool of names is used up, they keep
 * only the stream's id (id_pool.c).  When there is no room for the id either,
 * they widen the overflow range, all of whose streams will be announced.
 */
#include "postgres.h"

#include "notify/id_pool.h"
#include "notify/message_pool.h"
#include "notify/queue.h"

/*
 * Wake-ups by name for all databases together, at about 284 bytes each.  With
 * streams.tick at 1 ms, they run out only behind a stalled notifier, or when
 * one transaction writes to more streams than this.
 */
#define POOL_SIZE (4096 + RESERVE)
#define NUM_BUCKETS 4096

/*
 * The last RESERVE entries are only for backends that have added fewer than
 * FEW_WAKEUPS to the batch.  Their streams therefore do not queue behind the
 * ids of a commit to very many streams.
 */
#define RESERVE 1024
#define FEW_WAKEUPS 64

typedef struct WakeupEntry
{
	Wakeup wakeup;
	Oid dbid;
	int bucket;
	int bucket_next;
} WakeupEntry;

/*
 * The registry lock protects all of this.  Only the entries on an active side
 * are in the hash buckets.
 */
typedef struct WakeupPool
{
	Chain free;
	int promised; /* free entries that queue_reserve() has set aside */
	int buckets[NUM_BUCKETS];
	int links[POOL_SIZE];
	WakeupEntry elements[POOL_SIZE];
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
 * Release the registry lock after an addition, and wake the notifier, or the
 * launcher if there is no notifier.  A busy notifier looks at the queue again
 * by itself, so under load this makes no system call.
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

/* Return the stream's wake-up on this database's active side, or NULL. */
static Wakeup *
find_wakeup(int bucket, const char *name)
{
	AssertRegistryLocked();
	for (int i = pool->buckets[bucket]; i != NO_INDEX; i = pool->elements[i].bucket_next)
		if (pool->elements[i].dbid == MyDatabaseId && strcmp(pool->elements[i].wakeup.name, name) == 0)
			return &pool->elements[i].wakeup;
	return NULL;
}

/* Add a wake-up to the active side.  The pool must have a free entry. */
static void
insert_wakeup(DatabaseSlot *slot, int bucket, const char *name, int64 stream_id, int64 aborted_seq)
{
	Chain one = chain_cut(&pool->free, 1, pool->links);
	WakeupEntry *element = &pool->elements[one.first];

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

/*
 * May this backend take another entry of the pool?  If so, count the entry
 * against its FEW_WAKEUPS.  The caller holds the registry lock exclusively.
 */
static bool
take_room_by_name(const DatabaseSlot *slot)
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

/*
 * Queue a stream that found no room by name.  The caller holds the registry
 * lock exclusively.
 */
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
 * Before commit, set room aside for wake-ups by name, and return for how many.
 * Whether the transaction commits or aborts, it must then give
 * queue_add_wakeups() exactly so many that are "reserved".
 */
int
queue_reserve(const DatabaseSlot *slot, int wanted)
{
	int granted = 0;

	registry_lock(LW_EXCLUSIVE);
	for (; granted < wanted && take_room_by_name(slot); granted++)
		pool->promised++;
	registry_unlock();
	return granted;
}

/*
 * Queue one wake-up.  The caller holds the registry lock exclusively.
 *
 * If the name is queued already, a commit outweighs a rollback, and of two
 * rollbacks the lower seq counts.  If the name now belongs to another stream,
 * the seqs cannot be compared, so the name is announced unconditionally.
 */
static void
add_wakeup(DatabaseSlot *slot, const NewWakeup *wakeup)
{
	int bucket = (int) (wakeup->hash % NUM_BUCKETS);
	Wakeup *queued = find_wakeup(bucket, wakeup->name);

	StaticAssertStmt(COMMITTED == 0, "a commit must be lower than any aborted seq");

	if (wakeup->reserved)
		pool->promised--;
	Assert(pool->promised >= 0 && pool->promised <= pool->free.length);
	if (queued != NULL)
		queued->aborted_seq = queued->stream_id == wakeup->stream_id ? Min(queued->aborted_seq, wakeup->aborted_seq) : COMMITTED;
	else if (wakeup->reserved || take_room_by_name(slot))
		insert_wakeup(slot, bucket, wakeup->name, wakeup->stream_id, wakeup->aborted_seq);
	else
	{
		/* An id may lead to no name, which the listeners of a feed would need. */
		add_by_id(slot, wakeup->stream_id);
		slot->active.all_prefixes |= wakeup->linked;
	}
}

/* Have streams announced.  This takes the registry lock, and cannot fail. */
void
queue_add_wakeups(DatabaseSlot *slot, const NewWakeup *wakeups, int count)
{
	registry_lock(LW_EXCLUSIVE);
	for (int i = 0; i < count; i++)
		add_wakeup(slot, &wakeups[i]);
	unlock_and_wake(slot);
}

/*
 * Have an empty payload sent on the shared channel, which tells the listeners of
 * feeds to read every prefix.  This takes the registry lock, and cannot fail.
 */
void
queue_add_all_prefixes(DatabaseSlot *slot)
{
	registry_lock(LW_EXCLUSIVE);
	slot->active.all_prefixes = true;
	unlock_and_wake(slot);
}

/*
 * Queue the chunks that message_pool_store() filled before commit.  This takes
 * the registry lock, and cannot fail.
 */
void
queue_add_messages(DatabaseSlot *slot, Chain *chunks, int count)
{
	registry_lock(LW_EXCLUSIVE);
	message_pool_move(&slot->active.chunks, chunks);
	slot->active.messages += count;
	unlock_and_wake(slot);
}

/* Count, for stream_status, a transaction that fell back to plain NOTIFY. */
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
 * Add the active side to the sending side, but only as many ids as one tick
 * looks up.  The caller holds the registry lock exclusively.
 *
 * An overflow range that is partly sent is finished before the next is begun.
 * If the two were merged, the notifier could start from the low end forever,
 * and never reach the high end.
 */
static void
move_to_sending(DatabaseSlot *slot)
{
	QueueSide *active = &slot->active;
	QueueSide *sending = &slot->sending;

	AssertRegistryExclusive();
	chain_foreach(element, &active->wakeups, pool->links)
		remove_from_bucket(element);
	chain_move(&sending->wakeups, &active->wakeups, pool->links);
	slot->batches++;
	id_pool_move(&sending->ids, &active->ids, MAX_LOOKUPS_PER_TICK);

	message_pool_move(&sending->chunks, &active->chunks);
	sending->messages += active->messages;
	active->messages = 0;
	sending->all_prefixes |= active->all_prefixes;
	active->all_prefixes = false;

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

/* Free the names and messages of the sending side, but not its ids. */
static void
free_sending(DatabaseSlot *slot)
{
	AssertRegistryExclusive();
	chain_release(&pool->free, &slot->sending.wakeups, pool->links);
	message_pool_release(&slot->sending.chunks);
	slot->sending.messages = 0;
	slot->sending.all_prefixes = false;
}

/*
 * Fill the notifier's next batch, which includes whatever a failed notifier
 * left unsent.  Return false if there is nothing to send; the next addition
 * then sets the notifier's latch.
 */
bool
queue_take(DatabaseSlot *slot, NotifyBatch *batch)
{
	QueueSide taken;

	registry_lock(LW_EXCLUSIVE);
	move_to_sending(slot);
	taken = slot->sending;
	slot->workers[WORKER_NOTIFIER].idle = taken.since == 0;
	registry_unlock();

	/*
	 * Only the notifier changes the sending side, so reading it takes no lock.
	 */
	*batch = (NotifyBatch){
		.messages = message_pool_load(&taken.chunks),
		.ids = id_pool_load(&taken.ids),
		.overflow = taken.overflow,
		.all_prefixes = taken.all_prefixes,
	};
	chain_foreach(element, &taken.wakeups, pool->links)
		batch->wakeups = lappend(batch->wakeups, &pool->elements[element].wakeup);
	return taken.since != 0;
}

/*
 * Free a batch that has been sent, and count its transactions and
 * notifications.  The part "unsent" of the overflow range stays queued, and so
 * do the ids unless "ids_sent".
 */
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

/*
 * Return when the oldest pending item was added, or 0.  The caller holds the
 * registry lock, or passes a copy of the slot.
 */
TimestampTz
queue_pending_since(const DatabaseSlot *slot)
{
	return slot->sending.since != 0 ? slot->sending.since : slot->active.since;
}

static int64
side_count(const QueueSide *side)
{
	return side->wakeups.length + side->ids.count + side->messages + (side->overflow.low != 0 ? 1 : 0) + (side->all_prefixes ? 1 : 0);
}

/* Count the pending items.  The lock is as for queue_pending_since(). */
int64
queue_pending_count(const DatabaseSlot *slot)
{
	return side_count(&slot->active) + side_count(&slot->sending);
}

/*
 * Drop the queue of a slot that is being freed.  The caller holds the registry
 * lock exclusively.
 */
void
queue_discard(DatabaseSlot *slot)
{
	move_to_sending(slot);
	free_sending(slot);
	id_pool_move(&slot->sending.ids, &slot->active.ids, PG_INT64_MAX);
	id_pool_release(&slot->sending.ids);
}
