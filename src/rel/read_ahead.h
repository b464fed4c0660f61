/*
 * read_ahead.h
 *	  One pass over an index in place of a descent for each of many streams.
 */
#ifndef STREAMS_READ_AHEAD_H
#define STREAMS_READ_AHEAD_H

#include "rel/rows.h"

/*
 * For fewer streams than this it is not worth it.  A range is cut off after
 * this many ids.
 */
#define MIN_READ_AHEAD 8
#define MAX_READ_AHEAD 4096

typedef struct ReadAhead ReadAhead;

extern ReadAhead *read_ahead_begin(RowScan *rows, IndexId index, Snapshot snapshot, int64 group_id, int64 first_id, int64 last_id);
extern bool read_ahead_seek(ReadAhead *ahead, int nkeys, const ScanKeyData *keys);
extern bool read_ahead_next(ReadAhead *ahead, RowScan *rows, ScanDirection direction);

#endif /* STREAMS_READ_AHEAD_H */
