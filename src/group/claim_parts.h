/*
 * claim_parts.h
 *	  Finding one stream's part of a claim by the stream's name.
 */
#ifndef STREAMS_CLAIM_PARTS_H
#define STREAMS_CLAIM_PARTS_H

#include "group/claims.h"

extern bool claim_parts_are_cached(const pg_uuid_t *id);
extern bool claim_parts_find(const Claim *claim, const char *stream, ClaimPart *part);
extern void claim_parts_forget(const pg_uuid_t *id);

#endif /* STREAMS_CLAIM_PARTS_H */
