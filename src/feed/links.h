/*
 * links.h
 *	  Walking a feed's links without skipping one.
 */
#ifndef STREAMS_LINKS_H
#define STREAMS_LINKS_H

#include "feed/feed_catalog.h"

/* A walk over the visible links under a prefix, which stops at the first unseen one. */
typedef struct LinkWalk
{
	RowScan rows; /* the current link's columns, up to LINKS_STREAM */
	int64 feed_seq;
	int64 passed;		/* the last visible link of any name that the walk has come to, or where it began */
	int64 held_at;		/* the number that stopped the walk, or 0 */
	int64 steps;		/* links looked at */
	bool passes_unseen; /* may be set after links_begin(), by a caller that gives out no cursor */

	/* Private. */
	const Feed *feed;
	const char *prefix;
	int prefix_length;
	Snapshot snapshot;
	int64 after;
} LinkWalk;

static inline int64
link_int64(const RowScan *rows, int column)
{
	return DatumGetInt64(rows->values[column]);
}

extern IndexId links_keys(ScanKey keys, const Feed *feed, const char *prefix, StrategyNumber strategy, int64 number);
extern void links_begin(LinkWalk *walk, const Feed *feed, const char *prefix, Snapshot snapshot, int64 after);
extern bool links_next(LinkWalk *walk);
extern void links_end(LinkWalk *walk);

#endif /* STREAMS_LINKS_H */
