/*
 * desk.h
 *	  Tables and scans that stay open over many look-ups and changes.
 */
#ifndef STREAMS_DESK_H
#define STREAMS_DESK_H

#include "store/read_ahead.h"

typedef enum Sight
{
	SIGHT_DIRTY,	/* every version that is committed or still may be */
	SIGHT_VERSIONS, /* also those that were deleted or replaced since the oldest snapshot */
	SIGHT_SNAPSHOT, /* the desk's snapshot */
	NUM_SIGHTS
} Sight;

typedef struct Probe
{
	RowScan rows; /* the current row */

	/* With SIGHT_DIRTY, other transactions that are open and wrote or delete it. */
	TransactionId inserter;
	TransactionId deleter;

	/* Private. */
	MemoryContext context;
	SnapshotData dirty;
	SnapshotData versions;
	ReadAhead *ahead; /* or NULL, if it goes through the index */
} Probe;

typedef struct Desk
{
	Snapshot snapshot; /* or LATEST, if SIGHT_SNAPSHOT is not used */

	/* Private. */
	MemoryContext context;
	EState *estate;
	Probe *probes[NUM_INDEXES][NUM_SIGHTS];
	Probe *ahead[NUM_INDEXES][NUM_SIGHTS];
	Relation held[NUM_TABLES]; /* open so that their indexes stay as they are */
	ResultRelInfo *targets[NUM_TABLES];
	TupleTableSlot *slots[NUM_TABLES];
} Desk;

extern void desk_begin(Desk *desk, Snapshot snapshot);
extern void desk_clear(Desk *desk);
extern void desk_wait_for(Desk *desk, TransactionId xid);

extern bool desk_has_index(Desk *desk, IndexId index);

extern void desk_read_ahead(Desk *desk, IndexId index, Sight sight, int64 group_id, int64 first_id, int64 last_id);
extern void desk_end_read_ahead(Desk *desk, IndexId index, Sight sight);

extern Probe *desk_seek(Desk *desk, IndexId index, Sight sight, int nkeys, ScanKey keys);
extern Probe *desk_seek_id(Desk *desk, IndexId index, Sight sight, int64 id);
extern bool probe_next(Probe *probe, ScanDirection direction);
extern bool probe_next_recent(Probe *probe, int *patience);
extern bool probe_is_live(Probe *probe);
extern bool probe_still_stands(Probe *probe);
extern HeapTupleHeader probe_header(const Probe *probe);

extern void desk_insert(Desk *desk, TableId id, const Datum *values, const bool *nulls, ItemPointer tid);
extern bool desk_insert_unique(Desk *desk, TableId id, const Datum *values, const bool *nulls, ItemPointer tid);
extern bool desk_update(Desk *desk, TableId id, const Datum *values, const bool *nulls, ItemPointer tid, bool wait);
extern bool desk_delete(Desk *desk, TableId id, ItemPointer tid, bool wait);

static inline int64
probe_int64(const Probe *probe, int column)
{
	return DatumGetInt64(probe->rows.values[column]);
}

/* Is the current row committed or ours, with nobody else deleting it? */
static inline bool
probe_is_settled(const Probe *probe)
{
	return !TransactionIdIsValid(probe->inserter) && !TransactionIdIsValid(probe->deleter);
}

#endif /* STREAMS_DESK_H */
