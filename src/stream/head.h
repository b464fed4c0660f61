/*
 * head.h
 *	  How far a reader can get in a stream.
 */
#ifndef STREAMS_HEAD_H
#define STREAMS_HEAD_H

#include "stream/entries.h"

extern int64 head_of_stream(const Stream *stream, Snapshot snapshot);

#endif /* STREAMS_HEAD_H */
