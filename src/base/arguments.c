/*
 * arguments.c
 *	  Checks of the arguments that several SQL functions take.
 *
 * No function is STRICT: a NULL that silently skipped an append would lose
 * data.  "what" names the argument in messages, and "stream" the stream that
 * the call is about, if there is just one.
 */
#include "postgres.h"

#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "base/arguments.h"
#include "base/errors.h"
#include "base/settings.h"

void
require_argument(FunctionCallInfo fcinfo, int n, const char *what)
{
	if (PG_ARGISNULL(n))
		ereport(ERROR,
				errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
				errmsg("%s cannot be null", what));
}

char *
name_argument(FunctionCallInfo fcinfo, int n, const char *what)
{
	require_argument(fcinfo, n, what);
	return checked_name(PG_GETARG_DATUM(n), what);
}

char *
prefix_argument(FunctionCallInfo fcinfo, int n)
{
	require_argument(fcinfo, n, "prefix");
	return checked_prefix(PG_GETARG_DATUM(n));
}

int64
checked_number(int64 value, int64 least, const char *what, const char *stream)
{
	if (value < least)
		ereport(ERROR,
				errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg_invalid(what, stream),
				errdetail("The value is %lld.", (long long) value),
				errhint("Use %lld or more.", (long long) least));
	return value;
}

int64
seq_argument(FunctionCallInfo fcinfo, int n, const char *what, const char *stream)
{
	if (PG_ARGISNULL(n))
		return NO_SEQ;
	return checked_number(PG_GETARG_INT64(n), 0, what, stream);
}

int64
stream_id_argument(FunctionCallInfo fcinfo, int n, const char *stream)
{
	if (PG_ARGISNULL(n))
		return ANY_STREAM_ID;
	return checked_number(PG_GETARG_INT64(n), 1, "stream_id", stream);
}

static void
require_value(FunctionCallInfo fcinfo, int n, const char *what, const char *stream)
{
	if (PG_ARGISNULL(n))
		ereport(ERROR,
				errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg_invalid(what, stream),
				errdetail("The value is null."),
				errhint("Leave the argument out to get its default."));
}

/* Zero is refused, since its empty result would read as "caught up". */
int64
limit_argument(FunctionCallInfo fcinfo, int n, const char *stream)
{
	require_value(fcinfo, n, "max_entries", stream);
	return checked_number(PG_GETARG_INT64(n), 1, "max_entries", stream);
}

Interval
interval_argument(FunctionCallInfo fcinfo, int n, const char *what, const char *stream)
{
	require_value(fcinfo, n, what, stream);
	if (!interval_is_usable(PG_GETARG_INTERVAL_P(n)))
		ereport(ERROR,
				errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg_invalid(what, stream),
				errdetail("The value is %s.",
						  DatumGetCString(DirectFunctionCall1(interval_out, PG_GETARG_DATUM(n)))),
				errhint("Use an interval between zero and %d years.", MAX_INTERVAL_YEARS));
	return *PG_GETARG_INTERVAL_P(n);
}

/* Of a stored or expanded array, this fetches or copies only the header. */
static int
array_length_of(Datum value, const char *what)
{
	const struct varlena *stored = (struct varlena *) DatumGetPointer(value);
	AnyArrayType *array;

	if (VARATT_IS_EXTENDED(stored) && !VARATT_IS_EXTERNAL_EXPANDED(stored))
		value = PointerGetDatum(PG_DETOAST_DATUM_SLICE(value, 0, ARR_OVERHEAD_NONULLS(1)));
	array = DatumGetAnyArrayP(value);
	if (AARR_NDIM(array) > 1)
		ereport(ERROR,
				errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg_invalid(what, NULL),
				errdetail("The array has %d dimensions.", AARR_NDIM(array)),
				errhint("Use a one-dimensional array."));
	return AARR_NDIM(array) == 0 ? 0 : AARR_DIMS(array)[0];
}

/* Refuses more than "limit" elements, before it has expanded any. */
ArrayType *
flat_array_argument(FunctionCallInfo fcinfo, int n, const char *what, int limit)
{
	int count;

	require_argument(fcinfo, n, what);
	count = array_length_of(PG_GETARG_DATUM(n), what);
	if (count > limit)
		ereport(ERROR,
				errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				errmsg("\"%s\" has too many elements", what),
				errdetail("It has %d, and the limit is %d.", count, limit),
				errhint("Split it over several calls."));
	return PG_GETARG_ARRAYTYPE_P(n);
}

Elements
array_elements(ArrayType *array)
{
	Elements result = {.type = ARR_ELEMTYPE(array)};
	int16 size;
	bool by_value;
	char alignment;

	get_typlenbyvalalign(result.type, &size, &by_value, &alignment);
	deconstruct_array(array, result.type, size, by_value, alignment, &result.values, &result.nulls, &result.count);
	return result;
}

Elements
array_argument(FunctionCallInfo fcinfo, int n, const char *what, int limit)
{
	return array_elements(flat_array_argument(fcinfo, n, what, limit));
}

/* An array with an element per stream.  NULL stands for one of all NULLs. */
Elements
per_stream_argument(FunctionCallInfo fcinfo, int n, const char *what, int streams)
{
	int count;

	if (PG_ARGISNULL(n))
		return (Elements){0};
	count = array_length_of(PG_GETARG_DATUM(n), what);
	if (count != streams)
		ereport(ERROR,
				errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("\"%s\" must have one element per stream", what),
				errdetail("It has %d, and \"streams\" has %d.", count, streams));
	return array_elements(PG_GETARG_ARRAYTYPE_P(n));
}

void
check_payload_size(Size size, const char *stream)
{
	if (size > (Size) streams_max_entry_size)
		ereport(ERROR,
				errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				errmsg("payload for stream \"%s\" is too large", stream),
				errdetail("It has %zu bytes, and the limit is %d.", size, streams_max_entry_size),
				errhint("Split the payload, or raise streams.max_entry_size."));
}
