/*
 * expiry.h
 *	  Finding and ending the claims whose lease has run out.
 */
#ifndef STREAMS_EXPIRY_H
#define STREAMS_EXPIRY_H

#include "utils/uuid.h"

#include "group/group_call.h"

typedef struct Expiry
{
	bool found; /* "claim" has expired */
	pg_uuid_t claim;
	TimestampTz deadline; /* that claim's, or else the next to come, or NEVER */
	bool held;			  /* an open transaction keeps a claim from expiring */
} Expiry;

extern Expiry expiry_find(GroupCall *call, bool tidy);
extern void expiry_enforce(GroupCall *call, const pg_uuid_t *id);

#endif /* STREAMS_EXPIRY_H */
