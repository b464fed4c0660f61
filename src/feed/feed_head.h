/*
 * feed_head.h
 *	  The cursor for "from now on" under a prefix.
 */
#ifndef STREAMS_FEED_HEAD_H
#define STREAMS_FEED_HEAD_H

#include "feed/feed_catalog.h"

extern int64 head_of_prefix(const Feed *feed, const char *prefix, Snapshot snapshot);

#endif /* STREAMS_FEED_HEAD_H */
