/*
 * places.h
 *	  Finding a row that is updated again and again.
 */
#ifndef STREAMS_PLACES_H
#define STREAMS_PLACES_H

#include "store/rows.h"

extern RowSearch places_search(RowScan *rows, IndexId index, Snapshot snapshot, int nkeys, ScanKey keys, int64 max_steps);

/* places_search() that never gives up. */
static inline bool
places_find_row(RowScan *rows, IndexId index, Snapshot snapshot, int nkeys, ScanKey keys)
{
	return places_search(rows, index, snapshot, nkeys, keys, PG_INT64_MAX) == SEARCH_FOUND;
}

#endif /* STREAMS_PLACES_H */
