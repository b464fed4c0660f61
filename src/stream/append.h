/*
 * append.h
 *	  What other ways to append share with stream_append and stream_close.
 */
#ifndef STREAMS_APPEND_H
#define STREAMS_APPEND_H

#include "stream/appender.h"

extern const char *append_arguments(FunctionCallInfo fcinfo, Oid type, AppendRequest *append);
extern const char *close_arguments(FunctionCallInfo fcinfo, AppendRequest *append);
extern void append_text(const char *stream, const text *data);

#endif /* STREAMS_APPEND_H */
