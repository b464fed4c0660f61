/*
 * scan_cache.h
 *	  Scans and tables that stay open over many look-ups and changes.
 */
#ifndef STREAMS_SCAN_CACHE_H
#define STREAMS_SCAN_CACHE_H

#include "rel/rows.h"

/* Which row versions a scan returns.  rows.c says what each kind of scan can miss. */
typedef enum Visibility
{
	SEE_DIRTY,	  /* every version that is committed or still may be */
	SEE_VERSIONS, /* also those that were deleted or replaced since the oldest snapshot */
	SEE_SNAPSHOT, /* what the cache's snapshot shows */
	NUM_VISIBILITIES
} Visibility;

typedef struct CachedScan
{
	RowScan rows; /* the current row */

	/*
	 * With SEE_DIRTY, the other open transactions that have written or deleted
	 * that row.
	 */
	TransactionId inserter;
	TransactionId deleter;

	/* Private. */
	MemoryContext context;
	SnapshotData dirty;
	SnapshotData versions;
} CachedScan;

typedef struct ScanCache
{
	Snapshot snapshot; /* or LATEST, if SEE_SNAPSHOT is not used */

	/* Private. */
	MemoryContext context;
	CachedScan *scans[NUM_INDEXES][NUM_VISIBILITIES];
	bool used[NUM_INDEXES]; /* the index has had a scan */
	RowWriter *writers[NUM_TABLES];
	Relation held[NUM_TABLES]; /* by scan_cache_has_index() */
} ScanCache;

extern void scan_cache_begin(ScanCache *cache, Snapshot snapshot);
extern void scan_cache_clear(ScanCache *cache);
extern void scan_cache_wait_for(ScanCache *cache, TransactionId xid);
extern bool scan_cache_has_index(ScanCache *cache, IndexId index);
extern RowWriter *scan_cache_writer(ScanCache *cache, TableId id);

extern CachedScan *scan_cache_seek(ScanCache *cache, IndexId index, Visibility visibility, int nkeys, ScanKey keys);
extern CachedScan *scan_cache_seek_id(ScanCache *cache, IndexId index, Visibility visibility, int64 id);
extern bool cached_next(CachedScan *scan, ScanDirection direction);
extern bool cached_next_recent(CachedScan *scan, int64 *dead_left);
extern bool cached_is_live(CachedScan *scan);

static inline int64
cached_int64(const CachedScan *scan, int column)
{
	return DatumGetInt64(scan->rows.values[column]);
}

/* Is the current row of a dirty scan committed or ours, with nobody else deleting it? */
static inline bool
cached_is_settled(const CachedScan *scan)
{
	return !TransactionIdIsValid(scan->inserter) && !TransactionIdIsValid(scan->deleter);
}

/* Looks at the current row again, and tells whether it is still there and settled. */
static inline bool
cached_still_stands(CachedScan *scan)
{
	return cached_is_live(scan) && cached_is_settled(scan);
}

static inline void
scan_cache_insert(ScanCache *cache, TableId id, const Datum *values, const bool *nulls, ItemPointer tid)
{
	row_writer_insert(scan_cache_writer(cache, id), NUM_INDEXES, values, nulls, tid);
}

/*
 * These two return false if another transaction has changed the row or, without
 * "wait", has it locked.
 */
static inline bool
scan_cache_update(ScanCache *cache, TableId id, const Datum *values, const bool *nulls, ItemPointer tid, bool wait)
{
	return row_writer_update(scan_cache_writer(cache, id), values, nulls, tid, wait);
}

static inline bool
scan_cache_delete(ScanCache *cache, TableId id, ItemPointer tid, bool wait)
{
	return row_writer_delete(scan_cache_writer(cache, id), tid, wait);
}

#endif /* STREAMS_SCAN_CACHE_H */
