/*
 * tid_cache.c
 *	  Finding a row that is updated again and again.
 *
 * An index leads through every version of a row that cannot be pruned yet:
 * those that this transaction wrote, and all since the oldest snapshot.  So for
 * a catalog or checkpoint row that has been updated, a backend remembers the
 * TID at which it last found the row, and starts from there.
 *
 * This is kept for a cliff.  In an ordinary load it saves under 4% of the
 * instructions of a touch or a consume.  But beside an old snapshot a touch
 * takes twice the instructions without it, and once vacuum has freed earlier
 * pages for new versions, each look-up walks all the old ones.  After 5,000
 * touches, another then reads 273 pages, against 14 (stream_tid_cache.pl).
 */
#include "postgres.h"

#include "access/tableam.h"
#include "common/hashfn.h"
#include "storage/bufmgr.h"
#include "utils/datum.h"
#include "utils/fmgroids.h"
#include "utils/snapmgr.h"

#include "rel/tid_cache.h"

/* Each backend remembers so many rows, at 12 bytes each. */
#define NUM_CACHED_TIDS 4096

/* An entry is only a guess, which is checked on use, so nothing invalidates it. */
typedef struct CachedTid
{
	uint32 hash;
	ItemPointerData tid;
} CachedTid;

static CachedTid cached_tids[NUM_CACHED_TIDS];

/* Hash an index and the values of its keys, which are text or bigint. */
static uint32
hash_keys(const RowScan *rows, int nkeys, const ScanKeyData *keys)
{
	uint32 hash = murmurhash32(RelationGetRelid(rows->index));

	for (int i = 0; i < nkeys; i++)
	{
		bool is_text = keys[i].sk_func.fn_oid == F_TEXTEQ;

		hash = hash_combine(hash, datum_image_hash(keys[i].sk_argument, !is_text, is_text ? -1 : (int) sizeof(Datum)));
	}
	return hash;
}

/* Does the row in the scan's slot match the keys? */
static bool
has_keys(RowScan *rows, int nkeys, ScanKey keys)
{
	slot_getallattrs(rows->slot);
	for (int i = 0; i < nkeys; i++)
	{
		int column = rows->index->rd_index->indkey.values[keys[i].sk_attno - 1] - 1;

		if (rows->nulls[column] ||
			!DatumGetBool(FunctionCall2Coll(&keys[i].sk_func, keys[i].sk_collation, rows->values[column], keys[i].sk_argument)))
			return false;
	}
	return true;
}

/* Set *tid to the version that replaces the row in the slot, if there is one. */
static bool
has_next_version(const RowScan *rows, ItemPointer tid)
{
	const BufferHeapTupleTableSlot *slot = (BufferHeapTupleTableSlot *) rows->slot;
	HeapTupleHeader header = slot->base.tuple->t_data;

	LockBuffer(slot->buffer, BUFFER_LOCK_SHARE);
	*tid = HeapTupleHeaderIsSpeculative(header) ? rows->slot->tts_tid : header->t_ctid;
	LockBuffer(slot->buffer, BUFFER_LOCK_UNLOCK);
	return !ItemPointerEquals(tid, &rows->slot->tts_tid);
}

/*
 * Follow the chain of updates from a TID that once held the row, and leave the
 * visible version in the scan's slot.  Anything may be at that TID by now, but
 * a visible row that has the unique key is the one that we want.
 */
static bool
fetch_from(RowScan *rows, ItemPointerData tid, Snapshot snapshot, int nkeys, ScanKey keys)
{
	BlockNumber pages = RelationGetNumberOfBlocks(rows->table);
	Buffer buffer;

	if (ItemPointerGetBlockNumber(&tid) >= pages)
		return false;

	/* Prune as an index scan would, which leaves room for a HOT update. */
	buffer = ReadBuffer(rows->table, ItemPointerGetBlockNumber(&tid));
	compat_prune_page(rows->table, buffer);
	ReleaseBuffer(buffer);

	while (ItemPointerGetBlockNumber(&tid) < pages &&
		   table_tuple_fetch_row_version(rows->table, &tid, SnapshotAny, rows->slot))
	{
		CHECK_FOR_INTERRUPTS();
		if (snapshot == LATEST ? rows_is_latest_version(rows) : table_tuple_satisfies_snapshot(rows->table, rows->slot, snapshot))
		{
			/* Fetching the row again takes the predicate lock. */
			return has_keys(rows, nkeys, keys) &&
				   (snapshot == LATEST || table_tuple_fetch_row_version(rows->table, &tid, snapshot, rows->slot));
		}
		if (!has_next_version(rows, &tid))
			break;
	}
	return false;
}

/* Search with a scan that has just been given the keys. */
static RowSearch
search(RowScan *rows, Snapshot snapshot, int nkeys, ScanKey keys, int64 max_steps)
{
	RowSearch result = SEARCH_FOUND;
	uint32 hash = hash_keys(rows, nkeys, keys);
	CachedTid *cached = &cached_tids[hash % NUM_CACHED_TIDS];

	if (cached->hash != hash || !ItemPointerIsValid(&cached->tid) || !fetch_from(rows, cached->tid, snapshot, nkeys, keys))
	{
		ExecClearTuple(rows->slot);
		rows->pending = InvalidTransactionId;
		result = rows_search(rows, &max_steps);
	}
	else
		rows->tid = rows->slot->tts_tid;

	if (result == SEARCH_FOUND && rows_is_from_update(rows))
		*cached = (CachedTid){hash, rows->tid};
	else if (cached->hash == hash)
		ItemPointerSetInvalid(&cached->tid);
	return result;
}

/*
 * Do what rows_begin() and one rows_next() would, for equality on all columns
 * of a unique index, with LATEST or an MVCC snapshot.  Gives up after max_steps
 * index entries.  The caller calls rows_end().
 */
RowSearch
tid_cache_search(RowScan *rows, IndexId index, Snapshot snapshot, int nkeys, ScanKey keys, int64 max_steps)
{
	rows_begin(rows, index, snapshot, nkeys, keys);
	return search(rows, snapshot, nkeys, keys, max_steps);
}

/* Do as tid_cache_find_row(), with a LATEST scan that is open already, and with its snapshot. */
bool
tid_cache_find_next_row(RowScan *rows, int nkeys, ScanKey keys)
{
	/* A pin of our own on the page would keep it from being pruned. */
	ExecClearTuple(rows->slot);
	rows_rescan(rows, nkeys, keys);
	return search(rows, LATEST, nkeys, keys, PG_INT64_MAX) == SEARCH_FOUND;
}
