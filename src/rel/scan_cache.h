/*
 * scan_cache.h
 *	  Tables and scans that stay open over many look-ups and changes.
 */
#ifndef STREAMS_SCAN_CACHE_H
#define STREAMS_SCAN_CACHE_H

#include "rel/read_ahead.h"

typedef enum Visibility
{
	SEE_DIRTY,	  /* every version that is committed or still may be */
	SEE_VERSIONS, /* also those that were deleted or replaced since the oldest snapshot */
	SEE_SNAPSHOT, /* the scans's snapshot */
	NUM_VISIBILITIES
} Visibility;

typedef struct CachedScan
{
	RowScan rows; /* the current row */

	/* With SEE_DIRTY, other transactions that are open and wrote or delete it. */
	TransactionId inserter;
	TransactionId deleter;

	/* Private. */
	MemoryContext context;
	SnapshotData dirty;
	SnapshotData versions;
	ReadAhead *ahead; /* or NULL, if it goes through the index */
} CachedScan;

typedef struct ScanCache
{
	Snapshot snapshot; /* or LATEST, if SEE_SNAPSHOT is not used */

	/* Private. */
	MemoryContext context;
	EState *estate;
	CachedScan *probes[NUM_INDEXES][NUM_VISIBILITIES];
	CachedScan *ahead[NUM_INDEXES][NUM_VISIBILITIES];
	Relation held[NUM_TABLES]; /* open so that their indexes stay as they are */
	ResultRelInfo *targets[NUM_TABLES];
	TupleTableSlot *slots[NUM_TABLES];
} ScanCache;

extern void scan_cache_begin(ScanCache *scans, Snapshot snapshot);
extern void scan_cache_clear(ScanCache *scans);
extern void scan_cache_wait_for(ScanCache *scans, TransactionId xid);

extern bool scan_cache_has_index(ScanCache *scans, IndexId index);

extern void scan_cache_read_ahead(ScanCache *scans, IndexId index, Visibility visibility, int64 group_id, int64 first_id, int64 last_id);
extern void scan_cache_end_read_ahead(ScanCache *scans, IndexId index, Visibility visibility);

extern CachedScan *scan_cache_seek(ScanCache *scans, IndexId index, Visibility visibility, int nkeys, ScanKey keys);
extern CachedScan *scan_cache_seek_id(ScanCache *scans, IndexId index, Visibility visibility, int64 id);
extern bool cached_next(CachedScan *probe, ScanDirection direction);
extern bool cached_next_recent(CachedScan *probe, int *patience);
extern bool cached_is_live(CachedScan *probe);
extern bool cached_still_stands(CachedScan *probe);
extern HeapTupleHeader cached_header(const CachedScan *probe);

extern void scan_cache_insert(ScanCache *scans, TableId id, const Datum *values, const bool *nulls, ItemPointer tid);
extern bool scan_cache_insert_unique(ScanCache *scans, TableId id, const Datum *values, const bool *nulls, ItemPointer tid);
extern bool scan_cache_update(ScanCache *scans, TableId id, const Datum *values, const bool *nulls, ItemPointer tid, bool wait);
extern bool scan_cache_delete(ScanCache *scans, TableId id, ItemPointer tid, bool wait);

static inline int64
cached_int64(const CachedScan *probe, int column)
{
	return DatumGetInt64(probe->rows.values[column]);
}

/* Is the current row committed or ours, with nobody else deleting it? */
static inline bool
cached_is_settled(const CachedScan *probe)
{
	return !TransactionIdIsValid(probe->inserter) && !TransactionIdIsValid(probe->deleter);
}

#endif /* STREAMS_SCAN_CACHE_H */
