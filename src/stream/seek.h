/*
 * seek.h
 *	  Where stream_seek and stream_seek_group may go.
 */
#ifndef STREAMS_SEEK_H
#define STREAMS_SEEK_H

#include "stream/catalog.h"

extern int64 seek_find_position(const char *name, int64 after, Stream *stream);

#endif /* STREAMS_SEEK_H */
