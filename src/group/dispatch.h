/*
 * dispatch.h
 *	  Choosing the entries of a claim.
 */
#ifndef STREAMS_DISPATCH_H
#define STREAMS_DISPATCH_H

#include "group/claims.h"

/* Both read streams and entries with the call's snapshot. */
extern void dispatch_claim(GroupCall *call, const ClaimRequest *request);
extern bool dispatch_is_ready(GroupCall *call, TimestampTz *check_again, bool *held);

#endif /* STREAMS_DISPATCH_H */
