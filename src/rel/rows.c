/*
 * rows.c
 *	  Index scans and single-row changes on the extension's tables.
 *
 * These skip the planner, table privileges, triggers and row security, and
 * maintain every index that a table has.  A scan releases its relation locks
 * when it ends; a change keeps them until the transaction does.
 */
#include "postgres.h"

#include "access/tableam.h"
#include "access/xact.h"
#include "catalog/pg_collation.h"
#include "storage/bufmgr.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/snapmgr.h"

#include "rel/rows.h"

/* "column" counts the index's columns, from 1.  Serves for timestamps too. */
void
key_int64(ScanKey key, AttrNumber column, StrategyNumber strategy, int64 value)
{
	static const RegProcedure operators[] = {
		[BTLessStrategyNumber] = F_INT8LT,
		[BTLessEqualStrategyNumber] = F_INT8LE,
		[BTEqualStrategyNumber] = F_INT8EQ,
		[BTGreaterEqualStrategyNumber] = F_INT8GE,
		[BTGreaterStrategyNumber] = F_INT8GT,
	};

	ScanKeyInit(key, column, strategy, operators[strategy], Int64GetDatum(value));
}

void
key_text(ScanKey key, AttrNumber column, StrategyNumber strategy, const char *value)
{
	static const RegProcedure operators[] = {
		[BTLessStrategyNumber] = F_TEXT_LT,
		[BTLessEqualStrategyNumber] = F_TEXT_LE,
		[BTEqualStrategyNumber] = F_TEXTEQ,
		[BTGreaterEqualStrategyNumber] = F_TEXT_GE,
		[BTGreaterStrategyNumber] = F_TEXT_GT,
	};

	ScanKeyInit(key, column, strategy, operators[strategy], CStringGetTextDatum(value));
}

/* An ordinary snapshot of the latest state.  The caller unregisters it. */
Snapshot
rows_register_latest(void)
{
	CommandCounterIncrement();
	return RegisterSnapshot(GetLatestSnapshot());
}

/* The snapshot that a new statement would get.  The caller unregisters it. */
Snapshot
rows_register_current(void)
{
	CommandCounterIncrement();
	return RegisterSnapshot(GetTransactionSnapshot());
}

static void
open_relations(RowScan *rows, IndexId index)
{
	rows->table = tables_open(tables_table_of(index), AccessShareLock);
	rows->index = tables_open_index(index, AccessShareLock);
	rows->slot = table_slot_create(rows->table, NULL);
	rows->values = rows->slot->tts_values;
	rows->nulls = rows->slot->tts_isnull;
	rows->latest = InvalidSnapshot;
	rows->being_replaced = false;
	rows->pending = InvalidTransactionId;
}

static void
start_scan(RowScan *rows, Snapshot snapshot, int nkeys, ScanKey keys)
{
	rows->scan = compat_index_beginscan(rows->table, rows->index, snapshot, nkeys);
	index_rescan(rows->scan, keys, nkeys, NULL, 0);
}

/*
 * Scans every row version that vacuum could not remove: all that is committed
 * or in progress, or was deleted since the oldest snapshot.
 */
void
rows_begin_unvacuumed(RowScan *rows, IndexId index, int nkeys, ScanKey keys)
{
	open_relations(rows, index);
	InitNonVacuumableSnapshot(rows->unvacuumed, GlobalVisTestFor(rows->table));
	start_scan(rows, &rows->unvacuumed, nkeys, keys);
}

/*
 * A LATEST scan fetches all versions and applies a fresh snapshot itself.
 * Handing that snapshot to the index would take predicate locks, and make
 * unrelated serializable writers fail.  SnapshotSelf and dirty snapshots take
 * none, but can miss a row that is updated during the scan.
 */
void
rows_begin(RowScan *rows, IndexId index, Snapshot snapshot, int nkeys, ScanKey keys)
{
	if (snapshot == LATEST)
	{
		/* The index is first read by rows_next(), so after this snapshot. */
		rows_begin_unvacuumed(rows, index, nkeys, keys);
		rows->latest = rows_register_latest();
		return;
	}
	open_relations(rows, index);
	start_scan(rows, snapshot, nkeys, keys);
}

static bool
is_concurrent(TransactionId xid, Snapshot snapshot)
{
	return !TransactionIdIsCurrentTransactionId(xid) && XidInMVCCSnapshot(xid, snapshot);
}

