/*
 * feed_list.c
 *	  Each backend's list of the feeds that appends must link to.
 *
 * Every append asks whether a feed covers its stream.  A new feed must be known
 * before its creation commits, which an invalidation cannot do.  So the list has
 * a version in shared memory, and includes the feeds whose rows are still open.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "base/prefix_tree.h"
#include "feed/feed_catalog.h"
#include "feed/feed_list.h"
#include "feed/feed_names.h"
#include "shmem/databases.h"
#include "wait/waiters.h"

static MemoryContext list_context = NULL;
static PrefixNode *listed = NULL; /* of KnownFeed */
static int num_listed = 0;
static uint64 listed_version = PG_UINT64_MAX;

KnownFeed
feed_list_describe(int64 id, const char *prefix)
{
	KnownFeed feed = {.id = id, .prefix_length = (int) strlen(prefix)};

	strlcpy(feed.name, feed_name(id), sizeof(feed.name));
	feed.key = waiters_key(feed.name, NULL);
	return feed;
}

static void
load(void)
{
	MemoryContext caller;
	List *feeds;
	ListCell *cell;

	if (list_context == NULL)
		list_context = AllocSetContextCreate(TopMemoryContext, "streams feeds", ALLOCSET_SMALL_SIZES);
	MemoryContextReset(list_context);
	caller = MemoryContextSwitchTo(list_context);

	feeds = feed_catalog_all_with_open();
	listed = palloc(list_length(feeds) * sizeof(PrefixNode));
	foreach(cell, feeds)
	{
		const Feed *feed = lfirst(cell);
		KnownFeed *known = palloc(sizeof(KnownFeed));

		*known = feed_list_describe(feed->id, feed->prefix);
		prefix_tree_add(listed, num_listed++, feed->prefix, known);
	}
	MemoryContextSwitchTo(caller);
}

/*
 * Returns a number that grows whenever the list may have changed.  SQL that
 * changes the table invalidates it, and an update of the extension invalidates
 * stream_catalog.
 */
static inline uint64
current_version(void)
{
	static const volatile uint32 unshared = 0;
	static const volatile uint32 *published = NULL;

	if (unlikely(published == NULL))
		published = shmem_is_preloaded() ? &databases_my_slot()->feeds.list_version : &unshared;
	return *published + tables_version(TABLE_FEEDS) + tables_version(TABLE_CATALOG);
}

/* One load is enough, however often the version moves: it shows all that was published before we looked. */
static inline void
refresh(void)
{
	uint64 version = current_version();

	if (likely(version == listed_version))
		return;
	listed_version = PG_UINT64_MAX;
	num_listed = 0;
	if (tables_have(TABLE_FEEDS))
		load();
	listed_version = version;
}

/*
 * Returns a KnownFeed for each feed whose prefix the name has.  There is more than
 * one only while a transaction that has replaced a feed is open.
 *
 * An append calls this after it has inserted its entries.  Releasing the lock on
 * their index page is the barrier that pairs with that in feed_list_publish().
 */
List *
feed_list_covering(const char *stream)
{
	List *feeds = NIL;

	refresh();
	for (const PrefixNode *node = prefix_tree_find(listed, num_listed, stream); node != NULL; node = node->enclosing)
		feeds = lappend(feeds, memcpy(palloc(sizeof(KnownFeed)), node->item, sizeof(KnownFeed)));
	return feeds;
}

bool
feed_list_is_empty(void)
{
	refresh();
	return num_listed == 0;
}

/* Makes every backend read the list again before its next link.  Cannot fail. */
void
feed_list_publish(void)
{
	DatabaseSlot *slot = databases_my_slot();

	registry_lock(LW_EXCLUSIVE);
	slot->feeds.list_version++;
	registry_unlock();
	pg_memory_barrier();
}
