/*
 * letter_records.c
 *	  Rows of stream_group_letters: which entries each dead letter is a copy of.
 *
 * Anyone with a grant can append JSON that looks like a dead letter.  Redriving
 * and erasing therefore go by these rows, which are written with the letter and
 * go when it is trimmed.
 *
 * A letter has a row for the entry that failed.  If that entry was itself a
 * letter, the new one also inherits its rows, one level deeper.  So all copies of
 * an entry are found in one look-up, even after a letter in between has been
 * trimmed.  A redrive inherits the rows of its letter in the same way.
 *
 * A worker can report an error about an entry that has been removed since its
 * claim.  If that entry was erased, or was a letter, no stream_erase would find
 * the text.  So a stream in which either can be the case has a mark, which is a
 * row with seq 0 for its holder.  It stays until the stream is swept.
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "group/group_list.h"
#include "group/letter_records.h"

/* Rows that one retention pass removes of a deleted stream of letters. */
#define SWEEP_BUDGET 50000

/* The holder's seq in a stream's mark.  The mark's own seq is that of the first letter that a trim has left, or 0. */
#define MARK_SEQ 0

/* Returns the row that a scan of the table is at. */
LetterRecord
letter_records_read(const RowScan *rows)
{
	const Datum *values = rows->values;

	return (LetterRecord){
		.holder = {DatumGetInt64(values[LETTERS_LETTER_STREAM_ID]), DatumGetInt64(values[LETTERS_LETTER_SEQ])},
		.depth = DatumGetInt64(values[LETTERS_DEPTH]),
		.stream_id = DatumGetInt64(values[LETTERS_STREAM_ID]),
		.seq = DatumGetInt64(values[LETTERS_SEQ]),
		.created_at = DatumGetTimestampTz(values[LETTERS_CREATED_AT]),
		.stream = TextDatumGetCString(values[LETTERS_STREAM]),
		.lineage = rows->nulls[LETTERS_LINEAGE] ? NO_LINEAGE : DatumGetInt64(values[LETTERS_LINEAGE]),
		.tid = rows->tid,
	};
}

static void
form_row(const LetterRecord *record, Datum *values, bool *nulls)
{
	memset(nulls, false, LETTERS_COLUMNS * sizeof(bool));
	values[LETTERS_LETTER_STREAM_ID] = Int64GetDatum(record->holder.stream_id);
	values[LETTERS_LETTER_SEQ] = Int64GetDatum(record->holder.seq);
	values[LETTERS_DEPTH] = Int64GetDatum(record->depth);
	values[LETTERS_STREAM_ID] = Int64GetDatum(record->stream_id);
	values[LETTERS_SEQ] = Int64GetDatum(record->seq);
	values[LETTERS_CREATED_AT] = TimestampTzGetDatum(record->created_at);
	values[LETTERS_STREAM] = CStringGetTextDatum(record->stream);
	values[LETTERS_LINEAGE] = Int64GetDatum(record->lineage);
	nulls[LETTERS_LINEAGE] = record->lineage == NO_LINEAGE;
}

void
letter_records_insert(RowWriter *writer, const LetterRecord *record)
{
	Datum values[LETTERS_COLUMNS];
	bool nulls[LETTERS_COLUMNS];
	ItemPointerData tid;

	form_row(record, values, nulls);
	row_writer_insert(writer, NUM_INDEXES, values, nulls, &tid);
}

/* Starts a scan for the rows of the holders in one stream, from "first" to "last". */
static void
begin_range(RowScan *rows, int64 stream_id, int64 first, int64 last)
{
	ScanKeyData keys[3];

	key_int64(&keys[0], 1, BTEqualStrategyNumber, stream_id);
	key_int64(&keys[1], 2, BTGreaterEqualStrategyNumber, first);
	key_int64(&keys[2], 2, BTLessEqualStrategyNumber, last);
	rows_begin(rows, INDEX_LETTERS, LATEST, 3, keys);
}

