/*
 * stream_repair.c
 *	  Keeping streams whole after SQL has removed some of their rows.
 */
#include "postgres.h"

#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "base/intervals.h"
#include "guard/stream_repair.h"
#include "stream/entries.h"
#include "xact/transaction.h"

/* Locks the catalog row, unless the stream has been deleted. */
static bool
lock_stream(Stream *stream)
{
	transaction_begin_write("a change to the tables of streams");
	return catalog_lock(stream->name, stream->id, stream);
}

/* Nothing up to this seq is kept.  A stream goes with its end entry. */
static void
raise_floor(Stream *stream, const LastEntry *removed)
{
	stream->trimmed_seq = removed->seq;
	stream->counted_seq = removed->seq;
	stream->counted_entries = 0;
	stream->touched_at = Max(stream->touched_at, removed->created_at);
	if (removed->kind == ENTRY_END)
		catalog_mark_deleted(stream);
	else
		catalog_update(stream);
}

/* The lowest seq that is left or open, or PG_INT64_MAX.  A dirty scan alone can miss one that is being updated. */
static int64
lowest_left(const Stream *stream)
{
	SnapshotData dirty;
	int64 written;
	int64 committed;

	InitDirtySnapshot(dirty);
	written = entries_first_seq(stream->id, stream->trimmed_seq, &dirty);
	committed = entries_first_seq(stream->id, stream->trimmed_seq, LATEST);
	return Min(written != 0 ? written : PG_INT64_MAX, committed != 0 ? committed : PG_INT64_MAX);
}

/* The last entry below "left" that this statement deleted, given one that it did. */
static LastEntry
last_deleted(const Stream *stream, int64 known, int64 left)
{
	LastEntry last = {.kind = ENTRY_PAYLOAD, .seq = known, .created_at = DT_NOBEGIN};
	RowScan rows;

	entries_begin_versions(&rows, stream->id, stream->trimmed_seq + 1, left - 1);
	while (rows_next(&rows, BackwardScanDirection))
	{
		/* An append may have come since we looked for what is left. */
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
			errhint("To erase an entry's content, set its data or bytes to an empty string."));
}

/*
 * Called for each entry, once the statement has deleted them all.  The oldest
 * entries count as trimmed, and others leave a hole.  A stream's last one cannot
 * go before the rest, since nothing else remembers how far it is numbered.
 */
void
stream_repair_entry_deleted(int64 stream_id, int64 seq)
{
	LastEntry last;
	Stream stream;
	int64 left;

	if (!catalog_find_id(stream_id, LATEST, &stream) || stream.name == NULL || seq <= stream.trimmed_seq ||
		!lock_stream(&stream))
		return;

	/* An append in the same statement saw the deletion before we did. */
	if (entry_exists(stream_id, seq))
		raise_reused(&stream, seq);

	left = lowest_left(&stream);
	last = last_deleted(&stream, seq < left ? seq : 0, left);
	if (last.seq > stream.trimmed_seq)
		raise_floor(&stream, &last);
	if (seq < left)
		return;

	entries_last_visible(&stream, LATEST, &last);
	if (last.seq < seq)
		raise_reused(&stream, seq);

	/* Retention counts the entries anew. */
	if (stream.counted_seq >= seq)
	{
		stream.counted_seq = stream.trimmed_seq;
		stream.counted_entries = 0;
		catalog_update(&stream);
	}
}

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
count_as_trimmed(Stream *stream)
{
	LastEntry last;

	entries_last_visible(stream, LATEST, &last);
	if (last.kind != ENTRY_NONE && lock_stream(stream))
		raise_floor(stream, &last);
}

/* The caller has stream_entries to itself, and is about to truncate it. */
void
stream_repair_before_truncating_entries(void)
{
	for_each_stream(count_as_trimmed);
}

static void
make_due(Stream *stream)
{
	bool waits_for_consumer = stream->due_at == NEVER && interval_microseconds(&stream->settings.ttl) > 0;

	if ((waits_for_consumer || settings_limit_entries(&stream->settings)) && lock_stream(stream))
	{
		stream->due_at = GetCurrentTimestamp();
		catalog_update(stream);
	}
}

/* Has retention visit the streams for which it counts on hearing from others. */
void
stream_repair_reschedule(void)
{
	for_each_stream(make_due);
}
