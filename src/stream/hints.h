/*
 * hints.h
 *	  What readers learn from the tail cache.
 */
#ifndef STREAMS_HINTS_H
#define STREAMS_HINTS_H

#include "stream/catalog.h"
#include "stream/tail_cache.h"

/* A range of seqs, which is empty if "last" is 0. */
typedef struct SeqRange
{
	int64 first;
	int64 last;
} SeqRange;

/*
 * What a scan can leave out.  It holds for a snapshot that was taken before
 * hints_shortcuts() was called.
 */
typedef struct Shortcuts
{
	int64 at_most;	 /* the snapshot shows nothing higher */
	SeqRange unseen; /* nor any of these, which one transaction was given */
} Shortcuts;

extern Shortcuts hints_shortcuts(const Stream *stream, Snapshot snapshot);
extern int64 hints_highest_seq(const char *name, int64 stream_id);
extern int64 hints_settled_seq(const Stream *stream, Snapshot snapshot);

#endif /* STREAMS_HINTS_H */
