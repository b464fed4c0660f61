/*
 * expiry.h
 *	  Finding and ending the claims whose lease has run out.
 */
#ifndef STREAMS_EXPIRY_H
#define STREAMS_EXPIRY_H

#include "utils/uuid.h"

#include "group/work.h"

typedef struct Expiry
{
	bool found;
	pg_uuid_t claim;
	TimestampTz deadline; /* its own, or else the next to come, or NEVER */
	bool held;			  /* an open transaction keeps a claim from expiring */
} Expiry;

extern Expiry expiry_find(Work *work, bool tidy);
extern void expiry_enforce(Work *work, const pg_uuid_t *id);

#endif /* STREAMS_EXPIRY_H */
