/*
 * rows.c
 *	  Index scans on the extension's tables.
 *
 * These skip the planner, table privileges and row security.  A scan releases
 * its relation locks when it ends, so that a call which goes on to wait holds
 * none.
 *
 * A scan sees rows in one of four ways.  With an MVCC snapshot, it sees what a
 * query would.  With LATEST, it sees all that has committed by now.  With a
 * dirty snapshot, it also sees what open transactions have written, but it can
 * miss both versions of a row whose UPDATE commits during the scan.  An
 * unvacuumed scan sees every version that any snapshot could still show, and so
 * misses nothing.
 */
#include "postgres.h"

#include "access/itup.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "catalog/pg_collation.h"
#include "storage/bufmgr.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/snapmgr.h"

#include "rel/rows.h"

/*
 * Sets a scan key on a bigint or timestamptz.  "column" counts the index's
 * columns, from 1.
 */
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

/*
 * Returns an MVCC snapshot of the latest state, with our own changes.  The
 * caller unregisters it.
 */
Snapshot
rows_register_latest(void)
{
	CommandCounterIncrement();
	return RegisterSnapshot(GetLatestSnapshot());
}

/*
 * Returns the snapshot that a new statement would get.  The caller unregisters
 * it.
 */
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
	rows->passed_over = 0;
	rows->blocks = InvalidBlockNumber;
	rows->lookup.leaf = InvalidBuffer;
	rows->from_lookup = false;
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
 * Begins a scan with any snapshot, or LATEST.
 *
 * A LATEST scan fetches all versions, and applies a fresh snapshot to them
 * itself.  Handing that snapshot to the index would take predicate locks, and
 * make unrelated serializable writers fail.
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

/*
 * Starts the scan anew, with as many keys as it began with.  This may read the
 * index at once.
 */
void
rows_rescan(RowScan *rows, int nkeys, ScanKey keys)
{
	Assert(nkeys == rows->scan->numberOfKeys);
	rows->scan->xs_heap_continue = false;
	rows->from_lookup = leaf_lookup_seek(&rows->lookup, rows->scan, nkeys, keys);
	if (!rows->from_lookup)
		index_rescan(rows->scan, keys, nkeys, NULL, 0);
}

/* Moves to the next index entry, for index_fetch_heap().  Returns false if there is none. */
static inline bool
next_tid(RowScan *rows, ScanDirection direction)
{
	LeafLookup *lookup = &rows->lookup;

	if (!rows->from_lookup)
		return index_getnext_tid(rows->scan, direction) != NULL;
	if (lookup->first == lookup->end)
		return false;
	rows->scan->xs_heaptid = lookup->matches[ScanDirectionIsForward(direction) ? lookup->first++ : --lookup->end];
	rows->scan->xs_heap_continue = false;
	return true;
}

static bool
is_concurrent(TransactionId xid, Snapshot snapshot)
{
	return !TransactionIdIsCurrentTransactionId(xid) && XidInMVCCSnapshot(xid, snapshot);
}

/*
 * Should a LATEST scan return the version in its slot?  Also sets the scan's
 * "being_replaced" and "pending".
 */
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

/* Fetches the index entry's next row version, and tells whether the scan returns it. */
static inline bool
fetch_version(RowScan *rows)
{
	return index_fetch_heap(rows->scan, rows->slot) && (rows->latest == InvalidSnapshot || rows_is_latest_version(rows));
}

static inline void
read_current(RowScan *rows)
{
	slot_getallattrs(rows->slot);
	rows->tid = rows->slot->tts_tid;
}

/* Moves to the next row, and returns false if there is none. */
bool
rows_next(RowScan *rows, ScanDirection direction)
{
	do
	{
		CHECK_FOR_INTERRUPTS();
		if (!rows->scan->xs_heap_continue && !next_tid(rows, direction))
			return false;
	} while (!fetch_version(rows));

	read_current(rows);
	return true;
}

/*
 * Moves backward to the next row, but gives up once it has used up *steps_left
 * index entries.  That bounds the cost of dead rows, of which an old snapshot
 * can keep any number.  Among equal keys the index is in heap order, so the
 * newest row tends to come first.
 */
RowSearch
rows_search(RowScan *rows, int64 *steps_left)
{
	while (*steps_left > 0)
	{
		bool found;

		CHECK_FOR_INTERRUPTS();
		(*steps_left)--;
		if (!next_tid(rows, BackwardScanDirection))
			return SEARCH_NO_ROW;
		do
			found = fetch_version(rows);
		while (!found && rows->scan->xs_heap_continue);

		if (found)
		{
			read_current(rows);
			return SEARCH_FOUND;
		}
	}
	return SEARCH_GAVE_UP;
}

/* Copies the columns of the current index entry, and returns whether they differ from those before. */
static bool
read_index_keys(const RowScan *rows, int64 *keys)
{
	bool differ = false;

	for (int i = 0; i < rows->scan->xs_itupdesc->natts; i++)
	{
		bool isnull;
		int64 value = DatumGetInt64(index_getattr(rows->scan->xs_itup, i + 1, rows->scan->xs_itupdesc, &isnull));

		differ |= keys[i] != value;
		keys[i] = value;
	}
	return differ;
}

/*
 * Moves forward to the next row, but gives up once *steps_left index entries are
 * used up, which leaves that number negative.  Only this function may move the scan.
 *
 * The index's columns are bigints or times, and NOT NULL.  "keys" has those from
 * which the scan starts, and follows it.  After giving up, they are those of the
 * first entry that it has not dealt with, and so a new scan from there gets further.
 */
