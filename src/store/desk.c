/*
 * desk.c
 *	  Tables and scans that stay open over many look-ups and changes.
 *
 * A claim touches several rows for each of a hundred streams, and opening a
 * scan as rows.c does would cost more than using it.  A desk has one scan per
 * index and sight, which each desk_seek() starts anew.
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

#include "store/desk.h"

/* The current memory context must outlast the desk.  Callers may reset others. */
void
desk_begin(Desk *desk, Snapshot snapshot)
{
	*desk = (Desk){.snapshot = snapshot, .context = CurrentMemoryContext};
}

static void
close_probe(Probe **probe)
{
	if (*probe == NULL)
		return;
	rows_end(&(*probe)->rows);
	if ((*probe)->ahead != NULL)
		pfree((*probe)->ahead);
	pfree(*probe);
	*probe = NULL;
}

/* Closes everything.  The desk can be used again, but no tid that it gave. */
void
desk_clear(Desk *desk)
{
	for (IndexId index = 0; index < NUM_INDEXES; index++)
		for (Sight sight = 0; sight < NUM_SIGHTS; sight++)
		{
			close_probe(&desk->probes[index][sight]);
			close_probe(&desk->ahead[index][sight]);
		}

	for (TableId id = 0; id < NUM_TABLES; id++)
		if (desk->targets[id] != NULL)
		{
			ExecDropSingleTupleTableSlot(desk->slots[id]);
			ExecCloseIndices(desk->targets[id]);
			table_close(desk->targets[id]->ri_RelationDesc, NoLock);
			desk->targets[id] = NULL;
		}
	for (TableId id = 0; id < NUM_TABLES; id++)
		if (desk->held[id] != NULL)
		{
			table_close(desk->held[id], AccessShareLock);
			desk->held[id] = NULL;
		}
	if (desk->estate != NULL)
		FreeExecutorState(desk->estate);
	desk->estate = NULL;
}

/* Clears the desk first: its pins would hold up vacuum. */
void
desk_wait_for(Desk *desk, TransactionId xid)
{
	desk_clear(desk);
	if (TransactionIdIsValid(xid))
		XactLockTableWait(xid, NULL, NULL, XLTW_None);
	CHECK_FOR_INTERRUPTS();
}

/* Does the index exist at the database's version?  The answer holds until the desk is cleared. */
bool
desk_has_index(Desk *desk, IndexId index)
{
	TableId id = tables_table_of(index);

	if (desk->held[id] == NULL)
		desk->held[id] = tables_open(id, AccessShareLock);
	return tables_have_index(index);
}

/* In the desk's context.  Its scan is to use *snapshot. */
static Probe *
new_probe(const Desk *desk, Sight sight, Snapshot *snapshot)
{
	Probe *probe = palloc0(sizeof(Probe));

	Assert(sight != SIGHT_SNAPSHOT || desk->snapshot != LATEST);
	probe->context = desk->context;
	InitDirtySnapshot(probe->dirty);
	*snapshot = sight == SIGHT_DIRTY ? &probe->dirty : desk->snapshot;
	if (sight == SIGHT_VERSIONS)
	{
		InitNonVacuumableSnapshot(probe->versions, GlobalVisTestFor(NULL));
		*snapshot = &probe->versions;
	}
	return probe;
}

/*
 * Until it is ended or the desk cleared, look-ups of these ids can miss index entries
 * that are added from now on.  "group_id" is as for read_ahead_begin().
 */
void
desk_read_ahead(Desk *desk, IndexId index, Sight sight, int64 group_id, int64 first_id, int64 last_id)
{
	MemoryContext caller = MemoryContextSwitchTo(desk->context);
	Snapshot snapshot;
	Probe *probe = new_probe(desk, sight, &snapshot);

	desk_end_read_ahead(desk, index, sight);
	probe->ahead = read_ahead_begin(&probe->rows, index, snapshot, group_id, first_id, last_id);
	desk->ahead[index][sight] = probe;
	MemoryContextSwitchTo(caller);
}

void
desk_end_read_ahead(Desk *desk, IndexId index, Sight sight)
{
	close_probe(&desk->ahead[index][sight]);
}

Probe *
desk_seek(Desk *desk, IndexId index, Sight sight, int nkeys, ScanKey keys)
{
	Probe *ahead = desk->ahead[index][sight];
	Probe **place = &desk->probes[index][sight];
	MemoryContext caller;

	if (ahead != NULL && read_ahead_seek(ahead->ahead, nkeys, keys))
		return ahead;

	caller = MemoryContextSwitchTo(desk->context);
	if (*place != NULL && (*place)->rows.scan->numberOfKeys != nkeys)
		close_probe(place);

	if (*place != NULL)
		index_rescan((*place)->rows.scan, keys, nkeys, NULL, 0);
	else
	{
		Snapshot snapshot;
		Probe *probe = new_probe(desk, sight, &snapshot);

		rows_begin(&probe->rows, index, snapshot, nkeys, keys);
		*place = probe;
	}
	MemoryContextSwitchTo(caller);
	return *place;
}

/* For the rows that have this in the index's first column. */
Probe *
desk_seek_id(Desk *desk, IndexId index, Sight sight, int64 id)
{
	ScanKeyData key;

	key_int64(&key, 1, BTEqualStrategyNumber, id);
	return desk_seek(desk, index, sight, 1, &key);
}

static void
note_changers(Probe *probe)
{
	probe->inserter = probe->dirty.xmin;
	probe->deleter = probe->dirty.xmax;
}

