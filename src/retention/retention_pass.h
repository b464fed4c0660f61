/*
 * retention_pass.h
 *	  Enforcing one stream's settings, and sweeping a deleted stream.
 */
#ifndef STREAMS_RETENTION_PASS_H
#define STREAMS_RETENTION_PASS_H

#include "datatype/timestamp.h"

#include "stream/rechecks.h"

typedef enum PassResult
{
	PASS_SKIPPED, /* someone has the stream's catalog row locked */
	PASS_DONE,
	PASS_UNFINISHED /* there is more to do at once */
} PassResult;

extern PassResult retention_pass(Recheck request, int64 *budget, TimestampTz *changed_at);
extern void retention_postpone(Recheck request, TimestampTz time);

#endif /* STREAMS_RETENTION_PASS_H */