/* Should a LATEST scan return the version in its slot? */
bool
rows_is_latest_version(RowScan *rows)
{
	const BufferHeapTupleTableSlot *slot = (BufferHeapTupleTableSlot *) rows->slot;
	HeapTupleHeader header = slot->base.tuple->t_data;
	TransactionId xmin;
	bool visible;

	LockBuffer(slot->buffer, BUFFER_LOCK_SHARE);
	visible = HeapTupleSatisfiesVisibility(slot->base.tuple, rows->latest, slot->buffer);
	xmin = HeapTupleHeaderGetXmin(header);
	rows->being_replaced = visible && !HeapTupleHeaderIsOnlyLocked(header) &&
						   is_concurrent(HeapTupleHeaderGetUpdateXid(header), rows->latest);
	LockBuffer(slot->buffer, BUFFER_LOCK_UNLOCK);

	if (!visible && is_concurrent(xmin, rows->latest))
		rows->pending = xmin;
	return visible;
}

bool
rows_next(RowScan *rows, ScanDirection direction)
{
	do
	{
		CHECK_FOR_INTERRUPTS();
		if (!index_getnext_slot(rows->scan, direction, rows->slot))
			return false;
	} while (rows->latest != InvalidSnapshot && !rows_is_latest_version(rows));

	slot_getallattrs(rows->slot);
	rows->tid = rows->slot->tts_tid;
	return true;
}

/*
 * rows_next() backwards, for LATEST or an MVCC snapshot, which gives up when it
 * has used up *steps_left index entries.  Among equal keys the index is in heap
 * order, so the newest row tends to come first.
 */
RowSearch
rows_search(RowScan *rows, int64 *steps_left)
{
	while (*steps_left > 0)
	{
		bool found;

		CHECK_FOR_INTERRUPTS();
		(*steps_left)--;
		if (index_getnext_tid(rows->scan, BackwardScanDirection) == NULL)
			return SEARCH_NO_ROW;
		do
			found = index_fetch_heap(rows->scan, rows->slot) && (rows->latest == InvalidSnapshot || rows_is_latest_version(rows));
		while (!found && rows->scan->xs_heap_continue);

		if (found)
		{
			slot_getallattrs(rows->slot);
			rows->tid = rows->slot->tts_tid;
			return SEARCH_FOUND;
		}
	}
	return SEARCH_GAVE_UP;
}

/* One index entry further, for a scan with an MVCC snapshot. */
RowStep
rows_step(RowScan *rows)
{
	CHECK_FOR_INTERRUPTS();
	if (index_getnext_tid(rows->scan, ForwardScanDirection) == NULL)
		return STEP_END;
	if (!index_fetch_heap(rows->scan, rows->slot))
		return STEP_INVISIBLE;
	slot_getallattrs(rows->slot);
	rows->tid = rows->slot->tts_tid;
	return STEP_FOUND;
}

/* How a snapshot stands to the current version of an unvacuumed scan. */
RowFate
rows_fate(const RowScan *rows, Snapshot snapshot)
{
	const BufferHeapTupleTableSlot *slot = (BufferHeapTupleTableSlot *) rows->slot;
	HeapTupleHeader header = slot->base.tuple->t_data;
	RowFate fate = FATE_OTHER;
	TransactionId xmin;

	LockBuffer(slot->buffer, BUFFER_LOCK_SHARE);
	xmin = HeapTupleHeaderGetXmin(header);
	if (HeapTupleSatisfiesVisibility(slot->base.tuple, snapshot, slot->buffer))
		fate = FATE_VISIBLE;
	else if (!(header->t_infomask & HEAP_UPDATED) &&
			 (TransactionIdIsCurrentTransactionId(xmin) ? HeapTupleHeaderGetCmin(header) >= snapshot->curcid :
														  XidInMVCCSnapshot(xmin, snapshot)))
		fate = FATE_INSERTED_LATER;
	LockBuffer(slot->buffer, BUFFER_LOCK_UNLOCK);
	return fate;
}

/* Does another transaction hold the current row, so that locking it would wait? */
bool
rows_is_locked(const RowScan *rows)
{
	const BufferHeapTupleTableSlot *slot = (BufferHeapTupleTableSlot *) rows->slot;
	HeapTuple tuple = slot->base.tuple;
	bool locked;

	LockBuffer(slot->buffer, BUFFER_LOCK_SHARE);
	locked = HeapTupleSatisfiesUpdate(tuple, GetCurrentCommandId(false), slot->buffer) == TM_BeingModified &&
			 ((tuple->t_data->t_infomask & HEAP_XMAX_IS_MULTI) ||
			  !TransactionIdIsCurrentTransactionId(HeapTupleHeaderGetRawXmax(tuple->t_data)));
	LockBuffer(slot->buffer, BUFFER_LOCK_UNLOCK);
	return locked;
}

