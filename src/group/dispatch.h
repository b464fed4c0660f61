/*
 * dispatch.h
 *	  Choosing the entries of a claim.
 */
#ifndef STREAMS_DISPATCH_H
#define STREAMS_DISPATCH_H

#include "group/claims.h"
#include "stream/entries.h"

/* Takes the scan's current entry.  Returns false if the result has no room for another. */
typedef bool (*EntryReceiver)(void *arg, Datum stream, const EntryScan *entry_scan, int64 attempt, bool suspect);

/* What stream_claim asks for. */
typedef struct ClaimRequest
{
	pg_uuid_t claim;
	int64 max_entries;
	int64 max_streams;
	int64 lease; /* microseconds */
	EntryReceiver receive;
	void *arg;
} ClaimRequest;

/* Both read streams and entries with the call's snapshot. */
extern void dispatch_claim(GroupCall *call, const ClaimRequest *request);
extern bool dispatch_is_ready(GroupCall *call, TimestampTz *check_again, bool *held);

#endif /* STREAMS_DISPATCH_H */
