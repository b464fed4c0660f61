/*
 * claim_finish.h
 *	  The ways in which streams leave a claim.
 */
#ifndef STREAMS_CLAIM_FINISH_H
#define STREAMS_CLAIM_FINISH_H

#include "group/claims.h"
#include "group/failures.h"

/* What a worker asks, of a claim of work->group.  These raise ST006 if it is over. */
extern int64 claim_finish_ack_all(Work *work, const pg_uuid_t *id);
extern int64 claim_finish_ack_part(Work *work, const pg_uuid_t *id, const char *stream, int64 through_seq);
extern bool claim_finish_fail(Work *work, const pg_uuid_t *id, FailureReport *report);
extern int64 claim_finish_release(Work *work, const pg_uuid_t *id, TimestampTz ready_at);
extern void claim_finish_extend(Work *work, const pg_uuid_t *id, TimestampTz deadline);
NORETURN extern void claim_finish_raise_over(void);

/* What others do to it. */
extern void claim_finish_expire(Work *work, const Claim *claim, TimestampTz deadline);
extern void claim_finish_seek(Work *work, const Stream *stream, int64 seq);

#endif /* STREAMS_CLAIM_FINISH_H */
