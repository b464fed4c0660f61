/*
 * feed_list.h
 *	  Each backend's list of the feeds that appends must link to.
 */
#ifndef STREAMS_FEED_LIST_H
#define STREAMS_FEED_LIST_H

#include "nodes/pg_list.h"

/* What an append needs to know of a feed. */
typedef struct KnownFeed
{
	int64 id;
	int prefix_length;
	uint64 key;	   /* of the watches on the whole feed */
	char name[24]; /* from feed_name() */
} KnownFeed;

extern KnownFeed feed_list_describe(int64 id, const char *prefix);
extern List *feed_list_covering(const char *stream);
extern bool feed_list_is_empty(void);
extern void feed_list_publish(void);

#endif /* STREAMS_FEED_LIST_H */
