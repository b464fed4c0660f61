/*
 * row_writer.c
 *	  Inserting, updating, deleting and locking rows of the extension's tables.
 *
 * These changes skip the planner, table privileges, triggers and row security,
 * but they maintain every index that a table has.  The table stays locked until
 * the transaction ends.
 *
 * Whoever passes a row's TID must have had the table open ever since reading
 * it, or VACUUM FULL could have moved the row.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/xact.h"
#include "storage/lmgr.h"

#include "rel/index_leaf.h"
#include "rel/row_writer.h"

/* The current memory context must last until row_writer_close(). */
void
row_writer_open(RowWriter *writer, TableId id)
{
	*writer = (RowWriter){.id = id, .table = tables_open(id, RowExclusiveLock)};
	writer->slot = table_slot_create(writer->table, NULL);
}

void
row_writer_close(RowWriter *writer)
{
	if (writer->speculative_token != 0)
		SpeculativeInsertionLockRelease(GetCurrentTransactionId());
	for (IndexId index = 0; index < NUM_INDEXES; index++)
		if (writer->indexes[index] != NULL)
			index_close(writer->indexes[index], NoLock);
	ExecDropSingleTupleTableSlot(writer->slot);
	table_close(writer->table, NoLock);
}

/* Returns one of the table's indexes, which is opened when it is first needed. */
Relation
row_writer_index(RowWriter *writer, IndexId id)
{
	if (writer->indexes[id] == NULL)
		writer->indexes[id] = tables_open_index(id, RowExclusiveLock);
	return writer->indexes[id];
}

/*
 * A table that has yet to be updated lacks the last columns, and those values
 * are dropped.
 */
static TupleTableSlot *
fill_slot(RowWriter *writer, const Datum *values, const bool *nulls)
{
	TupleTableSlot *slot = ExecClearTuple(writer->slot);

	memcpy(slot->tts_values, values, slot->tts_tupleDescriptor->natts * sizeof(Datum));
	memcpy(slot->tts_isnull, nulls, slot->tts_tupleDescriptor->natts * sizeof(bool));
	return ExecStoreVirtualTuple(slot);
}

/*
 * Indexes rows through the executor.  With "conflict", a duplicate key sets
 * that flag and raises no error.
 */
static void
index_with_executor(Relation table, TupleTableSlot **slots, int count, IndexUpdates updates, bool *conflict)
{
	EState *estate = CreateExecutorState();
	MemoryContext caller = MemoryContextSwitchTo(estate->es_query_cxt);
	ResultRelInfo *info = makeNode(ResultRelInfo);

	InitResultRelInfo(info, table, 0, NULL, 0);
	ExecOpenIndices(info, false);
	for (int i = 0; i < count; i++)
	{
		if (conflict != NULL)
			compat_index_unique_row(info, slots[i], estate, conflict);
		else
			compat_index_row(info, slots[i], estate, updates);
		ResetPerTupleExprContext(estate);
	}
	ExecCloseIndices(info);

	MemoryContextSwitchTo(caller);
	FreeExecutorState(estate);
}

/*
 * Adds rows that are already in the table to all of its indexes, those of users
 * included.
 */
void
rows_index(Relation table, TupleTableSlot **slots, int count, IndexUpdates updates)
{
	index_with_executor(table, slots, count, updates, NULL);
}

/*
 * Adds the row in the writer's slot to the table's indexes, with this check for
 * each unique one but "unchecked".  Returns false if a partial check finds a
 * possible duplicate.
 *
 * Setting up the executor costs more than the insertions themselves, so it is
 * used only for a table to which a user has added an index.
 */
