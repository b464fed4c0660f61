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
typedef struct Detachment
{
	const char *procedure;
	bool atomic;	/* called inside a transaction block or a function */
	bool alone;		/* no other statement has run in its transaction, or will */
	bool committed; /* that transaction is over, and the current one is ours */
	bool warned;
} Detachment;

/*
 * A wait wakes this often to see whether its client and its grants are still
 * there.  Less would end it sooner, and cost idle waiters more.
 */
#define CHECK_CALLER_MS 500

extern void caller_require_connection(void);
extern void caller_require_read_committed(void);

extern Detachment caller_prepare_to_detach(FunctionCallInfo fcinfo, const char *procedure, bool will_wait);
extern void caller_detach(Detachment *detachment);

#endif /* STREAMS_CALLER_H */
