/*
 * read.h
 *	  The state of a call that reads streams or waits for them.
 */
#ifndef STREAMS_READ_H
#define STREAMS_READ_H

#include "stream/read_result.h"
#include "wait/waiting.h"

/* Where to read one stream from. */
typedef struct ReadCursor
{
	int64 after;	 /* or NO_SEQ, for the oldest entry kept */
	int64 stream_id; /* or ANY_STREAM_ID */
	bool invalid;	 /* the caller gave a number out of range */
} ReadCursor;

/* A call's arguments and its result. */
typedef struct ReadCall
{
	int count;
	const char **streams;
	ReadCursor *cursors;
	bool raise_errors;	  /* else a stream's error becomes a row */
	int64 max_bytes;	  /* for stream_read_bounded, and else 0 */
	const char *consumer; /* whose checkpoints stand in for "after", or NULL */

	/* Where an attempt puts what it finds. */
	ReadResult result; /* if it delivers */
	bool *ready;	   /* if not; may be NULL */

	ClientEncoding client_encoding; /* set by an attempt that delivers errors as rows */

	/* Scans that one stream's read leaves open for the next, or NULL. */
	RowScan *name_scan;
	EntryScan *entry_scan;
} ReadCall;

extern bool read_each_stream(ReadCall *call, ReadAttempt *attempt, bool (*read_one)(ReadCall *, int, ReadAttempt *));

#endif /* STREAMS_READ_H */