/* Did this transaction write the current row? */
bool
rows_is_own(const RowScan *rows)
{
	HeapTuple tuple = ((BufferHeapTupleTableSlot *) rows->slot)->base.tuple;

	return TransactionIdIsCurrentTransactionId(HeapTupleHeaderGetXmin(tuple->t_data));
}

/* Did an UPDATE make the current row version? */
bool
rows_is_from_update(const RowScan *rows)
{
	HeapTuple tuple = ((BufferHeapTupleTableSlot *) rows->slot)->base.tuple;

	return (tuple->t_data->t_infomask & HEAP_UPDATED) != 0;
}

/* rows_is_own(), but not by an UPDATE. */
bool
rows_is_inserted_by_us(const RowScan *rows)
{
	return rows_is_own(rows) && !rows_is_from_update(rows);
}

/* Has this transaction deleted or replaced the current row? */
bool
rows_is_deleted_by_us(const RowScan *rows)
{
	const BufferHeapTupleTableSlot *slot = (BufferHeapTupleTableSlot *) rows->slot;
	HeapTupleHeader header = slot->base.tuple->t_data;
	bool deleted;

	LockBuffer(slot->buffer, BUFFER_LOCK_SHARE);
	deleted = !HeapTupleHeaderIsOnlyLocked(header) &&
			  TransactionIdIsCurrentTransactionId(HeapTupleHeaderGetUpdateXid(header));
	LockBuffer(slot->buffer, BUFFER_LOCK_UNLOCK);
	return deleted;
}

/* The transaction that wrote the current row version, even if that is frozen. */
TransactionId
rows_raw_xmin(const RowScan *rows)
{
	return HeapTupleHeaderGetRawXmin(((BufferHeapTupleTableSlot *) rows->slot)->base.tuple->t_data);
}

/* Where the last change to the current row's page ends in the WAL.  Invalid if changes are not logged. */
XLogRecPtr
rows_page_lsn(const RowScan *rows)
{
	Buffer buffer = ((BufferHeapTupleTableSlot *) rows->slot)->buffer;
	XLogRecPtr lsn;

	LockBuffer(buffer, BUFFER_LOCK_SHARE);
	lsn = BufferGetLSNAtomic(buffer);
	LockBuffer(buffer, BUFFER_LOCK_UNLOCK);
	return RelationNeedsWAL(rows->table) ? lsn : InvalidXLogRecPtr;
}

void
rows_end(RowScan *rows)
{
	ExecDropSingleTupleTableSlot(rows->slot);
	index_endscan(rows->scan);
	index_close(rows->index, AccessShareLock);
	table_close(rows->table, AccessShareLock);
	if (rows->latest != InvalidSnapshot)
		UnregisterSnapshot(rows->latest);
}

/*
 * Returns the highest id above "last" that any version of a row has, or else "last".
 * The id is the index's first column or, if "prefix" is not 0, the one after that value.
 */
int64
rows_highest_id(IndexId index, int64 prefix, int64 last)
{
	int column = prefix != 0 ? 1 : 0;
	ScanKeyData keys[2];
	RowScan rows;

	key_int64(&keys[0], 1, BTEqualStrategyNumber, prefix);
	key_int64(&keys[column], column + 1, BTGreaterStrategyNumber, last);
	rows_begin_unvacuumed(&rows, index, column + 1, keys);
	if (rows_next(&rows, BackwardScanDirection))
		last = DatumGetInt64(rows.values[rows.index->rd_index->indkey.values[column] - 1]);
	rows_end(&rows);
	return last;
}

/* Adds rows that are in the table to all of its indexes. */
void
rows_index(Relation table, TupleTableSlot **slots, int count, IndexUpdates updates)
{
	EState *estate = CreateExecutorState();
	MemoryContext caller = MemoryContextSwitchTo(estate->es_query_cxt);
	ResultRelInfo *info = makeNode(ResultRelInfo);

	InitResultRelInfo(info, table, 0, NULL, 0);
	ExecOpenIndices(info, false);
	for (int i = 0; i < count; i++)
	{
		compat_index_row(info, slots[i], estate, updates);
		ResetPerTupleExprContext(estate);
	}
	ExecCloseIndices(info);

	MemoryContextSwitchTo(caller);
	FreeExecutorState(estate);
}

