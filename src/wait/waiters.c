/*
 * waiters.c
 *	  Backends that wait for streams, and how the end of a transaction wakes
 *	  them.
 *
 * A waiter registers a watch per stream, and only then takes a snapshot.  A
 * committer leaves the proc array, and only then looks for watches.  So either
 * the snapshot shows the commit, or the committer fires the watch.
 *
 * A waiter that finds no room for its watches reads the key log instead, a ring
 * to which committers then add their keys.  Every commit in the database wakes
 * such a waiter, but it sleeps through most of that, and picks out its own keys
 * without touching a table.  The log prevents a cliff: beside 200 commits to
 * another stream, a waiter for 1,000 streams reads 6,200 buffers with it, and
 * 696,000 without.
 */
#include "postgres.h"

#include "storage/shmem.h"

#include "base/common.h"
#include "base/names.h"
#include "shmem/chain.h"
#include "shmem/segment.h"
#include "wait/waiters.h"

/* Keys that all waiters together can watch one by one, at 36 bytes each. */
#define NUM_WATCHES 65536
#define NUM_BUCKETS 32768

/*
 * Room is reserved for this many watches per backend, so that a wait for one
 * stream or prefix never needs the log.
 */
#define FEW_WATCHES 3

/*
 * Watches linked or unlinked per acquisition of the lock.  More would keep
 * committers waiting.
 */
#define WATCHES_PER_LOCK 256

/*
 * Keys in the log, at 8 bytes each.  A waiter that falls further behind reads
 * all of its streams.
 */
#define LOG_SIZE 16384

/*
 * The readers of the log share 500 needless wake-ups a second, or get 10 each.
 * A longer pause saves CPU, and makes them later.
 */
#define PAUSE_PER_LOG_READER_MS 2
#define MAX_PAUSE_MS 100

/* One waiter's interest in one stream or checkpoint. */
typedef struct Watch
{
	uint64 key;
	pg_atomic_uint64 wanted; /* the seq of the open entry that it waits for, or a WANT_ value */
	int waiter;				 /* its proc number */
	int previous;			 /* in the bucket */
	int next;
	volatile bool fired;
	volatile bool woken; /* some watch has fired; in a backend's own watch only */
} Watch;

/*
 * The lock covers everything, and no other is taken under it.  A committer may
 * test a bucket for emptiness without it, and "wanted", "fired" and "woken" need
 * only barriers.  The last MaxBackends watches are not pooled: each backend has
 * one, which it uses for its whole database.
 */
typedef struct WaiterTable
{
	LWLock lock;
	Chain free;
	int log_readers;
	uint64 log_end; /* keys ever logged */
	uint64 log[LOG_SIZE];
	int links[NUM_WATCHES]; /* of the free chain, and of each waiter's */
	int buckets[NUM_BUCKETS];
	Watch watches[FLEXIBLE_ARRAY_MEMBER];
} WaiterTable;

typedef struct NumberedKey
{
	uint64 key;
	int number;
} NumberedKey;

static WaiterTable *table = NULL;

/*
 * This backend's wait.  "places" is set if it has watches, and "sorted" if it
 * reads the log.
 */
static struct
{
	int count;
	Chain chain;
	int *places; /* in table->watches, by number */
	NumberedKey *sorted;
	uint64 log_position;
	bool log_moved; /* the last waiters_take_changes() found keys */
} mine;

/*
 * A woken process often takes over our CPU.  So latches are set after the lock
 * is released, and once all of a transaction's watches have fired.
 */
static Latch *latches[64];
static int num_latches = 0;

Size
waiters_shmem_size(void)
{
	return add_size(offsetof(WaiterTable, watches), mul_size(NUM_WATCHES + MaxBackends, sizeof(Watch)));
}

void
waiters_shmem_attach(void *area, bool initialize)
{
	table = area;
	if (!initialize)
		return;

	shmem_init_lock(&table->lock, TRANCHE_WAITERS);
	table->free = chain_of_all(table->links, NUM_WATCHES);
	for (int i = 0; i < NUM_BUCKETS; i++)
		table->buckets[i] = NO_INDEX;
	for (int i = 0; i < NUM_WATCHES + MaxBackends; i++)
		pg_atomic_init_u64(&table->watches[i].wanted, WANT_ANYTHING);
}

/*
 * Returns the key of a stream's entries or, with a consumer, of one checkpoint.
 * A clash only causes a needless wake-up.
 */
uint64
waiters_key(const char *stream, const char *consumer)
{
	uint64 key = hash_name(stream) + MyDatabaseId;

	return consumer == NULL ? key : hash_combine64(key, hash_name(consumer));
}

/* Returns the key that the readers of the log watch. */
static uint64
database_key(void)
{
	return MyDatabaseId;
}

/* Returns the index of this backend's own watch. */
static int
own_place(void)
{
	return NUM_WATCHES + compat_proc_number();
}

