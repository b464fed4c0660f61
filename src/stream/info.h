/*
 * info.h
 *	  Listing the streams with a prefix, by name.
 */
#ifndef STREAMS_INFO_H
#define STREAMS_INFO_H

#include "nodes/execnodes.h"

#include "stream/catalog.h"

/* Which streams to list, and how to make the row for one. */
typedef struct Listing
{
	const char *prefix;
	const char *after; /* only greater names; or NULL */
	int64 limit;
	bool (*shows)(const char *name);
	void (*add)(ReturnSetInfo *result, const Stream *stream);
} Listing;

extern void listing_run(const Listing *listing, ReturnSetInfo *result);

#endif /* STREAMS_INFO_H */
