/*
 * row_writer.h
 *	  Inserting, updating, deleting and locking rows of the extension's tables.
 */
#ifndef STREAMS_ROW_WRITER_H
#define STREAMS_ROW_WRITER_H

#include "executor/tuptable.h"

#include "base/common.h"
#include "rel/tables.h"

/* One table, open for any number of changes.  All fields are private. */
typedef struct RowWriter
{
	TableId id;
	Relation table;
	TupleTableSlot *slot;
	Relation indexes[NUM_INDEXES]; /* opened when first needed */
	uint32 speculative_token;	   /* or 0, while we hold no lock on one */
} RowWriter;

typedef enum RowLockResult
{
	ROW_LOCKED,
	ROW_CHANGED, /* updated or deleted since it was read */
	ROW_BUSY	 /* locked by another transaction, and we were not to wait */
} RowLockResult;

extern void row_writer_open(RowWriter *writer, TableId id);
extern Relation row_writer_index(RowWriter *writer, IndexId id);
extern void row_writer_insert(RowWriter *writer, IndexId unchecked, const Datum *values, const bool *nulls, ItemPointer tid);
extern bool row_writer_try_insert(RowWriter *writer, const Datum *values, const bool *nulls, ItemPointer tid);
extern bool row_writer_update(RowWriter *writer, const Datum *values, const bool *nulls, ItemPointer tid, bool wait);
extern bool row_writer_delete(RowWriter *writer, ItemPointer tid, bool wait);
extern void row_writer_close(RowWriter *writer);

/* Each of these opens the table for one change. */
extern void rows_insert(TableId id, const Datum *values, const bool *nulls, ItemPointer tid);
extern void rows_check_unique(IndexId id, const Datum *row, const bool *row_nulls, ItemPointer tid);
extern void rows_update(TableId id, const Datum *values, const bool *nulls, ItemPointer tid);
extern void rows_delete(TableId id, ItemPointer tid);
extern void rows_delete_if_free(TableId id, ItemPointer tid);
extern RowLockResult rows_lock(TableId id, ItemPointer tid, bool wait);

extern void rows_index(Relation table, TupleTableSlot **slots, int count, IndexUpdates updates);

#endif /* STREAMS_ROW_WRITER_H */
