/*
 * write.c
 *	  stream_write: the writes of many remote callers, in one transaction.
 *
 * This file checks the elements, sorts them by stream and returns the answers.
 * write_rules.c decides on them.  What is wrong with one element is its answer,
 * and only arrays that do not fit together raise an error.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "mb/pg_wchar.h"
#include "utils/builtins.h"
#include "utils/memutils.h"

#include "acl/access.h"
#include "base/arguments.h"
#include "base/result_set.h"
#include "base/settings.h"
#include "gateway/write_rules.h"
#include "xact/transaction.h"

/* This bounds memory: a write takes about 400 bytes, and a payload 10 besides itself. */
#define MAX_ELEMENTS 1000000

/* The arguments, in their order. */
enum
{
	ARG_STREAMS,
	ARG_PAYLOADS,
	ARG_COUNTS,
	ARG_STREAM_IDS,
	ARG_AS_TEXT,
	ARG_CLOSES,
	ARG_PRODUCERS,
	ARG_EPOCHS,
	ARG_PRODUCER_SEQS,
	ARG_ORDER_KEYS,
	ARG_CONTENT_TYPES,
	ARG_TTLS,
	ARG_DEADLINES,
	NUM_ARGUMENTS
};

static const char *const argument_names[NUM_ARGUMENTS] = {
	"streams", "payloads", "counts", "stream_ids", "as_text", "closes", "producers", "epochs", "producer_seqs",
	"order_keys", "content_types", "ttls", "deadlines"};

/* The columns of the result. */
enum
{
	ANSWER_STREAM_ID,
	ANSWER_SEQ,
	ANSWER_REPEATED,
	ANSWER_CLOSED,
	ANSWER_EPOCH,
	ANSWER_PRODUCER_SEQ,
	ANSWER_ERROR,
	ANSWER_COLUMNS
};

typedef struct WriteCall
{
	Elements arrays[NUM_ARGUMENTS];
	int count;
	Write *writes;
} WriteCall;

static bool
is_given(const WriteCall *call, int argument, int i)
{
	return !element_is_null(&call->arrays[argument], i);
}

static int64
number_or(const WriteCall *call, int argument, int i, int64 if_null)
{
	return is_given(call, argument, i) ? DatumGetInt64(call->arrays[argument].values[i]) : if_null;
}

static bool
is_true(const WriteCall *call, int argument, int i)
{
	return is_given(call, argument, i) && DatumGetBool(call->arrays[argument].values[i]);
}

/* Set *result unless the element is NULL.  Returns false if it breaks the rules for names. */
static bool
take_name(const WriteCall *call, int argument, int i, const char **result)
{
	if (!is_given(call, argument, i))
		return true;
	if (!name_is_valid(call->arrays[argument].values[i]))
		return false;
	*result = TextDatumGetCString(call->arrays[argument].values[i]);
	return true;
}

/* Convert without raising an error.  Returns NULL if a character has no form in "to". */
static text *
try_convert(const text *source, int from, int to)
{
	Oid conversion = FindDefaultConversionProc(from, to);
	int length = VARSIZE_ANY_EXHDR(source);
	Size room = (Size) length * MAX_CONVERSION_GROWTH + 1;
	text *result = NULL;
	char *converted;

	if (!OidIsValid(conversion) || !AllocSizeIsValid(room))
		return NULL;
	converted = palloc(room);
	if (pg_do_encoding_conversion_buf(conversion, from, to, (unsigned char *) VARDATA_ANY(source), length,
									  (unsigned char *) converted, (int) room, true) == length)
		result = cstring_to_text(converted);
	pfree(converted);
	return result;
}

/* Return UTF-8 as text, or NULL unless a reader would get the same bytes back. */
static text *
storable_text(bytea *payload)
{
	int encoding = GetDatabaseEncoding();
	text *stored;
	text *read_back;

	if (!pg_verify_mbstr(PG_UTF8, VARDATA_ANY(payload), VARSIZE_ANY_EXHDR(payload), true))
		return NULL;
	if (encoding == PG_UTF8 || encoding == PG_SQL_ASCII)
		return payload;

	stored = try_convert(payload, PG_UTF8, encoding);
	read_back = stored != NULL ? try_convert(stored, encoding, PG_UTF8) : NULL;
	if (read_back == NULL || !DatumGetBool(DirectFunctionCall2(byteaeq, PointerGetDatum(read_back), PointerGetDatum(payload))))
		return NULL;
	pfree(read_back);
	return stored;
}

