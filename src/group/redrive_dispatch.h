/*
 * redrive_dispatch.h
 *	  Choosing the redrive that a claim hands out.
 */
#ifndef STREAMS_REDRIVE_DISPATCH_H
#define STREAMS_REDRIVE_DISPATCH_H

#include "group/claims.h"

typedef enum RedriveOutcome
{
	REDRIVE_QUEUE_EMPTY,
	REDRIVE_YIELDED, /* the other streams have their turn */
	REDRIVE_NONE_FREE,
	REDRIVE_TAKEN
} RedriveOutcome;

extern RedriveOutcome redrive_dispatch_claim(GroupCall *call, const ClaimRequest *request, Claim *claim, bool may_yield);
extern bool redrive_dispatch_is_ready(GroupCall *call, TimestampTz *check_again, bool *held, bool *unsure);

#endif /* STREAMS_REDRIVE_DISPATCH_H */
