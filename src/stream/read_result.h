/*
 * read_result.h
 *	  The rows that the reading functions return.
 */
#ifndef STREAMS_READ_RESULT_H
#define STREAMS_READ_RESULT_H

#include "nodes/execnodes.h"

#include "stream/entries.h"

/*
 * A call stops early once it holds this much payload.  More would save round
 * trips, and cost memory here and in the client.
 */
#define MAX_RESULT_BYTES ((int64) 16 * 1024 * 1024)

/* The most columns that a function returns beyond those of stream_read. */
#define MAX_EXTRA_COLUMNS 3

/* The result set of a reading function, and how much it holds. */
typedef struct ReadResult
{
	ReturnSetInfo *set;
	int64 max_entries; /* per stream */
	int64 element;	   /* the place, from 1, of the cursor that rows are being added for */
	int64 rows;
	Datum leading; /* if not 0, a column before those of stream_read, in place of the last extra one */
	int64 bytes;
} ReadResult;

extern void read_result_begin(ReadResult *result, FunctionCallInfo fcinfo, int64 max_entries);
extern void read_result_add_entry(ReadResult *result, Datum name, const EntryScan *scan, const Datum *extra);
extern int64 read_result_add_entries(ReadResult *result, const Stream *stream, EntryScan *scan, int64 max_bytes);
extern void read_result_add_absent(ReadResult *result, Datum name, int64 seq, TimestampTz created_at, int64 stream_id, const Datum *extra);
extern void read_result_add_error(ReadResult *result, const char *stream, int sqlstate);
extern void read_result_add_owed(ReadResult *result, const char *stream);

#endif /* STREAMS_READ_RESULT_H */
