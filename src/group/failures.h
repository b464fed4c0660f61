/*
 * failures.h
 *	  Rows of stream_group_failures: entries that have failed, until their
 *	  group is past them.
 */
#ifndef STREAMS_FAILURES_H
#define STREAMS_FAILURES_H

#include "group/dead_letters.h"
#include "group/group_call.h"

/* How soon a dead letter that could not be written is tried again. */
#define LETTER_RETRY USECS_PER_SEC

typedef struct Failure
{
	int64 stream_id;
	int64 seq;
	int64 attempts;
	TimestampTz due_at; /* of the next attempt, at the entry or at its dead letter; NEVER if parked */
	bool given_up;
	bool buried; /* its dead letter is written */
	ItemPointerData tid;
} Failure;

/* What went wrong with one entry. */
typedef struct FailureReport
{
	const char *stream;
	int64 stream_id;
	int64 seq;
	const char *error; /* or NULL */
	TimestampTz at;
	int64 retry_in; /* microseconds, or USUAL_BACK_OFF */
	bool give_up;
} FailureReport;

#define USUAL_BACK_OFF (-1)

extern bool failures_next(GroupCall *call, int64 stream_id, int64 after, Failure *failure);
extern const char *failures_error(GroupCall *call, const Failure *failure);
extern int64 failures_buried(GroupCall *call, int64 stream_id, int64 after, int64 through);
extern void failures_judge(const StreamGroup *group, const FailureReport *report, Failure *failure);
extern const char *failures_with_obstacle(const char *error, const char *obstacle);
extern const char *failures_own_error(const char *error);

/* The caller of the following has written the stream's position. */
extern void failures_clear(GroupCall *call, int64 stream_id, int64 through);
extern void failures_clear_attempts(GroupCall *call, int64 stream_id);
extern void failures_erase(GroupCall *call, int64 stream_id, int64 seq);
extern bool failures_count(GroupCall *call, const FailureReport *report);
extern LetterResult failures_retry_letter(GroupCall *call, Failure *failure, const char *stream);

#endif /* STREAMS_FAILURES_H */
