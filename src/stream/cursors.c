/*
 * cursors.c
 *	  Looking at streams from cursors, for the reads and for stream_wait.
 *
 * entries.c decides which entries a reader may have.  This file decides what it
 * means when there are none.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "utils/builtins.h"

#include "acl/access.h"
#include "base/arguments.h"
#include "base/errors.h"
#include "stream/cursors.h"
#include "stream/logical_copy.h"

/* One stream in one look. */
typedef struct Visit
{
	Cursors *call;
	Look *look;
	int index;
	const char *name;
	Cursor *cursor;
	int64 max_bytes;
	bool found; /* rows or an error */
} Visit;

/* Returns false if the caller is to raise the error. */
static bool
reported(Visit *visit, int sqlstate)
{
	visit->found = true;
	if (!visit->look->deliver)
		return true;
	if (!visit->call->raise_errors)
		read_result_add_error(&visit->call->result, visit->name, sqlstate);
	return !visit->call->raise_errors;
}

/*
 * The snapshot does not reach as far as the cursor.  That is an error only if
 * no later one will: the snapshot may be old, or this a standby that is behind.
 */
static void
check_unreached(Visit *visit)
{
	const Cursor *cursor = visit->cursor;
	TransactionId creator;
	LastEntry last;
	Stream stream;

	if (cursor->stream_id != ANY_STREAM_ID && catalog_is_gone(visit->name, cursor->stream_id))
	{
		if (!reported(visit, ERRCODE_STREAM_GONE))
			raise_gone(visit->name, cursor->stream_id);
		return;
	}

	if (cursor->after <= 0 && cursor->stream_id == ANY_STREAM_ID)
		look_found_nothing(visit->look, visit->index, 0);
	if (cursor->after <= 0 || RecoveryInProgress())
		return;

	if (!catalog_find(visit->name, LATEST, &stream, &creator))
	{
		if (!TransactionIdIsValid(creator) && !reported(visit, ERRCODE_STREAM_GONE))
			raise_gone(visit->name, ANY_STREAM_ID);
		return;
	}

	entries_last_written(&stream, PG_INT64_MAX, &last);
	if (last.kind == ENTRY_NONE && catalog_find_id(stream.id, LATEST, &stream))
		last.seq = stream.trimmed_seq;
	if (last.blank && TransactionIdIsValid(last.writer))
		last.seq--;
	if (cursor->after > last.seq && !reported(visit, ERRCODE_STREAM_GONE))
		raise_past_end(visit->name, cursor->after, last.seq);
}

/*
 * Adds entries to the result, from the scan's current one on.  A caller that
 * has asked for errors as rows shares the call among readers, so an entry that
 * could not be sent to it is the error of that one stream.
 */
static void
deliver_entries(Visit *visit, const Stream *stream, EntryScan *scan)
{
	ReadResult *result = &visit->call->result;
	Datum name = CStringGetTextDatum(stream->name);
	bool bounded = visit->call->max_bytes > 0;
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
		if (bounded && (count == result->max_entries || result->bytes >= visit->call->max_bytes))
		{
			read_result_add_owed(result, stream->name);
			return;
		}
		if (!visit->call->raise_errors && !entries_fit_client(scan, &visit->call->client_encoding))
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
		if (!bounded && (count == result->max_entries || result->bytes >= visit->max_bytes))
			return;
	}
}

/* Returns false if the snapshot shows nothing at or behind the cursor. */
static bool
read_entries(Visit *visit, const Stream *stream, int64 after)
{
	EntryScan scan;
	bool reached;

	entries_begin(&scan, visit->look->snapshot, stream, after, after > stream->trimmed_seq);
	visit->found = entries_next(&scan);
	reached = visit->found || scan.held_at != 0 || after == stream->trimmed_seq;

	/* The entry at the cursor is returned again only if it is the end. */
	if (visit->found && scan.seq == after && scan.kind != ENTRY_END)
		visit->found = entries_next(&scan);

	if (visit->found && logical_copy_crossed_gap(&scan, after))
	{
		if (!reported(visit, ERRCODE_GAP_IN_COPY))
			logical_copy_raise_gap(visit->name, after, scan.seq);
	}
	else if (visit->found && visit->look->deliver)
		deliver_entries(visit, stream, &scan);
	else if (!visit->found && reached)
		look_found_nothing(visit->look, visit->index, scan.held_at);
	entries_end(&scan);
	return reached;
}

