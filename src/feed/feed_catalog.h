/*
 * feed_catalog.h
 *	  Rows of stream_feed_catalog, one for each feed.
 */
#ifndef STREAMS_FEED_CATALOG_H
#define STREAMS_FEED_CATALOG_H

#include "rel/rows.h"

/* A row of stream_feed_catalog.  The install script explains the columns. */
typedef struct Feed
{
	int64 id;
	int64 start_seq;
	int64 history_end;
	int64 horizon;
	int64 swept_seq;
	int64 swept_links;
	int64 removals;
	Interval keep;
	bool building;
	const char *prefix;
	TimestampTz sweep_at; /* or NEVER */

	ItemPointerData tid; /* invalid until the row is inserted */
	int64 ceiling;		 /* a reader gives out no higher number; see feed_catalog_covering() */
} Feed;

static inline bool
prefixes_overlap(const char *one, const char *other)
{
	return strncmp(one, other, Min(strlen(one), strlen(other))) == 0;
}

extern void feed_catalog_read_row(const RowScan *rows, Feed *feed);
extern bool feed_catalog_find_id(int64 id, Snapshot snapshot, Feed *feed);
extern bool feed_catalog_covering(const char *prefix, Snapshot snapshot, Feed *feed);
extern void feed_catalog_require(const char *prefix, Snapshot snapshot, Feed *feed);
extern void feed_catalog_refuse_logical_copy(void);
extern List *feed_catalog_all(Snapshot snapshot);
extern List *feed_catalog_all_with_open(void);
extern bool feed_catalog_lock(int64 id, bool wait, Feed *feed);
extern void feed_catalog_store(Feed *feed);

#endif /* STREAMS_FEED_CATALOG_H */
