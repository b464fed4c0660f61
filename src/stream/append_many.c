/*
 * append_many.c
 *	  stream_append_many.
 */
#include "postgres.h"

#include "utils/builtins.h"
#include "utils/memutils.h"

#include "acl/access.h"
#include "base/arguments.h"
#include "base/errors.h"
#include "base/result_set.h"
#include "base/settings.h"
#include "stream/appender.h"
#include "xact/transaction.h"

/* At about 150 bytes each, besides the payloads. */
#define MAX_ELEMENTS 1000000

enum
{
	MANY_STREAM,
	MANY_SEQ,
	MANY_STREAM_ID,
	MANY_ERROR,
	MANY_COLUMNS
};

typedef struct Element
{
	const char *stream; /* NULL if that is no valid name */
	int error;			/* an SQLSTATE, or 0 */
	AppendRequest append;
} Element;

typedef struct Many
{
	Elements streams;
	Elements data;
	Elements bytes;
	Elements keys;
	Elements expected_seqs;
	Elements stream_ids;
	bool raise_errors;
	Patience patience;

	Element *elements;
	int current; /* the element that an error would be about, or -1 */
} Many;

static int64
number_at(const Elements *array, int i, int64 if_null)
{
	return element_is_null(array, i) ? if_null : DatumGetInt64(array->values[i]);
}

static const Datum *
payload_at(const Many *call, int i)
{
	return element_is_null(&call->data, i) ? &call->bytes.values[i] : &call->data.values[i];
}

static Size
payload_size(const Many *call, int i)
{
	return VARSIZE_ANY_EXHDR(DatumGetPointer(*payload_at(call, i)));
}

/* The SQLSTATE that stream_append would raise before looking at the stream, or 0. */
static int
find_fault(const Many *call, int i)
{
	bool has_data = !element_is_null(&call->data, i);
	bool has_bytes = !element_is_null(&call->bytes, i);

	if (call->elements[i].stream == NULL)
		return call->streams.nulls[i] ? ERRCODE_NULL_VALUE_NOT_ALLOWED : ERRCODE_INVALID_PARAMETER_VALUE;
	if (has_data == has_bytes)
		return has_data ? ERRCODE_INVALID_PARAMETER_VALUE : ERRCODE_NULL_VALUE_NOT_ALLOWED;
	if (number_at(&call->expected_seqs, i, 0) < 0 || number_at(&call->stream_ids, i, 1) < 1 ||
		(!element_is_null(&call->keys, i) && !name_is_valid(call->keys.values[i])))
		return ERRCODE_INVALID_PARAMETER_VALUE;
	if (!access_allowed(PRIVILEGE_APPEND, call->elements[i].stream))
		return ERRCODE_INSUFFICIENT_PRIVILEGE;
	return payload_size(call, i) > (Size) streams_max_entry_size ? ERRCODE_PROGRAM_LIMIT_EXCEEDED : 0;
}

/* Has the checks of stream_append word the fault.  Returns if a grant has just cured it. */
static void
raise_fault(const Many *call, int i)
{
	const char *stream;

	if (call->streams.nulls[i])
		ereport(ERROR,
				errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
				errmsg("stream name cannot be null"));
	stream = checked_name(call->streams.values[i], "stream name");
	if (element_is_null(&call->data, i) && element_is_null(&call->bytes, i))
		raise_null_payload(stream);
	if (!element_is_null(&call->data, i) && !element_is_null(&call->bytes, i))
		ereport(ERROR,
				errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("cannot append both data and bytes as one entry to stream \"%s\"", stream),
				errhint("Leave one of the two null."));
	(void) checked_number(number_at(&call->expected_seqs, i, 0), 0, "expected_seq", stream);
	if (!element_is_null(&call->keys, i))
		(void) checked_name(call->keys.values[i], "key");
	(void) checked_number(number_at(&call->stream_ids, i, 1), 1, "stream_id", stream);
	access_require(PRIVILEGE_APPEND, stream);
	check_payload_size(payload_size(call, i), stream);
}

static void
read_element(Many *call, int i)
{
	Element *element = &call->elements[i];
	int fault;

	if (!call->streams.nulls[i] && name_is_valid(call->streams.values[i]))
		element->stream = TextDatumGetCString(call->streams.values[i]);
	fault = find_fault(call, i);
	if (fault != 0 && !call->raise_errors)
	{
		element->error = fault;
		return;
	}
	if (fault != 0)
		raise_fault(call, i);

	element->append = (AppendRequest){
		.entries.count = 1,
		.entries.column = element_is_null(&call->data, i) ? ENTRIES_BYTES : ENTRIES_DATA,
		.entries.values = payload_at(call, i),
		.entries.key = element_is_null(&call->keys, i) ? NULL : TextDatumGetCString(call->keys.values[i]),
		.expected_seq = number_at(&call->expected_seqs, i, NO_SEQ),
		.required_id = number_at(&call->stream_ids, i, ANY_STREAM_ID),
	};
}

