/*
 * hints.h
 *	  What readers learn from the tail cache.
 */
#ifndef STREAMS_HINTS_H
#define STREAMS_HINTS_H

#include "stream/catalog.h"
#include "stream/tail_cache.h"

/* Seqs that need no walking.  It is empty if last is 0. */
typedef struct SeqRange
{
	int64 first;
	int64 last;
} SeqRange;

/* Both hold for a snapshot that was taken before they were asked for. */
typedef struct Shortcuts
{
	int64 at_most;	 /* it shows nothing higher */
	SeqRange unseen; /* nor any of these, which one transaction was given */
} Shortcuts;

extern Shortcuts hints_shortcuts(const Stream *stream, Snapshot snapshot);
extern int64 hints_highest_seq(const char *name, int64 stream_id);
extern int64 hints_settled_seq(const Stream *stream, Snapshot snapshot);

#endif /* STREAMS_HINTS_H */