/* Have a write's payloads stored in "data", if the database can hold all of them there. */
static void
store_as_text(NewEntries *entries)
{
	Datum *texts = palloc(entries->count * sizeof(Datum));

	for (int i = 0; i < entries->count; i++)
	{
		text *stored = storable_text(DatumGetByteaPP(entries->values[i]));

		CHECK_FOR_INTERRUPTS();
		if (stored == NULL)
			return;
		texts[i] = PointerGetDatum(stored);
	}
	entries->column = ENTRIES_DATA;
	entries->values = texts;
}

static bool
fits_size_limit(const NewEntries *entries)
{
	for (int i = 0; i < entries->count; i++)
		if (VARSIZE_ANY_EXHDR(DatumGetPointer(entries->values[i])) > (Size) streams_max_entry_size)
			return false;
	return true;
}

/* A producer comes with both of its numbers, and they with it. */
static bool
take_producer(const WriteCall *call, int i, Write *write)
{
	write->epoch = number_or(call, ARG_EPOCHS, i, -1);
	write->producer_seq = number_or(call, ARG_PRODUCER_SEQS, i, -1);
	if (!take_name(call, ARG_PRODUCERS, i, &write->producer))
		return false;
	if (write->producer == NULL)
		return !is_given(call, ARG_EPOCHS, i) && !is_given(call, ARG_PRODUCER_SEQS, i);
	return write->epoch >= 0 && write->producer_seq >= 0;
}

static bool
take_order_key(const WriteCall *call, int i, Write *write)
{
	if (is_given(call, ARG_ORDER_KEYS, i))
		write->order_key = DatumGetByteaPP(call->arrays[ARG_ORDER_KEYS].values[i]);
	return write->order_key == NULL || VARSIZE_ANY_EXHDR(write->order_key) <= MAX_NAME_LENGTH;
}

/* Only a write that creates its stream has a content type or a ttl, and it names no stream_id. */
static bool
take_settings(const WriteCall *call, int i, Write *write)
{
	if (is_given(call, ARG_TTLS, i))
		write->ttl = DatumGetIntervalP(call->arrays[ARG_TTLS].values[i]);
	write->deadline = number_or(call, ARG_DEADLINES, i, NEVER);
	if (!take_name(call, ARG_CONTENT_TYPES, i, &write->content_type))
		return false;
	if (write->content_type == NULL)
		return write->ttl == NULL && (write->entries.count > 0 || write->closes);
	return !is_given(call, ARG_STREAM_IDS, i) && write->producer_seq <= 0 &&
		   (write->ttl == NULL || (interval_is_usable(write->ttl) && interval_microseconds(write->ttl) > 0));
}

/* Fill in write i, which has its entries.  Returns the SQLSTATE that refuses it, or 0. */
static int
check_element(const WriteCall *call, int i, Write *write)
{
	write->required_id = number_or(call, ARG_STREAM_IDS, i, ANY_STREAM_ID);
	write->closes = is_true(call, ARG_CLOSES, i);
	if (!is_given(call, ARG_STREAMS, i))
		return ERRCODE_NULL_VALUE_NOT_ALLOWED;
	if (!take_name(call, ARG_STREAMS, i, &write->stream) || number_or(call, ARG_STREAM_IDS, i, 1) < 1 ||
		!take_producer(call, i, write) || !take_order_key(call, i, write) || !take_settings(call, i, write))
		return ERRCODE_INVALID_PARAMETER_VALUE;
	if (!access_allowed(PRIVILEGE_APPEND, write->stream))
		return ERRCODE_INSUFFICIENT_PRIVILEGE;
	if (is_true(call, ARG_AS_TEXT, i))
		store_as_text(&write->entries);
	return fits_size_limit(&write->entries) ? 0 : ERRCODE_PROGRAM_LIMIT_EXCEEDED;
}

NORETURN static void
raise_bad_counts(void)
{
	ereport(ERROR,
			errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("\"counts\" must add up to the number of payloads"),
			errhint("A count is 0 or more, and NULL stands for 1."));
}

/* Deal the payloads out to the writes, and check each. */
static void
check_elements(WriteCall *call)
{
	const Elements *payloads = &call->arrays[ARG_PAYLOADS];
	int dealt = 0;

	for (int i = 0; i < payloads->count; i++)
		if (payloads->nulls[i])
			ereport(ERROR,
					errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
					errmsg("a payload cannot be null"));

	for (int i = 0; i < call->count; i++)
	{
		int64 count = number_or(call, ARG_COUNTS, i, 1);
		Write *write = &call->writes[i];

		CHECK_FOR_INTERRUPTS();
		if (count < 0 || count > payloads->count - dealt)
			raise_bad_counts();
		write->entries = (NewEntries){.count = (int) count, .column = ENTRIES_BYTES, .values = count > 0 ? &payloads->values[dealt] : NULL};
		write->seq = NO_SEQ;
		write->error = check_element(call, i, write);
		dealt += (int) count;
	}
	if (dealt != payloads->count)
		raise_bad_counts();
}

