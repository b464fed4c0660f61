/*
 * read.c
 *	  Reading streams from cursors: stream_read, stream_read_many,
 *	  stream_read_bounded and stream_wait.
 *
 * entries.c decides which entries a reader may have.  This file decides how
 * many it gets, and what it means when there are none.  wait/waiting.c repeats
 * the read for a call that waits.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "utils/builtins.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "acl/access.h"
#include "base/arguments.h"
#include "base/errors.h"
#include "base/result_set.h"
#include "stream/features.h"
#include "stream/logical_copy.h"
#include "stream/read.h"

/* The most cursors that fit in one allocation. */
#define MAX_READ_STREAMS ((int) (MaxAllocSize / sizeof(ReadCursor)))

/* A wait keeps about 100 bytes per stream for as long as it lasts. */
#define MAX_WAIT_STREAMS 1000000

/*
 * So many streams share their scans, and memory is freed after them.  That saves
 * a third of the instructions of a read that finds an entry or two.
 */
#define STREAMS_PER_SCAN 64

/* The reading of one stream in one attempt. */
typedef struct StreamRead
{
	ReadCall *call;
	ReadAttempt *attempt;
	int index;
	const char *name;
	ReadCursor *cursor;
	int64 max_bytes; /* stop once the whole result has this much */
	bool found;		 /* rows or an error */
} StreamRead;

/*
 * Notes that the stream has an error, and adds it as a row if the call wants
 * that.  Returns false if the caller is to raise it instead.
 */
static bool
report_error(StreamRead *reading, int sqlstate)
{
	reading->found = true;
	if (!reading->attempt->deliver)
		return true;
	if (!reading->call->raise_errors)
		read_result_add_error(&reading->call->result, reading->name, sqlstate);
	return !reading->call->raise_errors;
}

/*
 * Handles a cursor that the snapshot does not reach.  That is an error only if
 * no later snapshot will: this one may be old, or the server a standby that is
 * behind.
 */
static void
check_unreached(StreamRead *reading)
{
	const ReadCursor *cursor = reading->cursor;
	TransactionId creator;
	LastEntry last;
	Stream stream;

	if (cursor->stream_id != ANY_STREAM_ID && catalog_is_gone(reading->name, cursor->stream_id))
	{
		if (!report_error(reading, ERRCODE_STREAM_GONE))
			raise_gone(reading->name, cursor->stream_id);
		return;
	}

	if (cursor->after <= 0 && cursor->stream_id == ANY_STREAM_ID)
		attempt_found_nothing(reading->attempt, reading->index, 0);
	if (cursor->after <= 0 || RecoveryInProgress())
		return;

	if (!catalog_find(reading->name, LATEST, &stream, &creator))
	{
		if (!TransactionIdIsValid(creator) && !report_error(reading, ERRCODE_STREAM_GONE))
			raise_gone(reading->name, ANY_STREAM_ID);
		return;
	}

	entries_last_written(&stream, PG_INT64_MAX, &last);
	if (last.kind == ENTRY_NONE && catalog_find_id(stream.id, LATEST, &stream))
		last.seq = stream.trimmed_seq;
	if (last.blank && TransactionIdIsValid(last.writer))
		last.seq--;
	if (cursor->after > last.seq && !report_error(reading, ERRCODE_STREAM_GONE))
		raise_past_end(reading->name, cursor->after, last.seq);
}

/*
 * Adds entries to the result, from the scan's current one on.  A caller that
 * has asked for errors as rows shares the call among readers, so an entry that
 * could not be sent to it is the error of that one stream.
 */
static void
deliver_entries(StreamRead *reading, const Stream *stream, EntryScan *scan)
{
	ReadResult *result = &reading->call->result;
	Datum name = CStringGetTextDatum(stream->name);
	bool bounded = reading->call->max_bytes > 0;
	int64 last = scan->seq;

	for (int64 count = 0; count == 0 || entries_next(scan);)
	{
		/* The next read reports the gap. */
		if (logical_copy_crossed_gap(scan, last))
		{
			if (bounded)
				read_result_add_owed(result, stream->name);
			return;
		}
		if (bounded && (count == result->max_entries || result->bytes >= reading->call->max_bytes))
		{
			read_result_add_owed(result, stream->name);
			return;
		}
		if (!reading->call->raise_errors && !entries_fit_client(scan, &reading->call->client_encoding))
		{
			if (count == 0)
				read_result_add_error(result, stream->name, ERRCODE_UNTRANSLATABLE_CHARACTER);
			else if (bounded)
				read_result_add_owed(result, stream->name);
			return;
		}
		read_result_add_entry(result, name, scan, NULL);
		last = scan->seq;
		count++;
		if (!bounded && (count == result->max_entries || result->bytes >= reading->max_bytes))
			return;
	}
}

