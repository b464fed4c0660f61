/*
 * caller.h
 *	  What a call that waits must know of its transaction and its client.
 */
#ifndef STREAMS_CALLER_H
#define STREAMS_CALLER_H

#include "fmgr.h"

/*
 * What a waiting procedure knows about the transaction that it was called in.
 */
typedef struct WaitingCall
{
	const char *procedure;
	bool atomic;	/* called inside a transaction block or a function */
	bool alone;		/* no other statement has run in its transaction, or will */
	bool committed; /* that transaction is over, and the current one is ours */
	bool warned;
} WaitingCall;

/*
 * A wait wakes this often to see whether its client and its grants are still
 * there.  Less would end it sooner, and cost idle waiters more.
 */
#define CHECK_CALLER_MS 500

extern void caller_require_connection(void);
extern void caller_require_read_committed(void);

extern WaitingCall caller_begin_wait(FunctionCallInfo fcinfo, const char *procedure, bool will_wait);
extern void caller_before_sleep(WaitingCall *call);

#endif /* STREAMS_CALLER_H */
