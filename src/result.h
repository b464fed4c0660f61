/*
 * result.h
 *	  The rows that the reading functions return.
 */
#ifndef STREAMS_RESULT_H
#define STREAMS_RESULT_H

#include "nodes/execnodes.h"

#include "entries.h"

/* A call stops early once it holds this much payload. */
#define MAX_RESULT_BYTES ((int64) 16 * 1024 * 1024)

typedef struct ReadResult
{
	ReturnSetInfo *set;
	int64 max_entries; /* per stream */
	int64 rows;
	int64 bytes;
} ReadResult;

extern void result_begin(ReadResult *result, FunctionCallInfo fcinfo, int64 max_entries);
extern int64 result_add_entries(ReadResult *result, const Stream *stream, EntryScan *scan, int64 max_bytes);
extern void result_add_error(ReadResult *result, const char *stream, int sqlstate);

#endif /* STREAMS_RESULT_H */
