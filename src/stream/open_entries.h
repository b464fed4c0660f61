/*
 * open_entries.h
 *	  Finding the transactions that have open entries in a stream.
 */
#ifndef STREAMS_OPEN_ENTRIES_H
#define STREAMS_OPEN_ENTRIES_H

#include "stream/catalog.h"

/* A top-level transaction that has an open entry. */
typedef struct Blocker
{
	TransactionId xid;
	int64 seq; /* its lowest */
} Blocker;

extern List *open_entries_blockers(const Stream *stream, Snapshot snapshot);

#endif /* STREAMS_OPEN_ENTRIES_H */
