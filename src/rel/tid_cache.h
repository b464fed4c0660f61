/*
 * tid_cache.h
 *	  Finding a row that is updated again and again.
 */
#ifndef STREAMS_TID_CACHE_H
#define STREAMS_TID_CACHE_H

#include "rel/rows.h"

extern RowSearch tid_cache_search(RowScan *rows, IndexId index, Snapshot snapshot, int nkeys, ScanKey keys, int64 max_steps);
extern bool tid_cache_find_next_row(RowScan *rows, int nkeys, ScanKey keys);

/* Call tid_cache_search() without a limit, and return whether it found the row. */
static inline bool
tid_cache_find_row(RowScan *rows, IndexId index, Snapshot snapshot, int nkeys, ScanKey keys)
{
	return tid_cache_search(rows, index, snapshot, nkeys, keys, PG_INT64_MAX) == SEARCH_FOUND;
}

#endif /* STREAMS_TID_CACHE_H */