/*
 * Reads the entries behind "after".  Returns false if the snapshot does not
 * reach that far.
 */
static bool
read_entries(StreamRead *reading, const Stream *stream, int64 after)
{
	EntryScan *scan = reading->call->entry_scan;
	bool reached;

	if (scan != NULL)
		entries_restart(scan, stream, after, after > stream->trimmed_seq);
	else
	{
		scan = reading->call->entry_scan = palloc(sizeof(EntryScan));
		entries_begin(scan, reading->attempt->snapshot, stream, after, after > stream->trimmed_seq);
	}
	reading->found = entries_next(scan);
	reached = reading->found || scan->held_at != 0 || after == stream->trimmed_seq;

	/* The entry at the cursor is returned again only if it is the end. */
	if (reading->found && scan->seq == after && scan->kind != ENTRY_END)
		reading->found = entries_next(scan);

	if (reading->found && logical_copy_crossed_gap(scan, after))
	{
		if (!report_error(reading, ERRCODE_GAP_IN_COPY))
			logical_copy_raise_gap(reading->name, after, scan->seq);
	}
	else if (reading->found && reading->attempt->deliver)
		deliver_entries(reading, stream, scan);
	else if (!reading->found && reached)
		attempt_found_nothing(reading->attempt, reading->index, scan->held_at);
	return reached;
}

static bool
find_stream(StreamRead *reading, Stream *stream)
{
	if (reading->call->count == 1)
		return catalog_find(reading->name, reading->attempt->snapshot, stream, NULL);
	return catalog_find_with(&reading->call->name_scan, reading->name, reading->attempt->snapshot, stream);
}

/* Checks the caller's grant and the cursor, and reads one stream. */
static void
read_stream(StreamRead *reading)
{
	ReadCursor *cursor = reading->cursor;
	Stream stream;

	if (reading->call->raise_errors)
		access_require(PRIVILEGE_READ, reading->name);
	else if (cursor->invalid || !access_allowed(PRIVILEGE_READ, reading->name))
	{
		(void) report_error(reading, cursor->invalid ? ERRCODE_INVALID_PARAMETER_VALUE : ERRCODE_INSUFFICIENT_PRIVILEGE);
		return;
	}

	if (!find_stream(reading, &stream) || !stream_id_matches(cursor->stream_id, stream.id))
	{
		check_unreached(reading);
		return;
	}

	if (cursor->after != NO_SEQ && cursor->after < stream.trimmed_seq)
	{
		if (!report_error(reading, ERRCODE_CURSOR_TRIMMED))
			raise_trimmed(reading->name, cursor->after, stream.trimmed_seq);
	}
	else if (!read_entries(reading, &stream, Max(cursor->after, stream.trimmed_seq)))
		check_unreached(reading);
	else if (cursor->after > 0)
	{
		/* Should we wait, the cursor must not be applied to a successor. */
		cursor->stream_id = stream.id;
	}
}

static void
end_scans(ReadCall *call)
{
	if (call->name_scan != NULL)
		rows_end(call->name_scan);
	if (call->entry_scan != NULL)
		entries_end(call->entry_scan);
	call->name_scan = NULL;
	call->entry_scan = NULL;
}

/*
 * Calls "read_one" for each of the call's streams, and notes which are ready.
 * Returns whether any is.
 */
