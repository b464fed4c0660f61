/*
 * tid_cache.c
 *	  Finding a row that is updated again and again.
 *
 * An index leads through every version that cannot be pruned yet: those that
 * this transaction wrote, and all since the oldest snapshot.  So for a row that
 * has been updated, a backend starts from where it last found it.
 */
#include "postgres.h"

#include "access/tableam.h"
#include "common/hashfn.h"
#include "storage/bufmgr.h"
#include "utils/datum.h"
#include "utils/fmgroids.h"
#include "utils/snapmgr.h"

#include "rel/tid_cache.h"

/* Rows that a backend remembers the place of, at 12 bytes each. */
#define NUM_PLACES 4096

/* Only ever a guess, so nothing needs to invalidate it. */
typedef struct Place
{
	uint32 hash;
	ItemPointerData tid;
} Place;

static Place places[NUM_PLACES];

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
 * Follows the updates from a version that was once the row's.  Anything may be
 * there by now, but a visible row with a unique key is the one that we want.
 */
static bool
fetch_from(RowScan *rows, ItemPointerData tid, Snapshot snapshot, int nkeys, ScanKey keys)
{
	BlockNumber pages = RelationGetNumberOfBlocks(rows->table);
	Buffer buffer;

	if (ItemPointerGetBlockNumber(&tid) >= pages)
		return false;

	/* As an index scan would, which leaves room for a HOT update. */
	buffer = ReadBuffer(rows->table, ItemPointerGetBlockNumber(&tid));
	compat_prune_page(rows->table, buffer);
	ReleaseBuffer(buffer);

	while (ItemPointerGetBlockNumber(&tid) < pages &&
		   table_tuple_fetch_row_version(rows->table, &tid, SnapshotAny, rows->slot))
	{
		CHECK_FOR_INTERRUPTS();
		if (snapshot == LATEST ? rows_is_latest_version(rows) : table_tuple_satisfies_snapshot(rows->table, rows->slot, snapshot))
		{
			/* Fetching it again takes the predicate lock. */
			return has_keys(rows, nkeys, keys) &&
				   (snapshot == LATEST || table_tuple_fetch_row_version(rows->table, &tid, snapshot, rows->slot));
		}
		if (!has_next_version(rows, &tid))
			break;
	}
	return false;
}

/*
 * rows_begin() and one rows_next(), for equality on all columns of a unique
 * index, with LATEST or an MVCC snapshot.  Gives up after max_steps index
 * entries.  The caller calls rows_end().
 */
RowSearch
tid_cache_search(RowScan *rows, IndexId index, Snapshot snapshot, int nkeys, ScanKey keys, int64 max_steps)
{
	RowSearch result = SEARCH_FOUND;
	uint32 hash;
	Place *place;

	rows_begin(rows, index, snapshot, nkeys, keys);
	hash = hash_keys(rows, nkeys, keys);
	place = &places[hash % NUM_PLACES];

	if (place->hash != hash || !ItemPointerIsValid(&place->tid) || !fetch_from(rows, place->tid, snapshot, nkeys, keys))
	{
		ExecClearTuple(rows->slot);
		rows->pending = InvalidTransactionId;
		result = rows_search(rows, &max_steps);
	}
	else
		rows->tid = rows->slot->tts_tid;

	if (result == SEARCH_FOUND && rows_is_from_update(rows))
		*place = (Place){hash, rows->tid};
	else if (place->hash == hash)
		ItemPointerSetInvalid(&place->tid);
	return result;
}
