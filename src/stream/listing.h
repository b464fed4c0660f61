/*
 * listing.h
 *	  Walking the streams with a prefix, by name.
 */
#ifndef STREAMS_LISTING_H
#define STREAMS_LISTING_H

#include "nodes/execnodes.h"

#include "stream/catalog.h"

typedef struct Listing
{
	const char *prefix;
	const char *after; /* only greater names; or NULL */
	int64 limit;
	bool (*shows)(const char *name);
	void (*add)(ReturnSetInfo *result, const Stream *stream);
} Listing;

extern void listing_run(const Listing *listing, ReturnSetInfo *result);

#endif /* STREAMS_LISTING_H */
