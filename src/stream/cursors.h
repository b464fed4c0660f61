/*
 * cursors.h
 *	  Looking at streams from cursors, for the reads and for stream_wait.
 */
#ifndef STREAMS_CURSORS_H
#define STREAMS_CURSORS_H

#include "utils/memutils.h"

#include "stream/read_result.h"
#include "wait/waiting.h"

typedef struct Cursor
{
	int64 after;	 /* or NO_SEQ, for the oldest entry kept */
	int64 stream_id; /* or ANY_STREAM_ID */
	bool invalid;	 /* the caller gave a number out of range */
} Cursor;

typedef struct Cursors
{
	int count;
	const char **streams;
	Cursor *cursors;
	bool raise_errors;
	int64 max_bytes;	  /* for stream_read_bounded, and else 0 */
	const char *consumer; /* whose checkpoints stand in for "after", or NULL */

	/* Where a look puts what it finds. */
	ReadResult result; /* if it delivers */
	bool *ready;	   /* if not; may be NULL */

	ClientEncoding client_encoding; /* set by a look that delivers errors as rows */
} Cursors;

/* stream_read_many could never take more than this. */
#define MAX_READ_STREAMS ((int) (MaxAllocSize / sizeof(Cursor)))

extern void cursors_arguments(Cursors *call, FunctionCallInfo fcinfo, int ids_argument, int limit);
extern bool cursors_look(void *arg, Look *look);

#endif /* STREAMS_CURSORS_H */
