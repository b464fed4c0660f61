/*
 * scan_cache.c
 *	  Tables and scans that stay open over many look-ups and changes.
 *
 * A claim touches several rows for each of a hundred streams, and opening a
 * scan as rows.c does would cost more than using it.  A scans has one scan per
 * index and visibility, which each scan_cache_seek() starts anew.
 *
 * Dirty scans take no predicate locks, and tell who is changing a row.  They
 * can miss one that is updated meanwhile, which their callers allow for.
 */
#include "postgres.h"

#include "access/tableam.h"
#include "access/xact.h"
#include "storage/bufmgr.h"
#include "storage/lmgr.h"
#include "utils/snapmgr.h"

#include "rel/scan_cache.h"

/* The current memory context must outlast the scans.  Callers may reset others. */
void
scan_cache_begin(ScanCache *scans, Snapshot snapshot)
{
	*scans = (ScanCache){.snapshot = snapshot, .context = CurrentMemoryContext};
}

static void
close_probe(CachedScan **probe)
{
	if (*probe == NULL)
		return;
	rows_end(&(*probe)->rows);
	if ((*probe)->ahead != NULL)
		pfree((*probe)->ahead);
	pfree(*probe);
	*probe = NULL;
}

/* Closes everything.  The scans can be used again, but no tid that it gave. */
void
scan_cache_clear(ScanCache *scans)
{
	for (IndexId index = 0; index < NUM_INDEXES; index++)
		for (Visibility visibility = 0; visibility < NUM_VISIBILITIES; visibility++)
		{
			close_probe(&scans->probes[index][visibility]);
			close_probe(&scans->ahead[index][visibility]);
		}

	for (TableId id = 0; id < NUM_TABLES; id++)
		if (scans->targets[id] != NULL)
		{
			ExecDropSingleTupleTableSlot(scans->slots[id]);
			ExecCloseIndices(scans->targets[id]);
			table_close(scans->targets[id]->ri_RelationDesc, NoLock);
			scans->targets[id] = NULL;
		}
	for (TableId id = 0; id < NUM_TABLES; id++)
		if (scans->held[id] != NULL)
		{
			table_close(scans->held[id], AccessShareLock);
			scans->held[id] = NULL;
		}
	if (scans->estate != NULL)
		FreeExecutorState(scans->estate);
	scans->estate = NULL;
}

/* Clears the scans first: its pins would hold up vacuum. */
void
scan_cache_wait_for(ScanCache *scans, TransactionId xid)
{
	scan_cache_clear(scans);
	if (TransactionIdIsValid(xid))
		XactLockTableWait(xid, NULL, NULL, XLTW_None);
	CHECK_FOR_INTERRUPTS();
}

/* Does the index exist at the database's version?  The answer holds until the scans is cleared. */
bool
scan_cache_has_index(ScanCache *scans, IndexId index)
{
	TableId id = tables_table_of(index);

	if (scans->held[id] == NULL)
		scans->held[id] = tables_open(id, AccessShareLock);
	return tables_have_index(index);
}

/* In the scans's context.  Its scan is to use *snapshot. */
static CachedScan *
new_probe(const ScanCache *scans, Visibility visibility, Snapshot *snapshot)
{
	CachedScan *probe = palloc0(sizeof(CachedScan));

	Assert(visibility != SEE_SNAPSHOT || scans->snapshot != LATEST);
	probe->context = scans->context;
	InitDirtySnapshot(probe->dirty);
	*snapshot = visibility == SEE_DIRTY ? &probe->dirty : scans->snapshot;
	if (visibility == SEE_VERSIONS)
	{
		InitNonVacuumableSnapshot(probe->versions, GlobalVisTestFor(NULL));
		*snapshot = &probe->versions;
	}
	return probe;
}

/*
 * Until it is ended or the scans cleared, look-ups of these ids can miss index entries
 * that are added from now on.  "group_id" is as for read_ahead_begin().
 */
void
scan_cache_read_ahead(ScanCache *scans, IndexId index, Visibility visibility, int64 group_id, int64 first_id, int64 last_id)
{
	MemoryContext caller = MemoryContextSwitchTo(scans->context);
	Snapshot snapshot;
	CachedScan *probe = new_probe(scans, visibility, &snapshot);

	scan_cache_end_read_ahead(scans, index, visibility);
	probe->ahead = read_ahead_begin(&probe->rows, index, snapshot, group_id, first_id, last_id);
	scans->ahead[index][visibility] = probe;
	MemoryContextSwitchTo(caller);
}

