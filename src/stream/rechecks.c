/*
 * rechecks.c
 *	  Requests to retention, stored as rows of stream_rechecks.
 *
 * Retention can tell when a clock will run out, but not when an append will
 * exceed max_entries or a consumer will catch up.  Polling for that would cost
 * as much as there are idle streams, and writing due_at would make appends
 * wait for each other.  So those writers insert a row here, unless one stands,
 * and retention deletes the row when it makes a pass over the stream.
 *
 * There are two kinds of request, and the table has one column:
 *
 *		stream_id						make a pass over the stream
 *		stream_id | RESTART_CLOCKS_BIT	restart its clocks first (late_commits.c)
 *
 * A second column would be plainer.  But this library also serves the tables of
 * 0.1.0 and 0.2.0, which lack it, and dumps of 0.2.0 hold rows with the bit.
 * Only this file knows about the bit.
 */
#include "postgres.h"

#include "utils/snapmgr.h"

#include "rel/rows.h"
#include "stream/rechecks.h"
#include "xact/transaction.h"

/* Stream ids count up from 1, and never reach this bit. */
#define RESTART_CLOCKS_BIT (INT64CONST(1) << 62)

/*
 * A writer looks at this many of a stream's newest rows for a request that
 * stands.  If it finds none it inserts one, which may be needless.
 */
#define MAX_REQUEST_STEPS 32

/*
 * How many deleted requests of one stream an old snapshot may keep before we
 * stop deleting them.  Walking this many costs about as much as a pass that
 * finds nothing to do.  It is below MAX_REQUEST_STEPS, so that writers find
 * the request that stays.
 */
#define MAX_DEAD_REQUESTS 16

/* Interpret a value of the column.  A stream's plain id is a request for a pass. */
Recheck
rechecks_decode(int64 stored)
{
	bool restart_clocks = stored >= RESTART_CLOCKS_BIT;

	return (Recheck){restart_clocks ? stored & ~RESTART_CLOCKS_BIT : stored, restart_clocks};
}

/*
 * Make sure that retention makes a pass over the stream after this transaction's
 * changes so far.  Return true if a committed request stood already.
 *
 * Another transaction's request may yet be rolled back, and one that retention
 * is deleting may have been served.  So neither of those counts.
 */
bool
rechecks_request(int64 stream_id)
{
	Datum value = Int64GetDatum(stream_id);
	bool isnull = false;
	bool committed = false;
	bool own = false;
	int64 steps_left = MAX_REQUEST_STEPS;
	ItemPointerData tid;
	ScanKeyData key;
	RowScan rows;

	key_int64(&key, 1, BTEqualStrategyNumber, stream_id);
	rows_begin(&rows, INDEX_RECHECKS, LATEST, 1, &key);
	while (!committed && !own && rows_search(&rows, &steps_left) == SEARCH_FOUND)
	{
		own = rows_is_own(&rows);
		committed = !own && !rows.being_replaced;
	}
	rows_end(&rows);

	if (!committed && !own)
	{
		rows_insert(TABLE_RECHECKS, &value, &isnull, &tid);
		transaction_schedule_retention(GetCurrentTimestamp());
	}
	return committed;
}

/*
 * Delete the stream's committed requests for a pass.  Retention must do so
 * before it looks at the stream.  This never waits: a row that a user's
 * transaction has locked stays, and brings retention back.
 *
 * Beside an old snapshot, each pass over a busy stream would add a dead row that
 * every later pass has to walk.  With "may_keep_one", we therefore leave the
 * last request standing once there are MAX_DEAD_REQUESTS.  Writers then insert
 * no more, and retention polls the stream until the snapshot is gone.  For 100
 * streams, the 200th round of passes read 29,000 buffers of this table without
 * that bound, and the second 1,000.
 */
void
rechecks_clear(int64 stream_id, bool may_keep_one)
{
	Snapshot snapshot = rows_register_latest();
	ItemPointerData last;
	int64 dead = 0;
	ScanKeyData key;
	RowScan rows;

	ItemPointerSetInvalid(&last);
	key_int64(&key, 1, BTEqualStrategyNumber, stream_id);
	rows_begin_unvacuumed(&rows, INDEX_RECHECKS, 1, &key);
	while (rows_next(&rows, ForwardScanDirection))
	{
		RowFate fate = rows_fate(&rows, snapshot);

		dead += fate == FATE_OTHER;
		if (fate != FATE_VISIBLE)
			continue;
		if (ItemPointerIsValid(&last))
			rows_delete_if_free(TABLE_RECHECKS, &last);
		last = rows.tid;
	}
	if (ItemPointerIsValid(&last) && !(may_keep_one && dead >= MAX_DEAD_REQUESTS))
		rows_delete_if_free(TABLE_RECHECKS, &last);
	rows_end(&rows);
	UnregisterSnapshot(snapshot);
}

void
rechecks_request_restart(int64 stream_id)
{
	(void) rechecks_request(stream_id | RESTART_CLOCKS_BIT);
}

/* Does a request to restart the clocks stand that is committed, or our own? */
bool
rechecks_restart_is_requested(int64 stream_id)
{
	ScanKeyData key;
	RowScan rows;
	bool found;

	key_int64(&key, 1, BTEqualStrategyNumber, stream_id | RESTART_CLOCKS_BIT);
	rows_begin(&rows, INDEX_RECHECKS, LATEST, 1, &key);
	found = rows_next(&rows, ForwardScanDirection);
	rows_end(&rows);
	return found;
}

/* None is kept, since it would restart the clocks in every pass. */
void
rechecks_clear_restart(int64 stream_id)
{
	rechecks_clear(stream_id | RESTART_CLOCKS_BIT, false);
}