/* Links a watch into its bucket.  The caller holds the lock exclusively. */
static void
add_watch(int place, uint64 key)
{
	int *bucket = &table->buckets[key % NUM_BUCKETS];
	Watch *watch = &table->watches[place];

	Assert(LWLockHeldByMeInMode(&table->lock, LW_EXCLUSIVE));
	watch->key = key;
	pg_atomic_write_u64(&watch->wanted, WANT_ANYTHING);
	watch->waiter = compat_proc_number();
	watch->previous = NO_INDEX;
	watch->next = *bucket;
	watch->fired = false;
	if (*bucket != NO_INDEX)
		table->watches[*bucket].previous = place;
	*bucket = place;
}

/* Unlinks a watch from its bucket.  The caller holds the lock exclusively. */
static void
remove_watch(int place)
{
	const Watch *watch = &table->watches[place];

	Assert(LWLockHeldByMeInMode(&table->lock, LW_EXCLUSIVE));
	if (watch->previous == NO_INDEX)
		table->buckets[watch->key % NUM_BUCKETS] = watch->next;
	else
		table->watches[watch->previous].next = watch->next;
	if (watch->next != NO_INDEX)
		table->watches[watch->next].previous = watch->previous;
}

/*
 * Adds watches for the next few keys.  Returns false, and adds none, if there
 * is no room for all that remain.
 */
static bool
add_watches(const uint64 *keys)
{
	int reserve = mine.count <= FEW_WATCHES ? 0 : Min(MaxBackends * FEW_WATCHES, NUM_WATCHES / 2);
	int number = mine.chain.length;
	bool room;

	LWLockAcquire(&table->lock, LW_EXCLUSIVE);
	room = mine.count - number <= table->free.length - reserve;
	if (room)
	{
		Chain added = chain_cut(&table->free, Min(mine.count - number, WATCHES_PER_LOCK), table->links);

		chain_foreach(place, &added, table->links)
		{
			mine.places[number] = place;
			add_watch(place, keys[number++]);
		}
		chain_move(&mine.chain, &added, table->links);
	}
	LWLockRelease(&table->lock);
	return room;
}

/* Returns all of this backend's pooled watches. */
static void
remove_watches(void)
{
	while (mine.chain.length > 0)
	{
		Chain removed;

		LWLockAcquire(&table->lock, LW_EXCLUSIVE);
		removed = chain_cut(&mine.chain, Min(mine.chain.length, WATCHES_PER_LOCK), table->links);
		chain_foreach(place, &removed, table->links)
			remove_watch(place);
		chain_release(&table->free, &removed, table->links);
		LWLockRelease(&table->lock);
	}
	mine.places = NULL;
}

static int
compare_keys(const void *left, const void *right, void *arg)
{
	uint64 a = ((const NumberedKey *) left)->key;
	uint64 b = ((const NumberedKey *) right)->key;

	return (a > b) - (a < b);
}

/* Makes this backend a reader of the log, from its current end. */
static void
follow_log(const uint64 *keys)
{
	NumberedKey *sorted = palloc_extended(mine.count * sizeof(NumberedKey), MCXT_ALLOC_HUGE);

	for (int i = 0; i < mine.count; i++)
		sorted[i] = (NumberedKey){keys[i], i};
	qsort_interruptible(sorted, mine.count, sizeof(NumberedKey), compare_keys, NULL);

	LWLockAcquire(&table->lock, LW_EXCLUSIVE);
	add_watch(own_place(), database_key());
	table->log_readers++;
	mine.log_position = table->log_end;
	mine.sorted = sorted;
	LWLockRelease(&table->lock);
}

/*
 * Starts to watch these keys.  The caller must call waiters_unregister(), also
 * after an error, before the current memory context is freed.
 */
void
waiters_register(const uint64 *keys, int count)
{
	bool room = count <= NUM_WATCHES;

	Assert(mine.chain.length == 0 && mine.sorted == NULL);
	mine.count = count;
	mine.places = room ? palloc(count * sizeof(int)) : NULL;
	while (room && mine.chain.length < count)
		room = add_watches(keys);
	if (room)
		return;
	remove_watches();
	follow_log(keys);
}

/* Ends this backend's wait, if it has one.  Cannot fail. */
void
waiters_unregister(void)
{
	remove_watches();
	if (mine.sorted == NULL)
		return;

	LWLockAcquire(&table->lock, LW_EXCLUSIVE);
	remove_watch(own_place());
	table->log_readers--;
	LWLockRelease(&table->lock);
	mine.sorted = NULL;
}

/*
 * Has a watch fired since waiters_take_changes()?  The latch cannot tell,
 * because a wait for a lock or for I/O in the middle of a read resets it.
 */
bool
waiters_was_woken(void)
{
	return table->watches[own_place()].woken;
}

/*
 * Sets the elements of "changed" for a key from the log.  A call can name a
 * stream twice.
 */
static void
mark_key(uint64 key, bool *changed)
{
	int low = 0;

	for (int high = mine.count; low < high;)
	{
		int middle = low + (high - low) / 2;

		if (mine.sorted[middle].key < key)
			low = middle + 1;
		else
			high = middle;
	}
	for (; low < mine.count && mine.sorted[low].key == key; low++)
		changed[mine.sorted[low].number] = true;
}

