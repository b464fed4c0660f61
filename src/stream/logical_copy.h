/*
 * logical_copy.h
 *	  Gaps in the streams of a logical copy, which a reader must not step over.
 */
#ifndef STREAMS_LOGICAL_COPY_H
#define STREAMS_LOGICAL_COPY_H

#include "stream/entries.h"

/* The SQLSTATE of a read that has reached a gap. */
#define ERRCODE_GAP_IN_COPY ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE

extern bool logical_copy_covers(TableId id);
extern bool logical_copy_is_subscribed(void);

NORETURN extern void logical_copy_raise_gap(const char *stream, int64 after, int64 next_seq);

/*
 * Has the scan come to its current entry from "after" across seqs that a
 * subscription may still fill?
 */
static inline bool
logical_copy_crossed_gap(const EntryScan *scan, int64 after)
{
	return scan->seq - 1 > after && logical_copy_is_subscribed();
}

#endif /* STREAMS_LOGICAL_COPY_H */
