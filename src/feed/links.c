/*
 * links.c
 *	  Walking a feed's links without skipping one.
 *
 * The rule is that of a stream's entries, in stream/entries.c, and both apply it
 * through rows_next_or_unseen().  A stream has few holes, and its reader looks
 * into each.  The links under a prefix have holes everywhere, so this walk looks
 * at all row versions from the start.  It needs no shared memory and no lock.
 */
#include "postgres.h"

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

	while (walk->held_at == 0 && (fate = rows_next_or_unseen(&walk->rows, walk->snapshot)) != FATE_OTHER)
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