/*
 * Sets the elements of "changed" for the keys that were logged since the last
 * call, or all if some are overwritten.
 */
static void
read_log(bool *changed)
{
	uint64 keys[WATCHES_PER_LOCK];
	uint64 behind;

	do
	{
		int count;

		LWLockAcquire(&table->lock, LW_SHARED);
		behind = table->log_end - mine.log_position;
		count = behind > LOG_SIZE ? 0 : (int) Min(behind, lengthof(keys));
		for (int i = 0; i < count; i++)
			keys[i] = table->log[(mine.log_position + i) % LOG_SIZE];
		LWLockRelease(&table->lock);

		for (int i = 0; i < count; i++)
			mark_key(keys[i], changed);
		if (behind > LOG_SIZE)
			memset(changed, true, mine.count * sizeof(bool));
		mine.log_position += behind > LOG_SIZE ? behind : (uint64) count;
		CHECK_FOR_INTERRUPTS();
	} while (behind > lengthof(keys));
}

/* Sets the elements of the watches that have fired since the last call. */
void
waiters_take_changes(bool *changed)
{
	uint64 position = mine.log_position;

	table->watches[own_place()].woken = false;
	pg_memory_barrier();

	if (mine.sorted != NULL)
		read_log(changed);
	mine.log_moved = mine.log_position != position;
	for (int i = 0; mine.places != NULL && i < mine.count; i++)
	{
		Watch *watch = &table->watches[mine.places[i]];

		if (watch->fired)
		{
			watch->fired = false;
			changed[i] = true;
		}
	}
}

/*
 * Says which events are to fire a watch.  To miss none, the caller sets
 * WANT_ANYTHING, issues a memory barrier, takes its snapshot, and narrows the
 * watch only when that snapshot has shown what to wait for.
 */
void
waiters_want(int watch, int64 wanted)
{
	if (mine.places != NULL)
		pg_atomic_write_u64(&table->watches[mine.places[watch]].wanted, (uint64) wanted);
}

/*
 * After a wake-up that was for nothing, a reader of the log is not woken again
 * until it takes its changes.  Returns in how many milliseconds it must do so,
 * or 0 if it can count on being woken.
 */
int
waiters_pause(void)
{
	if (!mine.log_moved)
		return 0;
	table->watches[own_place()].woken = true;
	return Min(table->log_readers * PAUSE_PER_LOG_READER_MS, MAX_PAUSE_MS);
}

/* Wakes the backends whose watches waiters_wake() has fired. */
void
waiters_set_latches(void)
{
	while (num_latches > 0)
		SetLatch(latches[--num_latches]);
}

/* Is this the event that a watch wants? */
static bool
concerns(const Wake *wake, int64 wanted)
{
	if (wake->everyone || wanted == WANT_ANYTHING)
		return true;
	return wanted == WANT_COMMITS ? wake->committed : wake->low_seq <= wanted && wanted <= wake->high_seq;
}

/*
 * Marks a watch as fired, and notes that its waiter needs waking.  The caller
 * holds the lock.
 */
static void
fire(Watch *watch)
{
	Watch *own = &table->watches[NUM_WATCHES + watch->waiter];

	watch->fired = true;
	pg_memory_barrier();
	if (own->woken)
		return;
	own->woken = true;
	if (num_latches == lengthof(latches))
		waiters_set_latches();
	latches[num_latches++] = &ProcGlobal->allProcs[watch->waiter].procLatch;
}

/* Can the key have a watch?  This needs no lock, only a barrier before it. */
static bool
may_monitor(uint64 key)
{
	return *(const volatile int *) &table->buckets[key % NUM_BUCKETS] != NO_INDEX;
}

/*
 * Fires the watches on a key that want this event.  The caller holds the lock.
 */
static void
fire_key(uint64 key, const Wake *wake)
{
	Assert(LWLockHeldByMe(&table->lock));
	for (int place = table->buckets[key % NUM_BUCKETS]; place != NO_INDEX; place = table->watches[place].next)
	{
		Watch *watch = &table->watches[place];

		if (watch->key == key && concerns(wake, (int64) pg_atomic_read_u64(&watch->wanted)))
			fire(watch);
	}
}

/*
 * Fires the watches that the end of a transaction concerns, after it has left
 * the proc array.  Cannot fail.  The caller ends with waiters_set_latches().
 */
void
waiters_wake(const Wake *wake)
{
	bool logged;

	/* Pairs with the waiter's barrier before its snapshot. */
	pg_memory_barrier();
	logged = *(const volatile int *) &table->log_readers > 0 && may_monitor(database_key());
	if (!logged && !may_monitor(wake->key))
		return;

	LWLockAcquire(&table->lock, logged ? LW_EXCLUSIVE : LW_SHARED);
	fire_key(wake->key, wake);
	if (logged)
	{
		table->log[table->log_end++ % LOG_SIZE] = wake->key;
		fire_key(database_key(), wake);
	}
	LWLockRelease(&table->lock);
}