void
scan_cache_end_read_ahead(ScanCache *scans, IndexId index, Visibility visibility)
{
	close_probe(&scans->ahead[index][visibility]);
}

CachedScan *
scan_cache_seek(ScanCache *scans, IndexId index, Visibility visibility, int nkeys, ScanKey keys)
{
	CachedScan *ahead = scans->ahead[index][visibility];
	CachedScan **place = &scans->probes[index][visibility];
	MemoryContext caller;

	if (ahead != NULL && read_ahead_seek(ahead->ahead, nkeys, keys))
		return ahead;

	caller = MemoryContextSwitchTo(scans->context);
	if (*place != NULL && (*place)->rows.scan->numberOfKeys != nkeys)
		close_probe(place);

	if (*place != NULL)
		index_rescan((*place)->rows.scan, keys, nkeys, NULL, 0);
	else
	{
		Snapshot snapshot;
		CachedScan *probe = new_probe(scans, visibility, &snapshot);

		rows_begin(&probe->rows, index, snapshot, nkeys, keys);
		*place = probe;
	}
	MemoryContextSwitchTo(caller);
	return *place;
}

/* For the rows that have this in the index's first column. */
CachedScan *
scan_cache_seek_id(ScanCache *scans, IndexId index, Visibility visibility, int64 id)
{
	ScanKeyData key;

	key_int64(&key, 1, BTEqualStrategyNumber, id);
	return scan_cache_seek(scans, index, visibility, 1, &key);
}

static void
note_changers(CachedScan *probe)
{
	probe->inserter = probe->dirty.xmin;
	probe->deleter = probe->dirty.xmax;
}

/* A row that scan_cache_insert_unique() may yet take back is passed over. */
bool
cached_next(CachedScan *probe, ScanDirection direction)
{
	MemoryContext caller = MemoryContextSwitchTo(probe->context);
	bool found;

	do
		found = probe->ahead != NULL ? read_ahead_next(probe->ahead, &probe->rows, direction) : rows_next(&probe->rows, direction);
	while (found && probe->dirty.speculativeToken != 0);
	note_changers(probe);
	MemoryContextSwitchTo(caller);
	return found;
}

/*
 * cached_next() backward, on a table that is never updated.  Gives up once it
 * has met *patience dead rows, of which an old snapshot can keep any number.
 */
bool
cached_next_recent(CachedScan *probe, int *patience)
{
	MemoryContext caller = MemoryContextSwitchTo(probe->context);
	RowScan *rows = &probe->rows;
	bool found = false;

	Assert(probe->ahead == NULL);
	while (!found && *patience > 0 && index_getnext_tid(rows->scan, BackwardScanDirection) != NULL)
	{
		found = index_fetch_heap(rows->scan, rows->slot);
		*patience -= found ? 0 : 1;
	}
	if (found)
		slot_getallattrs(rows->slot);
	note_changers(probe);
	MemoryContextSwitchTo(caller);
	return found;
}

/* Would a dirty scan return the current row now?  Sets "inserter" and "deleter" as that would. */
bool
cached_is_live(CachedScan *probe)
{
	bool live = table_tuple_satisfies_snapshot(probe->rows.table, probe->rows.slot, &probe->dirty);

	note_changers(probe);
	return live;
}

/* Looks at the current row again. */
bool
cached_still_stands(CachedScan *probe)
{
	return cached_is_live(probe) && cached_is_settled(probe);
}

HeapTupleHeader
cached_header(const CachedScan *probe)
{
	return ((BufferHeapTupleTableSlot *) probe->rows.slot)->base.tuple->t_data;
}

static Relation
open_target(ScanCache *scans, TableId id)
{
	if (scans->targets[id] == NULL)
	{
		MemoryContext caller = MemoryContextSwitchTo(scans->context);
		Relation table = tables_open(id, RowExclusiveLock);

		if (scans->estate == NULL)
			scans->estate = CreateExecutorState();
		MemoryContextSwitchTo(scans->estate->es_query_cxt);
		scans->targets[id] = makeNode(ResultRelInfo);
		scans->slots[id] = table_slot_create(table, NULL);
		InitResultRelInfo(scans->targets[id], table, 0, NULL, 0);
		ExecOpenIndices(scans->targets[id], false);
		MemoryContextSwitchTo(caller);
	}
	return scans->targets[id]->ri_RelationDesc;
}

