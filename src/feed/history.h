/*
 * history.h
 *	  Numbering the entries from before a feed.
 */
#ifndef STREAMS_HISTORY_H
#define STREAMS_HISTORY_H

#include "feed/feed_catalog.h"

/* What is left to number of one feed's history. */
typedef struct History History;

extern History *history_plan(const Feed *feed, int64 max_rows, void (*now_and_then)(void));
extern bool history_number(History *history, int64 max_links);

#endif /* STREAMS_HISTORY_H */