/* Returns the LetterRecords of the entries that a letter or a redrive is a copy of. */
List *
letter_records_of(CopyHolder holder)
{
	List *records = NIL;
	RowScan rows;

	begin_range(&rows, holder.stream_id, holder.seq, holder.seq);
	while (rows_next(&rows, ForwardScanDirection))
	{
		LetterRecord record = letter_records_read(&rows);

		if (record.depth != DEPTH_OF_LETTER)
			records = lappend(records, memcpy(palloc(sizeof(record)), &record, sizeof(record)));
	}
	rows_end(&rows);
	return records;
}

/*
 * Records that "heir" copies the same entries, so many levels deeper.  The row
 * of depth 0 gets "lineage".
 */
void
letter_records_inherit(RowWriter *writer, const List *records, CopyHolder heir, int64 deeper, int64 lineage)
{
	const ListCell *cell;

	foreach(cell, records)
	{
		LetterRecord record = *(const LetterRecord *) lfirst(cell);

		record.holder = heir;
		record.depth += deeper;
		record.lineage = record.depth == 0 ? lineage : NO_LINEAGE;
		letter_records_insert(writer, &record);
	}
}

/* Returns false if another transaction has redriven or trimmed the letter first. */
bool
letter_records_mark_redriven(RowWriter *writer, const LetterRecord *record)
{
	ItemPointerData tid = record->tid;
	Datum values[LETTERS_COLUMNS];
	bool nulls[LETTERS_COLUMNS];

	form_row(record, values, nulls);
	nulls[LETTERS_LINEAGE] = true;
	return row_writer_update(writer, values, nulls, &tid, true);
}

/* Deletes a holder's rows, except any that a user has locked. */
void
letter_records_delete(RowWriter *writer, CopyHolder holder)
{
	RowScan rows;

	begin_range(&rows, holder.stream_id, holder.seq, holder.seq);
	while (rows_next(&rows, ForwardScanDirection))
		(void) row_writer_delete(writer, &rows.tid, false);
	rows_end(&rows);
}

/* Reads the stream's mark.  If it has none, returns one without a TID. */
static LetterRecord
find_mark(int64 stream_id)
{
	LetterRecord mark = {.holder = {stream_id, MARK_SEQ}, .stream_id = stream_id, .created_at = DT_NOBEGIN, .stream = ""};
	RowScan rows;

	begin_range(&rows, stream_id, MARK_SEQ, MARK_SEQ);
	if (rows_next(&rows, ForwardScanDirection))
		mark = letter_records_read(&rows);
	rows_end(&rows);
	return mark;
}

/* Writes a stream's mark, unless another transaction is in the way. */
static void
store_mark(RowWriter *writer, LetterRecord *mark)
{
	Datum values[LETTERS_COLUMNS];
	bool nulls[LETTERS_COLUMNS];

	form_row(mark, values, nulls);
	if (ItemPointerIsValid(&mark->tid))
		(void) row_writer_update(writer, values, nulls, &mark->tid, false);
	else
		(void) row_writer_try_insert(writer, values, nulls, &mark->tid);
}

/* Notes that entries of the stream have been erased. */
void
letter_records_mark_stream(int64 stream_id)
{
	LetterRecord mark;
	RowWriter writer;

	row_writer_open(&writer, TABLE_LETTERS);
	mark = find_mark(stream_id);
	if (!ItemPointerIsValid(&mark.tid))
		store_mark(&writer, &mark);
	row_writer_close(&writer);
}

/* Can an entry that is gone from this stream have been erased, or have been a letter? */
bool
letter_records_know_stream(int64 stream_id)
{
	RowScan rows;
	bool found;

	if (!tables_have(TABLE_LETTERS))
		return false;
	begin_range(&rows, stream_id, MARK_SEQ, PG_INT64_MAX);
	found = rows_next(&rows, ForwardScanDirection) || TransactionIdIsValid(rows.pending);
	rows_end(&rows);
	return found;
}