/* A row that desk_insert_unique() may yet take back is passed over. */
bool
probe_next(Probe *probe, ScanDirection direction)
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
 * probe_next() backward, on a table that is never updated.  Gives up once it
 * has met *patience dead rows, of which an old snapshot can keep any number.
 */
bool
probe_next_recent(Probe *probe, int *patience)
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
probe_is_live(Probe *probe)
{
	bool live = table_tuple_satisfies_snapshot(probe->rows.table, probe->rows.slot, &probe->dirty);

	note_changers(probe);
	return live;
}

/* Looks at the current row again. */
bool
probe_still_stands(Probe *probe)
{
	return probe_is_live(probe) && probe_is_settled(probe);
}

HeapTupleHeader
probe_header(const Probe *probe)
{
	return ((BufferHeapTupleTableSlot *) probe->rows.slot)->base.tuple->t_data;
}

static Relation
open_target(Desk *desk, TableId id)
{
	if (desk->targets[id] == NULL)
	{
		MemoryContext caller = MemoryContextSwitchTo(desk->context);
		Relation table = tables_open(id, RowExclusiveLock);

		if (desk->estate == NULL)
			desk->estate = CreateExecutorState();
		MemoryContextSwitchTo(desk->estate->es_query_cxt);
		desk->targets[id] = makeNode(ResultRelInfo);
		desk->slots[id] = table_slot_create(table, NULL);
		InitResultRelInfo(desk->targets[id], table, 0, NULL, 0);
		ExecOpenIndices(desk->targets[id], false);
		MemoryContextSwitchTo(caller);
	}
	return desk->targets[id]->ri_RelationDesc;
}

static TupleTableSlot *
fill_slot(Desk *desk, TableId id, const Datum *values, const bool *nulls)
{
	TupleTableSlot *slot = ExecClearTuple(desk->slots[id]);

	memcpy(slot->tts_values, values, slot->tts_tupleDescriptor->natts * sizeof(Datum));
	memcpy(slot->tts_isnull, nulls, slot->tts_tupleDescriptor->natts * sizeof(bool));
	return ExecStoreVirtualTuple(slot);
}

static void
index_row(Desk *desk, TableId id, IndexUpdates updates, ItemPointer tid)
{
	if (compat_updates_indexes(updates))
		compat_index_row(desk->targets[id], desk->slots[id], desk->estate, updates);
	ResetPerTupleExprContext(desk->estate);
	*tid = desk->slots[id]->tts_tid;
}

void
desk_insert(Desk *desk, TableId id, const Datum *values, const bool *nulls, ItemPointer tid)
{
	Relation table = open_target(desk, id);

	simple_table_tuple_insert(table, fill_slot(desk, id, values, nulls));
	index_row(desk, id, UPDATE_ALL_INDEXES, tid);
}

/*
 * Returns false, without waiting, if the key is or may be taken.  This is how
 * ON CONFLICT does it, but for the lock on the token: nobody waits for that.
 */
bool
desk_insert_unique(Desk *desk, TableId id, const Datum *values, const bool *nulls, ItemPointer tid)
{
	const uint32 token = 1;
	Relation table = open_target(desk, id);
	TupleTableSlot *slot = fill_slot(desk, id, values, nulls);
	bool conflict = false;

	table_tuple_insert_speculative(table, slot, GetCurrentCommandId(true), 0, NULL, token);
	list_free(compat_index_unique_row(desk->targets[id], slot, desk->estate, &conflict));
	table_tuple_complete_speculative(table, slot, token, !conflict);
	ResetPerTupleExprContext(desk->estate);
	*tid = slot->tts_tid;
	return !conflict;
}

static bool
try_lock_row(Desk *desk, TableId id, ItemPointer tid)
{
	Relation table = open_target(desk, id);
	TM_FailureData failure;
	TM_Result result = table_tuple_lock(table, tid, SnapshotAny, desk->slots[id], GetCurrentCommandId(true),
										LockTupleExclusive, LockWaitSkip, 0, &failure);

	ExecClearTuple(desk->slots[id]);
	return result == TM_Ok;
}

/* These two return false if another transaction has changed the row, or is at it. */
bool
desk_update(Desk *desk, TableId id, const Datum *values, const bool *nulls, ItemPointer tid, bool wait)
{
	Relation table = open_target(desk, id);
	TM_FailureData failure;
	IndexUpdates updates;
	LockTupleMode mode;

	/* A row cannot be changed under the command id that wrote it. */
	CommandCounterIncrement();

	/* An update always waits, so not to wait takes a row lock first. */
	if ((!wait && !try_lock_row(desk, id, tid)) ||
		compat_update_row(table, tid, fill_slot(desk, id, values, nulls), &failure, &mode, &updates) != TM_Ok)
		return false;
	index_row(desk, id, updates, tid);
	return true;
}

static TM_Result
delete_row(Relation table, ItemPointer tid, bool wait)
{
	TM_FailureData failure;

	return compat_delete_row(table, tid, wait, &failure);
}

bool
desk_delete(Desk *desk, TableId id, ItemPointer tid, bool wait)
{
	Relation table = open_target(desk, id);
	TM_Result result;

	CommandCounterIncrement();
	result = delete_row(table, tid, wait);

	/* A delete that does not wait gives up even at a lock of our own. */
	if (result == TM_BeingModified && try_lock_row(desk, id, tid))
		result = delete_row(table, tid, true);
	return result == TM_Ok;
}
