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
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "group/group_list.h"
#include "group/letter_records.h"

/* Rows that one retention pass removes of a deleted stream of letters. */
#define SWEEP_BUDGET 50000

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

/*
 * Records that "to" copies whatever "from" does, so many levels deeper.  The row
 * of depth 0 gets "lineage".
 */
void
letter_records_inherit(RowWriter *writer, CopyHolder from, CopyHolder to, int64 deeper, int64 lineage)
{
	RowScan rows;

	begin_range(&rows, from.stream_id, from.seq, from.seq);
	while (rows_next(&rows, ForwardScanDirection))
	{
		LetterRecord record = letter_records_read(&rows);

		if (record.depth == DEPTH_OF_LETTER)
			continue;
		record.holder = to;
		record.depth += deeper;
		record.lineage = record.depth == 0 ? lineage : NO_LINEAGE;
		letter_records_insert(writer, &record);
	}
	rows_end(&rows);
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

/* Does any group have a failure of an entry of this stream, from "first" to "last"? */
static bool
has_failure(int64 stream_id, int64 first, int64 last)
{
	ScanKeyData keys[3];
	RowScan rows;
	bool found;

	key_int64(&keys[0], 1, BTEqualStrategyNumber, stream_id);
	key_int64(&keys[1], 3, BTGreaterEqualStrategyNumber, first);
	key_int64(&keys[2], 3, BTLessEqualStrategyNumber, last);
	rows_begin(&rows, INDEX_FAILURES, LATEST, 3, keys);
	found = rows_next(&rows, ForwardScanDirection) || TransactionIdIsValid(rows.pending);
	rows_end(&rows);
	return found;
}

/*
 * Deletes up to "budget" rows of the letters above "after", up to "through".
 * Returns false if it leaves some.
 *
 * A letter that another group has failed at keeps its rows, since the text of
 * that failure can quote it, and stream_erase must still find that.
 */
static bool
delete_range(int64 stream_id, int64 after, int64 through, int64 budget)
{
	RowWriter writer;
	RowScan rows;
	bool any_failure;
	bool all = true;

	if (!tables_have(TABLE_LETTERS))
		return true;
	begin_range(&rows, stream_id, after + 1, through);
	if (rows_next(&rows, ForwardScanDirection))
	{
		any_failure = has_failure(stream_id, after + 1, through);
		row_writer_open(&writer, TABLE_LETTERS);
		do
		{
			int64 seq = DatumGetInt64(rows.values[LETTERS_LETTER_SEQ]);

			all &= !(any_failure && has_failure(stream_id, seq, seq)) && row_writer_delete(&writer, &rows.tid, false);
		} while (--budget > 0 && rows_next(&rows, ForwardScanDirection));
		row_writer_close(&writer);
	}
	rows_end(&rows);
	return all && budget > 0;
}

/* The callback after a trim.  What it leaves goes with the stream. */
void
letter_records_trimmed(const Stream *stream, int64 after)
{
	(void) delete_range(stream->id, after, stream->trimmed_seq, PG_INT64_MAX);
}

/* Removes the rows for a deleted stream of letters.  Returns false if it leaves some. */
bool
letter_records_sweep(const Stream *stream)
{
	return delete_range(stream->id, 0, PG_INT64_MAX, SWEEP_BUDGET);
}
