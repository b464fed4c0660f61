/*
 * history.c
 *	  Numbering the entries from before a feed.
 *
 * The history is a merge of the streams under the prefix, by the time of each
 * one's next entry.  That keeps every stream in order, and is in the order of time
 * as far as that allows.  The state of the merge is in memory, about 100 bytes per
 * stream, and can be worked out again from the links.  So the numbering can go on
 * over many transactions, and in another process.
 */
#include "postgres.h"

#include "lib/binaryheap.h"
#include "utils/builtins.h"
#include "utils/hsearch.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "feed/feed_names.h"
#include "feed/history.h"
#include "feed/linker.h"
#include "feed/links.h"
#include "stream/entries.h"

/* The seqs of one stream that have links already. */
typedef struct LinkedSeqs
{
	int64 stream_id;
	int64 last_numbered; /* the highest in the history, or 0 */
	int64 first_live;	 /* the lowest that its append has linked, or PG_INT64_MAX */
} LinkedSeqs;

/* A stream that has entries left to number, and the next of them. */
typedef struct HistoryStream
{
	int64 id;
	int64 last_seq; /* of its history */
	int64 seq;
	TimestampTz created_at;
	ItemPointerData tid;
	char name[FLEXIBLE_ARRAY_MEMBER];
} HistoryStream;

struct History
{
	Feed feed;
	int64 last_number;
	int64 rows_left; /* that the plan may still read */
	void (*now_and_then)(void);
	TimestampTz planned_at;
	binaryheap *streams;
};

/* Orders a heap so that the stream with the oldest next entry is on top. */
static int
compare_streams(Datum left, Datum right, void *arg)
{
	const HistoryStream *a = (HistoryStream *) DatumGetPointer(left);
	const HistoryStream *b = (HistoryStream *) DatumGetPointer(right);

	if (a->created_at != b->created_at)
		return a->created_at < b->created_at ? 1 : -1;
	return (a->id < b->id) - (a->id > b->id);
}

/* Counts a row that the plan reads, and returns false if that is one too many. */
static bool
may_read_row(History *history)
{
	if (history->now_and_then != NULL && history->rows_left % 4096 == 0)
		history->now_and_then();
	return --history->rows_left >= 0;
}

