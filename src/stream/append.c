/*
 * append.c
 *	  stream_append, stream_append_batch and stream_close, and the checks of the
 *	  arguments that every way to append shares with them.
 */
#include "postgres.h"

#include "utils/builtins.h"
#include "utils/jsonb.h"
#include "utils/memutils.h"

#include "acl/access.h"
#include "base/arguments.h"
#include "base/errors.h"
#include "base/settings.h"
#include "stream/append.h"
#include "xact/transaction.h"

/*
 * Convert a text, json, jsonb or bytea value to the form in which it is stored.
 * Printing jsonb takes a kilobyte or more of memory, which comes from
 * "scratch".
 */
static Datum
stored_payload(Datum value, Oid type, MemoryContext scratch)
{
	MemoryContext old_context;
	Jsonb *jsonb;
	const char *printed;

	if (type != JSONBOID)
		return PointerGetDatum(PG_DETOAST_DATUM_PACKED(value));

	old_context = MemoryContextSwitchTo(scratch);
	jsonb = DatumGetJsonbP(value);
	printed = JsonbToCString(NULL, &jsonb->root, VARSIZE(jsonb));
	MemoryContextSwitchTo(old_context);
	return CStringGetTextDatum(printed);
}

static const Datum *
one_value(Datum value)
{
	return memcpy(palloc(sizeof(Datum)), &value, sizeof(Datum));
}

/*
 * Each of the next three checks returns false for a bad value, or with "raise"
 * raises the error that describes it.
 */
static inline bool
check_name(Datum value, const char *what, bool raise, const char **result)
{
	if (!raise && !name_is_valid(value))
		return false;
	*result = raise ? checked_name(value, what) : TextDatumGetCString(value);
	return true;
}

/* A NULL is good, and leaves *result alone. */
static inline bool
check_number(const Datum *value, int64 least, const char *what, const char *stream, bool raise, int64 *result)
{
	if (value == NULL)
		return true;
	*result = raise ? checked_number(DatumGetInt64(*value), least, what, stream) : DatumGetInt64(*value);
	return *result >= least;
}

static inline bool
check_size(Datum payload, const char *stream, bool raise)
{
	Size size = VARSIZE_ANY_EXHDR(DatumGetPointer(payload));
	bool fits = size <= (Size) streams_max_entry_size;

	if (!fits && raise)
		check_payload_size(size, stream);
	return fits;
}

/*
 * Check the arguments of an append and the caller's grant, and fill in *append.
 * This is all that can be checked without looking at the stream.
 *
 * Returns 0 if all is well.  Otherwise it raises an error if "raise" is set, or
 * returns that error's SQLSTATE.  *stream is set whenever the name is valid.
 * The request may point to *args->payload.
 */
int
append_check(const AppendArguments *args, bool raise, const char **stream, AppendRequest *append)
{
	Datum payload;

	if (args->stream == NULL && raise)
		ereport(ERROR,
				errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
				errmsg("stream name cannot be null"));
	if (args->stream == NULL)
		return ERRCODE_NULL_VALUE_NOT_ALLOWED;
	if (!check_name(*args->stream, "stream name", raise, stream))
		return ERRCODE_INVALID_PARAMETER_VALUE;

	if (args->payload == NULL && raise)
		raise_null_payload(*stream);
	if (args->payload == NULL)
		return ERRCODE_NULL_VALUE_NOT_ALLOWED;
	if (args->two_payloads && raise)
		ereport(ERROR,
				errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("cannot append both data and bytes as one entry to stream \"%s\"", *stream),
				errhint("Leave one of the two null."));

	*append = (AppendRequest){.expected_seq = NO_SEQ, .required_id = ANY_STREAM_ID};
	if (args->two_payloads ||
		!check_number(args->expected_seq, 0, "expected_seq", *stream, raise, &append->expected_seq) ||
		(args->key != NULL && !check_name(*args->key, "key", raise, &append->entries.key)) ||
		!check_number(args->stream_id, 1, "stream_id", *stream, raise, &append->required_id))
		return ERRCODE_INVALID_PARAMETER_VALUE;

	if (raise)
		access_require(PRIVILEGE_APPEND, *stream);
	else if (!access_allowed(PRIVILEGE_APPEND, *stream))
		return ERRCODE_INSUFFICIENT_PRIVILEGE;

	if (!OidIsValid(args->type))
		return 0;
	payload = stored_payload(*args->payload, args->type, CurrentMemoryContext);
	append->entries.count = 1;
	append->entries.column = args->type == BYTEAOID ? ENTRIES_BYTES : ENTRIES_DATA;
	append->entries.values = payload == *args->payload ? args->payload : one_value(payload);
	return check_size(payload, *stream, raise) ? 0 : ERRCODE_PROGRAM_LIMIT_EXCEEDED;
}

