/*
 * append.c
 *	  stream_append, stream_append_batch and stream_close.
 */
#include "postgres.h"

#include "utils/builtins.h"
#include "utils/jsonb.h"
#include "utils/memutils.h"

#include "acl/access.h"
#include "base/arguments.h"
#include "base/errors.h"
#include "stream/append.h"
#include "xact/transaction.h"

/*
 * A value of one of the four payload types, as it is to be stored.  Printing
 * jsonb takes a kilobyte or more, so that is done in "scratch" if there is one.
 */
static Datum
checked_payload(Datum value, Oid type, const char *stream, MemoryContext scratch)
{
	const struct varlena *payload;

	if (type == JSONBOID)
	{
		MemoryContext caller = MemoryContextSwitchTo(scratch != NULL ? scratch : CurrentMemoryContext);
		Jsonb *jsonb = DatumGetJsonbP(value);
		const char *printed = JsonbToCString(NULL, &jsonb->root, VARSIZE(jsonb));

		MemoryContextSwitchTo(caller);
		payload = cstring_to_text(printed);
	}
	else
		payload = PG_DETOAST_DATUM_PACKED(value);

	check_payload_size(VARSIZE_ANY_EXHDR(payload), stream);
	return PointerGetDatum(payload);
}

static void
set_payloads(AppendRequest *append, const Datum *values, int count, Oid type)
{
	append->entries.count = count;
	append->entries.column = type == BYTEAOID ? ENTRIES_BYTES : ENTRIES_DATA;
	append->entries.values = values;
}

static const Datum *
one_value(Datum value)
{
	return memcpy(palloc(sizeof(Datum)), &value, sizeof(Datum));
}

/* Checks all that the append functions take, but for the payloads themselves. */
static const char *
common_arguments(FunctionCallInfo fcinfo, AppendRequest *append)
{
	const char *stream = name_argument(fcinfo, 0, "stream name");

	if (PG_ARGISNULL(1))
		raise_null_payload(stream);
	*append = (AppendRequest){.expected_seq = seq_argument(fcinfo, 2, "expected_seq", stream)};
	append->entries.key = PG_ARGISNULL(3) ? NULL : name_argument(fcinfo, 3, "key");
	append->required_id = stream_id_argument(fcinfo, 4, stream);
	access_require(PRIVILEGE_APPEND, stream);
	return stream;
}

/* Checks the arguments of stream_append and the grant, and returns the stream. */
const char *
append_arguments(FunctionCallInfo fcinfo, Oid type, AppendRequest *append)
{
	const char *stream = common_arguments(fcinfo, append);

	set_payloads(append, one_value(checked_payload(PG_GETARG_DATUM(1), type, stream, NULL)), 1, type);
	return stream;
}

/* The same for stream_close. */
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

/* Returns the last seq. */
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

/* Also serves json, which is stored as text is. */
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

/* Converts the elements in place. */
static void
check_payloads(Elements *batch, const char *stream)
{
	MemoryContext scratch = AllocSetContextCreate(CurrentMemoryContext, "streams payload", ALLOCSET_DEFAULT_SIZES);

	for (int i = 0; i < batch->count; i++)
	{
		CHECK_FOR_INTERRUPTS();
		batch->values[i] = checked_payload(batch->values[i], batch->type, stream, scratch);
		MemoryContextReset(scratch);
	}
	MemoryContextDelete(scratch);
}

/*
 * A batch may be as long as any array.  NULLs are refused before it is
 * expanded, since they alone take next to no room in it.
 */
SQL_FUNCTION(stream_append_batch)
{
	AppendRequest append;
	const char *stream = common_arguments(fcinfo, &append);
	ArrayType *array;
	Elements batch;

	transaction_begin_write("stream_append_batch()");
	array = flat_array_argument(fcinfo, 1, "batch", MaxArraySize);
	if (array_contains_nulls(array))
		raise_null_payload(stream);
	batch = array_elements(array);
	check_payloads(&batch, stream);
	set_payloads(&append, batch.values, batch.count, batch.type);
	PG_RETURN_INT64(append_or_raise(stream, &append));
}

/* The caller has checked the name and the grant, and begun the write. */
void
append_text(const char *stream, const text *data)
{
	AppendRequest append = {.expected_seq = NO_SEQ, .required_id = ANY_STREAM_ID};
	Datum value = checked_payload(PointerGetDatum(data), TEXTOID, stream, NULL);

	set_payloads(&append, &value, 1, TEXTOID);
	(void) append_or_raise(stream, &append);
}

SQL_FUNCTION(stream_close)
{
	AppendRequest append;
	const char *stream = close_arguments(fcinfo, &append);

	transaction_begin_write("stream_close()");
	PG_RETURN_INT64(append_or_raise(stream, &append));
}
