/*
 * read_ahead.c
 *	  One pass over an index in place of a descent for each of many streams.
 *
 * Streams that were created one after another are neighbours in every index
 * that is ordered by their id, and a backlog of them is claimed in that order.
 * So we copy the index entries of a range of ids, and serve look-ups from the
 * copy.  Rows are still fetched and judged at the time of each look-up.  It is
 * as if all those scans had begun when the copy was made.
 *
 * Without this, a group that drains streams of one entry takes 36% more
 * instructions.
 */
#include "postgres.h"

#include "access/itup.h"
#include "access/tableam.h"

#include "rel/read_ahead.h"

#define MAX_COLUMNS 3

/*
 * Where streams have more index entries than this on average, the copy ends
 * early, and descents serve the rest.
 */
#define ITEMS_PER_ID 4

typedef struct CopiedItem
{
	int64 columns[MAX_COLUMNS];
	ItemPointerData tid;
} CopiedItem;

struct ReadAhead
{
	int64 group_id;
	int id_column; /* 0, or 1 if the group comes first */
	int64 first_id;
	int64 last_id; /* the copy has all entries of the ids up to this one */
	int count;

	/* The current look-up. */
	ScanKeyData keys[MAX_COLUMNS];
	int nkeys;
	int low; /* items from here to before "high" are still to come */
	int high;
	const CopiedItem *item;
	ItemPointerData tid;
	bool in_chain; /* its HOT chain may have more versions */

	CopiedItem items[FLEXIBLE_ARRAY_MEMBER];
};

static CopiedItem
current_item(IndexScanDesc scan)
{
	CopiedItem item = {.tid = scan->xs_heaptid};
	bool isnull;

	Assert(scan->xs_itupdesc->natts <= MAX_COLUMNS);
	for (int i = 0; i < scan->xs_itupdesc->natts; i++)
		item.columns[i] = DatumGetInt64(index_getattr(scan->xs_itup, i + 1, scan->xs_itupdesc, &isnull));
	return item;
}

/*
 * Copies the index entries of a range of streams, and begins the scan in *rows,
 * which the caller ends.  The result is one allocation.
 *
 * The index's columns must all be 64-bit numbers or times, and NOT NULL. The
 * first is the stream's id or, if "group_id" is not 0, the group's id and then
 * the stream's.
 */
ReadAhead *
read_ahead_begin(RowScan *rows, IndexId index, Snapshot snapshot, int64 group_id, int64 first_id, int64 last_id)
{
	int ids = (int) Min(last_id - first_id, MAX_READ_AHEAD - 1) + 1;
	int room = ids * ITEMS_PER_ID;
	ReadAhead *ahead = palloc(offsetof(ReadAhead, items) + room * sizeof(CopiedItem));
	int column = group_id != 0 ? 1 : 0;
	ScanKeyData keys[3];

	Assert(snapshot != LATEST && first_id > 0 && first_id <= last_id);
	last_id = first_id + (ids - 1);
	key_int64(&keys[0], 1, BTEqualStrategyNumber, group_id);
	key_int64(&keys[column], column + 1, BTGreaterEqualStrategyNumber, first_id);
	key_int64(&keys[column + 1], column + 1, BTLessEqualStrategyNumber, last_id);
	rows_begin(rows, index, snapshot, column + 2, keys);
	rows->scan->xs_want_itup = true;
	index_rescan(rows->scan, keys, column + 2, NULL, 0);

	ahead->group_id = group_id;
	ahead->id_column = column;
	ahead->first_id = first_id;
	ahead->last_id = last_id;
	ahead->count = 0;
	while (index_getnext_tid(rows->scan, ForwardScanDirection) != NULL)
	{
		CopiedItem item = current_item(rows->scan);

		CHECK_FOR_INTERRUPTS();
		if (ahead->count == room)
		{
			ahead->last_id = item.columns[column] - 1;
			break;
		}
		ahead->items[ahead->count++] = item;
	}
	return ahead;
}

/*
 * Returns the place of the first copied item whose stream id is above this one.
 */
static int
first_above(const ReadAhead *ahead, int64 id)
{
	int low = 0;

	for (int high = ahead->count; low < high;)
	{
		int middle = low + (high - low) / 2;

		if (ahead->items[middle].columns[ahead->id_column] <= id)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

/*
 * Starts a look-up in the copy.  Returns false unless the keys are about one
 * stream that it covers.
 */
bool
read_ahead_seek(ReadAhead *ahead, int nkeys, const ScanKeyData *keys)
{
	const ScanKeyData *id_key = &keys[ahead->id_column];
	int64 id;

	if (nkeys <= ahead->id_column || nkeys > MAX_COLUMNS || id_key->sk_attno != ahead->id_column + 1 ||
		id_key->sk_strategy != BTEqualStrategyNumber)
		return false;
	Assert(ahead->id_column == 0 || DatumGetInt64(keys[0].sk_argument) == ahead->group_id);
	id = DatumGetInt64(id_key->sk_argument);
	if (id < ahead->first_id || id > ahead->last_id)
		return false;

	memcpy(ahead->keys, keys, nkeys * sizeof(ScanKeyData));
	ahead->nkeys = nkeys;
	ahead->low = ahead->high = first_above(ahead, id);
	while (ahead->low > 0 && ahead->items[ahead->low - 1].columns[ahead->id_column] == id)
		ahead->low--;
	ahead->in_chain = false;
	return true;
}

static bool
item_matches(ReadAhead *ahead)
{
	for (ScanKey key = &ahead->keys[ahead->id_column + 1]; key < &ahead->keys[ahead->nkeys]; key++)
		if (!DatumGetBool(FunctionCall2(&key->sk_func, Int64GetDatum(ahead->item->columns[key->sk_attno - 1]),
										key->sk_argument)))
			return false;
	return true;
}

static bool
next_item(ReadAhead *ahead, ScanDirection direction)
{
	do
	{
		if (ahead->low == ahead->high)
			return false;
		ahead->item = &ahead->items[ScanDirectionIsForward(direction) ? ahead->low++ : --ahead->high];
	} while (!item_matches(ahead));
	ahead->tid = ahead->item->tid;
	return true;
}

/*
 * Does the fetched row have the copied item's key?  We hold no pin on the
 * index, so vacuum may have given a dead row's place to another.
 */
static bool
row_is_the_items(const CopiedItem *item, RowScan *rows)
{
	const FormData_pg_index *index = rows->index->rd_index;

	slot_getallattrs(rows->slot);
	for (int i = 0; i < index->indnkeyatts; i++)
		if (DatumGetInt64(rows->values[index->indkey.values[i] - 1]) != item->columns[i])
			return false;
	return true;
}

/* As rows_next(), for a look-up in the copy. */
bool
read_ahead_next(ReadAhead *ahead, RowScan *rows, ScanDirection direction)
{
	while (ahead->in_chain || next_item(ahead, direction))
	{
		CHECK_FOR_INTERRUPTS();
		if (table_index_fetch_tuple(rows->scan->xs_heapfetch, &ahead->tid, rows->scan->xs_snapshot, rows->slot,
									&ahead->in_chain, NULL) &&
			row_is_the_items(ahead->item, rows))
		{
			rows->tid = rows->slot->tts_tid;
			return true;
		}
	}
	return false;
}