static TupleTableSlot *
make_row(Relation table, const Datum *values, const bool *nulls)
{
	TupleTableSlot *slot = table_slot_create(table, NULL);
	int columns = RelationGetNumberOfAttributes(table);

	memcpy(slot->tts_values, values, columns * sizeof(Datum));
	memcpy(slot->tts_isnull, nulls, columns * sizeof(bool));
	return ExecStoreVirtualTuple(slot);
}

/* Setting up the executor for one row costs more than adding it to our own indexes. */
static void
index_row(TableId id, Relation table, TupleTableSlot *slot, bool is_new, IndexId unchecked)
{
	slot_getallattrs(slot);
	for (IndexId i = 0; i < NUM_INDEXES; i++)
	{
		Datum values[INDEX_MAX_KEYS];
		bool nulls[INDEX_MAX_KEYS];
		Relation index;

		if (tables_table_of(i) != id || !tables_have_index(i) ||
			!tables_index_key(i, slot->tts_values, slot->tts_isnull, values, nulls))
			continue;
		index = tables_open_index(i, RowExclusiveLock);
		index_insert(index, values, nulls, &slot->tts_tid, table,
					 index->rd_index->indisunique && is_new && i != unchecked ? UNIQUE_CHECK_YES : UNIQUE_CHECK_NO, false, NULL);
		index_close(index, NoLock);
	}
}

static void
finish_change(TableId id, Relation table, TupleTableSlot *slot, IndexUpdates updates, bool is_new, IndexId unchecked, ItemPointer tid)
{
	if (compat_updates_indexes(updates) && tables_has_other_indexes(id))
		rows_index(table, &slot, 1, updates);
	else if (compat_updates_indexes(updates))
		index_row(id, table, slot, is_new, unchecked);
	*tid = slot->tts_tid;
	ExecDropSingleTupleTableSlot(slot);
	table_close(table, NoLock);
}

/* Returns the place of the new row in *tid. */
void
rows_insert(TableId id, const Datum *values, const bool *nulls, ItemPointer tid)
{
	rows_insert_unchecked(id, NUM_INDEXES, values, nulls, tid);
}

/* rows_insert() for a caller that vouches for the key of one unique index, or with NUM_INDEXES for none. */
void
rows_insert_unchecked(TableId id, IndexId unchecked, const Datum *values, const bool *nulls, ItemPointer tid)
{
	Relation table = tables_open(id, RowExclusiveLock);
	TupleTableSlot *slot = make_row(table, values, nulls);

	simple_table_tuple_insert(table, slot);
	finish_change(id, table, slot, UPDATE_ALL_INDEXES, true, unchecked, tid);
}

/* Makes the check that rows_insert_unchecked() left out, and raises 23505 as an insertion would. */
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

/*
 * Replaces the row at *tid, which we locked or wrote, and updates *tid.
 *
 * The keys of the extension's unique indexes must stay as they are, or become
 * NULL.  They are not checked again, which would visit every earlier version of
 * the row that vacuum cannot remove yet.
 */
void
rows_update(TableId id, const Datum *values, const bool *nulls, ItemPointer tid)
{
	Relation table = tables_open(id, RowExclusiveLock);
	TupleTableSlot *slot = make_row(table, values, nulls);
	IndexUpdates updates;

	CommandCounterIncrement();
	simple_table_tuple_update(table, tid, slot, InvalidSnapshot, &updates);
	finish_change(id, table, slot, updates, false, NUM_INDEXES, tid);
}

/* The caller has made sure that nobody else changes the row. */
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
	Relation table = tables_open(id, RowExclusiveLock);
	TM_FailureData failure;

	CommandCounterIncrement();
	(void) compat_delete_row(table, tid, false, &failure);
	table_close(table, NoLock);
}

/*
 * Locks a row until the transaction ends.  The caller must have had the table
 * open ever since it read the tid, or VACUUM FULL could have moved the row.
 */
RowLockResult
rows_lock(TableId id, ItemPointer tid, bool wait)
{
	Relation table = tables_open(id, RowShareLock);
	TupleTableSlot *slot = table_slot_create(table, NULL);
	TM_FailureData failure;
	TM_Result result;

	result = table_tuple_lock(table, tid, GetActiveSnapshot(), slot, GetCurrentCommandId(true),
							  LockTupleExclusive, wait ? LockWaitBlock : LockWaitSkip, 0, &failure);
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
