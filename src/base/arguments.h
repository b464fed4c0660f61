/*
 * arguments.h
 *	  Checks of the arguments that several SQL functions take.
 */
#ifndef STREAMS_ARGUMENTS_H
#define STREAMS_ARGUMENTS_H

#include "utils/array.h"

#include "base/common.h"
#include "base/intervals.h"
#include "base/names.h"

/* The elements of a one-dimensional array. */
typedef struct Elements
{
	Oid type;
	int count;
	Datum *values;
	bool *nulls;
} Elements;

/* All elements of an array that was left out count as NULL. */
static inline bool
element_is_null(const Elements *elements, int i)
{
	return elements->count == 0 || elements->nulls[i];
}

extern void require_argument(FunctionCallInfo fcinfo, int n, const char *what);
extern char *name_argument(FunctionCallInfo fcinfo, int n, const char *what);
extern char *prefix_argument(FunctionCallInfo fcinfo, int n);
extern int64 checked_number(int64 value, int64 least, const char *what, const char *stream);
extern int64 seq_argument(FunctionCallInfo fcinfo, int n, const char *what, const char *stream);
extern int64 stream_id_argument(FunctionCallInfo fcinfo, int n, const char *stream);
extern int64 limit_argument(FunctionCallInfo fcinfo, int n, const char *stream);
extern Interval interval_argument(FunctionCallInfo fcinfo, int n, const char *what, const char *stream);
extern ArrayType *flat_array_argument(FunctionCallInfo fcinfo, int n, const char *what, int limit);
extern Elements array_elements(ArrayType *array);
extern Elements array_argument(FunctionCallInfo fcinfo, int n, const char *what, int limit);
extern Elements per_stream_argument(FunctionCallInfo fcinfo, int n, const char *what, int streams);
extern void check_payload_size(Size size, const char *stream);

#endif /* STREAMS_ARGUMENTS_H */
