/*
 * feed_checkpoints.h
 *	  Rows of stream_feed_checkpoints.
 */
#ifndef STREAMS_FEED_CHECKPOINTS_H
#define STREAMS_FEED_CHECKPOINTS_H

#include "feed/feed_catalog.h"

typedef struct FeedCheckpoint
{
	const Feed *feed;
	const char *prefix;
	const char *consumer;
	int64 feed_seq; /* 0 is the oldest entry kept */
	bool exists;
	ItemPointerData tid;
} FeedCheckpoint;

extern FeedCheckpoint feed_checkpoint_find(const Feed *feed, const char *prefix, const char *consumer, Snapshot snapshot);
extern bool feed_checkpoint_is_taken(const FeedCheckpoint *checkpoint);
extern RowLockResult feed_checkpoint_lock(FeedCheckpoint *checkpoint, bool wait);
extern int64 feed_checkpoint_committed(const FeedCheckpoint *checkpoint);
extern void feed_checkpoint_store(FeedCheckpoint *checkpoint);

extern List *feed_checkpoints_covering(const Feed *feed, const char *stream, Snapshot snapshot, bool *changing);
extern int64 feed_checkpoints_lowest(const Feed *feed, const char *stream, bool *changing);
extern bool feed_checkpoints_exist(int64 feed_id);

#endif /* STREAMS_FEED_CHECKPOINTS_H */
