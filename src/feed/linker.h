/*
 * linker.h
 *	  Inserting links.
 */
#ifndef STREAMS_LINKER_H
#define STREAMS_LINKER_H

#include "stream/features.h"

extern void linker_fill_row(Datum *values, bool *nulls, int64 feed_id, const char *stream, int part_length, int64 stream_id);
extern void linker_link(const InsertedEntries *entries, int count);

#endif /* STREAMS_LINKER_H */
