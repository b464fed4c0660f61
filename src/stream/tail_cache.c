/*
 * tail_cache.c
 *	  Shared memory of where recently used streams end.
 *
 * A hit spares an append the look-up of the name and the search for the last
 * entry.  Even a hint that is not appendable bounds that search, which would
 * otherwise walk every index entry that a large rollback left behind.
 *
 * Whoever takes a stream's append lock takes its hint out, and puts a current
 * one back before releasing the lock.  So a hint cannot be stale.  An error in
 * between leaves none, or one that tail_cache_roll_back() corrects before the
 * abort releases the lock.  Any hint may be evicted at any time.
 *
 * Readers may look at a hint even while it is out.  It then lacks only entries
 * whose transaction is still open, and that no committed one follows yet.
 */
#include "postgres.h"

#include "base/common.h"
#include "base/names.h"
#include "rel/tables.h"
#include "shmem/segment.h"
#include "stream/tail_cache.h"
#include "xact/cache_generation.h"

/* Room for 16384 streams, in 8 MB.  Any other pays two index look-ups more. */
#define NUM_SETS 4096
#define NUM_WAYS 4

typedef struct CachedTail
{
	bool taken; /* by the append lock's holder, or by one that met an error */
	TailHint hint;
	char name[MAX_NAME_LENGTH + 1];
} CachedTail;

/* The lock covers its whole set.  No other lock is taken under it. */
typedef struct CacheSet
{
	LWLock lock;
	int next_victim;
	FullTransactionId newest_evicted; /* stands in for the history of all other names */
	Oid databases[NUM_WAYS];		  /* InvalidOid if the way is free */
	uint32 hashes[NUM_WAYS];
	CachedTail tails[NUM_WAYS];
} CacheSet;

static CacheSet *sets = NULL;

Size
tail_cache_shmem_size(void)
{
	return NUM_SETS * sizeof(CacheSet);
}

void
tail_cache_shmem_attach(void *area, bool initialize)
{
	sets = area;
	for (int i = 0; initialize && i < NUM_SETS; i++)
		shmem_init_lock(&sets[i].lock, TRANCHE_TAIL_CACHE);
}

/*
 * Does a hint from "origin" still describe the tables?  A hint is void once SQL
 * has changed or replaced one of them, and while SQL may be doing so.
 */
bool
hint_origin_holds(const TailOrigin *origin, const TailOrigin *current)
{
	return current->generation != NO_GENERATION && current->catalog_stamp != 0 && current->entries_stamp != 0 &&
		   memcmp(origin, current, sizeof(TailOrigin)) == 0;
}

/* This is hint_origin_holds() for callers that do not have the tables' stamps. */
bool
hint_origin_is_current(const TailOrigin *origin)
{
	TailOrigin current = {cache_generation(), tables_stamp(TABLE_CATALOG), tables_stamp(TABLE_ENTRIES)};

	return hint_origin_holds(origin, &current);
}

/* Lock and return the set that a name of this database belongs to. */
static CacheSet *
lock_set(const char *name, uint32 *hash, LWLockMode mode)
{
	CacheSet *set;

	*hash = hash_combine((uint32) hash_name(name), murmurhash32(MyDatabaseId));
	set = &sets[*hash % NUM_SETS];
	LWLockAcquire(&set->lock, mode);
	return set;
}

/*
 * Return the way that has this name, or -1.  The caller holds the lock of the
 * set.
 */
static int
find_way(const CacheSet *set, const char *name, uint32 hash)
{
	for (int way = 0; way < NUM_WAYS; way++)
		if (set->databases[way] == MyDatabaseId && set->hashes[way] == hash &&
			strcmp(set->tails[way].name, name) == 0)
			return way;
	return -1;
}

/* Remember the newest writer of a hint that the set does not keep. */
static void
note_evicted(CacheSet *set, const TailHint *hint)
{
	Assert(LWLockHeldByMeInMode(&set->lock, LW_EXCLUSIVE));
	if (FullTransactionIdFollows(hint->history.newest, set->newest_evicted))
		set->newest_evicted = hint->history.newest;
}

