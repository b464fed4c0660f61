/*
 * leaf_lookup.c
 *	  Looking up a few index entries in the B-tree leaf that was read last.
 *
 * A claim looks up each of a hundred streams in four indexes.  Streams that were
 * created one after another are neighbours in all of them, so the next one is
 * usually in the same leaf.  If it is not, the descent compares the numbers
 * directly, which still costs less than starting an index scan.  Without this, a
 * group that drains streams of one entry takes 78% more instructions.
 *
 * A look-up finds what an index scan would: it copies the matching TIDs under
 * the leaf's lock, and keeps the pin, so vacuum cannot give their places to other
 * rows.  It trusts nothing from an earlier look-up.  The leaf may have been split,
 * deleted or even reused since, so its own keys must show that the range is there.
 */
#include "postgres.h"

#include "access/nbtree.h"
#include "catalog/pg_type.h"
#include "pgstat.h"
#include "storage/predicate.h"

#include "base/common.h"
#include "rel/leaf_lookup.h"

#define MAX_COLUMNS 3

/* All index entries from "low" to "high", both included. */
typedef struct KeyRange
{
	int columns;
	int64 low[MAX_COLUMNS];
	int64 high[MAX_COLUMNS];
} KeyRange;

/* Is each of the index's tuples just an array of 64-bit integers? */
static bool
has_plain_keys(IndexScanDesc scan)
{
	const FormData_pg_index *index = scan->indexRelation->rd_index;

	for (int i = 0; i < index->indnatts; i++)
	{
		const FormData_pg_attribute *column = TupleDescAttr(RelationGetDescr(scan->heapRelation), index->indkey.values[i] - 1);

		if (!column->attnotnull || (column->atttypid != INT8OID && column->atttypid != TIMESTAMPTZOID))
			return false;
	}
	return index->indnatts <= MAX_COLUMNS;
}

/*
 * Turns scan keys, which are in the order of their columns, into a range.  Returns
 * false unless the entries that match them all follow each other in the index.
 */
static bool
make_range(int nkeys, const ScanKeyData *keys, KeyRange *range)
{
	for (const ScanKeyData *key = keys; key < keys + nkeys; key++)
	{
		int column = key->sk_attno - 1;
		int64 value = DatumGetInt64(key->sk_argument);
		int excluded = key->sk_strategy == BTLessStrategyNumber || key->sk_strategy == BTGreaterStrategyNumber;

		if (excluded && (value == PG_INT64_MIN || value == PG_INT64_MAX))
			return false;
		for (int i = 0; i < column; i++)
			if (range->low[i] != range->high[i])
				return false;
		if (key->sk_strategy >= BTEqualStrategyNumber)
			range->low[column] = Max(range->low[column], value + excluded);
		if (key->sk_strategy <= BTEqualStrategyNumber)
			range->high[column] = Min(range->high[column], value - excluded);
	}
	return true;
}

static inline IndexTuple
tuple_at(Page page, OffsetNumber offset)
{
	return (IndexTuple) PageGetItem(page, PageGetItemId(page, offset));
}

/* Compares a tuple with a key.  A column that a pivot tuple lacks has the lowest value. */
static inline int
compare(IndexTuple tuple, const int64 *key, int columns)
{
	const int64 *values = (const int64 *) ((const char *) tuple + IndexInfoFindDataOffset(tuple->t_info));
	int present = BTreeTupleIsPivot(tuple) ? ItemPointerGetOffsetNumberNoCheck(&tuple->t_tid) & BT_OFFSET_MASK : columns;

	for (int i = 0; i < columns; i++)
	{
		int64 value = i < present ? values[i] : PG_INT64_MIN;

		if (value != key[i])
			return value < key[i] ? -1 : 1;
	}
	return 0;
}

/* Does the tuple come before every entry of the range?  A pivot without a TID precedes its equals. */
static inline bool
precedes(IndexTuple tuple, const KeyRange *range)
{
	int order = compare(tuple, range->low, range->columns);

	return order < 0 || (order == 0 && BTreeTupleGetHeapTID(tuple) == NULL);
}

/*
 * Returns the place of the page's first tuple that does not precede the range.
 * The first two probes are on either side of "guess", which may be any number.
 */
