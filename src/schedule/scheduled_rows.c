/*
 * scheduled_rows.c
 *	  Rows of stream_scheduled_entries, one for each entry that is still to be
 *	  appended.
 *
 * A row is inserted under its stream's append lock, and the functions never
 * update one.  Whoever deletes a row decides the entry's fate: the writer
 * appends the entry, and everyone else drops it.
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "schedule/scheduled_rows.h"
#include "stream/rechecks.h"

/* What delete_rows() has met. */
typedef struct Deletion
{
	int64 deleted;
	int64 missed; /* rows that another transaction held or has changed */
	bool open;	  /* another transaction has inserted a row that may yet commit */
} Deletion;

/* Begin a scan of one stream's rows, in the order of their appending. */
static void
begin_stream(RowScan *rows, int64 stream_id, Snapshot snapshot)
{
	ScanKeyData key;

	key_int64(&key, 1, BTEqualStrategyNumber, stream_id);
	rows_begin(rows, INDEX_SCHEDULED_STREAM, snapshot, 1, &key);
}

/*
 * Insert the row for an entry.  If the entry has a key, the caller has made
 * sure with scheduled_remove_key() that the key is free.
 *
 * scheduled_at orders a stream's entries of equal due_at.  It is read under the
 * append lock, which is held for more than a microsecond, so it differs.  The
 * key is not checked again, since that would visit every row that has had it.
 */
void
scheduled_insert(RowWriter *writer, const Tail *tail, const NewEntries *entry, TimestampTz due_at)
{
	Datum values[SCHEDULED_COLUMNS] = {
		[SCHEDULED_STREAM_ID] = Int64GetDatum(tail->stream_id),
		[SCHEDULED_DUE_AT] = TimestampTzGetDatum(due_at),
		[SCHEDULED_SCHEDULED_AT] = TimestampTzGetDatum(GetCurrentTimestamp()),
		[SCHEDULED_KEY] = entry->key != NULL ? CStringGetTextDatum(entry->key) : (Datum) 0,
		[SCHEDULED_DATA] = entry->values[0],
		[SCHEDULED_BYTES] = entry->values[0],
	};
	bool nulls[SCHEDULED_COLUMNS] = {
		[SCHEDULED_KEY] = entry->key == NULL,
		[SCHEDULED_DATA] = entry->column != ENTRIES_DATA,
		[SCHEDULED_BYTES] = entry->column != ENTRIES_BYTES,
	};
	ItemPointerData tid;

	Assert(append_lock_is_held(tail->name));
	row_writer_insert(writer, INDEX_SCHEDULED_KEY, values, nulls, &tid);
}

/*
 * Delete the stream's row with this key, without waiting.  The search runs
 * backward, where the newest of a key's rows tends to come first, so that a
 * debounce does not walk the rows that it has replaced.
 */
KeyRemoval
scheduled_remove_key(RowWriter *writer, const Tail *tail, const char *key)
{
	KeyRemoval removal = {0};
	ScanKeyData keys[2];
	RowScan rows;

	Assert(append_lock_is_held(tail->name));
	ItemPointerSetInvalid(&removal.busy);
	key_int64(&keys[0], 1, BTEqualStrategyNumber, tail->stream_id);
	key_text(&keys[1], 2, BTEqualStrategyNumber, key);
	rows_begin(&rows, INDEX_SCHEDULED_KEY, LATEST, 2, keys);
	if (rows_next(&rows, BackwardScanDirection))
	{
		removal.due_at = DatumGetTimestampTz(rows.values[SCHEDULED_DUE_AT]);
		removal.removed = row_writer_delete(writer, &rows.tid, false);
		if (!removal.removed)
			removal.busy = rows.tid;
	}
	else
		removal.inserter = rows.pending;
	rows_end(&rows);
	return removal;
}