static bool
index_row(RowWriter *writer, IndexUpdates updates, IndexUniqueCheck check, IndexId unchecked)
{
	TupleTableSlot *slot = writer->slot;
	bool is_new = check != UNIQUE_CHECK_NO; /* an update's keys are mostly in the index already */
	bool conflict = false;

	if (tables_has_other_indexes(writer->id))
	{
		index_with_executor(writer->table, &slot, 1, updates, check == UNIQUE_CHECK_PARTIAL ? &conflict : NULL);
		return !conflict;
	}

	slot_getallattrs(slot);
	for (IndexId id = tables_first_index(writer->id); id < NUM_INDEXES && tables_table_of(id) == writer->id; id++)
	{
		Datum values[INDEX_MAX_KEYS];
		bool nulls[INDEX_MAX_KEYS];
		Relation index;
		bool is_checked;
		bool is_unique;

		if (!tables_have_index(id) || !tables_index_key(id, slot->tts_values, slot->tts_isnull, values, nulls))
			continue;
		index = row_writer_index(writer, id);
		if (is_new && memchr(nulls, true, IndexRelationGetNumberOfAttributes(index)) == NULL &&
			index_leaf_try_insert(index, writer->table, values, &slot->tts_tid))
			continue;
		is_checked = index->rd_index->indisunique && id != unchecked;
		is_unique = index_insert(index, values, nulls, &slot->tts_tid, writer->table,
								 is_checked ? check : UNIQUE_CHECK_NO, false, NULL);
		conflict |= is_checked && check == UNIQUE_CHECK_PARTIAL && !is_unique;
	}
	return !conflict;
}

/*
 * Inserts a row, and sets *tid.  The caller vouches for the key of "unchecked",
 * or passes NUM_INDEXES.
 */
void
row_writer_insert(RowWriter *writer, IndexId unchecked, const Datum *values, const bool *nulls, ItemPointer tid)
{
	simple_table_tuple_insert(writer->table, fill_slot(writer, values, nulls));
	(void) index_row(writer, UPDATE_ALL_INDEXES, UNIQUE_CHECK_YES, unchecked);
	*tid = writer->slot->tts_tid;
}

/*
 * Inserts a row speculatively, as ON CONFLICT DO NOTHING does.  Returns false,
 * without waiting, if its key is taken or an open transaction may take it.  One
 * token serves all such rows until the writer is closed.
 */
bool
row_writer_try_insert(RowWriter *writer, const Datum *values, const bool *nulls, ItemPointer tid)
{
	TupleTableSlot *slot = fill_slot(writer, values, nulls);
	bool inserted;

	if (writer->speculative_token == 0)
		writer->speculative_token = SpeculativeInsertionLockAcquire(GetCurrentTransactionId());
	table_tuple_insert_speculative(writer->table, slot, GetCurrentCommandId(true), 0, NULL, writer->speculative_token);
	inserted = index_row(writer, UPDATE_ALL_INDEXES, UNIQUE_CHECK_PARTIAL, NUM_INDEXES);
	table_tuple_complete_speculative(writer->table, slot, writer->speculative_token, inserted);
	*tid = slot->tts_tid;
	return inserted;
}

static TM_Result
lock_row(Relation table, TupleTableSlot *slot, ItemPointer tid, bool wait)
{
	TM_FailureData failure;
	TM_Result result = table_tuple_lock(table, tid, SnapshotAny, slot, GetCurrentCommandId(true), LockTupleExclusive,
										wait ? LockWaitBlock : LockWaitSkip, 0, &failure);

	ExecClearTuple(slot);
	return result;
}

/*
 * Replaces the row at *tid, and sets *tid to the new version.  Returns false if
 * another transaction has changed the row or, without "wait", has it locked.
 *
 * The keys of the extension's unique indexes must stay as they are, or become
 * NULL.  They are not checked again, since that would visit every earlier version
 * of the row that vacuum cannot remove yet.
 */