/* Adds pointers to the seqs of one group's failures in a range of entries that this snapshot shows. */
static List *
add_failing_seqs(List *seqs, int64 stream_id, int64 group_id, int64 first, int64 last, Snapshot snapshot)
{
	ScanKeyData keys[4];
	RowScan rows;

	key_int64(&keys[0], 1, BTEqualStrategyNumber, stream_id);
	key_int64(&keys[1], 2, BTEqualStrategyNumber, group_id);
	key_int64(&keys[2], 3, BTGreaterEqualStrategyNumber, first);
	key_int64(&keys[3], 3, BTLessEqualStrategyNumber, last);
	rows_begin(&rows, INDEX_FAILURES, snapshot, 4, keys);
	while (rows_next(&rows, ForwardScanDirection))
	{
		int64 seq = DatumGetInt64(rows.values[FAILURES_SEQ]);

		seqs = lappend(seqs, memcpy(palloc(sizeof(seq)), &seq, sizeof(seq)));
	}
	rows_end(&rows);
	return seqs;
}

static bool
has_seq(const List *seqs, int64 seq)
{
	const ListCell *cell;

	foreach(cell, seqs)
		if (*(const int64 *) lfirst(cell) == seq)
			return true;
	return false;
}

/*
 * Deletes up to "budget" rows of the letters from "first" to "last".  Returns
 * the seq of the first letter that it leaves, or 0.
 *
 * A letter that another group has failed at keeps its rows, since the text of
 * that failure can quote it, and stream_erase must still find that.  The dirty
 * scan finds failures that are open, and the other one any that this has missed.
 */
static int64
delete_range(RowWriter *writer, int64 stream_id, int64 first, int64 last, int64 budget)
{
	SnapshotData dirty;
	int64 left = 0;
	List *failing = NIL;
	RowScan rows;

	InitDirtySnapshot(dirty);
	for (int64 group_id = 0; (group_id = rows_next_id(INDEX_FAILURES, stream_id, group_id)) != PG_INT64_MAX;)
	{
		failing = add_failing_seqs(failing, stream_id, group_id, first, last, &dirty);
		failing = add_failing_seqs(failing, stream_id, group_id, first, last, LATEST);
	}
	begin_range(&rows, stream_id, first, last);
	while (budget >= 0 && rows_next(&rows, ForwardScanDirection))
	{
		int64 seq = DatumGetInt64(rows.values[LETTERS_LETTER_SEQ]);

		if ((--budget < 0 || has_seq(failing, seq) || !row_writer_delete(writer, &rows.tid, false)) && left == 0)
			left = seq;
	}
	rows_end(&rows);
	return left;
}

/* The callback after a trim.  It also deletes what earlier trims had to leave. */
void
letter_records_trimmed(const Stream *stream, int64 after)
{
	LetterRecord mark;
	RowWriter writer;
	int64 left;

	if (!letter_records_know_stream(stream->id))
		return;
	row_writer_open(&writer, TABLE_LETTERS);
	mark = find_mark(stream->id);
	left = delete_range(&writer, stream->id, mark.seq > 0 ? mark.seq : after + 1, stream->trimmed_seq, PG_INT64_MAX);
	if (left != mark.seq || !ItemPointerIsValid(&mark.tid))
	{
		mark.seq = left;
		store_mark(&writer, &mark);
	}
	row_writer_close(&writer);
}

/* Removes the rows for a deleted stream, once no claim holds it.  Returns false if it leaves some. */
bool
letter_records_sweep(const Stream *stream)
{
	RowWriter writer;
	bool all;

	if (!letter_records_know_stream(stream->id))
		return true;
	row_writer_open(&writer, TABLE_LETTERS);
	all = delete_range(&writer, stream->id, MARK_SEQ + 1, PG_INT64_MAX, SWEEP_BUDGET) == 0;
	if (all)
		letter_records_delete(&writer, (CopyHolder){stream->id, MARK_SEQ});
	row_writer_close(&writer);
	return all;
}
