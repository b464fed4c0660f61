/*
 * checkpoints.h
 *	  Rows of stream_checkpoints.
 */
#ifndef STREAMS_CHECKPOINTS_H
#define STREAMS_CHECKPOINTS_H

#include "stream/catalog.h"
#include "stream/features.h"

/* A consumer's position in a stream, as it was found. */
typedef struct Checkpoint
{
	const char *consumer;
	const Stream *stream;
	int64 seq;	 /* the last entry that was handed out */
	bool exists; /* it has a row, at "tid" */
	ItemPointerData tid;
} Checkpoint;

extern Checkpoint checkpoint_find(const Stream *stream, const char *consumer, Snapshot snapshot);
extern bool checkpoint_is_taken(const Checkpoint *checkpoint);
extern RowLockResult checkpoint_lock(Checkpoint *checkpoint, bool wait);
extern void checkpoint_move(Checkpoint *checkpoint, int64 seq);
extern void checkpoint_delete(Checkpoint *checkpoint);

/* The callbacks of these names in stream/features.h. */
extern bool checkpoints_sweep(const Stream *stream);
extern Lag checkpoints_lag(const Stream *stream, int64 last_seq);
extern List *checkpoints_held_by(const Stream *stream, int64 last_seq);
extern int64 checkpoints_finished_seq(const Stream *stream);
extern int64 checkpoints_highest_stream_id(int64 last);

#endif /* STREAMS_CHECKPOINTS_H */