static OffsetNumber
search_page(Page page, const KeyRange *range, int guess)
{
	int low = P_FIRSTDATAKEY(BTPageGetOpaque(page));
	int high = PageGetMaxOffsetNumber(page) + 1;

	for (int probe = 0; low < high; probe++)
	{
		int middle = probe == 0 ? guess - 1 : guess + 1;

		if (probe > 1 || middle < low || middle >= high)
			middle = low + (high - low) / 2;
		if (precedes(tuple_at(page, middle), range))
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

/* Is the page being deleted, or does the range begin to its right? */
static bool
is_passed(Page page, const KeyRange *range)
{
	BTPageOpaque opaque = BTPageGetOpaque(page);

	return P_IGNORE(opaque) || (!P_RIGHTMOST(opaque) && precedes(tuple_at(page, P_HIKEY), range));
}

/* Is this a leaf whose contents show that the range begins in it? */
static bool
holds_start(Page page, const KeyRange *range)
{
	BTPageOpaque opaque;

	/* A split that has failed leaves what looks like a leaf, outside the tree and never logged. */
	if (PageIsNew(page) || PageGetLSN(page) == InvalidXLogRecPtr)
		return false;
	opaque = BTPageGetOpaque(page);
	return P_ISLEAF(opaque) && !is_passed(page, range) &&
		   (P_LEFTMOST(opaque) ||
			(P_FIRSTDATAKEY(opaque) <= PageGetMaxOffsetNumber(page) && precedes(tuple_at(page, P_FIRSTDATAKEY(opaque)), range)));
}

/* Returns the leaf in which the range begins, locked, or InvalidBuffer if the index is empty. */
static Buffer
descend(IndexScanDesc scan, const KeyRange *range)
{
	Buffer buffer = compat_btree_root(scan->indexRelation, scan->heapRelation);

	while (BufferIsValid(buffer))
	{
		Page page = BufferGetPage(buffer);
		BlockNumber next;

		if (is_passed(page, range))
			next = BTPageGetOpaque(page)->btpo_next;
		else if (P_ISLEAF(BTPageGetOpaque(page)))
			break;
		else
			next = BTreeTupleGetDownLink(tuple_at(page, search_page(page, range, -1) - 1));
		if (next == P_NONE)
			elog(ERROR, "fell off the end of index \"%s\"", RelationGetRelationName(scan->indexRelation));

		_bt_relbuf(scan->indexRelation, buffer);
		CHECK_FOR_INTERRUPTS();
		buffer = _bt_relandgetbuf(scan->indexRelation, InvalidBuffer, next, BT_READ);
	}
	return buffer;
}

/* Copies the range's TIDs.  Returns false if they are too many, or may go on in the next leaf. */
static bool
copy_matches(LeafLookup *lookup, Page page, const KeyRange *range, bool ignore_killed)
{
	lookup->first = lookup->end = 0;
	for (lookup->offset = search_page(page, range, lookup->offset); lookup->offset <= PageGetMaxOffsetNumber(page); lookup->offset++)
	{
		IndexTuple tuple = tuple_at(page, lookup->offset);

		if (compare(tuple, range->high, range->columns) > 0)
			return true;
		if (ignore_killed && ItemIdIsDead(PageGetItemId(page, lookup->offset)))
			continue;
		if (lookup->end == MAX_LEAF_MATCHES || BTreeTupleIsPosting(tuple))
			return false;
		lookup->matches[lookup->end++] = tuple->t_tid;
	}
	return P_RIGHTMOST(BTPageGetOpaque(page)) || compare(tuple_at(page, P_HIKEY), range->high, range->columns) > 0;
}

/*
 * Finds the TIDs that the scan would return with these keys.  Returns false if
 * that takes the scan itself.
 */
bool
leaf_lookup_seek(LeafLookup *lookup, IndexScanDesc scan, int nkeys, const ScanKeyData *keys)
{
	Relation index = scan->indexRelation;
	KeyRange range = {index->rd_index->indnatts, {PG_INT64_MIN, PG_INT64_MIN, PG_INT64_MIN}, {PG_INT64_MAX, PG_INT64_MAX, PG_INT64_MAX}};
	bool complete;

	if ((!BufferIsValid(lookup->leaf) && !has_plain_keys(scan)) || !make_range(nkeys, keys, &range))
		return false;

	if (BufferIsValid(lookup->leaf))
	{
		_bt_lockbuf(index, lookup->leaf, BT_READ);
		if (!holds_start(BufferGetPage(lookup->leaf), &range))
		{
			_bt_unlockbuf(index, lookup->leaf);
			leaf_lookup_end(lookup);
		}
	}
	if (!BufferIsValid(lookup->leaf))
	{
		lookup->leaf = descend(scan, &range);
		lookup->offset = -1;
	}
	if (!BufferIsValid(lookup->leaf))
		return false;

	compat_test_for_old_snapshot(scan->xs_snapshot, index, BufferGetPage(lookup->leaf));
	PredicateLockPage(index, BufferGetBlockNumber(lookup->leaf), scan->xs_snapshot);
	complete = copy_matches(lookup, BufferGetPage(lookup->leaf), &range, scan->ignore_killed_tuples);
	_bt_unlockbuf(index, lookup->leaf);
	if (complete)
	{
		pgstat_count_index_scan(index);
		pgstat_count_index_tuples(index, lookup->end);
	}
	return complete;
}

void
leaf_lookup_end(LeafLookup *lookup)
{
	if (BufferIsValid(lookup->leaf))
		ReleaseBuffer(lookup->leaf);
	lookup->leaf = InvalidBuffer;
}
