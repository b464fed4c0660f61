/*
 * positions.h
 *	  Finding a place in a stream.
 */
#ifndef STREAMS_POSITIONS_H
#define STREAMS_POSITIONS_H

#include "stream/entries.h"

extern int64 head_of_stream(const Stream *stream, Snapshot snapshot);
extern int64 head_for_readers(const Stream *stream, Snapshot snapshot);
extern int64 seek_find_position(const char *name, int64 after, Stream *stream);

#endif /* STREAMS_POSITIONS_H */