bool
row_writer_update(RowWriter *writer, const Datum *values, const bool *nulls, ItemPointer tid, bool wait)
{
	TM_FailureData failure;
	IndexUpdates updates;
	LockTupleMode mode;

	/* A row cannot be changed under the command id that wrote it. */
	CommandCounterIncrement();

	/*
	 * Postgres's update always waits, so a caller that must not has to lock the
	 * row first.
	 */
	if ((!wait && lock_row(writer->table, writer->slot, tid, false) != TM_Ok) ||
		compat_update_row(writer->table, tid, fill_slot(writer, values, nulls), &failure, &mode, &updates) != TM_Ok)
		return false;
	if (compat_updates_indexes(updates))
		(void) index_row(writer, updates, UNIQUE_CHECK_NO, NUM_INDEXES);
	*tid = writer->slot->tts_tid;
	return true;
}

/* Deletes a row.  Returns false as row_writer_update() does. */
bool
row_writer_delete(RowWriter *writer, ItemPointer tid, bool wait)
{
	TM_FailureData failure;
	TM_Result result;

	CommandCounterIncrement();
	result = compat_delete_row(writer->table, tid, wait, &failure);

	/* A delete that does not wait gives up even at a row lock of our own. */
	if (result == TM_BeingModified && lock_row(writer->table, writer->slot, tid, false) == TM_Ok)
		result = compat_delete_row(writer->table, tid, true, &failure);
	return result == TM_Ok;
}

void
rows_insert(TableId id, const Datum *values, const bool *nulls, ItemPointer tid)
{
	RowWriter writer;

	row_writer_open(&writer, id);
	row_writer_insert(&writer, NUM_INDEXES, values, nulls, tid);
	row_writer_close(&writer);
}

/*
 * Makes the check that row_writer_insert() left out, and raises 23505 as an
 * insertion would.
 */
void
rows_check_unique(IndexId id, const Datum *row, const bool *row_nulls, ItemPointer tid)
{
	Relation table = tables_open(tables_table_of(id), RowExclusiveLock);
	Relation index = tables_open_index(id, RowExclusiveLock);
	Datum values[INDEX_MAX_KEYS];
	bool nulls[INDEX_MAX_KEYS];

	if (tables_index_key(id, row, row_nulls, values, nulls))
		index_insert(index, values, nulls, tid, table, UNIQUE_CHECK_EXISTING, false, NULL);
	index_close(index, NoLock);
	table_close(table, NoLock);
}

/* Replaces a row that this transaction has locked or written; see row_writer_update(). */
void
rows_update(TableId id, const Datum *values, const bool *nulls, ItemPointer tid)
{
	RowWriter writer;

	row_writer_open(&writer, id);
	if (!row_writer_update(&writer, values, nulls, tid, true))
		elog(ERROR, "a locked row of \"%s\" was changed concurrently", RelationGetRelationName(writer.table));
	row_writer_close(&writer);
}

/* Deletes a row that no other transaction can be changing. */
void
rows_delete(TableId id, ItemPointer tid)
{
	Relation table = tables_open(id, RowExclusiveLock);

	CommandCounterIncrement();
	simple_heap_delete(table, tid);
	table_close(table, NoLock);
}

/* Deletes a row, unless another transaction has locked or changed it.  Never waits. */
void
rows_delete_if_free(TableId id, ItemPointer tid)
{
	RowWriter writer;

	row_writer_open(&writer, id);
	(void) row_writer_delete(&writer, tid, false);
	row_writer_close(&writer);
}

/* Locks a row until the transaction ends, as SELECT FOR UPDATE does. */
RowLockResult
rows_lock(TableId id, ItemPointer tid, bool wait)
{
	Relation table = tables_open(id, RowShareLock);
	TupleTableSlot *slot = table_slot_create(table, NULL);
	TM_Result result = lock_row(table, slot, tid, wait);

	ExecDropSingleTupleTableSlot(slot);
	table_close(table, NoLock);

	if (result == TM_Ok)
		return ROW_LOCKED;
	if (result == TM_WouldBlock)
		return ROW_BUSY;
	if (result != TM_Updated && result != TM_Deleted)
		elog(ERROR, "unexpected result %d from locking a row", (int) result);
	return ROW_CHANGED;
}