/* Delete up to "limit" of a stream's rows.  A stream without any locks the table only to read. */
static Deletion
delete_rows(int64 stream_id, int64 limit, bool wait)
{
	Deletion deletion = {0};
	RowWriter writer;
	RowScan rows;

	begin_stream(&rows, stream_id, LATEST);
	while (deletion.deleted < limit && rows_next(&rows, ForwardScanDirection))
	{
		if (deletion.deleted + deletion.missed == 0)
			row_writer_open(&writer, TABLE_SCHEDULED);
		if (row_writer_delete(&writer, &rows.tid, wait))
			deletion.deleted++;
		else
			deletion.missed++;
	}
	if (deletion.deleted + deletion.missed > 0)
		row_writer_close(&writer);
	deletion.open = TransactionIdIsValid(rows.pending);
	rows_end(&rows);
	return deletion;
}

/*
 * Drop what is scheduled for a stream, and have retention look at the stream,
 * whose clocks may have been waiting.  Without "wait", rows that other
 * transactions hold are left.  The caller holds no append lock.
 */
void
scheduled_drop_all(int64 stream_id, bool wait)
{
	Deletion deletion;

	if (!tables_have(TABLE_SCHEDULED))
		return;

	/* The transaction that we have waited for may have replaced the row. */
	do
	{
		deletion = delete_rows(stream_id, PG_INT64_MAX, wait);
		if (deletion.deleted + deletion.missed > 0)
			(void) rechecks_request(stream_id);
	} while (wait && deletion.missed > 0);
}

/* Remove a deleted stream's rows, within the budget.  Returns true if none is left or open. */
bool
scheduled_sweep_bulk(const Stream *stream, int64 *budget)
{
	Deletion deletion;

	if (!tables_have(TABLE_SCHEDULED))
		return true;
	deletion = delete_rows(stream->id, *budget, false);
	*budget -= deletion.deleted;
	return *budget > 0 && deletion.missed == 0 && !deletion.open;
}

/*
 * Does the stream have a scheduled entry?  With LAG_BEHIND, *due_at is that of
 * its last.  The caller holds the append lock, so none is being inserted unseen.
 */
Lag
scheduled_will_append(const Stream *stream, TimestampTz *due_at)
{
	RowScan rows;
	Lag lag;

	if (!tables_have(TABLE_SCHEDULED))
		return LAG_NONE;

	begin_stream(&rows, stream->id, LATEST);
	if (rows_next(&rows, BackwardScanDirection))
	{
		*due_at = DatumGetTimestampTz(rows.values[SCHEDULED_DUE_AT]);
		lag = rows.being_replaced ? LAG_CHANGING : LAG_BEHIND;
	}
	else
		lag = TransactionIdIsValid(rows.pending) ? LAG_CHANGING : LAG_NONE;
	rows_end(&rows);
	return lag;
}

/* Return the due_at of the stream's last scheduled entry, or DT_NOBEGIN. */
TimestampTz
scheduled_last_due(int64 stream_id, Snapshot snapshot)
{
	TimestampTz due_at = DT_NOBEGIN;
	RowScan rows;

	begin_stream(&rows, stream_id, snapshot);
	if (rows_next(&rows, BackwardScanDirection))
		due_at = DatumGetTimestampTz(rows.values[SCHEDULED_DUE_AT]);
	rows_end(&rows);
	return due_at;
}

/*
 * Return a time before which no row, committed or open, is due, or NEVER.  Any
 * dead rows beyond the first thousand are left to the writer's walk.
 */
TimestampTz
scheduled_lowest_due(void)
{
	int64 keys[3] = {DT_NOBEGIN};
	int64 steps_left = 1000;
	RowSearch search;
	RowScan rows;

	rows_begin_unvacuumed(&rows, INDEX_SCHEDULED_DUE, 0, NULL);
	search = rows_next_within(&rows, &steps_left, keys);
	rows_end(&rows);
	return search == SEARCH_NO_ROW ? NEVER : keys[0];
}

int64
scheduled_highest_stream_id(int64 last)
{
	return tables_have(TABLE_SCHEDULED) ? rows_highest_id(INDEX_SCHEDULED_STREAM, 0, last) : last;
}
