/*
 * blockers.c
 *	  stream_blockers: the open transactions that hold a stream's readers back.
 */
#include "postgres.h"

#include "utils/snapmgr.h"

#include "acl/access.h"
#include "base/arguments.h"
#include "base/result_set.h"
#include "stream/open_entries.h"

#define BLOCKERS_COLUMNS 4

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
		blockers = open_entries_blockers(&stream, snapshot);
	UnregisterSnapshot(snapshot);

	foreach(cell, blockers)
		add_blocker(result, lfirst(cell));
	return (Datum) 0;
}
