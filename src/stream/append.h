/*
 * append.h
 *	  The checks of an append's arguments, for every way to append.
 */
#ifndef STREAMS_APPEND_H
#define STREAMS_APPEND_H

#include "stream/appender.h"

/* The unchecked arguments of one append.  A null pointer stands for SQL's NULL. */
typedef struct AppendArguments
{
	const Datum *stream;
	const Datum *payload;
	const Datum *expected_seq;
	const Datum *key;
	const Datum *stream_id;
	Oid type;		   /* of the payload; InvalidOid if the caller checks a batch */
	bool two_payloads; /* stream_append_many was given both data and bytes */
} AppendArguments;

/* An argument of an SQL function, as AppendArguments takes it. */
static inline const Datum *
nullable_argument(FunctionCallInfo fcinfo, int n)
{
	return PG_ARGISNULL(n) ? NULL : &PG_GETARG_DATUM(n);
}

extern int append_check(const AppendArguments *args, bool raise, const char **stream, AppendRequest *append);
extern const char *append_arguments(FunctionCallInfo fcinfo, Oid type, AppendRequest *append);
extern const char *close_arguments(FunctionCallInfo fcinfo, AppendRequest *append);
extern void append_text(const char *stream, const text *data);

#endif /* STREAMS_APPEND_H */
