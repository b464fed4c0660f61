/*
 * positions.c
 *	  Finding a place in a stream: stream_head, stream_cursor_at,
 *	  stream_read_last, and the target of a seek.
 *
 * The SQL functions show the caller's snapshot.
 */
#include "postgres.h"

#include "access/detoast.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/pg_lsn.h"
#include "utils/snapmgr.h"

#include "acl/access.h"
#include "base/arguments.h"
#include "base/errors.h"
#include "stream/hints.h"
#include "stream/logical_copy.h"
#include "stream/positions.h"
#include "stream/read_result.h"

/* A walk over this many entries costs less than finding a better start. */
#define SHORT_WALK 256

/*
 * What the server's last checkpoint tells about the past.  An entry was inserted
 * before the checkpoint if its page has not changed since "redo", or if its
 * transaction had ended by then.  Each test serves where the other fails.  With
 * data checksums, setting a hint bit changes the page; and one long transaction
 * keeps the second test from passing any younger one.
 */
typedef struct LastCheckpoint
{
	XLogRecPtr redo;
	TransactionId oldest_running; /* all older ones had ended; may be invalid */
} LastCheckpoint;

/*
 * Gets the server's last checkpoint from pg_control_checkpoint().  Returns true
 * if every entry that was inserted before it is settled for the snapshot.
 *
 * A checkpoint notes the oldest running xid, then its place in the WAL, and
 * then the next xid.  If all xids below that last one ended before the
 * snapshot, so did whoever had inserted an entry by the time of the first two.
 * The entries' own xids cannot replace this, because a transaction that has
 * committed may have appended behind a younger one that is still open.
 */
static bool
read_settled_checkpoint(Snapshot snapshot, LastCheckpoint *result)
{
	HeapTupleHeader row = DatumGetHeapTupleHeader(OidFunctionCall0(F_PG_CONTROL_CHECKPOINT));
	bool isnull;
	const char *epoch_and_xid = TextDatumGetCString(GetAttributeByName(row, "next_xid", &isnull));
	const char *colon = strchr(epoch_and_xid, ':');
	TransactionId next_xid;

	if (colon == NULL)
		elog(ERROR, "unexpected next_xid \"%s\" from pg_control_checkpoint()", epoch_and_xid);
	next_xid = (TransactionId) strtoul(colon + 1, NULL, 10);
	result->redo = DatumGetLSN(GetAttributeByName(row, "redo_lsn", &isnull));
	result->oldest_running = DatumGetTransactionId(GetAttributeByName(row, "oldest_active_xid", &isnull));

	/*
	 * A standby gets a checkpoint without that xid only from a primary on which
	 * nothing was running.
	 */
	if (!TransactionIdIsValid(result->oldest_running) && snapshot->takenDuringRecovery)
		result->oldest_running = next_xid;
	return !TransactionIdPrecedes(snapshot->xmin, next_xid);
}

/* Was the scan's current entry, which is visible, inserted before the checkpoint? */
static bool
is_older(const RowScan *rows, const LastCheckpoint *checkpoint)
{
	TransactionId oldest = checkpoint->oldest_running;
	XLogRecPtr changed = rows_page_lsn(rows);

	if (changed != InvalidXLogRecPtr && changed <= checkpoint->redo)
		return true;

	/*
	 * A frozen row's xid may have wrapped around, so all but those given out
	 * since count as older.
	 */
	return TransactionIdIsValid(oldest) && (uint32) (rows_raw_xmin(rows) - oldest) >= (uint32) (ReadNextTransactionId() - oldest);
}

/*
 * Returns the first entry in the range, if it was inserted before the
 * checkpoint; else 0.
 */
static int64
first_if_older(const Stream *stream, Snapshot snapshot, int64 first, int64 last, const LastCheckpoint *checkpoint)
{
	RowScan rows;
	int64 seq = 0;

	entries_begin_range(&rows, snapshot, stream->id, first, last);
	if (rows_next(&rows, ForwardScanDirection) && is_older(&rows, checkpoint))
		seq = DatumGetInt64(rows.values[ENTRIES_SEQ]);
	rows_end(&rows);
	return seq;
}

