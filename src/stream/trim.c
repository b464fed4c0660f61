/*
 * trim.c
 *	  Removing a stream's oldest entries.
 *
 * A trim walks the entries as a reader does, so it never passes one whose
 * transaction is open.  It raises trimmed_seq in the same transaction, so any
 * snapshot shows either the entries or that they are gone.
 */
#include "postgres.h"

#include "access/detoast.h"
#include "access/heaptoast.h"
#include "access/xact.h"
#include "utils/snapmgr.h"

#include "stream/features.h"
#include "stream/trim.h"

/* Is the scan's current entry to go?  An end entry goes only with its stream. */
static bool
should_remove(const Stream *stream, const Trim *trim, const EntryScan *scan, TimestampTz created_at)
{
	if (scan->kind == ENTRY_END && stream->name != NULL)
		return false;
	return scan->seq < trim->before_seq || trim->removed < trim->oldest_count ||
		   (trim->by_age && created_at <= trim->created_by);
}

/* How many rows does the current entry have, in the table and in TOAST? */
static int64
cost_of(const RowScan *rows)
{
	int column = rows->nulls[ENTRIES_DATA] ? ENTRIES_BYTES : ENTRIES_DATA;

	if (rows->nulls[column])
		return 1;
	return 1 + (int64) (toast_datum_size(rows->values[column]) / TOAST_MAX_CHUNK_SIZE);
}

/* Bring the stream's catalog row up to date, in memory, for one removed entry. */
static void
account_for(Stream *stream, int64 seq, TimestampTz created_at)
{
	stream->trimmed_seq = seq;
	if (seq <= stream->counted_seq)
		stream->counted_entries--;
	else
		stream->counted_seq = seq;

	/* The clocks of ttl and idle_timeout must not go back with the last entry. */
	stream->touched_at = Max(stream->touched_at, created_at);
}

/*
 * Delete the scan's current entry.  Returns TM_Ok, or else TM_BeingModified,
 * TM_Updated or TM_Deleted if another transaction was first.
 */
static TM_Result
remove_entry(Relation table, Stream *stream, Trim *trim, EntryScan *scan, TimestampTz created_at)
{
	int64 cost = cost_of(&scan->rows);
	TM_FailureData failure;
	TM_Result result = compat_delete_row(table, &scan->rows.tid, !trim->no_wait, &failure);

	if (result == TM_Ok)
	{
		trim->budget -= cost;
		trim->removed++;
		account_for(stream, scan->seq, created_at);
	}
	else if (result != TM_BeingModified && result != TM_Updated && result != TM_Deleted)
		elog(ERROR, "unexpected result %d from deleting an entry", (int) result);
	return result;
}

/*
 * Trim what a fresh snapshot shows.  Returns false if it stopped at an entry
 * that has changed since the snapshot.
 */
static bool
trim_with_snapshot(Relation table, Stream *stream, Trim *trim)
{
	Snapshot snapshot = rows_register_latest();
	TM_Result result = TM_Ok;
	EntryScan scan;

	entries_begin(&scan, snapshot, stream, stream->trimmed_seq, false);
	while (result == TM_Ok && entries_next(&scan))
	{
		TimestampTz created_at = DatumGetTimestampTz(scan.rows.values[ENTRIES_CREATED_AT]);
		bool remove = should_remove(stream, trim, &scan, created_at);

		if (!remove || trim->budget <= 0)
		{
			trim->unfinished = remove;
			trim->next_kind = scan.kind;
			trim->next_created_at = created_at;
			break;
		}
		result = remove_entry(table, stream, trim, &scan, created_at);
	}
	entries_end(&scan);
	UnregisterSnapshot(snapshot);

	trim->held_up = result == TM_BeingModified;
	return result == TM_Ok || trim->held_up;
}

/*
 * Remove the entries that *trim asks for.  The caller has locked the catalog
 * row, and stores *stream afterwards.
 *
 * The row lock does not keep SQL from updating an entry, as when a payload is
 * erased.  The trim then goes on from that entry with a new snapshot, at any
 * isolation level.
 */
void
trim_entries(Stream *stream, Trim *trim)
{
	Relation table = tables_open(TABLE_ENTRIES, RowExclusiveLock);
	int64 after = stream->trimmed_seq;

	while (!trim_with_snapshot(table, stream, trim))
		CHECK_FOR_INTERRUPTS();
	table_close(table, NoLock);
	if (stream->name != NULL && stream->trimmed_seq > after)
		features_trimmed(stream, after);
}
