/*
 * checkpoints.h
 *	  Rows of stream_checkpoints.
 */
#ifndef STREAMS_CHECKPOINTS_H
#define STREAMS_CHECKPOINTS_H

#include "store/catalog.h"

typedef struct Checkpoint
{
	const char *consumer;
	const Stream *stream;
	int64 seq;
	bool exists;
	ItemPointerData tid;
} Checkpoint;

typedef enum Lag
{
	LAG_NONE,
	LAG_BEHIND,
	LAG_CHANGING /* an open transaction is changing a checkpoint */
} Lag;

extern Checkpoint checkpoint_find(const Stream *stream, const char *consumer, Snapshot snapshot);
extern bool checkpoint_is_taken(const Checkpoint *checkpoint);
extern RowLockResult checkpoint_lock(Checkpoint *checkpoint, bool wait);
extern void checkpoint_move(Checkpoint *checkpoint, int64 seq);
extern void checkpoint_delete(Checkpoint *checkpoint);

extern Lag checkpoints_lag(int64 stream_id, int64 last_seq);
extern int64 checkpoints_lowest(int64 stream_id);
extern bool checkpoints_sweep(int64 stream_id);

#endif /* STREAMS_CHECKPOINTS_H */