static void
visit_stream(Visit *visit)
{
	Cursor *cursor = visit->cursor;
	Stream stream;

	if (visit->call->raise_errors)
		access_require(PRIVILEGE_READ, visit->name);
	else if (cursor->invalid || !access_allowed(PRIVILEGE_READ, visit->name))
	{
		(void) reported(visit, cursor->invalid ? ERRCODE_INVALID_PARAMETER_VALUE : ERRCODE_INSUFFICIENT_PRIVILEGE);
		return;
	}

	if (!catalog_find(visit->name, visit->look->snapshot, &stream, NULL) ||
		!stream_id_matches(cursor->stream_id, stream.id))
	{
		check_unreached(visit);
		return;
	}

	if (cursor->after != NO_SEQ && cursor->after < stream.trimmed_seq)
	{
		if (!reported(visit, ERRCODE_CURSOR_TRIMMED))
			raise_trimmed(visit->name, cursor->after, stream.trimmed_seq);
	}
	else if (!read_entries(visit, &stream, Max(cursor->after, stream.trimmed_seq)))
		check_unreached(visit);
	else if (cursor->after > 0)
	{
		/* Should we wait, the cursor must not be applied to a successor. */
		cursor->stream_id = stream.id;
	}
}

/*
 * A LookFunction.  Unless the read is bounded, half of the size limit goes to
 * whoever comes first, and the other half is kept in equal shares.  And any
 * stream with entries returns at least one, so that no rows always means that
 * there is nothing to read.
 */
bool
cursors_look(void *arg, Look *look)
{
	Cursors *call = arg;
	int64 share = MAX_RESULT_BYTES / 2 / Max(call->count, 1);
	MemoryContext scratch = AllocSetContextCreate(CurrentMemoryContext, "streams read", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(scratch);
	bool found = false;

	if (look->deliver && !call->raise_errors)
		call->client_encoding = client_encoding_of_result();
	for (int i = 0; i < call->count; i++)
	{
		Visit visit = {call, look, i, call->streams[i], &call->cursors[i],
					   MAX_RESULT_BYTES - share * (call->count - 1 - i), false};

		CHECK_FOR_INTERRUPTS();
		if (!look_includes(look, i))
			continue;
		call->result.element = i + 1;
		visit_stream(&visit);
		if (call->ready != NULL)
			call->ready[i] = visit.found;
		found |= visit.found;
		MemoryContextReset(scratch);
	}
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(scratch);
	return found;
}

static int64
cursor_number(Cursors *call, int i, const Elements *elements, int64 least, int64 if_null, const char *what)
{
	if (element_is_null(elements, i))
		return if_null;
	if (call->raise_errors)
		return checked_number(DatumGetInt64(elements->values[i]), least, what, call->streams[i]);

	call->cursors[i].invalid |= DatumGetInt64(elements->values[i]) < least;
	return DatumGetInt64(elements->values[i]);
}

/* Reads "streams" and "after", which come first, and "stream_ids".  raise_errors must be set. */
void
cursors_arguments(Cursors *call, FunctionCallInfo fcinfo, int ids_argument, int limit)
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
	call->cursors = palloc0(names.count * sizeof(Cursor));
	for (int i = 0; i < call->count; i++)
	{
		CHECK_FOR_INTERRUPTS();
		call->streams[i] = checked_name(names.values[i], "stream name");
		call->cursors[i].after = cursor_number(call, i, &cursors, 0, NO_SEQ, "cursor");
		call->cursors[i].stream_id = cursor_number(call, i, &ids, 1, ANY_STREAM_ID, "stream_id");
	}
}