static TupleTableSlot *
fill_slot(ScanCache *scans, TableId id, const Datum *values, const bool *nulls)
{
	TupleTableSlot *slot = ExecClearTuple(scans->slots[id]);

	memcpy(slot->tts_values, values, slot->tts_tupleDescriptor->natts * sizeof(Datum));
	memcpy(slot->tts_isnull, nulls, slot->tts_tupleDescriptor->natts * sizeof(bool));
	return ExecStoreVirtualTuple(slot);
}

static void
index_row(ScanCache *scans, TableId id, IndexUpdates updates, ItemPointer tid)
{
	if (compat_updates_indexes(updates))
		compat_index_row(scans->targets[id], scans->slots[id], scans->estate, updates);
	ResetPerTupleExprContext(scans->estate);
	*tid = scans->slots[id]->tts_tid;
}

void
scan_cache_insert(ScanCache *scans, TableId id, const Datum *values, const bool *nulls, ItemPointer tid)
{
	Relation table = open_target(scans, id);

	simple_table_tuple_insert(table, fill_slot(scans, id, values, nulls));
	index_row(scans, id, UPDATE_ALL_INDEXES, tid);
}

/*
 * Returns false, without waiting, if the key is or may be taken.  This is how
 * ON CONFLICT does it, but for the lock on the token: nobody waits for that.
 */
bool
scan_cache_insert_unique(ScanCache *scans, TableId id, const Datum *values, const bool *nulls, ItemPointer tid)
{
	const uint32 token = 1;
	Relation table = open_target(scans, id);
	TupleTableSlot *slot = fill_slot(scans, id, values, nulls);
	bool conflict = false;

	table_tuple_insert_speculative(table, slot, GetCurrentCommandId(true), 0, NULL, token);
	list_free(compat_index_unique_row(scans->targets[id], slot, scans->estate, &conflict));
	table_tuple_complete_speculative(table, slot, token, !conflict);
	ResetPerTupleExprContext(scans->estate);
	*tid = slot->tts_tid;
	return !conflict;
}

static bool
try_lock_row(ScanCache *scans, TableId id, ItemPointer tid)
{
	Relation table = open_target(scans, id);
	TM_FailureData failure;
	TM_Result result = table_tuple_lock(table, tid, SnapshotAny, scans->slots[id], GetCurrentCommandId(true),
										LockTupleExclusive, LockWaitSkip, 0, &failure);

	ExecClearTuple(scans->slots[id]);
	return result == TM_Ok;
}

/* These two return false if another transaction has changed the row, or is at it. */
bool
scan_cache_update(ScanCache *scans, TableId id, const Datum *values, const bool *nulls, ItemPointer tid, bool wait)
{
	Relation table = open_target(scans, id);
	TM_FailureData failure;
	IndexUpdates updates;
	LockTupleMode mode;

	/* A row cannot be changed under the command id that wrote it. */
	CommandCounterIncrement();

	/* An update always waits, so not to wait takes a row lock first. */
	if ((!wait && !try_lock_row(scans, id, tid)) ||
		compat_update_row(table, tid, fill_slot(scans, id, values, nulls), &failure, &mode, &updates) != TM_Ok)
		return false;
	index_row(scans, id, updates, tid);
	return true;
}

static TM_Result
delete_row(Relation table, ItemPointer tid, bool wait)
{
	TM_FailureData failure;

	return compat_delete_row(table, tid, wait, &failure);
}

bool
scan_cache_delete(ScanCache *scans, TableId id, ItemPointer tid, bool wait)
{
	Relation table = open_target(scans, id);
	TM_Result result;

	CommandCounterIncrement();
	result = delete_row(table, tid, wait);

	/* A delete that does not wait gives up even at a lock of our own. */
	if (result == TM_BeingModified && try_lock_row(scans, id, tid))
		result = delete_row(table, tid, true);
	return result == TM_Ok;
}
