/*
 * entries.c
 *	  Reading rows of stream_entries, and the rule that never skips one.
 *
 * Entries are numbered in the order in which they are inserted, but commit in
 * any order.  So a snapshot can show a hole that will still be filled.  tail.c
 * guarantees that when an entry is inserted, every lower one that can ever
 * commit is in the index already.  A look into the hole therefore settles the
 * matter for good: either it holds an entry whose transaction did not abort,
 * and the reader stops, or it never will.
 *
 * The rule needs no shared memory of ours, so it holds on a standby too.  No
 * function here needs a lock; each scan takes its own on the table.
 */
#include "postgres.h"

#include "utils/builtins.h"
#include "utils/snapmgr.h"

#include "rel/quick_row.h"
#include "stream/entries.h"
#include "stream/hints.h"

/*
 * After this many invisible entries in a row, a scan checks whether it must
 * stop before them anyway.  The check costs an index descent, and saves walking
 * an open bulk to its end.
 */
#define INVISIBLE_BEFORE_ASKING 32

/*
 * Tells an end entry from a payload.  A row with neither payload nor status is
 * a tombstone, or an entry whose payload was set to NULL by hand.  No snapshot
 * shows a tombstone together with its stream's name, so to a reader it is the
 * latter.
 */
static EntryKind
kind_of(const bool *nulls)
{
	return nulls[ENTRIES_END_STATUS] ? ENTRY_PAYLOAD : ENTRY_END;
}

static void
read_last(const Datum *values, const bool *nulls, LastEntry *last)
{
	*last = (LastEntry){
		.kind = kind_of(nulls),
		.seq = DatumGetInt64(values[ENTRIES_SEQ]),
		.created_at = DatumGetTimestampTz(values[ENTRIES_CREATED_AT]),
		.end_status = nulls[ENTRIES_END_STATUS] ? NULL : TextDatumGetCString(values[ENTRIES_END_STATUS]),
		.blank = nulls[ENTRIES_END_STATUS] && nulls[ENTRIES_DATA] && nulls[ENTRIES_BYTES],
	};
}

/* Fills up to three keys, and returns how many. */
static int
range_keys(ScanKey keys, int64 stream_id, int64 first, int64 last)
{
	key_int64(&keys[0], 1, BTEqualStrategyNumber, stream_id);
	key_int64(&keys[1], 2, BTGreaterEqualStrategyNumber, first);
	if (last == PG_INT64_MAX)
		return 2;
	key_int64(&keys[2], 2, BTLessEqualStrategyNumber, last);
	return 3;
}

/*
 * Begins a plain scan of the entries from "first" to "last".  Unlike an
 * EntryScan, it passes over open entries.
 */
void
entries_begin_range(RowScan *rows, Snapshot snapshot, int64 stream_id, int64 first, int64 last)
{
	ScanKeyData keys[3];

	rows_begin(rows, INDEX_ENTRIES_SEQ, snapshot, range_keys(keys, stream_id, first, last), keys);
}

/*
 * Begins a scan of every row version in the range that vacuum could not remove,
 * whether open, committed or deleted.
 */
void
entries_begin_versions(RowScan *rows, int64 stream_id, int64 first, int64 last)
{
	ScanKeyData keys[3];

	rows_begin_unvacuumed(rows, INDEX_ENTRIES_SEQ, range_keys(keys, stream_id, first, last), keys);
}

/* Returns the lowest visible seq above "after", or 0. */
int64
entries_first_seq(int64 stream_id, int64 after, Snapshot snapshot)
{
	RowScan rows;
	int64 seq = 0;

	entries_begin_range(&rows, snapshot, stream_id, after + 1, PG_INT64_MAX);
	if (rows_next(&rows, ForwardScanDirection))
		seq = DatumGetInt64(rows.values[ENTRIES_SEQ]);
	rows_end(&rows);
	return seq;
}

/*
 * Like entries_first_seq(), but steps over a bulk that the tail cache knows to
 * be open.
 */
int64
entries_first_visible(const Stream *stream, int64 after, Snapshot snapshot)
{
	SeqRange unseen = hints_shortcuts(stream, snapshot).unseen;
	bool starts_unseen = unseen.last > after && unseen.first - 1 <= after;

	return entries_first_seq(stream->id, starts_unseen ? unseen.last : after, snapshot);
}

/*
 * Finds the highest visible entry above "above" and up to "at_most".  If there
 * is none, last->seq is "above".
 */
