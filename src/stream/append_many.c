/*
 * append_many.c
 *	  stream_append_many: one entry each for many streams, in one call.
 *
 * Each element is checked as stream_append would check it.  The elements are
 * then sorted by stream, and each stream's are appended under one append lock.
 * Without raise_errors, a refusal becomes the element's answer.
 */
#include "postgres.h"

#include "utils/builtins.h"
#include "utils/memutils.h"

#include "base/arguments.h"
#include "base/result_set.h"
#include "stream/append.h"
#include "xact/transaction.h"

/* This bounds memory: an element takes about 150 bytes besides its payload. */
#define MAX_ELEMENTS 1000000

/* An element up to this size is inserted quickly, without TOAST. */
#define SMALL_PAYLOAD_BYTES 1500

/* The columns of the result. */
enum
{
	MANY_STREAM,
	MANY_SEQ,
	MANY_STREAM_ID,
	MANY_ERROR,
	MANY_COLUMNS
};

typedef struct ManyElement
{
	const char *stream; /* NULL if the name is null or invalid */
	int error;			/* an SQLSTATE, or 0 */
	AppendRequest append;
} ManyElement;

typedef struct ManyCall
{
	Elements streams;
	Elements data;
	Elements bytes;
	Elements keys;
	Elements expected_seqs;
	Elements stream_ids;
	bool raise_errors;
	AppendWaitPolicy wait_policy;

	ManyElement *elements;
	int current; /* the element that an error would be about, or -1 */
} ManyCall;

static const Datum *
nullable_element(const Elements *array, int i)
{
	return element_is_null(array, i) ? NULL : &array->values[i];
}

/* Check element i, and make its AppendRequest or set its error. */
static void
check_element(ManyCall *call, int i)
{
	ManyElement *element = &call->elements[i];
	const Datum *data = nullable_element(&call->data, i);
	const Datum *bytes = nullable_element(&call->bytes, i);
	AppendArguments args = {
		.stream = nullable_element(&call->streams, i),
		.payload = data != NULL ? data : bytes,
		.expected_seq = nullable_element(&call->expected_seqs, i),
		.key = nullable_element(&call->keys, i),
		.stream_id = nullable_element(&call->stream_ids, i),
		.type = data != NULL ? TEXTOID : BYTEAOID,
		.two_payloads = data != NULL && bytes != NULL,
	};

	element->error = append_check(&args, call->raise_errors, &element->stream, &element->append);
}

static bool
are_small(const AppendRequest *appends, int count)
{
	for (int i = 0; i < count; i++)
		if (VARSIZE_ANY(DatumGetPointer(appends[i].entries.values[0])) > SMALL_PAYLOAD_BYTES)
			return false;
	return true;
}

/*
 * Append one stream's elements, up to the first that is invalid or refused.
 * The elements behind that one get its error too, so that none is appended out
 * of order.
 */
static void
append_to_stream(ManyCall *call, Tail *tail, ManyElement **elements, int count)
{
	AppendRequest only; /* most streams have one element */
	AppendRequest *appends = count == 1 ? &only : palloc(count * sizeof(AppendRequest));
	int accepted = 0;
	int valid = 0;
	Refusal refusal;

	for (; valid < count && elements[valid]->error == 0; valid++)
		appends[valid] = elements[valid]->append;

	/* The streams before this one stay locked only over an append that is quick. */
	if (tail->num_kept > 0 && (valid > MAX_KEPT_LOCKS || !are_small(appends, valid)))
		tail_flush(tail);
	if (valid > 0)
		accepted = appender_run(tail, elements[0]->stream, appends, valid, call->wait_policy, &refusal);

	if (accepted < valid && call->raise_errors)
	{
		call->current = (int) (elements[accepted] - call->elements);
		appender_raise(elements[0]->stream, &appends[accepted], &refusal);
	}
	if (accepted < valid)
		elements[accepted]->error = refusal.sqlstate;
	for (int i = 0; i < count; i++)
	{
		if (i < accepted)
			elements[i]->append = appends[i];
		else
			elements[i]->error = elements[accepted]->error;
	}
}

