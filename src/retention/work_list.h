/*
 * work_list.h
 *	  Streams for retention to visit, in the order of an index.
 */
#ifndef STREAMS_WORK_LIST_H
#define STREAMS_WORK_LIST_H

#include "rel/rows.h"

#define MAX_CHUNK_STREAMS 1000

typedef struct WorkList
{
	IndexId index;
	int key_column;
	int id_column;
	bool (*filter)(const RowScan *rows); /* or NULL */
	int chunk_streams;					 /* taken from the index at a time */

	/* Set by work_list_start(). */
	TimestampTz started_at;
	int64 from; /* lowest key still to take */
	int64 to;	/* highest */
	bool exhausted;

	/* The current chunk. */
	bool last;
	bool progress; /* for the caller to set when it has dealt with a stream */
	int next;
	int count;
	int64 ids[MAX_CHUNK_STREAMS];
} WorkList;

extern void work_list_start(WorkList *work, int64 from, int64 to);
extern void work_list_extend(WorkList *work, int64 to);
extern void work_list_fill(WorkList *work);
extern void work_list_advance(WorkList *work, int streams);
extern void work_list_drop(WorkList *work, const int64 *ids, int count);

#endif /* STREAMS_WORK_LIST_H */
