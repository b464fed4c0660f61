/*
 * rows.h
 *	  Index scans on the extension's tables.
 */
#ifndef STREAMS_ROWS_H
#define STREAMS_ROWS_H

#include "access/genam.h"
#include "access/relscan.h"
#include "executor/tuptable.h"

#include "rel/leaf_lookup.h"
#include "rel/row_writer.h"

/*
 * In place of a snapshot: all that has committed by now plus our own changes,
 * whatever the isolation level, and without taking predicate locks.
 */
#define LATEST InvalidSnapshot

typedef struct RowScan
{
	/* The current row. */
	Datum *values;
	bool *nulls;
	ItemPointerData tid;

	/* Set by LATEST scans only. */
	bool being_replaced;   /* another transaction updates or deletes this row */
	TransactionId pending; /* one that wrote a version we passed over */

	int64 passed_over; /* versions that rows_next_or_unseen() has left out */

	/* Private. */
	Relation table;
	Relation index;
	IndexScanDesc scan;
	TupleTableSlot *slot;
	Snapshot latest;
	SnapshotData unvacuumed;
	BlockNumber blocks; /* of the table, once rows_fetch() has asked */
	LeafLookup lookup;
	bool from_lookup; /* the TIDs come from there, and not from "scan" */
} RowScan;

typedef enum RowStep
{
	STEP_FOUND,
	STEP_INVISIBLE,
	STEP_END
} RowStep;

typedef enum RowSearch
{
	SEARCH_FOUND,
	SEARCH_NO_ROW,
	SEARCH_GAVE_UP
} RowSearch;

/* Why a snapshot shows a row version or not.  An unvacuumed scan has already left out those of aborted inserts. */
typedef enum RowFate
{
	FATE_VISIBLE,
	FATE_INSERTED_LATER,
	FATE_OTHER /* deleted before the snapshot, or made by an UPDATE after it */
} RowFate;

/*
 * Is this column of the current row neither NULL, nor one that an update has
 * yet to add?
 */
static inline bool
rows_has_value(const RowScan *rows, int column)
{
	return column < rows->slot->tts_tupleDescriptor->natts && !rows->nulls[column];
}

/* A column of the current row that is passed by reference, or 0 if it is NULL. */
static inline Datum
rows_datum_or_zero(const RowScan *rows, int column)
{
	return rows_has_value(rows, column) ? rows->values[column] : (Datum) 0;
}

/* The current row's header.  Its xmax can be read only under the buffer's lock. */
static inline HeapTupleHeader
rows_header(const RowScan *rows)
{
	return ((BufferHeapTupleTableSlot *) rows->slot)->base.tuple->t_data;
}

extern void key_int64(ScanKey key, AttrNumber column, StrategyNumber strategy, int64 value);
extern void key_text(ScanKey key, AttrNumber column, StrategyNumber strategy, const char *value);

extern Snapshot rows_register_latest(void);
extern Snapshot rows_register_current(void);
extern void rows_begin(RowScan *rows, IndexId index, Snapshot snapshot, int nkeys, ScanKey keys);
extern void rows_begin_unvacuumed(RowScan *rows, IndexId index, int nkeys, ScanKey keys);
extern void rows_rescan(RowScan *rows, int nkeys, ScanKey keys);
extern bool rows_next(RowScan *rows, ScanDirection direction);
extern bool rows_is_latest_version(RowScan *rows);
extern RowSearch rows_search(RowScan *rows, int64 *steps_left);
extern RowSearch rows_next_within(RowScan *rows, int64 *steps_left, int64 *keys);
extern RowStep rows_step(RowScan *rows);
extern RowFate rows_fate(const RowScan *rows, Snapshot snapshot);
extern RowFate rows_next_or_unseen(RowScan *rows, Snapshot snapshot);
extern bool rows_fetch(RowScan *rows, ItemPointerData tid);
extern bool rows_fetch_unread(RowScan *rows, ItemPointerData tid);
extern bool rows_is_locked(const RowScan *rows);
extern bool rows_is_own(const RowScan *rows);
extern bool rows_is_from_update(const RowScan *rows);
extern bool rows_is_inserted_by_us(const RowScan *rows);
extern bool rows_is_deleted_by_us(const RowScan *rows);
extern bool rows_may_be_deleted(const RowScan *rows);
extern TransactionId rows_raw_xmin(const RowScan *rows);
extern XLogRecPtr rows_page_lsn(const RowScan *rows);
extern void rows_end(RowScan *rows);
extern bool rows_table_is_empty(TableId table, Snapshot snapshot);
extern int64 rows_highest_id(IndexId index, int64 prefix, int64 last);
extern int64 rows_next_id(IndexId index, int64 prefix, int64 after);

#endif /* STREAMS_ROWS_H */
