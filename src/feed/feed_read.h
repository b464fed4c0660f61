/*
 * feed_read.h
 *	  Reading prefixes of feeds from cursors.
 */
#ifndef STREAMS_FEED_READ_H
#define STREAMS_FEED_READ_H

#include "feed/feed_catalog.h"
#include "stream/read_result.h"

/* The prefixes that a call names, and a cursor for each, which is 0 for the start. */
typedef struct FeedCursors
{
	int count;
	const char **prefixes;
	int64 *after;
} FeedCursors;

extern FeedCursors feed_cursors_argument(FunctionCallInfo fcinfo);
extern int64 feed_cursor_argument(FunctionCallInfo fcinfo, int n);
extern void feed_find_for_reading(const char *prefix, Snapshot snapshot, Feed *feed);
extern bool feed_cursor_is_forgotten(const Feed *feed, int64 after, bool skip_removed);
extern bool feed_cursor_is_unknown(const Feed *feed, int64 after);
extern void feed_check_cursor(const Feed *feed, const char *prefix, int64 after, bool skip_removed);
extern void feed_check_building(const Feed *feed, const char *prefix, int64 after);
extern void feed_read_into(ReadResult *result, const Feed *feed, const char *prefix, Snapshot snapshot, int64 after);

#endif /* STREAMS_FEED_READ_H */