/* Order elements by stream, and within a stream as they were given. */
static int
compare_elements(const void *left, const void *right, void *arg)
{
	const ManyElement *a = *(const ManyElement *const *) left;
	const ManyElement *b = *(const ManyElement *const *) right;
	int order = strcmp(a->stream, b->stream);

	return order != 0 ? order : (a > b) - (a < b);
}

/*
 * Append the elements, taking the streams in the order of their names.  A call
 * then waits only for a call that has got further in that order, so no two wait
 * for each other.
 */
static void
append_all(ManyCall *call)
{
	ManyElement **sorted = palloc(call->streams.count * sizeof(ManyElement *));
	MemoryContext scratch = AllocSetContextCreate(CurrentMemoryContext, "streams append", ALLOCSET_DEFAULT_SIZES);
	MemoryContext old_context;
	int count = 0;
	Tail tail;

	for (int i = 0; i < call->streams.count; i++)
		if (call->elements[i].stream != NULL)
			sorted[count++] = &call->elements[i];
	qsort_interruptible(sorted, count, sizeof(ManyElement *), compare_elements, NULL);

	tail_begin(&tail, NULL, ANY_STREAM_ID);
	tail.may_defer = true;
	old_context = MemoryContextSwitchTo(scratch);
	for (int first = 0, end = 0; first < count; first = end)
	{
		while (end < count && strcmp(sorted[end]->stream, sorted[first]->stream) == 0)
			end++;
		CHECK_FOR_INTERRUPTS();
		append_to_stream(call, &tail, &sorted[first], end - first);
		MemoryContextReset(scratch);
	}
	MemoryContextSwitchTo(old_context);
	tail_end(&tail);
}

/* Add the result row for element i. */
static void
add_answer(ReturnSetInfo *result, const ManyCall *call, int i)
{
	const ManyElement *element = &call->elements[i];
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
element_error_context(void *arg)
{
	const ManyCall *call = arg;

	if (call->current >= 0)
		errcontext("element %d of stream_append_many", call->current + 1);
}

static void
read_arguments(ManyCall *call, FunctionCallInfo fcinfo)
{
	require_argument(fcinfo, 6, "raise_errors");
	require_argument(fcinfo, 7, "nowait");
	call->raise_errors = PG_GETARG_BOOL(6);
	call->wait_policy = PG_GETARG_BOOL(7) ? APPEND_NO_WAIT : APPEND_WAIT;
	call->streams = array_argument(fcinfo, 0, "streams", MAX_ELEMENTS);
	call->data = per_stream_argument(fcinfo, 1, "data", call->streams.count);
	call->bytes = per_stream_argument(fcinfo, 2, "bytes", call->streams.count);
	call->keys = per_stream_argument(fcinfo, 3, "keys", call->streams.count);
	call->expected_seqs = per_stream_argument(fcinfo, 4, "expected_seqs", call->streams.count);
	call->stream_ids = per_stream_argument(fcinfo, 5, "stream_ids", call->streams.count);
	call->elements = palloc0(call->streams.count * sizeof(ManyElement));
}

SQL_FUNCTION(stream_append_many)
{
	ReturnSetInfo *result = result_set_begin(fcinfo, MANY_COLUMNS);
	ManyCall call = {.current = -1};
	ErrorContextCallback context = {error_context_stack, element_error_context, &call};
	MemoryContext work = AllocSetContextCreate(CurrentMemoryContext, "streams many", ALLOCSET_DEFAULT_SIZES);
	MemoryContext old_context = MemoryContextSwitchTo(work);

	read_arguments(&call, fcinfo);
	transaction_begin_write("stream_append_many()");

	error_context_stack = &context;
	for (call.current = 0; call.current < call.streams.count; call.current++)
	{
		CHECK_FOR_INTERRUPTS();
		check_element(&call, call.current);
	}
	call.current = -1;
	append_all(&call);
	error_context_stack = context.previous;

	for (int i = 0; i < call.streams.count; i++)
	{
		CHECK_FOR_INTERRUPTS();
		add_answer(result, &call, i);
	}
	MemoryContextSwitchTo(old_context);
	MemoryContextDelete(work);
	return (Datum) 0;
}