static void
find_last(Snapshot snapshot, int64 stream_id, int64 above, int64 at_most, LastEntry *last)
{
	RowScan rows;

	*last = (LastEntry){.kind = ENTRY_NONE, .seq = above, .created_at = DT_NOBEGIN};

	entries_begin_range(&rows, snapshot, stream_id, above + 1, at_most);
	if (rows_next(&rows, BackwardScanDirection))
		read_last(rows.values, rows.nulls, last);
	rows_end(&rows);
}

/*
 * Finds the highest visible entry up to "at_most", stepping over a bulk that is
 * known to be open or rolled back.  With ENTRY_NONE, last->seq is the trim
 * position.
 */
void
entries_last_visible_up_to(const Stream *stream, Snapshot snapshot, int64 at_most, LastEntry *last)
{
	Shortcuts shortcuts = hints_shortcuts(stream, snapshot);

	at_most = Min(at_most, shortcuts.at_most);
	if (shortcuts.unseen.last != 0)
	{
		find_last(snapshot, stream->id, Max(shortcuts.unseen.last, stream->trimmed_seq), at_most, last);
		if (last->kind != ENTRY_NONE)
			return;
		at_most = Min(at_most, shortcuts.unseen.first - 1);
	}
	find_last(snapshot, stream->id, stream->trimmed_seq, at_most, last);
}

/* Finds the stream's highest visible entry.  An open one may lie below it. */
void
entries_last_visible(const Stream *stream, Snapshot snapshot, LastEntry *last)
{
	entries_last_visible_up_to(stream, snapshot, PG_INT64_MAX, last);
}

/*
 * Finds the highest entry that is committed or open, with one dirty scan.  That
 * can miss an entry which SQL is updating; see entries_find_updated().
 */
void
entries_last_dirty(const Stream *stream, int64 at_most, LastEntry *last)
{
	SnapshotData dirty;

	InitDirtySnapshot(dirty);
	find_last(&dirty, stream->id, stream->trimmed_seq, at_most, last);
	if (last->kind != ENTRY_NONE)
		last->writer = dirty.xmin;
}

/* Does the same in a table that is open already, and usually without a scan. */
void
entries_last_for_writer(RowBatch *batch, const Stream *stream, int64 at_most, LastEntry *last)
{
	Datum key[2] = {Int64GetDatum(stream->id), Int64GetDatum(at_most)};
	QuickRow row;

	if (quick_row_at_or_below(row_batch_index(batch, INDEX_ENTRIES_SEQ), batch->table, key, &row) &&
		DatumGetInt64(row.values[ENTRIES_STREAM_ID]) == stream->id && DatumGetInt64(row.values[ENTRIES_SEQ]) > stream->trimmed_seq)
	{
		read_last(row.values, row.nulls, last);
		last->writer = row.inserter;
	}
	else
		entries_last_dirty(stream, at_most, last);
}

/*
 * Corrects what entries_last_dirty() found beside an UPDATE by SQL.
 *
 * A dirty scan can miss both versions of a row that an UPDATE replaces during
 * the scan, and takes the new version of an open UPDATE for an open entry.  A
 * fresh snapshot shows the committed version in either case.
 */
void
entries_find_updated(int64 stream_id, int64 at_most, LastEntry *last)
{
	LastEntry missed;

	find_last(LATEST, stream_id, TransactionIdIsValid(last->writer) ? last->seq - 1 : last->seq, at_most, &missed);
	if (missed.kind != ENTRY_NONE)
		*last = missed;
}

/*
 * Finds the highest entry that is committed or still may be.  With ENTRY_NONE,
 * the caller must read trimmed_seq again, since a trim may just have committed.
 */
void
entries_last_written(const Stream *stream, int64 at_most, LastEntry *last)
{
	entries_last_dirty(stream, at_most, last);
	entries_find_updated(stream->id, at_most, last);
}

/*
 * Returns the lowest seq in the range that the scan's snapshot does not show
 * and a later one may.  Returns 0 if there is none, or a visible entry comes
 * first.
 *
 * A dirty snapshot would not do.  It misses an entry that committed after our
 * snapshot and has been trimmed since; our xmin keeps that one from vacuum.
 */
static int64
first_unseen(const EntryScan *scan, int64 first, int64 last)
{
	RowScan rows;
	int64 seq = 0;

	entries_begin_versions(&rows, scan->stream_id, first, last);
	if (rows_next_or_unseen(&rows, scan->snapshot) == FATE_INSERTED_LATER)
		seq = DatumGetInt64(rows.values[ENTRIES_SEQ]);
	rows_end(&rows);
	return seq;
}

