/*
 * arguments.c
 *	  Checks of the arguments that several SQL functions take.
 *
 * No function is STRICT, because a NULL that silently skipped an append would
 * lose data.  In all of these, "n" is the argument's position, "what" names it
 * in messages, and "stream" is the stream that the call is about, or NULL if
 * there is not just one.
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

/* Return the value, or raise an error if it is below "least". */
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

/* Return a seq, or NO_SEQ for NULL. */
int64
seq_argument(FunctionCallInfo fcinfo, int n, const char *what, const char *stream)
{
	if (PG_ARGISNULL(n))
		return NO_SEQ;
	return checked_number(PG_GETARG_INT64(n), 0, what, stream);
}

/* Return a stream id, or ANY_STREAM_ID for NULL. */
int64
stream_id_argument(FunctionCallInfo fcinfo, int n, const char *stream)
{
	if (PG_ARGISNULL(n))
		return ANY_STREAM_ID;
	return checked_number(PG_GETARG_INT64(n), 1, "stream_id", stream);
}

/* Refuse NULL for an argument that has a default. */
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

/*
 * Return max_entries.  Zero is refused, because its empty result would read as
 * "caught up".
 */
int64
limit_argument(FunctionCallInfo fcinfo, int n, const char *stream)
{
	require_value(fcinfo, n, "max_entries", stream);
	return checked_number(PG_GETARG_INT64(n), 1, "max_entries", stream);
}

/* Return an interval that is neither negative nor too long to add to a time. */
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

/*
 * Return the length of an array, which must not have several dimensions.  Of a
 * stored or expanded array, only the header is fetched or copied.
 */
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

/*
 * Return a detoasted array.  More than "limit" elements are refused before any
 * is expanded.
 */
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

/* Take a one-dimensional array apart. */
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

/*
 * Return the elements of an array that must have one per stream.  A NULL array
 * gives no elements, which element_is_null() reads as all NULL.
 */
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