/* Appends one stream's elements up to the first that is refused, whose error the rest get. */
static void
append_run(Many *call, Tail *tail, Element **run, int count)
{
	AppendRequest *appends = palloc(count * sizeof(AppendRequest));
	int accepted = 0;
	int sound = 0;
	Refusal refusal;

	for (; sound < count && run[sound]->error == 0; sound++)
		appends[sound] = run[sound]->append;
	if (sound > 0)
		accepted = appender_run(tail, run[0]->stream, appends, sound, call->patience, &refusal);

	if (accepted < sound && call->raise_errors)
	{
		call->current = (int) (run[accepted] - call->elements);
		appender_raise(run[0]->stream, &appends[accepted], &refusal);
	}
	if (accepted < sound)
		run[accepted]->error = refusal.sqlstate;
	for (int i = 0; i < count; i++)
	{
		if (i < accepted)
			run[i]->append = appends[i];
		else
			run[i]->error = run[accepted]->error;
	}
}

static int
compare_elements(const void *left, const void *right, void *arg)
{
	const Element *a = *(const Element *const *) left;
	const Element *b = *(const Element *const *) right;
	int order = strcmp(a->stream, b->stream);

	return order != 0 ? order : (a > b) - (a < b);
}

/*
 * Goes through the streams by name.  A call then waits only for one that has
 * got further in that order, so no two wait for each other.
 */
static void
append_all(Many *call)
{
	Element **sorted = palloc(call->streams.count * sizeof(Element *));
	MemoryContext scratch = AllocSetContextCreate(CurrentMemoryContext, "streams append", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller;
	int count = 0;
	Tail tail;

	for (int i = 0; i < call->streams.count; i++)
		if (call->elements[i].stream != NULL)
			sorted[count++] = &call->elements[i];
	qsort_interruptible(sorted, count, sizeof(Element *), compare_elements, NULL);

	tail_begin(&tail, NULL, ANY_STREAM_ID);
	caller = MemoryContextSwitchTo(scratch);
	for (int first = 0, end = 0; first < count; first = end)
	{
		while (end < count && strcmp(sorted[end]->stream, sorted[first]->stream) == 0)
			end++;
		CHECK_FOR_INTERRUPTS();
		append_run(call, &tail, &sorted[first], end - first);
		MemoryContextReset(scratch);
	}
	MemoryContextSwitchTo(caller);
	tail_end(&tail);
}

static void
add_answer(ReturnSetInfo *result, const Many *call, int i)
{
	const Element *element = &call->elements[i];
	bool refused = element->error != 0;
	Datum values[MANY_COLUMNS] = {
		[MANY_STREAM] = call->streams.values[i],
		[MANY_SEQ] = Int64GetDatum(element->append.seq),
		[MANY_STREAM_ID] = Int64GetDatum(element->append.stream_id),
		[MANY_ERROR] = refused ? CStringGetTextDatum(unpack_sql_state(element->error)) : (Datum) 0,
	};
	bool nulls[MANY_COLUMNS] = {call->streams.nulls[i], refused, refused, !refused};

	tuplestore_putvalues(result->setResult, result->setDesc, values, nulls);
}

static void
name_element(void *arg)
{
	const Many *call = arg;

	if (call->current >= 0)
		errcontext("element %d of stream_append_many", call->current + 1);
}

static void
read_arguments(Many *call, FunctionCallInfo fcinfo)
{
	require_argument(fcinfo, 6, "raise_errors");
	require_argument(fcinfo, 7, "nowait");
	call->raise_errors = PG_GETARG_BOOL(6);
	call->patience = PG_GETARG_BOOL(7) ? APPEND_NO_WAIT : APPEND_WAIT;
	call->streams = array_argument(fcinfo, 0, "streams", MAX_ELEMENTS);
	call->data = per_stream_argument(fcinfo, 1, "data", call->streams.count);
	call->bytes = per_stream_argument(fcinfo, 2, "bytes", call->streams.count);
	call->keys = per_stream_argument(fcinfo, 3, "keys", call->streams.count);
	call->expected_seqs = per_stream_argument(fcinfo, 4, "expected_seqs", call->streams.count);
	call->stream_ids = per_stream_argument(fcinfo, 5, "stream_ids", call->streams.count);
	call->elements = palloc0(call->streams.count * sizeof(Element));
}

SQL_FUNCTION(stream_append_many)
{
	ReturnSetInfo *result = result_set_begin(fcinfo, MANY_COLUMNS);
	Many call = {.current = -1};
	ErrorContextCallback context = {error_context_stack, name_element, &call};
	MemoryContext work = AllocSetContextCreate(CurrentMemoryContext, "streams many", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(work);

	read_arguments(&call, fcinfo);
	transaction_begin_write("stream_append_many()");

	error_context_stack = &context;
	for (call.current = 0; call.current < call.streams.count; call.current++)
	{
		CHECK_FOR_INTERRUPTS();
		read_element(&call, call.current);
	}
	call.current = -1;
	append_all(&call);
	error_context_stack = context.previous;

	for (int i = 0; i < call.streams.count; i++)
	{
		CHECK_FOR_INTERRUPTS();
		add_answer(result, &call, i);
	}
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(work);
	return (Datum) 0;
}