bool
read_each_stream(ReadCall *call, ReadAttempt *attempt, bool (*read_one)(ReadCall *, int, ReadAttempt *))
{
	MemoryContext scratch;
	MemoryContext caller;
	Relation entries;
	bool found = false;

	if (call->count == 1 && call->ready == NULL)
	{
		found = read_one(call, 0, attempt);
		end_scans(call);
		return found;
	}

	/* The scans hold two tables at once, so lock them in the order that writers use. */
	entries = tables_open(TABLE_ENTRIES, AccessShareLock);
	scratch = AllocSetContextCreate(CurrentMemoryContext, "streams read", ALLOCSET_DEFAULT_SIZES);
	caller = MemoryContextSwitchTo(scratch);
	for (int i = 0; i < call->count; i++)
	{
		bool ready = read_one(call, i, attempt);

		if (call->ready != NULL)
			call->ready[i] = ready;
		found |= ready;
		if ((i + 1) % STREAMS_PER_SCAN == 0)
		{
			end_scans(call);
			MemoryContextReset(scratch);
		}
		CHECK_FOR_INTERRUPTS();
	}
	end_scans(call);
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(scratch);
	table_close(entries, AccessShareLock);
	return found;
}

/*
 * Reads from the call's cursor i, if the attempt includes it.
 *
 * Unless the read is bounded, half of the size limit goes to whichever streams
 * come first, and the other half is kept in equal shares.  Any stream with
 * entries returns at least one, so that an empty result always means that there
 * is nothing to read.
 */
static bool
read_element(ReadCall *call, int i, ReadAttempt *attempt)
{
	int64 share = MAX_RESULT_BYTES / 2 / call->count;
	StreamRead reading = {call, attempt, i, call->streams[i], &call->cursors[i],
						  MAX_RESULT_BYTES - share * (call->count - 1 - i), false};

	if (!attempt_includes(attempt, i))
		return false;
	call->result.element = i + 1;
	read_stream(&reading);
	return reading.found;
}

/* The AttemptFunction for reading from cursors. */
static bool
attempt_read(void *arg, ReadAttempt *attempt)
{
	ReadCall *call = arg;

	if (attempt->deliver && !call->raise_errors)
		call->client_encoding = client_encoding_of_result();
	return read_each_stream(call, attempt, read_element);
}

/*
 * Returns element i of an array argument.  A value below "least" raises an
 * error, or marks the cursor as invalid if errors are to be rows.
 */
static int64
cursor_number(ReadCall *call, int i, const Elements *elements, int64 least, int64 if_null, const char *what)
{
	if (element_is_null(elements, i))
		return if_null;
	if (call->raise_errors)
		return checked_number(DatumGetInt64(elements->values[i]), least, what, call->streams[i]);

	call->cursors[i].invalid |= DatumGetInt64(elements->values[i]) < least;
	return DatumGetInt64(elements->values[i]);
}

/*
 * Fills in the cursors from the arguments "streams" and "after", which come
 * first, and "stream_ids".  call->raise_errors must be set already.
 */
static void
parse_cursors(ReadCall *call, FunctionCallInfo fcinfo, int ids_argument, int limit)
{
	ArrayType *array = flat_array_argument(fcinfo, 0, "streams", limit);
	Elements names;
	Elements cursors;
	Elements ids;

	if (array_contains_nulls(array))
		ereport(ERROR,
				errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
				errmsg("stream name cannot be null"));
	names = array_elements(array);
	cursors = per_stream_argument(fcinfo, 1, "after", names.count);
	ids = per_stream_argument(fcinfo, ids_argument, "stream_ids", names.count);

	call->count = names.count;
	call->streams = palloc(names.count * sizeof(char *));
	call->cursors = palloc0(names.count * sizeof(ReadCursor));
	for (int i = 0; i < call->count; i++)
	{
		CHECK_FOR_INTERRUPTS();
		call->streams[i] = checked_name(names.values[i], "stream name");
		call->cursors[i].after = cursor_number(call, i, &cursors, 0, NO_SEQ, "cursor");
		call->cursors[i].stream_id = cursor_number(call, i, &ids, 1, ANY_STREAM_ID, "stream_id");
	}
}

/*
 * Runs stream_read or stream_read_many, whose third and fourth arguments are
 * max_entries and wait.
 */
