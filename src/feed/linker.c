/*
 * linker.c
 *	  Inserting links: the part of an append that a feed adds.
 *
 * This runs under the stream's append lock.  It takes the feed's lock, draws
 * numbers, inserts the links into the table and both indexes, and unlocks at
 * once.  That gives the invariant that readers rest on: when a link is inserted,
 * every lower one that can ever commit is in the indexes already.
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "feed/feed_changes.h"
#include "feed/feed_counter.h"
#include "feed/feed_list.h"
#include "feed/feed_names.h"
#include "feed/feed_writers.h"
#include "feed/linker.h"
#include "stream/append_lock.h"
#include "stream/changes.h"
#include "wait/waiters.h"

/* A batch lets other writers in after this many links, which take about a millisecond. */
#define LINKS_PER_LOCK 256

/*
 * One link in this many has marks.  Each costs its writer a look at every
 * backend's slot, and the search for a head reads back to the last.
 */
#define LINKS_PER_MARK 16

/* The links of one call's entries in one feed. */
typedef struct Linking
{
	const KnownFeed *feed;
	const InsertedEntries *entries;
	uint64 part_key; /* the feed's key if the stream is in no part */
	Datum values[LINKS_COLUMNS];
	bool nulls[LINKS_COLUMNS];
} Linking;

/* Fills in the columns that all links of a stream's entries share, and leaves the marks NULL. */
void
linker_fill_row(Datum *values, bool *nulls, int64 feed_id, const char *stream, int part_length, int64 stream_id)
{
	memset(nulls, false, LINKS_COLUMNS * sizeof(bool));
	values[LINKS_FEED_ID] = Int64GetDatum(feed_id);
	values[LINKS_STREAM_ID] = Int64GetDatum(stream_id);
	values[LINKS_DELETED] = BoolGetDatum(false);
	values[LINKS_STREAM] = CStringGetTextDatum(stream);
	values[LINKS_PART] = part_length == 0 ? (Datum) 0 : PointerGetDatum(cstring_to_text_with_len(stream, part_length));
	values[LINKS_MARK] = values[LINKS_PART_MARK] = (Datum) 0;
	nulls[LINKS_PART] = part_length == 0;
	nulls[LINKS_MARK] = nulls[LINKS_PART_MARK] = true;
}

/* Chooses by a hash, since a part or a feed may get only every other number. */
static void
set_marks(Linking *linking, int64 number)
{
	bool marked = murmurhash32((uint32) number) % LINKS_PER_MARK == 0;
	FeedMarks marks = marked ? feed_writers_marks(number, linking->feed->key, linking->part_key) : (FeedMarks){0};

	linking->values[LINKS_MARK] = Int64GetDatum(marks.feed);
	linking->values[LINKS_PART_MARK] = Int64GetDatum(marks.part);
	linking->nulls[LINKS_MARK] = !marked;
	linking->nulls[LINKS_PART_MARK] = !marked || linking->nulls[LINKS_PART];
}

/* Links "count" of the entries, from the one at "offset" on, under one hold of the feed's lock. */
static void
link_some(Linking *linking, int64 offset, int count)
{
	const InsertedEntries *entries = linking->entries;
	const KnownFeed *feed = linking->feed;
	LOCKTAG lock;
	int64 first;

	(void) append_lock_acquire(&lock, feed->name, true);
	first = feed_counter_draw(count);

	/* This comes first, so that a failure halfway still wakes readers held up by us. */
	changes_note_numbers(feed->key, first, first + count - 1, false);
	if (linking->part_key != feed->key)
		changes_note_numbers(linking->part_key, first, first + count - 1, false);
	feed_writers_note(first, feed->key, linking->part_key);

	for (int i = 0; i < count; i++)
	{
		ItemPointerData tid;

		linking->values[LINKS_FEED_SEQ] = Int64GetDatum(first + i);
		linking->values[LINKS_SEQ] = Int64GetDatum(entries->first_seq + offset + i);
		linking->values[LINKS_ENTRY] = PointerGetDatum(&entries->tids[offset + i]);
		set_marks(linking, first + i);
		row_writer_insert(entries->kept->writer, INDEX_LINKS, linking->values, linking->nulls, &tid);
	}
	brief_lock_release(&lock);
}

static void
link_to_feed(const KnownFeed *feed, const InsertedEntries *entries)
{
	int part_length = feed_part_length(entries->stream, feed->prefix_length);
	Linking linking = {feed, entries, feed->key};

	if (part_length > 0)
		linking.part_key = waiters_key(feed_part_name(entries->stream, part_length), NULL);
	linker_fill_row(linking.values, linking.nulls, feed->id, entries->stream, part_length, entries->stream_id);
	linking.values[LINKS_CREATED_AT] = TimestampTzGetDatum(entries->created_at);
	linking.values[LINKS_DELETED] = BoolGetDatum(entries->tombstone);

	for (int64 offset = 0; offset < entries->count; offset += LINKS_PER_LOCK)
	{
		CHECK_FOR_INTERRUPTS();
		link_some(&linking, offset, (int) Min(entries->count - offset, LINKS_PER_LOCK));
	}
	if (entries->tombstone)
		feed_changes_count_removals(feed->id, entries->first_seq);
}

/* Opens the table and its indexes, which may wait, and so must not happen under a feed's lock. */
static void
open_links(KeptWriter *kept)
{
	MemoryContext caller = MemoryContextSwitchTo(kept->context);
	RowWriter *writer = palloc(sizeof(RowWriter));

	row_writer_open(writer, TABLE_LINKS);
	row_writer_open_indexes(writer);
	kept->writer = writer;
	MemoryContextSwitchTo(caller);
}

/* The callback for appends.  The entries must be inserted by now; see feed_list_covering(). */
void
linker_link(const InsertedEntries *entries)
{
	List *feeds = feed_list_covering(entries->stream);
	ListCell *cell;

	if (feeds == NIL)
		return;
	changes_note_linked();
	if (entries->kept->writer == NULL)
		open_links(entries->kept);
	feed_counter_prepare();
	foreach(cell, feeds)
		link_to_feed(lfirst(cell), entries);
	list_free_deep(feeds);
}
