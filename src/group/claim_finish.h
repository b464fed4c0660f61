/*
 * claim_finish.h
 *	  The ways in which streams leave a claim: acknowledgement, failure,
 *	  release, expiry and seek.
 */
#ifndef STREAMS_CLAIM_FINISH_H
#define STREAMS_CLAIM_FINISH_H

#include "group/claims.h"
#include "group/failures.h"
#include "group/position.h"

/*
 * A worker's calls on a claim of the call's group.  They raise ST006 if the
 * claim is over.
 */
extern int64 claim_finish_ack_all(GroupCall *call, const pg_uuid_t *id);
extern int64 claim_finish_ack_part(GroupCall *call, const pg_uuid_t *id, const char *stream, int64 through_seq);
extern bool claim_finish_fail(GroupCall *call, const pg_uuid_t *id, FailureReport *report);
extern int64 claim_finish_release(GroupCall *call, const pg_uuid_t *id, TimestampTz ready_at);
extern void claim_finish_extend(GroupCall *call, const pg_uuid_t *id, TimestampTz deadline);
NORETURN extern void claim_finish_raise_over(void);

/* These take streams out of a claim against its worker's will. */
extern void claim_finish_expire(GroupCall *call, const Claim *claim, TimestampTz deadline);
extern void claim_finish_seek(GroupCall *call, const Stream *stream, int64 seq);

extern void claim_finish_lock_position(GroupCall *call, int64 stream_id, Position *position);

#endif /* STREAMS_CLAIM_FINISH_H */
