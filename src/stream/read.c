/*
 * read.c
 *	  stream_read, stream_read_many and stream_read_bounded.
 */
#include "postgres.h"

#include "utils/snapmgr.h"

#include "base/arguments.h"
#include "stream/cursors.h"

/* Both functions have max_entries and wait as their third and fourth arguments. */
static void
run_read(Cursors *call, FunctionCallInfo fcinfo)
{
	const char *stream = call->count == 1 ? call->streams[0] : NULL;
	Interval wait = interval_argument(fcinfo, 3, "wait", stream);
	Waiting waiting = {call->streams, call->count, NULL, interval_microseconds(&wait), cursors_look, call};
	Look look = {.snapshot = GetActiveSnapshot(), .deliver = true, .last = true};

	read_result_begin(&call->result, fcinfo, limit_argument(fcinfo, 2, stream));
	if (waiting.microseconds == 0)
		(void) cursors_look(call, &look);
	else
		wait_in_function(&waiting, fcinfo);
}

SQL_FUNCTION(stream_read)
{
	const char *stream = name_argument(fcinfo, 0, "stream name");
	Cursor cursor = {
		.after = seq_argument(fcinfo, 1, "cursor", stream),
		.stream_id = stream_id_argument(fcinfo, 4, stream),
	};
	Cursors call = {.raise_errors = true, .count = 1, .streams = &stream, .cursors = &cursor};

	run_read(&call, fcinfo);
	return (Datum) 0;
}

SQL_FUNCTION(stream_read_many)
{
	Cursors call = {0};

	require_argument(fcinfo, 4, "raise_errors");
	call.raise_errors = PG_GETARG_BOOL(4);
	cursors_arguments(&call, fcinfo, 5, MAX_READ_STREAMS);
	run_read(&call, fcinfo);
	return (Datum) 0;
}

SQL_FUNCTION(stream_read_bounded)
{
	Look look = {.snapshot = GetActiveSnapshot(), .deliver = true, .last = true};
	Cursors call = {0};

	require_argument(fcinfo, 3, "max_bytes");
	require_argument(fcinfo, 4, "raise_errors");
	call.max_bytes = checked_number(PG_GETARG_INT64(3), 1, "max_bytes", NULL);
	call.raise_errors = PG_GETARG_BOOL(4);
	cursors_arguments(&call, fcinfo, 5, MAX_READ_STREAMS);
	read_result_begin(&call.result, fcinfo, limit_argument(fcinfo, 2, NULL));
	(void) cursors_look(&call, &look);
	return (Datum) 0;
}
