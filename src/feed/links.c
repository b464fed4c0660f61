/*
 * links.c
 *	  Walking a feed's links without skipping one.
 *
 * The rule is that of a stream's entries, in stream/entries.c, and both apply it
 * through rows_fate().  A stream has few holes, and its reader looks
 * into each.  The links under a prefix have holes everywhere, so this walk looks
 * at all row versions from the start.  It needs no shared memory and no lock.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/xact.h"

#include "feed/feed_names.h"
#include "feed/links.h"

/*
 * Fills two keys for the links that compare so with "number", and returns their
 * index: that of the prefix's part if it lies in one, and else that of the feed.
 */
IndexId
links_keys(ScanKey keys, const Feed *feed, const char *prefix, StrategyNumber strategy, int64 number)
{
	int part_length = feed_part_length(prefix, (int) strlen(feed->prefix));

	if (part_length > 0)
		key_text(&keys[0], 1, BTEqualStrategyNumber, pnstrdup(prefix, part_length));
	else
		key_int64(&keys[0], 1, BTEqualStrategyNumber, feed->id);
	key_int64(&keys[1], 2, strategy, number);
	return part_length > 0 ? INDEX_LINKS_PART : INDEX_LINKS;
}

/*
 * Begins a walk behind "after".  The MVCC snapshot is the one that showed the
 * feed, and both must outlast the walk.
 */
void
links_begin(LinkWalk *walk, const Feed *feed, const char *prefix, Snapshot snapshot, int64 after)
{
	ScanKeyData keys[2];

	Assert(snapshot != LATEST && has_prefix(prefix, feed->prefix));
	walk->feed = feed;
	walk->prefix = prefix;
	walk->prefix_length = (int) strlen(prefix);
	walk->snapshot = snapshot;
	walk->after = walk->feed_seq = walk->passed = Max(after, feed->start_seq);
	walk->held_at = feed->building && walk->after < feed->history_end ? walk->after + 1 : 0;
	walk->steps = 0;
	walk->passes_unseen = false;
	rows_begin_unvacuumed(&walk->rows, links_keys(keys, feed, prefix, BTGreaterStrategyNumber, walk->after), 2, keys);
}

/*
 * Does the header alone tell that the snapshot shows the row?  Most links that a long
 * read meets are old and undeleted, and rows_fate() would lock the buffer once more.
 *
 * The fetch has just locked it, after the snapshot was taken.  So if we miss a
 * deletion, that is one which the snapshot does not show either.
 */
static inline bool
is_plainly_visible(HeapTupleHeader header, Snapshot snapshot)
{
	uint16 hints = HEAP_XMIN_COMMITTED | HEAP_XMAX_INVALID;

	return (header->t_infomask & hints) == hints && TransactionIdPrecedes(HeapTupleHeaderGetXmin(header), snapshot->xmin);
}

/* The columns of a link up to its stream's name, as they lie in a row.  All are NOT NULL. */
typedef struct LinkData
{
	int64 feed_id;
	int64 feed_seq;
	int64 stream_id;
	int64 seq;
	TimestampTz created_at;
	ItemPointerData entry;
	bool deleted;
	char stream[FLEXIBLE_ARRAY_MEMBER];
} LinkData;

/*
 * Sets the scan's values up to LINKS_STREAM, in a tenth of the instructions that
 * slot_getallattrs() takes.  Opening the table has checked its shape.
 */
static inline void
read_link(RowScan *rows)
{
	HeapTupleHeader header = rows_header(rows);
	const LinkData *link = (const LinkData *) ((const char *) header + header->t_hoff);

	rows->tid = rows->slot->tts_tid;
	rows->values[LINKS_FEED_ID] = Int64GetDatum(link->feed_id);
	rows->values[LINKS_FEED_SEQ] = Int64GetDatum(link->feed_seq);
	rows->values[LINKS_STREAM_ID] = Int64GetDatum(link->stream_id);
	rows->values[LINKS_SEQ] = Int64GetDatum(link->seq);
	rows->values[LINKS_CREATED_AT] = TimestampTzGetDatum(link->created_at);
	rows->values[LINKS_ENTRY] = PointerGetDatum(&link->entry);
	rows->values[LINKS_DELETED] = BoolGetDatum(link->deleted);

	/* A name with a long header is aligned. */
	rows->values[LINKS_STREAM] = PointerGetDatum((const char *) link + att_align_pointer(offsetof(LinkData, stream), TYPALIGN_INT, -1, link->stream));
}

/* Is rows_next_or_unseen(), with the two shortcuts above. */
static inline RowFate
next_or_unseen(RowScan *rows, Snapshot snapshot)
{
	for (;; rows->passed_over++)
	{
		RowFate fate;

		CHECK_FOR_INTERRUPTS();
		if (!index_getnext_slot(rows->scan, ForwardScanDirection, rows->slot))
			return FATE_OTHER;
		fate = is_plainly_visible(rows_header(rows), snapshot) ? FATE_VISIBLE : rows_fate(rows, snapshot);
		if (fate != FATE_OTHER)
		{
			read_link(rows);
			return fate;
		}
	}
}

/* Is the current link one of this feed, under the prefix?  A part can also have a dropped feed's. */
static inline bool
is_under_prefix(const LinkWalk *walk)
{
	const text *name = DatumGetTextPP(walk->rows.values[LINKS_STREAM]);

	return link_int64(&walk->rows, LINKS_FEED_ID) == walk->feed->id && (int) VARSIZE_ANY_EXHDR(name) >= walk->prefix_length &&
		   memcmp(VARDATA_ANY(name), walk->prefix, walk->prefix_length) == 0;
}

/*
 * Moves to the next link that a reader may have.  Returns false if there is
 * none; held_at is then the number in the way, or 0.
 */
bool
links_next(LinkWalk *walk)
{
	RowFate fate;

	while (walk->held_at == 0 && (fate = next_or_unseen(&walk->rows, walk->snapshot)) != FATE_OTHER)
	{
		int64 number = link_int64(&walk->rows, LINKS_FEED_SEQ);
		bool wanted = is_under_prefix(walk);

		walk->steps++;
		if (number > walk->feed->ceiling && !walk->passes_unseen)
			walk->held_at = walk->feed->ceiling + 1;
		else if (fate == FATE_INSERTED_LATER)
			walk->held_at = wanted && !walk->passes_unseen ? number : 0;
		else if (link_int64(&walk->rows, LINKS_FEED_ID) == walk->feed->id)
		{
			walk->passed = number;
			if (wanted)
			{
				walk->feed_seq = number;
				return true;
			}
		}
	}
	return false;
}

/*
 * Reads what the walk has read once more, with its MVCC snapshot, up to the first
 * link beyond.  Only such a scan tells a serializable transaction's conflicts.
 */
static void
take_predicate_locks(const LinkWalk *walk)
{
	ScanKeyData keys[2];
	RowScan rows;

	rows_begin(&rows, links_keys(keys, walk->feed, walk->prefix, BTGreaterStrategyNumber, walk->after), walk->snapshot, 2, keys);
	while (rows_next(&rows, ForwardScanDirection) && link_int64(&rows, LINKS_FEED_SEQ) <= walk->passed)
		continue;
	rows_end(&rows);
}

void
links_end(LinkWalk *walk)
{
	if (IsolationIsSerializable())
		take_predicate_locks(walk);
	rows_end(&walk->rows);
}
