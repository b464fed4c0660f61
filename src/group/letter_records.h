/*
 * letter_records.h
 *	  Rows of stream_group_letters: which entries each dead letter is a copy of.
 */
#ifndef STREAMS_LETTER_RECORDS_H
#define STREAMS_LETTER_RECORDS_H

#include "stream/catalog.h"

/* What holds a copy: the entry that is a dead letter, or a redrive. */
typedef struct CopyHolder
{
	int64 stream_id; /* or HELD_BY_REDRIVE */
	int64 seq;		 /* or the redrive's id */
} CopyHolder;

#define HELD_BY_REDRIVE 0

/* In a redrive's rows, the depth of the letter that it was made from. */
#define DEPTH_OF_LETTER (-1)

typedef struct LetterRecord
{
	CopyHolder holder;
	int64 depth;

	/* The entry that is copied. */
	int64 stream_id;
	int64 seq;
	TimestampTz created_at;
	const char *stream;

	int64 lineage; /* of the group that can redrive the letter, or NO_LINEAGE */
	ItemPointerData tid;
} LetterRecord;

extern LetterRecord letter_records_read(const RowScan *rows);
extern void letter_records_insert(RowWriter *writer, const LetterRecord *record);
extern List *letter_records_of(CopyHolder holder);
extern void letter_records_inherit(RowWriter *writer, const List *records, CopyHolder heir, int64 deeper, int64 lineage);
extern bool letter_records_mark_redriven(RowWriter *writer, const LetterRecord *record);
extern void letter_records_delete(RowWriter *writer, CopyHolder holder);

extern void letter_records_mark_stream(int64 stream_id);
extern bool letter_records_know_stream(int64 stream_id);
extern void letter_records_trimmed(const Stream *stream, int64 after);
extern bool letter_records_sweep(const Stream *stream);

#endif /* STREAMS_LETTER_RECORDS_H */
