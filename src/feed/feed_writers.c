/*
 * feed_writers.c
 *	  Which transactions have open links, and from which number on.
 *
 * Only writers look here, to compute the marks that they store in links.  The
 * marks bound the search for a head, also on a standby; see feed_head.c.  Feeds
 * and parts are named by the keys of their watches.
 */
#include "postgres.h"

#include "storage/shmem.h"

#include "base/common.h"
#include "feed/feed_writers.h"

/* A filter has 512 bits.  A false hit only makes a mark lower than it could be. */
#define FILTER_WORDS 8

/*
 * One backend's slot, which only that backend writes.  It adds a feed or a part
 * under that feed's lock, under which the others look for them.
 */
typedef struct FeedWriter
{
	pg_atomic_uint64 first_number; /* of its transaction, or 0 */
	Oid database;
	uint64 filter[FILTER_WORDS];
} FeedWriter;

static volatile FeedWriter *writers = NULL;
static bool noted = false; /* our slot is in use */

Size
feed_writers_shmem_size(void)
{
	return mul_size(MaxBackends, sizeof(FeedWriter));
}

void
feed_writers_shmem_attach(void *area, bool initialize)
{
	writers = area;
	for (int i = 0; initialize && i < MaxBackends; i++)
		pg_atomic_init_u64(&writers[i].first_number, 0);
}

static inline void
add_key(volatile FeedWriter *writer, uint64 key)
{
	writer->filter[key / 64 % FILTER_WORDS] |= UINT64CONST(1) << (key % 64);
}

static inline bool
has_key(const volatile FeedWriter *writer, uint64 key)
{
	return (writer->filter[key / 64 % FILTER_WORDS] & UINT64CONST(1) << (key % 64)) != 0;
}

/* Publishes that this transaction is inserting links from "number" on.  The caller holds the feed's lock. */
void
feed_writers_note(int64 number, uint64 feed_key, uint64 part_key)
{
	volatile FeedWriter *writer = &writers[compat_proc_number()];

	if (!noted)
	{
		for (int i = 0; i < FILTER_WORDS; i++)
			writer->filter[i] = 0;
		writer->database = MyDatabaseId;
		pg_atomic_write_u64(&writer->first_number, (uint64) number);
		noted = true;
	}
	add_key(writer, feed_key);
	add_key(writer, part_key);
}

/*
 * Returns the marks for the link with this number.  The caller holds the feed's
 * lock.  A slot that changes under our eyes is that of a transaction which has
 * ended, or has no link in this feed.
 */
FeedMarks
feed_writers_marks(int64 number, uint64 feed_key, uint64 part_key)
{
	FeedMarks marks = {number, number};

	for (int i = 0; i < MaxBackends; i++)
	{
		int64 first = (int64) pg_atomic_read_u64(&writers[i].first_number);

		if (first == 0 || first > marks.part || i == compat_proc_number() || writers[i].database != MyDatabaseId ||
			!has_key(&writers[i], feed_key))
			continue;
		marks.feed = Min(marks.feed, first - 1);
		if (has_key(&writers[i], part_key))
			marks.part = first - 1;
	}
	return marks;
}

/* Frees our slot, once the transaction has left the proc array.  Cannot fail. */
void
feed_writers_clear(void)
{
	if (!noted)
		return;
	pg_write_barrier();
	pg_atomic_write_u64(&writers[compat_proc_number()].first_number, 0);
	noted = false;
}
