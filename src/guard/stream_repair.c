/*
 * stream_repair.c
 *	  Keeping streams whole after SQL has removed some of their rows.
 *
 * The guard triggers call these functions inside the user's statement.  Each
 * repair locks the stream's catalog row, and may wait for it.
 */
#include "postgres.h"

#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "base/intervals.h"
#include "guard/stream_repair.h"
#include "stream/entries.h"
#include "stream/features.h"
#include "xact/transaction.h"

/* Lock the catalog row and read it anew.  Return false if the stream is gone. */
static bool
lock_stream(Stream *stream)
{
	transaction_begin_write("a change to the tables of streams");
	return catalog_lock(stream->name, stream->id, stream);
}

/*
 * Record that no entry up to "removed" is kept.  If that was the end entry, the
 * stream is deleted with it.  The caller has locked the catalog row.
 */
static void
mark_trimmed(Stream *stream, const LastEntry *removed)
{
	int64 after = stream->trimmed_seq;

	stream->trimmed_seq = removed->seq;
	stream->counted_seq = removed->seq;
	stream->counted_entries = 0;
	stream->touched_at = Max(stream->touched_at, removed->created_at);
	features_trimmed(stream, after);
	if (removed->kind == ENTRY_END)
		catalog_mark_deleted(stream);
	else
		catalog_update(stream);
}

/*
 * Return the lowest seq that is committed or open, or PG_INT64_MAX if there is
 * none.  A dirty scan alone can miss an entry that is being updated, so we also
 * look with a fresh snapshot.
 */
static int64
lowest_remaining_seq(const Stream *stream)
{
	SnapshotData dirty;
	int64 written;
	int64 committed;

	InitDirtySnapshot(dirty);
	written = entries_first_seq(stream->id, stream->trimmed_seq, &dirty);
	committed = entries_first_seq(stream->id, stream->trimmed_seq, LATEST);
	return Min(written != 0 ? written : PG_INT64_MAX, committed != 0 ? committed : PG_INT64_MAX);
}

/*
 * Return the last entry below the seq "remaining" that this transaction has
 * deleted.  If the scan finds none, the result has the seq "known".
 */
static LastEntry
last_deleted(const Stream *stream, int64 known, int64 remaining)
{
	LastEntry last = {.kind = ENTRY_PAYLOAD, .seq = known, .created_at = DT_NOBEGIN};
	RowScan rows;

	entries_begin_versions(&rows, stream->id, stream->trimmed_seq + 1, remaining - 1);
	while (rows_next(&rows, BackwardScanDirection))
	{
		/* An append may have come since we looked for what remains. */
		if (!rows_is_deleted_by_us(&rows))
			continue;
		last.kind = rows.nulls[ENTRIES_END_STATUS] ? ENTRY_PAYLOAD : ENTRY_END;
		last.seq = DatumGetInt64(rows.values[ENTRIES_SEQ]);
		last.created_at = DatumGetTimestampTz(rows.values[ENTRIES_CREATED_AT]);
		break;
	}
	rows_end(&rows);
	return last;
}

static bool
entry_exists(int64 stream_id, int64 seq)
{
	RowScan rows;
	bool found;

	entries_begin_range(&rows, LATEST, stream_id, seq, seq);
	found = rows_next(&rows, ForwardScanDirection);
	rows_end(&rows);
	return found;
}

NORETURN static void
raise_reused(const Stream *stream, int64 seq)
{
	ereport(ERROR,
			errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("cannot delete the last entry of stream \"%s\" and keep others", stream->name),
			errdetail("Seq %lld would be given out again.", (long long) seq),
			errhint("To erase an entry's content, call stream_erase."));
}

/*
 * Repair a stream from which SQL has deleted an entry.  This is called for each
 * entry, once the statement has deleted them all.
 *
 * The oldest entries count as trimmed, and others leave a hole.  A stream's
 * last entry cannot go before the rest, since nothing else remembers how far
 * the stream is numbered.
 */
void
stream_repair_entry_deleted(int64 stream_id, int64 seq)
{
	LastEntry last;
	Stream stream;
	int64 remaining;

	if (!catalog_find_id(stream_id, LATEST, &stream) || stream.name == NULL || seq <= stream.trimmed_seq ||
		!lock_stream(&stream))
		return;

	/* An append in the same statement may have given the seq out again already. */
	if (entry_exists(stream_id, seq))
		raise_reused(&stream, seq);

	remaining = lowest_remaining_seq(&stream);
	last = last_deleted(&stream, seq < remaining ? seq : 0, remaining);
	if (last.seq > stream.trimmed_seq)
		mark_trimmed(&stream, &last);
	if (seq < remaining)
		return;

	entries_last_visible(&stream, LATEST, &last);
	if (last.seq < seq)
		raise_reused(&stream, seq);

	/* The hole makes counted_entries wrong, so have retention count again. */
	if (stream.counted_seq >= seq)
	{
		stream.counted_seq = stream.trimmed_seq;
		stream.counted_entries = 0;
		catalog_update(&stream);
	}
}

/* Call "repair" for each stream that is not deleted, in short-lived memory. */
static void
for_each_stream(void (*repair)(Stream *stream))
{
	MemoryContext scratch = AllocSetContextCreate(CurrentMemoryContext, "streams repair", ALLOCSET_DEFAULT_SIZES);
	RowScan rows;

	rows_begin(&rows, INDEX_CATALOG_ID, LATEST, 0, NULL);
	while (rows_next(&rows, ForwardScanDirection))
	{
		MemoryContext caller = MemoryContextSwitchTo(scratch);
		Stream stream;

		catalog_read_row(&rows, &stream);
		if (stream.name != NULL)
			repair(&stream);
		MemoryContextSwitchTo(caller);
		MemoryContextReset(scratch);
	}
	rows_end(&rows);
	MemoryContextDelete(scratch);
}

static void
trim_whole_stream(Stream *stream)
{
	LastEntry last;

	entries_last_visible(stream, LATEST, &last);
	if (last.kind != ENTRY_NONE && lock_stream(stream))
		mark_trimmed(stream, &last);
}

/*
 * Count all entries as trimmed.  The caller holds AccessExclusiveLock on
 * stream_entries, and is about to truncate it.
 */
void
stream_repair_before_truncating_entries(void)
{
	for_each_stream(trim_whole_stream);
}

/* Is the stream due later than a clock of this span can run out?  Retention then waits for something else. */
static bool
is_put_off(const Stream *stream, const Interval *span)
{
	return interval_microseconds(span) > 0 && stream->due_at > interval_after(GetCurrentTimestamp(), span);
}

static void
make_due(Stream *stream)
{
	const StreamSettings *settings = &stream->settings;
	bool waits = is_put_off(stream, &settings->ttl) || is_put_off(stream, &settings->idle_timeout);

	if ((waits || settings_limit_entries(settings)) && lock_stream(stream))
	{
		stream->due_at = GetCurrentTimestamp();
		catalog_update(stream);
	}
}

/*
 * Make each stream due for which retention relies on a recheck: those with
 * limits, and those whose clocks wait for a reader or a scheduled entry.  SQL
 * may have deleted the recheck, or whatever would have asked for one.
 */
void
stream_repair_reschedule(void)
{
	for_each_stream(make_due);
}
