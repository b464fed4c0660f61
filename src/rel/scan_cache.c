/*
 * scan_cache.c
 *	  Scans and tables that stay open over many look-ups and changes.
 *
 * A claim touches several rows for each of a hundred streams, and opening a scan
 * costs more than using it.  So a cache keeps one scan per index and visibility,
 * which each scan_cache_seek() starts anew, and one writer per table.
 *
 * Dirty scans take no predicate locks, and tell who is changing a row.
 */
#include "postgres.h"

#include "storage/lmgr.h"
#include "utils/snapmgr.h"

#include "rel/scan_cache.h"

/*
 * The current memory context must outlast the cache.  Callers may reset others
 * while they use it.
 */
void
scan_cache_begin(ScanCache *cache, Snapshot snapshot)
{
	*cache = (ScanCache){.snapshot = snapshot, .context = CurrentMemoryContext};
}

static void
close_scan(CachedScan **scan)
{
	if (*scan == NULL)
		return;
	rows_end(&(*scan)->rows);
	pfree(*scan);
	*scan = NULL;
}

/* Closes everything.  The cache can be used again, but no TID that it has returned. */
void
scan_cache_clear(ScanCache *cache)
{
	for (IndexId index = 0; index < NUM_INDEXES; index++)
		for (Visibility visibility = 0; cache->used[index] && visibility < NUM_VISIBILITIES; visibility++)
			close_scan(&cache->scans[index][visibility]);

	for (TableId id = 0; id < NUM_TABLES; id++)
	{
		if (cache->writers[id] != NULL)
		{
			row_writer_close(cache->writers[id]);
			pfree(cache->writers[id]);
		}
		if (cache->held[id] != NULL)
			table_close(cache->held[id], AccessShareLock);
		cache->writers[id] = NULL;
		cache->held[id] = NULL;
	}
}

/*
 * Waits for a transaction, if "xid" is valid.  Clears the cache first, since
 * its buffer pins would hold up vacuum.
 */
void
scan_cache_wait_for(ScanCache *cache, TransactionId xid)
{
	scan_cache_clear(cache);
	if (TransactionIdIsValid(xid))
		XactLockTableWait(xid, NULL, NULL, XLTW_None);
	CHECK_FOR_INTERRUPTS();
}

/*
 * Does the index exist at the database's version of the extension?  This keeps its
 * table open, so the answer and the table's TIDs hold until the cache is cleared.
 */
bool
scan_cache_has_index(ScanCache *cache, IndexId index)
{
	TableId id = tables_table_of(index);

	if (cache->held[id] == NULL)
		cache->held[id] = tables_open(id, AccessShareLock);
	return tables_have_index(index);
}

RowWriter *
scan_cache_writer(ScanCache *cache, TableId id)
{
	if (cache->writers[id] == NULL)
	{
		MemoryContext caller = MemoryContextSwitchTo(cache->context);
		RowWriter *writer = palloc(sizeof(RowWriter));

		row_writer_open(writer, id);
		cache->writers[id] = writer;
		MemoryContextSwitchTo(caller);
	}
	return cache->writers[id];
}

/* Allocates a scan, which the caller begins with *snapshot. */
static CachedScan *
new_scan(const ScanCache *cache, Visibility visibility, Snapshot *snapshot)
{
	CachedScan *scan = palloc0(sizeof(CachedScan));

	Assert(CurrentMemoryContext == cache->context);
	Assert(visibility != SEE_SNAPSHOT || cache->snapshot != LATEST);
	scan->context = cache->context;
	InitDirtySnapshot(scan->dirty);
	*snapshot = visibility == SEE_DIRTY ? &scan->dirty : cache->snapshot;
	if (visibility == SEE_VERSIONS)
	{
		InitNonVacuumableSnapshot(scan->versions, GlobalVisTestFor(NULL));
		*snapshot = &scan->versions;
	}
	return scan;
}

/* Starts a scan, which replaces the last one of the same index and visibility. */
CachedScan *
scan_cache_seek(ScanCache *cache, IndexId index, Visibility visibility, int nkeys, ScanKey keys)
{
	CachedScan **place = &cache->scans[index][visibility];
	MemoryContext caller = MemoryContextSwitchTo(cache->context);

	if (*place != NULL && (*place)->rows.scan->numberOfKeys != nkeys)
		close_scan(place);

	if (*place != NULL)
		rows_rescan(&(*place)->rows, nkeys, keys);
	else
	{
		Snapshot snapshot;
		CachedScan *scan = new_scan(cache, visibility, &snapshot);

		rows_begin(&scan->rows, index, snapshot, nkeys, keys);
		*place = scan;
		cache->used[index] = true;
	}
	MemoryContextSwitchTo(caller);
	return *place;
}

/* Starts a scan for the rows that have "id" in the index's first column. */
CachedScan *
scan_cache_seek_id(ScanCache *cache, IndexId index, Visibility visibility, int64 id)
{
	ScanKeyData key;

	key_int64(&key, 1, BTEqualStrategyNumber, id);
	return scan_cache_seek(cache, index, visibility, 1, &key);
}

static void
note_changers(CachedScan *scan)
{
	scan->inserter = scan->dirty.xmin;
	scan->deleter = scan->dirty.xmax;
}

/*
 * Moves to the next row.  A speculative insertion, which may yet be taken back,
 * is passed over.
 */
bool
cached_next(CachedScan *scan, ScanDirection direction)
{
	MemoryContext caller = MemoryContextSwitchTo(scan->context);
	bool found;

	do
		found = rows_next(&scan->rows, direction);
	while (found && scan->dirty.speculativeToken != 0);
	note_changers(scan);
	MemoryContextSwitchTo(caller);
	return found;
}

/* Moves backward to the next row, but gives up once it has passed *dead_left dead ones. */
bool
cached_next_recent(CachedScan *scan, int64 *dead_left)
{
	MemoryContext caller = MemoryContextSwitchTo(scan->context);
	bool found = rows_search(&scan->rows, dead_left) == SEARCH_FOUND;

	*dead_left += found ? 1 : 0;
	note_changers(scan);
	MemoryContextSwitchTo(caller);
	return found;
}

/*
 * Would a dirty scan return the current row now?  Sets "inserter" and "deleter"
 * as that scan would.
 */
bool
cached_is_live(CachedScan *scan)
{
	bool live = table_tuple_satisfies_snapshot(scan->rows.table, scan->rows.slot, &scan->dirty);

	note_changers(scan);
	return live;
}