/* Order writes by stream, and within a stream as they were given. */
static int
compare_writes(const void *left, const void *right, void *arg)
{
	const Write *a = *(const Write *const *) left;
	const Write *b = *(const Write *const *) right;
	int order = strcmp(a->stream, b->stream);

	return order != 0 ? order : (a > b) - (a < b);
}

static void
run_writes(WriteCall *call)
{
	Write **sorted = palloc(call->count * sizeof(Write *));
	MemoryContext scratch = AllocSetContextCreate(CurrentMemoryContext, "streams write", ALLOCSET_DEFAULT_SIZES);
	MemoryContext old_context;
	Producers producers;
	int count = 0;
	Tail tail;

	for (int i = 0; i < call->count; i++)
		if (call->writes[i].error == 0)
			sorted[count++] = &call->writes[i];
	qsort_interruptible(sorted, count, sizeof(Write *), compare_writes, NULL);

	tail_begin(&tail, NULL, ANY_STREAM_ID);
	producers_begin(&producers);
	old_context = MemoryContextSwitchTo(scratch);
	for (int first = 0, end = 1; first < count; first = end++)
	{
		while (end < count && strcmp(sorted[end]->stream, sorted[first]->stream) == 0)
			end++;
		writes_run(&tail, &producers, &sorted[first], end - first);
		MemoryContextReset(scratch);
	}
	MemoryContextSwitchTo(old_context);
	tail_end(&tail);
	producers_end(&producers);
}

static void
add_answer(ReturnSetInfo *result, const Write *write)
{
	bool knows_producer = write->last_stored.exists && write->error != ERRCODE_LOCK_NOT_AVAILABLE;
	Datum values[ANSWER_COLUMNS] = {
		[ANSWER_STREAM_ID] = Int64GetDatum(write->stream_id),
		[ANSWER_SEQ] = Int64GetDatum(write->seq),
		[ANSWER_REPEATED] = BoolGetDatum(write->repeated),
		[ANSWER_CLOSED] = BoolGetDatum(write->closed && write->seq != NO_SEQ),
		[ANSWER_EPOCH] = Int64GetDatum(write->last_stored.epoch),
		[ANSWER_PRODUCER_SEQ] = Int64GetDatum(write->last_stored.seq),
		[ANSWER_ERROR] = write->error != 0 ? CStringGetTextDatum(unpack_sql_state(write->error)) : (Datum) 0,
	};
	bool nulls[ANSWER_COLUMNS] = {
		[ANSWER_STREAM_ID] = write->stream_id == ANY_STREAM_ID,
		[ANSWER_SEQ] = write->seq == NO_SEQ,
		[ANSWER_EPOCH] = !knows_producer,
		[ANSWER_PRODUCER_SEQ] = !knows_producer,
		[ANSWER_ERROR] = write->error == 0,
	};

	tuplestore_putvalues(result->setResult, result->setDesc, values, nulls);
}

static void
read_arguments(WriteCall *call, FunctionCallInfo fcinfo)
{
	call->arrays[ARG_STREAMS] = array_argument(fcinfo, ARG_STREAMS, argument_names[ARG_STREAMS], MAX_ELEMENTS);
	call->count = call->arrays[ARG_STREAMS].count;
	if (!PG_ARGISNULL(ARG_PAYLOADS))
		call->arrays[ARG_PAYLOADS] = array_argument(fcinfo, ARG_PAYLOADS, argument_names[ARG_PAYLOADS], MAX_ELEMENTS);
	for (int argument = ARG_COUNTS; argument < NUM_ARGUMENTS; argument++)
		call->arrays[argument] = per_stream_argument(fcinfo, argument, argument_names[argument], call->count);
	call->writes = palloc0(call->count * sizeof(Write));
}

SQL_FUNCTION(stream_write)
{
	ReturnSetInfo *result = result_set_begin(fcinfo, ANSWER_COLUMNS);
	MemoryContext work = AllocSetContextCreate(CurrentMemoryContext, "streams writes", ALLOCSET_DEFAULT_SIZES);
	MemoryContext old_context = MemoryContextSwitchTo(work);
	WriteCall call = {0};

	read_arguments(&call, fcinfo);
	transaction_begin_write("stream_write()");
	check_elements(&call);
	run_writes(&call);
	for (int i = 0; i < call.count; i++)
	{
		CHECK_FOR_INTERRUPTS();
		add_answer(result, &call.writes[i]);
	}
	MemoryContextSwitchTo(old_context);
	MemoryContextDelete(work);
	return (Datum) 0;
}
