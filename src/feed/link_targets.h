/*
 * link_targets.h
 *	  From a link to its stream and its entry.
 */
#ifndef STREAMS_LINK_TARGETS_H
#define STREAMS_LINK_TARGETS_H

#include "stream/entries.h"

/* What a snapshot shows of a link's stream. */
typedef struct LinkedStream
{
	int64 id;
	bool exists; /* with the link's name; if not, nothing below is set */
	int64 trimmed_seq;
	TimestampTz created_at;
	int64 ttl; /* in microseconds, or 0 */
	TimestampTz touched_at;
	TimestampTz due_at;

	/* Private. */
	uint64 looked_up_by;
	uint32 name_hash;
	TransactionId xmin; /* of the row version that was copied, or invalid */
	ItemPointerData tid;
} LinkedStream;

/* The look-ups for any number of links, with one MVCC snapshot. */
typedef struct LinkTargets
{
	EntryScan entry; /* set by link_targets_find_entry() */

	/* Private. */
	Snapshot snapshot;
	uint64 number;
	Relation entries;
	RowScan catalog;
	bool catalog_open;
	bool entries_open;
	int misses;
	MemoryContext context;
} LinkTargets;

extern void link_targets_begin(LinkTargets *targets, Snapshot snapshot);
extern const LinkedStream *link_targets_stream(LinkTargets *targets, const RowScan *link);
extern bool link_is_gone(const RowScan *link, const LinkedStream *stream);
extern bool link_targets_find_entry(LinkTargets *targets, const RowScan *link);
extern void link_targets_end(LinkTargets *targets);

#endif /* STREAMS_LINK_TARGETS_H */