RowSearch
rows_next_within(RowScan *rows, int64 *steps_left, int64 *keys)
{
	IndexScanDesc scan = rows->scan;

	if (!scan->xs_want_itup)
	{
		scan->xs_want_itup = true;
		index_rescan(scan, NULL, scan->numberOfKeys, NULL, 0);
	}
	do
	{
		CHECK_FOR_INTERRUPTS();
		if (scan->xs_heap_continue)
			continue;
		if (index_getnext_tid(scan, ForwardScanDirection) == NULL)
			return SEARCH_NO_ROW;
		--*steps_left;
		if (read_index_keys(rows, keys) && *steps_left < 0)
			return SEARCH_GAVE_UP;
	} while (!fetch_version(rows));

	read_current(rows);
	return SEARCH_FOUND;
}

/*
 * Moves one index entry forward, and tells whether the scan's MVCC snapshot
 * shows its row.
 */
RowStep
rows_step(RowScan *rows)
{
	CHECK_FOR_INTERRUPTS();
	if (!next_tid(rows, ForwardScanDirection))
		return STEP_END;
	if (!index_fetch_heap(rows->scan, rows->slot))
		return STEP_INVISIBLE;
	read_current(rows);
	return STEP_FOUND;
}

/*
 * Tells whether "snapshot" shows the current version of an unvacuumed scan, and
 * if not, why.
 */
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

/*
 * Moves an unvacuumed scan forward to the next row that "snapshot" shows, or that
 * a later snapshot may show, and tells which.  Returns FATE_OTHER at the end.
 * A reader that must never skip a row stops at the second kind.
 */
RowFate
rows_next_or_unseen(RowScan *rows, Snapshot snapshot)
{
	while (rows_next(rows, ForwardScanDirection))
	{
		RowFate fate = rows_fate(rows, snapshot);

		if (fate != FATE_OTHER)
			return fate;
		rows->passed_over++;
	}
	return FATE_OTHER;
}

/*
 * Moves a scan to the version of the row at "tid" that its MVCC snapshot shows,
 * without the index.  The TID may be out of date, and lead to another row or to
 * none, so the caller checks the row's key.
 */
bool
rows_fetch(RowScan *rows, ItemPointerData tid)
{
	if (!rows_fetch_unread(rows, tid))
		return false;
	read_current(rows);
	return true;
}

/* Is rows_fetch(), but leaves the columns unread, for a caller that may know them already. */
bool
rows_fetch_unread(RowScan *rows, ItemPointerData tid)
{
	bool in_chain = false;

	if (rows->blocks == InvalidBlockNumber)
		rows->blocks = RelationGetNumberOfBlocks(rows->table);
	return ItemPointerIsValid(&tid) && ItemPointerGetBlockNumber(&tid) < rows->blocks &&
		   table_index_fetch_tuple(rows->scan->xs_heapfetch, &tid, rows->scan->xs_snapshot, rows->slot, &in_chain, NULL);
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
	return TransactionIdIsCurrentTransactionId(HeapTupleHeaderGetXmin(rows_header(rows)));
}

/* Did an UPDATE make the current row version? */
bool
rows_is_from_update(const RowScan *rows)
{
	return (rows_header(rows)->t_infomask & HEAP_UPDATED) != 0;
}

/* Did this transaction insert the current row, as opposed to updating it? */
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

/* Has any transaction begun to delete or replace the current row, and not been seen to abort? */
bool
rows_may_be_deleted(const RowScan *rows)
{
	const BufferHeapTupleTableSlot *slot = (BufferHeapTupleTableSlot *) rows->slot;
	bool may;

	LockBuffer(slot->buffer, BUFFER_LOCK_SHARE);
	may = !HeapTupleHeaderIsOnlyLocked(slot->base.tuple->t_data);
	LockBuffer(slot->buffer, BUFFER_LOCK_UNLOCK);
	return may;
}

/* The transaction that wrote the current row version, even if that is frozen. */
TransactionId
rows_raw_xmin(const RowScan *rows)
{
	return HeapTupleHeaderGetRawXmin(rows_header(rows));
}

/*
 * Where the last change to the current row's page ends in the WAL. Invalid if
 * changes are not logged.
 */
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
	leaf_lookup_end(&rows->lookup);
	index_endscan(rows->scan);
	index_close(rows->index, AccessShareLock);
	table_close(rows->table, AccessShareLock);
	if (rows->latest != InvalidSnapshot)
		UnregisterSnapshot(rows->latest);
}

/* Does the snapshot, or LATEST, show no row of the table?  Its first index must have them all. */
bool
rows_table_is_empty(TableId table, Snapshot snapshot)
{
	RowScan rows;
	bool found;

	rows_begin(&rows, tables_first_index(table), snapshot, 0, NULL);
	found = rows_next(&rows, ForwardScanDirection);
	rows_end(&rows);
	return !found;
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

/*
 * Returns the lowest id above "after" that any version of a row has, or PG_INT64_MAX.
 * The id is the index's second column, and "prefix" is the value of its first.
 */
int64
rows_next_id(IndexId index, int64 prefix, int64 after)
{
	int64 id = PG_INT64_MAX;
	ScanKeyData keys[2];
	RowScan rows;

	key_int64(&keys[0], 1, BTEqualStrategyNumber, prefix);
	key_int64(&keys[1], 2, BTGreaterStrategyNumber, after);
	rows_begin_unvacuumed(&rows, index, 2, keys);
	if (rows_next(&rows, ForwardScanDirection))
		id = DatumGetInt64(rows.values[rows.index->rd_index->indkey.values[1] - 1]);
	rows_end(&rows);
	return id;
}
