/*
 * caller.h
 *	  What a call that waits must know of its transaction and its client.
 */
#ifndef STREAMS_CALLER_H
#define STREAMS_CALLER_H

#include "fmgr.h"

/* A procedure's hold on its transaction. */
typedef struct Detachment
{
	const char *procedure;
	bool atomic; /* it was called inside a transaction block or a function */
	bool alone;	 /* no other statement has run in its transaction, or will */
	bool warned;
} Detachment;

/* A wait wakes this often to see whether its client and its grants are still there. */
#define CHECK_CALLER_MS 500

extern void caller_require_connection(void);
extern void caller_require_read_committed(void);

extern Detachment caller_prepare_to_detach(FunctionCallInfo fcinfo, const char *procedure, bool will_wait);
extern void caller_detach(Detachment *detachment);

#endif /* STREAMS_CALLER_H */
