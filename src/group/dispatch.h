/*
 * dispatch.h
 *	  Choosing the entries of a claim.
 */
#ifndef STREAMS_DISPATCH_H
#define STREAMS_DISPATCH_H

#include "group/claims.h"
#include "stream/entries.h"

/* Takes the scan's current entry.  Returns false if the result has no room for another. */
typedef bool (*EntryReceiver)(void *arg, Datum stream, const EntryScan *scan, int64 attempt, bool suspect);

typedef struct Order
{
	pg_uuid_t claim;
	int64 max_entries;
	int64 max_streams;
	int64 lease; /* microseconds */
	EntryReceiver receive;
	void *arg;
} Order;

/* Both go by the snapshot of the work. */
extern void dispatch_claim(Work *work, const Order *order);
extern bool dispatch_is_ready(Work *work, TimestampTz *look_again, bool *held);

#endif /* STREAMS_DISPATCH_H */
