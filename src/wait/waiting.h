/*
 * waiting.h
 *	  The loop of a call that waits for streams.
 */
#ifndef STREAMS_WAITING_H
#define STREAMS_WAITING_H

#include "utils/snapshot.h"

#include "caller/caller.h"
#include "wait/waiters.h"

/* One attempt to read the streams that may have changed. */
typedef struct ReadAttempt
{
	Snapshot snapshot;
	const bool *changed; /* per stream; NULL for all */
	bool deliver;		 /* return rows and raise errors; else only tell whether there are any */
	bool may_renew;		 /* the attempt may go on with a newer snapshot */
	bool last;			 /* time is up */

	/* Private to waiting.c. */
	bool watching; /* the attempt may narrow what the watches want */
	bool retry;	   /* poll, since a checkpoint was locked */
} ReadAttempt;

/*
 * Makes an attempt, and returns true if it found rows or an error.  Otherwise
 * it must leave no relation locked.
 */
typedef bool (*AttemptFunction)(void *call, ReadAttempt *attempt);

/* What a call waits for, and how it reads. */
typedef struct WaitRequest
{
	const char *const *streams;
	int count;
	const char *consumer; /* whose checkpoints matter too, or NULL */
	int64 microseconds;
	AttemptFunction attempt;
	void *call; /* for that function */

	/* The key of one more watch, which concerns every stream, or 0; and what it wants throughout. */
	uint64 common_key;
	int64 common_wanted;
} WaitRequest;

/* Is the attempt to read the stream with this index? */
static inline bool
attempt_includes(const ReadAttempt *attempt, int stream)
{
	return attempt->changed == NULL || attempt->changed[stream];
}

extern void attempt_found_nothing(ReadAttempt *attempt, int stream, int64 held_at);
extern void attempt_found_locked(ReadAttempt *attempt, int stream);

extern void wait_in_function(const WaitRequest *request, FunctionCallInfo fcinfo);
extern void wait_in_procedure(const WaitRequest *request, WaitingCall *waiting_call);

#endif /* STREAMS_WAITING_H */
