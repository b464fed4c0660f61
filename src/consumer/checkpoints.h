/*
 * checkpoints.h
 *	  Rows of stream_checkpoints.
 */
#ifndef STREAMS_CHECKPOINTS_H
#define STREAMS_CHECKPOINTS_H

#include "stream/catalog.h"
#include "stream/features.h"

typedef struct Checkpoint
{
	const char *consumer;
	const Stream *stream;
	int64 seq;
	bool exists;
	ItemPointerData tid;
} Checkpoint;

extern Checkpoint checkpoint_find(const Stream *stream, const char *consumer, Snapshot snapshot);
extern bool checkpoint_is_taken(const Checkpoint *checkpoint);
extern RowLockResult checkpoint_lock(Checkpoint *checkpoint, bool wait);
extern void checkpoint_move(Checkpoint *checkpoint, int64 seq);
extern void checkpoint_delete(Checkpoint *checkpoint);

extern const Feature consumer_feature;

#endif /* STREAMS_CHECKPOINTS_H */
