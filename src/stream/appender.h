/*
 * appender.h
 *	  The rules of appending, for every way to do it.
 */
#ifndef STREAMS_APPENDER_H
#define STREAMS_APPENDER_H

#include "stream/tail.h"

/* What one call of stream_append, stream_append_batch or stream_close asks. */
typedef struct AppendRequest
{
	NewEntries entries; /* payloads are neither compressed nor out of line */
	int64 expected_seq; /* or NO_SEQ */
	int64 required_id;	/* or ANY_STREAM_ID */
	bool if_open;		/* for a close: accept an earlier one with any status */

	/*
	 * If not NULL, this is called under the append lock.  When it returns true,
	 * the append is refused with ERRCODE_QUERY_CANCELED.
	 */
	bool (*is_withdrawn)(void);

	/* These are set if the append is accepted. */
	int64 seq;
	int64 stream_id;
} AppendRequest;

/* Why an append was not accepted. */
typedef struct Refusal
{
	int sqlstate;			/* ERRCODE_LOCK_NOT_AVAILABLE if it would have to wait */
	int64 seq;				/* the stream's last, or that of the key */
	const char *end_status; /* of a closed stream */
	TransactionId blocker;	/* what to wait for; invalid if the append lock's holder is stuck */
} Refusal;

/* Whether to wait for another transaction, or for a stuck append lock. */
typedef enum AppendWaitPolicy
{
	APPEND_WAIT,
	APPEND_NO_WAIT
} AppendWaitPolicy;

extern int appender_run(Tail *tail, const char *stream, AppendRequest *appends, int count, AppendWaitPolicy wait_policy,
						Refusal *refusal);
extern bool appender_check_only(const char *stream, AppendRequest *append, Refusal *refusal);
NORETURN extern void appender_raise(const char *stream, const AppendRequest *append, const Refusal *refusal);

#endif /* STREAMS_APPENDER_H */
