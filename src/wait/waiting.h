/*
 * waiting.h
 *	  The loop of a call that waits for streams.
 */
#ifndef STREAMS_WAITING_H
#define STREAMS_WAITING_H

#include "utils/snapshot.h"

#include "caller/caller.h"
#include "wait/waiters.h"

/* One look at the streams that may have changed. */
typedef struct Look
{
	Snapshot snapshot;
	const bool *changed; /* per stream; NULL for all */
	bool deliver;		 /* return rows and raise errors; else only tell whether there are any */
	bool may_renew;		 /* it may go on with a newer snapshot */
	bool last;			 /* time is up */

	/* Private. */
	bool watching;
	bool retry;
} Look;

/* Returns true if there is something, and must hold no relation lock otherwise. */
typedef bool (*LookFunction)(void *call, Look *look);

typedef struct Waiting
{
	const char *const *streams;
	int count;
	const char *consumer; /* whose checkpoints matter too, or NULL */
	int64 microseconds;
	LookFunction look;
	void *call;
} Waiting;

static inline bool
look_includes(const Look *look, int stream)
{
	return look->changed == NULL || look->changed[stream];
}

extern void look_found_nothing(Look *look, int stream, int64 held_at);
extern void look_found_taken(Look *look, int stream);

extern void wait_in_function(const Waiting *waiting, FunctionCallInfo fcinfo);
extern void wait_in_procedure(const Waiting *waiting, Detachment *detachment);

#endif /* STREAMS_WAITING_H */