/*
 * Bisects between "settled" and "high" for an entry from before the last
 * checkpoint, and returns its seq or else "settled".
 *
 * All entries below a settled one were inserted before it, and are settled too.
 * An old entry that is_older() does not recognize only makes the result lower.
 */
static int64
settled_by_checkpoint(const Stream *stream, Snapshot snapshot, int64 settled, int64 high)
{
	LastCheckpoint checkpoint;
	bool usable = read_settled_checkpoint(snapshot, &checkpoint);

	while (usable && high - settled > SHORT_WALK)
	{
		int64 middle = settled + (high - settled) / 2;
		int64 seq = first_if_older(stream, snapshot, middle, high, &checkpoint);

		if (seq != 0)
			settled = seq;
		else
			high = middle;
	}
	return settled;
}

/*
 * Returns the head: the last entry that a reader with this snapshot gets, or
 * else the trim position.
 *
 * An open entry can lie anywhere, so this is a walk.  It starts from a seq up
 * to which none can be open, known from the tail cache.  If it gets long, it
 * jumps ahead with the help of the server's last checkpoint.
 */
int64
head_of_stream(const Stream *stream, Snapshot snapshot)
{
	LastEntry settled;
	LastEntry last;
	EntryScan scan;

	entries_last_visible_up_to(stream, snapshot, hints_settled_seq(stream, snapshot), &settled);
	entries_begin(&scan, snapshot, stream, settled.seq, false);
	for (int64 steps = 1; entries_next(&scan); steps++)
	{
		if (steps != SHORT_WALK)
			continue;
		entries_last_visible(stream, snapshot, &last);
		entries_restart(&scan, stream, settled_by_checkpoint(stream, snapshot, scan.seq, last.seq), false);
	}
	entries_end(&scan);
	return scan.seq;
}

/*
 * Returns the head on a logical copy: the last entry before the first gap.
 * Nothing tells where a gap can be, so this walks from the oldest entry kept.
 */
static int64
head_of_copy(const Stream *stream, Snapshot snapshot)
{
	int64 head = stream->trimmed_seq;
	EntryScan scan;

	entries_begin(&scan, snapshot, stream, head, false);
	while (entries_next(&scan) && scan.seq - 1 == head)
		head = scan.seq;
	entries_end(&scan);
	return head;
}

/* Returns the last seq that a read with the snapshot reaches, on a logical copy too. */
int64
head_for_readers(const Stream *stream, Snapshot snapshot)
{
	return logical_copy_is_subscribed() ? head_of_copy(stream, snapshot) : head_of_stream(stream, snapshot);
}

/*
 * Checks the caller's grant, and finds a stream and its head.  Returns false if
 * there is no such stream.
 */
static bool
find_head(const char *name, Stream *stream, int64 *head)
{
	access_require(PRIVILEGE_READ, name);
	if (!catalog_find(name, GetActiveSnapshot(), stream, NULL))
		return false;
	*head = head_for_readers(stream, GetActiveSnapshot());
	return true;
}

/* stream_head(stream) */
SQL_FUNCTION(stream_head)
{
	Stream stream;
	int64 head;

	PG_RETURN_INT64(find_head(name_argument(fcinfo, 0, "stream name"), &stream, &head) ? head : 0);
}

/*
 * Returns the seq of the first entry in the range and sets its time, or returns
 * 0.
 */
static int64
first_entry(int64 stream_id, int64 first, int64 last, TimestampTz *created_at)
{
	RowScan rows;
	int64 seq = 0;

	entries_begin_range(&rows, GetActiveSnapshot(), stream_id, first, last);
	if (rows_next(&rows, ForwardScanDirection))
	{
		seq = DatumGetInt64(rows.values[ENTRIES_SEQ]);
		*created_at = DatumGetTimestampTz(rows.values[ENTRIES_CREATED_AT]);
	}
	rows_end(&rows);
	return seq;
}