static void
run_read(ReadCall *call, FunctionCallInfo fcinfo)
{
	const char *stream = call->count == 1 ? call->streams[0] : NULL;
	Interval wait = interval_argument(fcinfo, 3, "wait", stream);
	WaitRequest request = {call->streams, call->count, NULL, interval_microseconds(&wait), attempt_read, call};
	ReadAttempt attempt = {.snapshot = GetActiveSnapshot(), .deliver = true, .last = true};

	read_result_begin(&call->result, fcinfo, limit_argument(fcinfo, 2, stream));
	if (request.microseconds == 0)
		(void) attempt_read(call, &attempt);
	else
		wait_in_function(&request, fcinfo);
}

/* stream_read(stream, after, max_entries, wait, stream_id) */
SQL_FUNCTION(stream_read)
{
	const char *stream = name_argument(fcinfo, 0, "stream name");
	ReadCursor cursor = {
		.after = seq_argument(fcinfo, 1, "cursor", stream),
		.stream_id = stream_id_argument(fcinfo, 4, stream),
	};
	ReadCall call = {.raise_errors = true, .count = 1, .streams = &stream, .cursors = &cursor};

	run_read(&call, fcinfo);
	return (Datum) 0;
}

/*
 * stream_read_many(streams, after, max_entries, wait, raise_errors, stream_ids)
 */
SQL_FUNCTION(stream_read_many)
{
	ReadCall call = {0};

	require_argument(fcinfo, 4, "raise_errors");
	call.raise_errors = PG_GETARG_BOOL(4);
	parse_cursors(&call, fcinfo, 5, MAX_READ_STREAMS);
	run_read(&call, fcinfo);
	return (Datum) 0;
}

/*
 * stream_read_bounded(streams, after, max_entries, max_bytes, raise_errors,
 * stream_ids)
 */
SQL_FUNCTION(stream_read_bounded)
{
	ReadAttempt attempt = {.snapshot = GetActiveSnapshot(), .deliver = true, .last = true};
	ReadCall call = {0};

	require_argument(fcinfo, 3, "max_bytes");
	require_argument(fcinfo, 4, "raise_errors");
	call.max_bytes = checked_number(PG_GETARG_INT64(3), 1, "max_bytes", NULL);
	call.raise_errors = PG_GETARG_BOOL(4);
	parse_cursors(&call, fcinfo, 5, MAX_READ_STREAMS);
	read_result_begin(&call.result, fcinfo, limit_argument(fcinfo, 2, NULL));
	(void) attempt_read(&call, &attempt);
	return (Datum) 0;
}

/*
 * Returns the names of the streams that the last attempt found ready, as a
 * text[].
 */
static Datum
ready_names(const ReadCall *call)
{
	Datum *names = palloc(call->count * sizeof(Datum));
	int count = 0;

	for (int i = 0; i < call->count; i++)
	{
		CHECK_FOR_INTERRUPTS();
		if (call->ready[i])
			names[count++] = CStringGetTextDatum(call->streams[i]);
	}
	return PointerGetDatum(construct_array(names, count, TEXTOID, -1, false, TYPALIGN_INT));
}

/*
 * CALL stream_wait(streams, after, timeout, stream_ids, consumer, INOUT ready)
 */
SQL_FUNCTION(stream_wait)
{
	ReadCall call = {.raise_errors = true};
	Interval timeout = interval_argument(fcinfo, 2, "timeout", NULL);
	TupleDesc result = result_of_procedure(fcinfo);
	WaitingCall waiting_call;
	WaitRequest request;

	parse_cursors(&call, fcinfo, 3, MAX_WAIT_STREAMS);
	call.consumer = PG_ARGISNULL(4) ? NULL : name_argument(fcinfo, 4, "consumer name");
	call.ready = palloc0(call.count * sizeof(bool));
	if (call.consumer != NULL && !PG_ARGISNULL(1))
		ereport(ERROR,
				errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("cannot wait from both \"after\" and \"consumer\""),
				errhint("A consumer waits from its checkpoints."));

	request = (WaitRequest){call.streams, call.count, call.consumer, interval_microseconds(&timeout),
							call.consumer != NULL ? features_consume : attempt_read, &call};
	waiting_call = caller_begin_wait(fcinfo, "stream_wait", request.microseconds > 0);
	wait_in_procedure(&request, &waiting_call);
	return result_of_one_value(result, ready_names(&call));
}
