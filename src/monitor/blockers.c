/*
 * blockers.c
 *	  stream_blockers: the open transactions that hold a stream's readers back.
 */
#include "postgres.h"

#include "access/subtrans.h"
#include "utils/snapmgr.h"

#include "acl/access.h"
#include "base/arguments.h"
#include "base/result_set.h"
#include "stream/hints.h"
#include "stream/positions.h"

#define BLOCKERS_COLUMNS 4

typedef struct Blocker
{
	TransactionId xid;
	int64 seq; /* its lowest */
} Blocker;

/*
 * Adds a transaction to the list, unless it is there.  Entries come by rising
 * seq, so the list is in that order too.
 */
static List *
note_open_entry(List *blockers, TransactionId xid, int64 seq)
{
	Blocker blocker = {xid, seq};
	ListCell *cell;

	foreach(cell, blockers)
		if (((Blocker *) lfirst(cell))->xid == xid)
			return blockers;
	return lappend(blockers, memcpy(palloc(sizeof(Blocker)), &blocker, sizeof(Blocker)));
}

/*
 * Adds the writers of the open entries in a range.  With "one_writer", the
 * first stands for all.
 */
static List *
search_range(List *blockers, int64 stream_id, int64 first, int64 last, bool one_writer)
{
	SnapshotData dirty;
	RowScan rows;

	InitDirtySnapshot(dirty);
	entries_begin_range(&rows, &dirty, stream_id, first, last);
	while (rows_next(&rows, ForwardScanDirection))
	{
		/* An open UPDATE holds no reader back. */
		if (!TransactionIdIsValid(dirty.xmin) || rows_is_from_update(&rows))
			continue;
		blockers = note_open_entry(blockers, SubTransGetTopmostTransaction(dirty.xmin),
								   DatumGetInt64(rows.values[ENTRIES_SEQ]));
		if (one_writer)
			break;
	}
	rows_end(&rows);
	return blockers;
}

/*
 * Returns a list of the Blockers of a stream.  Their entries are all above the
 * head.
 */
static List *
find_blockers(const Stream *stream, Snapshot snapshot)
{
	int64 head = head_of_stream(stream, snapshot);
	Shortcuts shortcuts = hints_shortcuts(stream, snapshot);
	SeqRange run = shortcuts.unseen;
	List *blockers = NIL;

	if (run.last > head)
	{
		blockers = search_range(blockers, stream->id, head + 1, run.first - 1, false);
		blockers = search_range(blockers, stream->id, Max(head + 1, run.first), run.last, true);
	}
	return search_range(blockers, stream->id, Max(head, run.last) + 1, shortcuts.at_most, false);
}

/*
 * Adds a blocker's row, with its pid and start time if a backend is running it.
 */
static void
add_blocker(ReturnSetInfo *result, const Blocker *blocker)
{
	Datum values[BLOCKERS_COLUMNS] = {0, TransactionIdGetDatum(blocker->xid), Int64GetDatum(blocker->seq), 0};
	bool nulls[BLOCKERS_COLUMNS] = {true, false, false, true};

	for (int i = 1; i <= pgstat_fetch_stat_numbackends(); i++)
	{
		const LocalPgBackendStatus *backend = compat_backend_status(i);

		if (backend->backend_xid == blocker->xid)
		{
			values[0] = Int32GetDatum(backend->backendStatus.st_procpid);
			nulls[0] = false;
			values[3] = TimestampTzGetDatum(backend->backendStatus.st_xact_start_timestamp);
			nulls[3] = backend->backendStatus.st_xact_start_timestamp == 0;
		}
	}
	tuplestore_putvalues(result->setResult, result->setDesc, values, nulls);
}

/*
 * stream_blockers(stream).  A stream whose creation is still open has no
 * readers to hold back.
 */
SQL_FUNCTION(stream_blockers)
{
	const char *name = name_argument(fcinfo, 0, "stream name");
	ReturnSetInfo *result = result_set_begin(fcinfo, BLOCKERS_COLUMNS);
	List *blockers = NIL;
	ListCell *cell;
	Snapshot snapshot;
	Stream stream;

	if (!access_may_monitor_all())
		access_require(PRIVILEGE_READ, name);

	/* Postgres keeps its copy of the backends' state for a whole transaction. */
	pgstat_clear_backend_activity_snapshot();
	snapshot = rows_register_latest();
	if (catalog_find(name, snapshot, &stream, NULL))
		blockers = find_blockers(&stream, snapshot);
	UnregisterSnapshot(snapshot);

	foreach(cell, blockers)
		add_blocker(result, lfirst(cell));
	return (Datum) 0;
}
