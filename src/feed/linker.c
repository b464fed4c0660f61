/*
 * linker.c
 *	  Inserting links: the part of an append that a feed adds.
 *
 * This runs under the stream's append lock.  It takes the feed's lock, draws
 * numbers, inserts the links into the table and both indexes, and unlocks at
 * once.  That gives the invariant that readers rest on: when a link is inserted,
 * every lower one that can ever commit is in the indexes already.
 *
 * A call that writes to many streams would take the feed's lock for each, and
 * such calls would mostly sleep on it.  So the links of all the streams that it has
 * locked are inserted together.
 */
#include "postgres.h"

#include "utils/builtins.h"
#include "utils/memutils.h"

#include "feed/feed_changes.h"
#include "feed/feed_counter.h"
#include "feed/feed_list.h"
#include "feed/feed_names.h"
#include "feed/feed_writers.h"
#include "feed/linker.h"
#include "rel/row_batch.h"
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

/* A link that lacks only its number and marks. */
typedef struct PendingLink
{
	uint64 part_key; /* the feed's key if the stream is in no part */
	ItemPointerData entry;
	Datum values[LINKS_COLUMNS];
	bool nulls[LINKS_COLUMNS];
} PendingLink;

/* The linking for one call. */
typedef struct Linker
{
	RowBatch batch;

	/* The pending links, which are all of one feed, and their memory. */
	KnownFeed feed;
	List *pending;
	MemoryContext context;
} Linker;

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

/*
 * Gives a link its number, publishes that it is open, and adds it to the batch.
 * The caller holds the feed's lock.  A hash chooses the links that get marks, since
 * a part or a feed may get only every other number.
 */
static void
number_link(Linker *linker, PendingLink *link, int64 number)
{
	feed_writers_note(number, linker->feed.key, link->part_key);
	link->values[LINKS_FEED_SEQ] = Int64GetDatum(number);
	if (murmurhash32((uint32) number) % LINKS_PER_MARK == 0)
	{
		FeedMarks marks = feed_writers_marks(number, linker->feed.key, link->part_key);

		link->values[LINKS_MARK] = Int64GetDatum(marks.feed);
		link->values[LINKS_PART_MARK] = Int64GetDatum(marks.part);
		link->nulls[LINKS_MARK] = false;
		link->nulls[LINKS_PART_MARK] = link->nulls[LINKS_PART];
	}
	row_batch_add(&linker->batch, link->values, link->nulls, NULL);
}

/* Records whom the end of this transaction must wake for the pending links. */
static void
note_changes(const Linker *linker, int64 first)
{
	int64 last = first + list_length(linker->pending) - 1;
	uint64 noted = linker->feed.key;
	ListCell *cell;

	changes_note_numbers(linker->feed.key, first, last, false);
	foreach(cell, linker->pending)
	{
		uint64 key = ((const PendingLink *) lfirst(cell))->part_key;

		if (key != noted && key != linker->feed.key)
			changes_note_numbers(noted = key, first, last, false);
	}
}

/* Inserts the pending links under one hold of the feed's lock.  The caller holds their streams' locks. */
static void
flush(Linker *linker)
{
	LOCKTAG lock;
	int64 first;

	feed_counter_prepare();
	(void) append_lock_acquire(&lock, linker->feed.name, true);
	first = feed_counter_draw(list_length(linker->pending));

	/* This comes first, so that a failure halfway still wakes readers held up by us. */
	note_changes(linker, first);
	for (int i = 0; i < list_length(linker->pending); i++)
		number_link(linker, list_nth(linker->pending, i), first + i);
	row_batch_flush(&linker->batch);
	brief_lock_release(&lock);

	MemoryContextReset(linker->context);
	linker->pending = NIL;
}

/* Opens the table and its indexes, which may wait, and so must not happen under a feed's lock. */
static void
begin(Linker *linker)
{
	row_batch_begin(&linker->batch, TABLE_LINKS, tables_open_after_entries(TABLE_LINKS, RowExclusiveLock));
	(void) row_batch_index(&linker->batch, INDEX_LINKS_PART);
	linker->context = AllocSetContextCreate(CurrentMemoryContext, "streams links", ALLOCSET_DEFAULT_SIZES);
}

static void
end(Linker *linker)
{
	if (linker->pending != NIL)
		flush(linker);
	MemoryContextDelete(linker->context);
	row_batch_end(&linker->batch);
}

/* Makes pending as many of the entries' links, from "offset" on, as have room.  Returns how many. */
static int
add_links(Linker *linker, const InsertedEntries *entries, int64 offset)
{
	MemoryContext caller = MemoryContextSwitchTo(linker->context);
	int count = (int) Min(entries->count - offset, LINKS_PER_LOCK - list_length(linker->pending));
	int part_length = feed_part_length(entries->stream, linker->feed.prefix_length);
	PendingLink *links = palloc(count * sizeof(PendingLink));

	links[0].part_key = part_length > 0 ? waiters_key(feed_part_name(entries->stream, part_length), NULL) : linker->feed.key;
	linker_fill_row(links[0].values, links[0].nulls, linker->feed.id, entries->stream, part_length, entries->stream_id);
	links[0].values[LINKS_CREATED_AT] = TimestampTzGetDatum(entries->created_at);
	links[0].values[LINKS_DELETED] = BoolGetDatum(entries->tombstone);

	for (int i = 0; i < count; i++)
	{
		if (i > 0)
			links[i] = links[0];
		links[i].entry = entries->tids[offset + i];
		links[i].values[LINKS_ENTRY] = PointerGetDatum(&links[i].entry);
		links[i].values[LINKS_SEQ] = Int64GetDatum(entries->first_seq + offset + i);
		linker->pending = lappend(linker->pending, &links[i]);
	}
	MemoryContextSwitchTo(caller);
	return count;
}

static void
link_to_feed(Linker *linker, const KnownFeed *feed, const InsertedEntries *entries)
{
	if (linker->pending != NIL && linker->feed.id != feed->id)
		flush(linker);
	linker->feed = *feed;

	for (int64 offset = 0; offset < entries->count;)
	{
		CHECK_FOR_INTERRUPTS();
		offset += add_links(linker, entries, offset);
		if (list_length(linker->pending) == LINKS_PER_LOCK)
			flush(linker);
	}
	if (entries->tombstone)
		feed_changes_count_removals(feed->id, entries->first_seq);
}

/* The callback for appends.  The entries must be inserted by now; see feed_list_covering(). */
void
linker_link(const InsertedEntries *entries, int count)
{
	Linker linker;

	linker.context = NULL;
	linker.pending = NIL;
	for (const InsertedEntries *each = entries; each < entries + count; each++)
	{
		List *feeds = feed_list_covering(each->stream);
		ListCell *cell;

		if (feeds == NIL)
			continue;
		changes_note_linked(each->stream, each->stream_id);
		if (linker.context == NULL)
			begin(&linker);
		foreach(cell, feeds)
			link_to_feed(&linker, lfirst(cell), each);
		list_free_deep(feeds);
	}
	if (linker.context != NULL)
		end(&linker);
}