/* Returns a table of LinkedSeqs, and sets history->last_number. */
static HTAB *
read_links(History *history, Snapshot snapshot)
{
	HASHCTL options = {.keysize = sizeof(int64), .entrysize = sizeof(LinkedSeqs), .hcxt = CurrentMemoryContext};
	HTAB *linked = hash_create("streams linked seqs", 256, &options, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	ScanKeyData key;
	RowScan rows;

	key_int64(&key, 1, BTEqualStrategyNumber, history->feed.id);
	rows_begin(&rows, INDEX_LINKS, snapshot, 1, &key);
	while (rows_next(&rows, ForwardScanDirection) && may_read_row(history))
	{
		int64 stream_id = link_int64(&rows, LINKS_STREAM_ID);
		bool known;
		LinkedSeqs *seqs = hash_search(linked, &stream_id, HASH_ENTER, &known);

		if (!known)
			*seqs = (LinkedSeqs){stream_id, 0, PG_INT64_MAX};
		if (link_int64(&rows, LINKS_FEED_SEQ) > history->feed.history_end)
			seqs->first_live = Min(seqs->first_live, link_int64(&rows, LINKS_SEQ));
		else
		{
			seqs->last_numbered = link_int64(&rows, LINKS_SEQ);
			history->last_number = link_int64(&rows, LINKS_FEED_SEQ);
		}
	}
	rows_end(&rows);
	return linked;
}

/* Moves a scan from entries_begin_lookups() to the first or last entry in a range. */
static bool
find_entry(RowScan *rows, int64 stream_id, int64 first, int64 last, ScanDirection direction)
{
	ScanKeyData keys[3];

	if (first > last)
		return false;
	key_int64(&keys[0], 1, BTEqualStrategyNumber, stream_id);
	key_int64(&keys[1], 2, BTGreaterEqualStrategyNumber, first);
	key_int64(&keys[2], 2, BTLessEqualStrategyNumber, last);
	rows_rescan(rows, 3, keys);
	return rows_next(rows, direction);
}

/*
 * Moves a stream to the next entry of its history, and returns false if there is
 * none.  A scan of a range copies all of the range that is on the index page, so
 * the next seq is tried alone first.
 */
static bool
advance(HistoryStream *stream, RowScan *entries)
{
	if (!find_entry(entries, stream->id, stream->seq + 1, Min(stream->seq + 1, stream->last_seq), ForwardScanDirection) &&
		!find_entry(entries, stream->id, stream->seq + 2, stream->last_seq, ForwardScanDirection))
		return false;
	stream->seq = DatumGetInt64(entries->values[ENTRIES_SEQ]);
	stream->created_at = DatumGetTimestampTz(entries->values[ENTRIES_CREATED_AT]);
	stream->tid = entries->tid;
	return true;
}

/*
 * Returns the stream of the current catalog row, or NULL if it has no history left.
 *
 * The snapshot shows an entry if and only if it shows its live link, and all of
 * the history had ended before it.  So the history ends with the last visible entry
 * below the first visible live link.  An open one in between is a live one.
 */
static HistoryStream *
plan_stream(const RowScan *catalog, const char *name, HTAB *linked, RowScan *entries)
{
	int64 id = DatumGetInt64(catalog->values[CATALOG_ID]);
	const LinkedSeqs *seqs = hash_search(linked, &id, HASH_FIND, NULL);
	int64 done = Max(DatumGetInt64(catalog->values[CATALOG_TRIMMED_SEQ]), seqs != NULL ? seqs->last_numbered : 0);
	HistoryStream *stream;

	if (!find_entry(entries, id, done + 1, (seqs != NULL ? seqs->first_live : PG_INT64_MAX) - 1, BackwardScanDirection))
		return NULL;
	stream = palloc(offsetof(HistoryStream, name) + strlen(name) + 1);
	stream->id = id;
	stream->last_seq = DatumGetInt64(entries->values[ENTRIES_SEQ]);
	stream->seq = done;
	memcpy(stream->name, name, strlen(name) + 1);
	return advance(stream, entries) ? stream : NULL;
}

/* Returns a HistoryStream for each stream under the prefix that has history left. */
static List *
plan_streams(History *history, HTAB *linked, Snapshot snapshot)
{
	List *streams = NIL;
	EntryScan entries;
	ScanKeyData key;
	RowScan catalog;

	key_text(&key, 1, BTGreaterEqualStrategyNumber, history->feed.prefix);
	rows_begin(&catalog, INDEX_CATALOG_NAME, snapshot, 1, &key);
	entries_begin_lookups(&entries, snapshot);
	while (rows_next(&catalog, ForwardScanDirection))
	{
		char *name = TextDatumGetCString(catalog.values[CATALOG_NAME]);
		HistoryStream *stream;

		if (!has_prefix(name, history->feed.prefix) || !may_read_row(history))
			break;
		stream = plan_stream(&catalog, name, linked, &entries.rows);
		if (stream != NULL)
			streams = lappend(streams, stream);
		pfree(name);
	}
	entries_end(&entries);
	rows_end(&catalog);
	return streams;
}

/*
 * Works out what is left of a feed's history, in the current memory context.
 * Returns NULL if that takes reading more than max_rows links and streams.  Every
 * transaction of the history must have ended, or be our own.  A long plan calls
 * "now_and_then", unless that is NULL.
 */
History *
history_plan(const Feed *feed, int64 max_rows, void (*now_and_then)(void))
{
	History *history = palloc(sizeof(History));
	Snapshot snapshot = rows_register_latest();
	List *streams;
	ListCell *cell;
	HTAB *linked;

	*history = (History){*feed, feed->start_seq, max_rows, now_and_then, GetCurrentTimestamp()};
	history->feed.prefix = pstrdup(feed->prefix);
	linked = read_links(history, snapshot);
	streams = plan_streams(history, linked, snapshot);
	hash_destroy(linked);
	UnregisterSnapshot(snapshot);
	if (history->rows_left < 0)
		return NULL;

	history->streams = binaryheap_allocate(Max(list_length(streams), 1), compare_streams, NULL);
	foreach(cell, streams)
		binaryheap_add_unordered(history->streams, PointerGetDatum(lfirst(cell)));
	binaryheap_build(history->streams);
	list_free(streams);
	return history;
}

/* Inserts the link for a stream's next entry.  A time that SQL has put in the future would hold up every sweep. */
static void
insert_link(History *history, HistoryStream *stream, RowWriter *writer)
{
	Datum values[LINKS_COLUMNS];
	bool nulls[LINKS_COLUMNS];
	ItemPointerData tid;

	if (history->last_number == history->feed.history_end)
		ereport(ERROR,
				errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("feed \"%s\" has more entries to number than were there when it was created", history->feed.prefix),
				errhint("Drop the feed, and create it again."));

	linker_fill_row(values, nulls, history->feed.id, stream->name, feed_part_length(stream->name, (int) strlen(history->feed.prefix)), stream->id);
	values[LINKS_FEED_SEQ] = Int64GetDatum(++history->last_number);
	values[LINKS_SEQ] = Int64GetDatum(stream->seq);
	values[LINKS_CREATED_AT] = TimestampTzGetDatum(Min(stream->created_at, history->planned_at));
	values[LINKS_ENTRY] = PointerGetDatum(&stream->tid);
	row_writer_insert(writer, INDEX_LINKS, values, nulls, &tid);
	pfree(DatumGetPointer(values[LINKS_STREAM]));
	if (!nulls[LINKS_PART])
		pfree(DatumGetPointer(values[LINKS_PART]));
}

/*
 * Inserts the next links of the history, and returns true if none is left.  If the
 * transaction then fails, the plan is of no more use.
 */
bool
history_number(History *history, int64 max_links)
{
	Snapshot snapshot = rows_register_latest();
	EntryScan entries;
	RowWriter writer;

	row_writer_open(&writer, TABLE_LINKS);
	entries_begin_lookups(&entries, snapshot);
	for (; max_links > 0 && !binaryheap_empty(history->streams); max_links--)
	{
		Datum top = binaryheap_first(history->streams);

		CHECK_FOR_INTERRUPTS();
		insert_link(history, (HistoryStream *) DatumGetPointer(top), &writer);
		if (advance((HistoryStream *) DatumGetPointer(top), &entries.rows))
			binaryheap_replace_first(history->streams, top);
		else
			(void) binaryheap_remove_first(history->streams);
	}
	entries_end(&entries);
	row_writer_close(&writer);
	UnregisterSnapshot(snapshot);
	return binaryheap_empty(history->streams);
}