/*
 * stream_cursor_at(stream, moment)
 *
 * This bisects, since created_at is read under the append lock and so rises
 * with seq.  Where the clock was set back it does not, and the result is one of
 * the places where it reaches the moment.  The range halves either way.
 */
SQL_FUNCTION(stream_cursor_at)
{
	const char *name = name_argument(fcinfo, 0, "stream name");
	Stream stream;
	int64 cursor;

	require_argument(fcinfo, 1, "moment");
	if (!find_head(name, &stream, &cursor))
		PG_RETURN_INT64(0);

	for (int64 low = stream.trimmed_seq + 1, high = cursor; low <= high;)
	{
		int64 middle = low + (high - low) / 2;
		TimestampTz created_at = 0;
		int64 seq = first_entry(stream.id, middle, high, &created_at);

		if (seq != 0 && created_at < PG_GETARG_TIMESTAMPTZ(1))
			low = seq + 1;
		else
			high = middle - 1;
		if (seq != 0 && high < middle)
			cursor = seq - 1;
	}
	PG_RETURN_INT64(cursor);
}

static int64
payload_size(const RowScan *rows)
{
	int column = rows->nulls[ENTRIES_DATA] ? ENTRIES_BYTES : ENTRIES_DATA;

	return rows->nulls[column] ? 0 : (int64) toast_raw_datum_size(rows->values[column]) - VARHDRSZ;
}

/*
 * Counts the entries that stream_read_last returns, and sets the cursor before
 * them.  It counts back from the head, so that the size limit drops the oldest.
 */
static int64
count_back(const Stream *stream, int64 head, int64 max_entries, int64 *after)
{
	int64 count = 0;
	int64 bytes = 0;
	RowScan rows;

	entries_begin_range(&rows, GetActiveSnapshot(), stream->id, stream->trimmed_seq + 1, head);
	for (; count < max_entries && bytes < MAX_RESULT_BYTES && rows_next(&rows, BackwardScanDirection); count++)
	{
		*after = DatumGetInt64(rows.values[ENTRIES_SEQ]) - 1;
		bytes += payload_size(&rows);
	}
	rows_end(&rows);
	return count;
}

/* stream_read_last(stream, max_entries) */
SQL_FUNCTION(stream_read_last)
{
	const char *name = name_argument(fcinfo, 0, "stream name");
	ReadResult result;
	EntryScan scan;
	Stream stream;
	int64 head;
	int64 after = 0;

	read_result_begin(&result, fcinfo, limit_argument(fcinfo, 1, name));
	if (!find_head(name, &stream, &head))
		return (Datum) 0;
	result.max_entries = count_back(&stream, head, result.max_entries, &after);
	if (result.max_entries == 0)
		return (Datum) 0;

	entries_begin(&scan, GetActiveSnapshot(), &stream, after, false);
	if (entries_next(&scan))
		(void) read_result_add_entries(&result, &stream, &scan, PG_INT64_MAX);
	entries_end(&scan);
	return (Datum) 0;
}

/*
 * Checks the target of stream_seek or stream_seek_group against the stream as
 * it is now, and fills in "stream".  Returns "after", or for NO_SEQ the trim
 * position.  The result may lie before trimmed entries.
 */
int64
seek_find_position(const char *name, int64 after, Stream *stream)
{
	Snapshot snapshot = rows_register_latest();
	LastEntry last;

	if (!catalog_find(name, snapshot, stream, NULL))
		raise_gone(name, ANY_STREAM_ID);
	entries_last_visible(stream, snapshot, &last);
	UnregisterSnapshot(snapshot);

	if (after == NO_SEQ)
		return stream->trimmed_seq;
	if (after > last.seq)
		raise_past_end(name, after, last.seq);
	return after;
}
