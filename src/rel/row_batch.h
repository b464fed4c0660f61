/*
 * row_batch.h
 *	  Inserting many rows at once into stream_entries or stream_feed_links.
 */
#ifndef STREAMS_ROW_BATCH_H
#define STREAMS_ROW_BATCH_H

#include "nodes/pg_list.h"

#include "base/common.h"
#include "rel/tables.h"

/* Both tables have two indexes of two columns. */
#define BATCH_INDEXES 2
#define BATCH_KEY_COLUMNS 2

/* A table that is open for insertion, and the rows that are still to be inserted. */
typedef struct RowBatch
{
	Relation table;
	bool other_indexes;	   /* users have added indexes to the table */
	MemoryContext context; /* is reset when the rows have been inserted */

	/* Private. */
	IndexId first_index;
	Relation indexes[BATCH_INDEXES];
	List *rows;
	Size bytes;
} RowBatch;

extern void row_batch_begin(RowBatch *batch, TableId id, Relation table);
extern Relation row_batch_index(RowBatch *batch, IndexId id);
extern void row_batch_add(RowBatch *batch, Datum *values, bool *nulls, ItemPointer tid);
extern void row_batch_flush(RowBatch *batch);
extern void row_batch_end(RowBatch *batch);

#endif /* STREAMS_ROW_BATCH_H */