/* Check a call with the signature of stream_append.  Returns the stream's name. */
const char *
append_arguments(FunctionCallInfo fcinfo, Oid type, AppendRequest *append)
{
	AppendArguments args = {
		.stream = nullable_argument(fcinfo, 0),
		.payload = nullable_argument(fcinfo, 1),
		.expected_seq = nullable_argument(fcinfo, 2),
		.key = nullable_argument(fcinfo, 3),
		.stream_id = nullable_argument(fcinfo, 4),
		.type = type,
	};
	const char *stream;

	(void) append_check(&args, true, &stream, append);
	return stream;
}

/* Check a call with the signature of stream_close.  Returns the stream's name. */
const char *
close_arguments(FunctionCallInfo fcinfo, AppendRequest *append)
{
	const char *stream = name_argument(fcinfo, 0, "stream name");
	const char *status = name_argument(fcinfo, 1, "status");

	*append = (AppendRequest){.expected_seq = NO_SEQ, .required_id = stream_id_argument(fcinfo, 3, stream)};
	append->entries = (NewEntries){1, ENTRIES_END_STATUS, one_value(CStringGetTextDatum(status)), NULL};
	require_argument(fcinfo, 2, "if_open");
	append->if_open = PG_GETARG_BOOL(2);
	access_require(PRIVILEGE_APPEND, stream);
	return stream;
}

/* Make a checked append, waiting if need be.  Returns the seq of its last entry. */
static int64
append_or_raise(const char *stream, AppendRequest *append)
{
	Refusal refusal;
	bool accepted;
	Tail tail;

	if (append->entries.count == 0)
		accepted = appender_check_only(stream, append, &refusal);
	else
	{
		tail_begin(&tail, stream, append->required_id);
		accepted = appender_run(&tail, stream, append, 1, APPEND_WAIT, &refusal) == 1;
		tail_end(&tail);
	}
	if (!accepted)
		appender_raise(stream, append, &refusal);
	return append->seq;
}

static Datum
append_one(FunctionCallInfo fcinfo, Oid type)
{
	AppendRequest append;
	const char *stream = append_arguments(fcinfo, type, &append);

	transaction_begin_write("stream_append()");
	PG_RETURN_INT64(append_or_raise(stream, &append));
}

/* This also serves json, which is stored as text is. */
SQL_FUNCTION(stream_append_text)
{
	return append_one(fcinfo, TEXTOID);
}

SQL_FUNCTION(stream_append_jsonb)
{
	return append_one(fcinfo, JSONBOID);
}

SQL_FUNCTION(stream_append_bytea)
{
	return append_one(fcinfo, BYTEAOID);
}

/*
 * A batch may be as long as any array.  NULLs are refused before the array is
 * expanded, since they alone take next to no room in it.
 */
SQL_FUNCTION(stream_append_batch)
{
	AppendRequest append;
	const char *stream = append_arguments(fcinfo, InvalidOid, &append);
	MemoryContext scratch;
	ArrayType *array;
	Elements batch;

	transaction_begin_write("stream_append_batch()");
	array = flat_array_argument(fcinfo, 1, "batch", MaxArraySize);
	if (array_contains_nulls(array))
		raise_null_payload(stream);
	batch = array_elements(array);

	scratch = AllocSetContextCreate(CurrentMemoryContext, "streams payload", ALLOCSET_DEFAULT_SIZES);
	for (int i = 0; i < batch.count; i++)
	{
		CHECK_FOR_INTERRUPTS();
		batch.values[i] = stored_payload(batch.values[i], batch.type, scratch);
		(void) check_size(batch.values[i], stream, true);
		MemoryContextReset(scratch);
	}
	MemoryContextDelete(scratch);

	append.entries.count = batch.count;
	append.entries.column = batch.type == BYTEAOID ? ENTRIES_BYTES : ENTRIES_DATA;
	append.entries.values = batch.values;
	PG_RETURN_INT64(append_or_raise(stream, &append));
}

/*
 * Append one plain text value from C.  The caller has checked the name and the
 * grant, and has called transaction_begin_write().
 */
void
append_text(const char *stream, const text *data)
{
	Datum value = PointerGetDatum(data);
	AppendRequest append = {.entries = {1, ENTRIES_DATA, &value, NULL}, .expected_seq = NO_SEQ, .required_id = ANY_STREAM_ID};

	(void) check_size(value, stream, true);
	(void) append_or_raise(stream, &append);
}

SQL_FUNCTION(stream_close)
{
	AppendRequest append;
	const char *stream = close_arguments(fcinfo, &append);

	transaction_begin_write("stream_close()");
	PG_RETURN_INT64(append_or_raise(stream, &append));
}
