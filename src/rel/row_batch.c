/*
 * row_batch.c
 *	  Inserting many rows at once into stream_entries or stream_feed_links.
 *
 * This is the hot path, and it runs under an append lock.  So it calls the heap
 * and our two indexes directly, and sets up the executor's index machinery only
 * if the table has others.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/xact.h"
#include "utils/memutils.h"

#include "rel/index_leaf.h"
#include "rel/row_batch.h"
#include "rel/row_writer.h"

/* One heap_multi_insert() takes a few pages' worth of rows, in bounded memory. */
#define MAX_ROWS 256
#define MAX_BYTES (256 * 1024)

typedef struct BatchedRow
{
	HeapTuple tuple;
	ItemPointer tid; /* where the caller wants it, or NULL */
	bool is_indexed[BATCH_INDEXES];
	Datum keys[BATCH_INDEXES][BATCH_KEY_COLUMNS];
} BatchedRow;

/*
 * Takes over a table that the caller has opened with RowExclusiveLock.  Its list
 * of indexes holds until row_batch_end(), since an index that is being built
 * concurrently waits for our transaction.
 */
void
row_batch_begin(RowBatch *batch, TableId id, Relation table)
{
	*batch = (RowBatch){
		.table = table,
		.other_indexes = tables_has_other_indexes(id),
		.context = AllocSetContextCreate(CurrentMemoryContext, "streams rows", ALLOCSET_DEFAULT_SIZES),
		.first_index = tables_first_index(id),
	};
	(void) row_batch_index(batch, batch->first_index);
}

/* Returns one of the table's indexes.  The second is opened only when it is first needed. */
Relation
row_batch_index(RowBatch *batch, IndexId id)
{
	Relation *index = &batch->indexes[id - batch->first_index];

	if (*index == NULL)
		*index = tables_open_index(id, RowExclusiveLock);
	Assert(IndexRelationGetNumberOfAttributes(*index) == BATCH_KEY_COLUMNS);
	return *index;
}

void
row_batch_end(RowBatch *batch)
{
	Assert(batch->rows == NIL);
	for (int i = 0; i < BATCH_INDEXES; i++)
		if (batch->indexes[i] != NULL)
			index_close(batch->indexes[i], NoLock);
	table_close(batch->table, NoLock);
	MemoryContextDelete(batch->context);
}

/*
 * Adds a row, which is inserted by row_batch_flush() at the latest.  Only then is
 * *tid set, and until then the values of indexed columns must last.
 */
void
row_batch_add(RowBatch *batch, Datum *values, bool *nulls, ItemPointer tid)
{
	MemoryContext caller = MemoryContextSwitchTo(batch->context);
	BatchedRow *row = palloc(sizeof(BatchedRow));
	bool key_nulls[BATCH_KEY_COLUMNS];

	row->tuple = heap_form_tuple(RelationGetDescr(batch->table), values, nulls);
	row->tid = tid;
	for (int i = 0; i < BATCH_INDEXES; i++)
		row->is_indexed[i] = tables_index_key(batch->first_index + i, values, nulls, row->keys[i], key_nulls);
	batch->rows = lappend(batch->rows, row);
	batch->bytes += row->tuple->t_len;
	MemoryContextSwitchTo(caller);

	if (list_length(batch->rows) == MAX_ROWS || batch->bytes >= MAX_BYTES)
		row_batch_flush(batch);
}

/*
 * The callers' locks make the keys unique.  They are checked all the same, which
 * turns rows written behind our back into an error.  btinsert() does not use its
 * IndexInfo.
 */
static void
index_row(RowBatch *batch, BatchedRow *row)
{
	bool nulls[BATCH_KEY_COLUMNS] = {false};

	for (int i = 0; i < BATCH_INDEXES; i++)
	{
		Relation index = row->is_indexed[i] ? row_batch_index(batch, batch->first_index + i) : NULL;

		if (index != NULL && !index_leaf_try_insert(index, batch->table, row->keys[i], &row->tuple->t_self))
			index_insert(index, row->keys[i], nulls, &row->tuple->t_self, batch->table,
						 index->rd_index->indisunique ? UNIQUE_CHECK_YES : UNIQUE_CHECK_NO, false, NULL);
	}
}

static void
prefetch_leaves(RowBatch *batch, const BatchedRow *row)
{
	for (int i = 0; i < BATCH_INDEXES; i++)
		if (row->is_indexed[i])
			index_leaf_prefetch(row_batch_index(batch, batch->first_index + i), row->keys[i][0]);
}

/* Inserts the rows into the heap and, if the table has other indexes than ours, into all of them. */
static void
insert_through_slots(RowBatch *batch)
{
	/* A copy is not reference-counted, so the slots need only be freed. */
	TupleDesc desc = CreateTupleDescCopy(RelationGetDescr(batch->table));
	TupleTableSlot *slots[MAX_ROWS];
	int count = list_length(batch->rows);

	for (int i = 0; i < count; i++)
	{
		BatchedRow *row = list_nth(batch->rows, i);

		prefetch_leaves(batch, row);
		slots[i] = ExecStoreHeapTuple(row->tuple, MakeSingleTupleTableSlot(desc, &TTSOpsHeapTuple), true);
	}
	heap_multi_insert(batch->table, slots, count, GetCurrentCommandId(true), 0, NULL);
	for (int i = 0; i < count; i++)
		((BatchedRow *) list_nth(batch->rows, i))->tuple->t_self = slots[i]->tts_tid;
	if (batch->other_indexes)
		rows_index(batch->table, slots, count, UPDATE_ALL_INDEXES);
}

/* Inserts the rows that have been added, and indexes them in that order. */
void
row_batch_flush(RowBatch *batch)
{
	MemoryContext caller;
	ListCell *cell;

	if (batch->rows == NIL)
		return;
	caller = MemoryContextSwitchTo(batch->context);
	if (list_length(batch->rows) == 1 && !batch->other_indexes)
		heap_insert(batch->table, ((BatchedRow *) linitial(batch->rows))->tuple, GetCurrentCommandId(true), 0, NULL);
	else
		insert_through_slots(batch);

	foreach(cell, batch->rows)
	{
		BatchedRow *row = lfirst(cell);

		if (!batch->other_indexes)
			index_row(batch, row);
		if (row->tid != NULL)
			*row->tid = row->tuple->t_self;
	}
	MemoryContextSwitchTo(caller);
	MemoryContextReset(batch->context);
	batch->rows = NIL;
	batch->bytes = 0;
}