static void
set_start(EntryScan *scan, const Stream *stream, int64 after, bool inclusive)
{
	scan->stream_id = stream->id;
	scan->seq = after;
	scan->next_seq = inclusive ? after : after + 1;
	scan->at_most = hints_shortcuts(stream, scan->snapshot).at_most;
	scan->kind = ENTRY_NONE;
	scan->held_at = 0;
}

/*
 * Begins a scan behind "after", which must not be below the trimmed_seq that
 * the same MVCC snapshot shows.  With "inclusive", the entry at "after" comes
 * first, if it is visible.
 */
void
entries_begin(EntryScan *scan, Snapshot snapshot, const Stream *stream, int64 after, bool inclusive)
{
	Assert(snapshot != LATEST);
	scan->snapshot = snapshot;
	set_start(scan, stream, after, inclusive);
	entries_begin_range(&scan->rows, snapshot, stream->id, scan->next_seq, scan->at_most);
}

/*
 * Moves a scan to another stream or position.  That costs a fraction of
 * entries_end() and entries_begin().
 */
void
entries_restart(EntryScan *scan, const Stream *stream, int64 after, bool inclusive)
{
	ScanKeyData keys[3];
	int nkeys;

	set_start(scan, stream, after, inclusive);
	nkeys = range_keys(keys, stream->id, scan->next_seq, scan->at_most);
	if (nkeys == scan->rows.scan->numberOfKeys)
		rows_rescan(&scan->rows, nkeys, keys);
	else
	{
		rows_end(&scan->rows);
		rows_begin(&scan->rows, INDEX_ENTRIES_SEQ, scan->snapshot, nkeys, keys);
	}
}

/*
 * Moves to the next visible row.  Returns false at the end, or with held_at set
 * in front of a bulk of open entries.
 */
static bool
next_visible(EntryScan *scan)
{
	RowStep step;

	for (int64 invisible = 1; (step = rows_step(&scan->rows)) == STEP_INVISIBLE; invisible++)
	{
		if (invisible == INVISIBLE_BEFORE_ASKING)
			scan->held_at = first_unseen(scan, scan->next_seq, scan->at_most);
		if (scan->held_at != 0)
			return false;
	}
	return step == STEP_FOUND;
}

/*
 * Moves to the next entry that a reader may have.  Returns false if there is
 * none; held_at is then the open entry in the way, or 0.
 */
bool
entries_next(EntryScan *scan)
{
	int64 seq;

	if (!next_visible(scan))
		return false;

	seq = DatumGetInt64(scan->rows.values[ENTRIES_SEQ]);
	if (seq - 1 > scan->seq)
		scan->held_at = first_unseen(scan, scan->seq + 1, seq - 1);
	if (scan->held_at != 0)
		return false;

	scan->seq = seq;
	scan->next_seq = seq + 1;
	scan->kind = kind_of(scan->rows.nulls);
	return true;
}

/* Begins a scan that only entries_look_up() moves.  The snapshot is an MVCC one. */
void
entries_begin_lookups(EntryScan *scan, Snapshot snapshot)
{
	entries_begin_range(&scan->rows, snapshot, ANY_STREAM_ID, 0, 0);
}

/*
 * Moves to one entry, and returns false if the snapshot does not show it.
 * "hint" is where the entry once was, which saves a descent of the index.
 */
bool
entries_look_up(EntryScan *scan, int64 stream_id, int64 seq, ItemPointerData hint)
{
	RowScan *rows = &scan->rows;
	ScanKeyData keys[3];

	if (!rows_fetch(rows, hint) || DatumGetInt64(rows->values[ENTRIES_STREAM_ID]) != stream_id ||
		DatumGetInt64(rows->values[ENTRIES_SEQ]) != seq)
	{
		rows_rescan(rows, range_keys(keys, stream_id, seq, seq), keys);
		if (!rows_next(rows, ForwardScanDirection))
			return false;
	}
	scan->seq = seq;
	scan->kind = kind_of(rows->nulls);
	return true;
}

/* Can the text or end status of the scan's current entry be sent to the client? */
bool
entries_fit_client(const EntryScan *scan, const ClientEncoding *encoding)
{
	int column = scan->kind == ENTRY_END ? ENTRIES_END_STATUS : ENTRIES_DATA;
	text *value;
	bool fits;

	if (!encoding->restricts || scan->rows.nulls[column])
		return true;
	value = DatumGetTextPP(scan->rows.values[column]);
	fits = client_encoding_holds(encoding, VARDATA_ANY(value), VARSIZE_ANY_EXHDR(value));
	if (PointerGetDatum(value) != scan->rows.values[column])
		pfree(value);
	return fits;
}

void
entries_end(EntryScan *scan)
{
	rows_end(&scan->rows);
}