/*
 * Copy a name's hint, and with "take" mark it as taken.  Returns false if there
 * is none, or with "at_rest" if it was taken; history.newest is set even then.
 */
static inline bool
look_up(const char *name, TailHint *hint, bool at_rest, bool take)
{
	uint32 hash;
	CacheSet *set = lock_set(name, &hash, take ? LW_EXCLUSIVE : LW_SHARED);
	int way = find_way(set, name, hash);
	bool found = way >= 0 && !(at_rest && set->tails[way].taken);

	if (way >= 0)
		*hint = set->tails[way].hint;
	else
		*hint = (TailHint){.history.newest = set->newest_evicted};
	if (way >= 0 && take)
		set->tails[way].taken = true;
	LWLockRelease(&set->lock);
	return found;
}

/*
 * Copy a hint, even one that a writer has taken.  The caller checks its origin.
 */
bool
tail_cache_peek(const char *name, TailHint *hint)
{
	return look_up(name, hint, false, false);
}

/*
 * Take a hint out, for the holder of its append lock.  A hint that the last
 * holder did not put back counts as missing.
 */
bool
tail_cache_take(const char *name, TailHint *hint)
{
	return look_up(name, hint, true, true);
}

/* Copy a hint, unless a writer has taken it and may be inserting above it. */
bool
tail_cache_peek_at_rest(const char *name, TailHint *hint)
{
	return look_up(name, hint, true, false);
}

/* Give the name a free way, or evict one in turn.  The caller has locked the set. */
static int
add_name(CacheSet *set, const char *name, uint32 hash)
{
	int way = 0;

	while (way < NUM_WAYS && OidIsValid(set->databases[way]))
		way++;
	if (way == NUM_WAYS)
	{
		way = set->next_victim = (set->next_victim + 1) % NUM_WAYS;
		note_evicted(set, &set->tails[way].hint);
	}
	set->databases[way] = MyDatabaseId;
	set->hashes[way] = hash;
	strlcpy(set->tails[way].name, name, sizeof(set->tails[way].name));
	return way;
}

/* Store a name's current hint.  The caller still holds the append lock. */
void
tail_cache_put(const char *name, const TailHint *hint)
{
	uint32 hash;
	CacheSet *set = lock_set(name, &hash, LW_EXCLUSIVE);
	int way = find_way(set, name, hash);

	/* A restore into another encoding can lengthen a stored name. */
	if (way < 0 && strlen(name) <= MAX_NAME_LENGTH)
		way = add_name(set, name, hash);
	if (way >= 0)
	{
		set->tails[way].hint = *hint;
		set->tails[way].taken = false;
	}
	else
		note_evicted(set, hint);
	LWLockRelease(&set->lock);
}

/*
 * Note that consecutive seqs were rolled back.  This runs at abort, without the
 * append lock, and cannot fail.
 *
 * If the lock's holder has the hint out, we do nothing.  The hint that it puts
 * back is appendable only if it is settled, or after an append of its own, whose
 * rollback comes here in turn.
 *
 * If the seqs are still the last that were given out, the stream now ends
 * before them.  The history's run tells whether they are: anyone who used them
 * again would have replaced the run.
 */
void
tail_cache_roll_back(const char *name, FullTransactionId writer, int64 first_seq, int64 last_seq)
{
	uint32 hash;
	CacheSet *set = lock_set(name, &hash, LW_EXCLUSIVE);
	int way = find_way(set, name, hash);

	if (way >= 0 && !set->tails[way].taken)
	{
		TailHint *hint = &set->tails[way].hint;
		TailHistory *history = &hint->history;

		hint->appendable = false;
		if (FullTransactionIdEquals(history->run_writer, writer) && history->run_last == last_seq &&
			hint->seq == last_seq && first_seq > history->before_run.seq)
		{
			hint->dead_end |= history_has_long_run(history);
			hint->seq = history->run_last = first_seq - 1;
		}
	}
	LWLockRelease(&set->lock);
}
