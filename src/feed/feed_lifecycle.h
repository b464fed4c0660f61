/*
 * feed_lifecycle.h
 *	  Creating and dropping feeds.
 */
#ifndef STREAMS_FEED_LIFECYCLE_H
#define STREAMS_FEED_LIFECYCLE_H

#include "feed/feed_catalog.h"

extern bool feed_drop(int64 id);

#endif /* STREAMS_FEED_LIFECYCLE_H */
