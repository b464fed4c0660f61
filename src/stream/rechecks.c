/*
 * rechecks.c
 *	  Rows of stream_rechecks.
 *
 * Retention can tell when a clock will run out, but not when an append will
 * exceed max_entries or a consumer will catch up.  Polling for that would cost
 * as much as there are idle streams, and writing due_at would make appends
 * wait for each other.  So those writers insert a row here, unless one stands,
 * and retention deletes it when it looks at the stream.  late_commits.c keeps a
 * second kind of request in the same table.
 */
#include "postgres.h"

#include "rel/rows.h"
#include "stream/rechecks.h"
#include "xact/transaction.h"

/*
 * An old snapshot keeps every request that has been served in the index.  A writer
 * looks at this many of the newest, and else inserts one that may be needless.
 */
#define MAX_REQUEST_STEPS 32

/*
 * Makes sure that retention looks at the stream after this transaction's
 * changes so far.  Returns true if a committed request stood already.
 *
 * Another transaction's request may yet be rolled back, and one that retention
 * is deleting may have been served.  Neither counts.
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

/* Does a request stand that is committed, or our own? */
bool
rechecks_exist(int64 stream_id)
{
	ScanKeyData key;
	RowScan rows;
	bool found;

	key_int64(&key, 1, BTEqualStrategyNumber, stream_id);
	rows_begin(&rows, INDEX_RECHECKS, LATEST, 1, &key);
	found = rows_next(&rows, ForwardScanDirection);
	rows_end(&rows);
	return found;
}

/*
 * For retention, which must do this before it looks at the stream.  A request
 * that a user's transaction holds is left, and brings retention back.
 */
void
rechecks_clear(int64 stream_id)
{
	ScanKeyData key;
	RowScan rows;

	key_int64(&key, 1, BTEqualStrategyNumber, stream_id);
	rows_begin(&rows, INDEX_RECHECKS, LATEST, 1, &key);
	while (rows_next(&rows, ForwardScanDirection))
		rows_delete_if_free(TABLE_RECHECKS, &rows.tid);
	rows_end(&rows);
}
