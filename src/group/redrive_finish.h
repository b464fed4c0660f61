/*
 * redrive_finish.h
 *	  The ways in which a redrive leaves its claim.
 */
#ifndef STREAMS_REDRIVE_FINISH_H
#define STREAMS_REDRIVE_FINISH_H

#include "group/claims.h"
#include "group/failures.h"
#include "group/position.h"

/*
 * The caller of each has ended the claim or written the position, and holds no
 * claim's lock.  Each takes the stream out of the claim.
 */
extern bool redrive_finish_ack(GroupCall *call, int64 id, Position *position);
extern bool redrive_finish_fail(GroupCall *call, int64 id, Position *position, const FailureReport *report, bool *last);
extern bool redrive_finish_release(GroupCall *call, int64 id, Position *position, TimestampTz ready_at);
extern bool redrive_finish_expire(GroupCall *call, int64 id, Position *position, const FailureReport *report);

#endif /* STREAMS_REDRIVE_FINISH_H */
