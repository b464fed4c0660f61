/*
 * erase.c
 *	  stream_erase: emptying the payloads of entries.
 *
 * An erased entry has neither data nor bytes, and reads as empty text.  This is
 * the only function that updates entries.  To everyone else it looks like an
 * UPDATE by SQL, so it voids the caches as the guards do for one.
 *
 * The entries are emptied before the features look for their copies.  Whoever
 * makes a copy writes a row that the feature will meet, and then asks
 * erase_payload_state().  So at least one of the two sees the other.
 */
#include "postgres.h"

#include "access/detoast.h"
#include "utils/builtins.h"
#include "utils/memutils.h"

#include "acl/access.h"
#include "base/arguments.h"
#include "stream/entries.h"
#include "stream/erase.h"
#include "stream/features.h"
#include "xact/cache_generation.h"
#include "xact/transaction.h"

/* Does the scan's current entry read as anything but empty text or an end status? */
static bool
has_payload(const RowScan *rows)
{
	return !rows->nulls[ENTRIES_BYTES] ||
		   (!rows->nulls[ENTRIES_DATA] && toast_raw_datum_size(rows->values[ENTRIES_DATA]) > VARHDRSZ);
}

/*
 * Erase the scan's current entry, and add 1 to *changed unless there was nothing
 * to erase.  Returns false if another transaction has changed the entry first.
 */
static bool
erase_entry(RowWriter *writer, const RowScan *rows, Redactor redact, int64 *changed)
{
	const char *data = redact != NULL && !rows->nulls[ENTRIES_DATA] ? TextDatumGetCString(rows->values[ENTRIES_DATA]) : NULL;
	const char *kept = data != NULL ? redact(data) : NULL;
	ItemPointerData tid = rows->tid;
	Datum values[ENTRIES_COLUMNS];
	bool nulls[ENTRIES_COLUMNS];

	if (!has_payload(rows) || (kept != NULL && strcmp(kept, data) == 0))
		return true;

	memcpy(values, rows->values, sizeof(values));
	memcpy(nulls, rows->nulls, sizeof(nulls));
	values[ENTRIES_DATA] = kept == NULL ? (Datum) 0 : CStringGetTextDatum(kept);
	nulls[ENTRIES_DATA] = kept == NULL;
	nulls[ENTRIES_BYTES] = true;

	cache_generation_suspend();
	if (!row_writer_update(writer, values, nulls, &tid, true))
		return false;
	++*changed;
	return true;
}

/*
 * Erase the committed entries from "first" to "last", and return how many that
 * changed.  "redact" may be NULL.  This waits for whoever has locked, updated
 * or trimmed one, and goes on from that entry with a new snapshot.
 */
int64
erase_entries(int64 stream_id, int64 first, int64 last, Redactor redact)
{
	MemoryContext scratch = AllocSetContextCreate(CurrentMemoryContext, "streams erase", ALLOCSET_DEFAULT_SIZES);
	bool finished = false;
	int64 changed = 0;
	RowWriter writer;
	RowScan rows;

	row_writer_open(&writer, TABLE_ENTRIES);
	while (!finished)
	{
		finished = true;
		entries_begin_range(&rows, LATEST, stream_id, first, last);
		while (finished && rows_next(&rows, ForwardScanDirection))
		{
			MemoryContext caller = MemoryContextSwitchTo(scratch);

			first = DatumGetInt64(rows.values[ENTRIES_SEQ]);
			finished = erase_entry(&writer, &rows, redact, &changed);
			MemoryContextSwitchTo(caller);
			MemoryContextReset(scratch);
		}
		rows_end(&rows);
	}
	row_writer_close(&writer);
	MemoryContextDelete(scratch);
	return changed;
}

/* Is the scan's current entry as erase_entries() leaves one, with this Redactor or without? */
static bool
is_erased(const RowScan *rows, Redactor redact)
{
	const char *data;
	const char *kept;

	if (rows->nulls[ENTRIES_DATA])
		return rows->nulls[ENTRIES_BYTES] && rows->nulls[ENTRIES_END_STATUS];
	if (!rows_is_from_update(rows))
		return false;
	data = TextDatumGetCString(rows->values[ENTRIES_DATA]);
	kept = redact(data);
	return kept != NULL && strcmp(kept, data) == 0;
}

/* Tell what has become of an entry that was committed.  This never waits. */
PayloadState
erase_payload_state(int64 stream_id, int64 seq, Redactor redact)
{
	PayloadState state = PAYLOAD_GONE;
	RowScan rows;

	entries_begin_range(&rows, LATEST, stream_id, seq, seq);
	while (rows_next(&rows, ForwardScanDirection))
	{
		if (is_erased(&rows, redact))
			state = PAYLOAD_ERASED;
		else if (!rows.being_replaced)
			state = PAYLOAD_INTACT;
	}
	if (TransactionIdIsValid(rows.pending))
		state = PAYLOAD_CHANGING;
	rows_end(&rows);
	return state;
}

static int64
last_committed_seq(const Stream *stream)
{
	LastEntry last;

	entries_last_visible(stream, LATEST, &last);
	return last.seq;
}

/*
 * Decide which streams of the name are meant.  A seq that the present stream
 * has used names its entry alone.  Any other call also covers earlier streams.
 */
static void
choose_streams(Erasure *erasure, Stream *stream)
{
	bool exists = catalog_lock(erasure->name, ANY_STREAM_ID, stream);

	erasure->stream = exists ? stream : NULL;
	erasure->covers_earlier = !exists || erasure->seq == NO_SEQ || erasure->seq > last_committed_seq(stream);
	if (erasure->covers_earlier)
		erasure->stream_ids = catalog_find_deleted(erasure->name);
	if (exists)
		erasure->stream_ids = lappend(erasure->stream_ids, &stream->id);
}

/* stream_erase(stream, seq) */
SQL_FUNCTION(stream_erase)
{
	const char *name = name_argument(fcinfo, 0, "stream name");
	Erasure erasure = {.name = name, .seq = PG_ARGISNULL(1) ? NO_SEQ : checked_number(PG_GETARG_INT64(1), 1, "seq", name)};
	int64 first = erasure.seq == NO_SEQ ? 1 : erasure.seq;
	int64 last = erasure.seq == NO_SEQ ? PG_INT64_MAX : erasure.seq;
	int64 changed = 0;
	ListCell *cell;
	Stream stream;

	access_require(PRIVILEGE_MANAGE, name);
	transaction_begin_write("stream_erase()");
	choose_streams(&erasure, &stream);
	features_erase(&erasure);

	if (erasure.stream != NULL)
	{
		erasure.last_seq = last_committed_seq(&stream);
		changed = erase_entries(stream.id, first, Min(last, erasure.last_seq), NULL);
		if (erasure.seq == NO_SEQ && stream.settings.metadata != (Datum) 0)
		{
			stream.settings.metadata = (Datum) 0;
			catalog_update(&stream);
		}
	}
	foreach(cell, erasure.stream_ids)
		if (lfirst(cell) != &stream.id)
			(void) erase_entries(*(int64 *) lfirst(cell), first, last, NULL);

	features_erased(&erasure);
	PG_RETURN_INT64(changed);
}
