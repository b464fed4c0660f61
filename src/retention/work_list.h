/*
 * work_list.h
 *	  Streams that retention has to serve, in the order of an index.
 */
#ifndef STREAMS_WORK_LIST_H
#define STREAMS_WORK_LIST_H

#include "rel/rows.h"

/* Larger chunks would save index scans, and go stale sooner. */
#define MAX_CHUNK_STREAMS 1000

typedef struct WorkList
{
	/* Set once by the caller. */
	IndexId index;
	int key_column;						 /* the table's column that the index is on */
	int id_column;						 /* the table's column that goes into "ids" */
	bool (*filter)(const RowScan *rows); /* says which rows to take, or NULL for all */
	int chunk_streams;					 /* taken from the index at a time */

	/* Set by work_list_start(). */
	TimestampTz started_at;
	int64 from; /* lowest key still to take */
	int64 to;	/* highest key to take */
	bool exhausted;

	/* The current chunk. */
	bool last;	   /* no rows follow this chunk */
	bool progress; /* for the caller to set when it has dealt with a stream */
	int next;	   /* index into "ids" of the first stream still to serve */
	int count;
	int64 ids[MAX_CHUNK_STREAMS];
} WorkList;

extern void work_list_start(WorkList *work, int64 from, int64 to);
extern void work_list_extend(WorkList *work, int64 to);
extern void work_list_fill(WorkList *work);
extern void work_list_advance(WorkList *work, int streams);
extern void work_list_drop(WorkList *work, const int64 *ids, int count);

#endif /* STREAMS_WORK_LIST_H */
