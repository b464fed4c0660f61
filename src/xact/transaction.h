/*
 * transaction.h
 *	  What a writing function needs of its transaction, and what its end does.
 */
#ifndef STREAMS_TRANSACTION_H
#define STREAMS_TRANSACTION_H

#include "access/xact.h"

#include "base/compat.h"

/*
 * What one module does when a transaction ends.  Any member may be NULL.
 * streams.c lists these in the order of the calls, and README.md in this
 * folder says what each kind may do.
 */
typedef struct TransactionCallbacks
{
	/* These two may write, wait and raise an error. */
	void (*pre_commit)(void);
	void (*pre_prepare)(void);

	/* These two cannot fail.  The event is COMMIT, PREPARE or ABORT. */
	void (*at_end)(XactEvent event);
	void (*at_subabort)(SubTransactionId subxact);
} TransactionCallbacks;

extern void transaction_install_callbacks(const TransactionCallbacks *list, int count);
extern void transaction_pre_commit(void);
NORETURN extern void transaction_refuse_prepare(void);

extern void transaction_begin_write(const char *function);
extern void transaction_begin_attempt(const char *function);
extern void transaction_require_durability(void);
extern void transaction_join_queue(const char *function);
extern void transaction_schedule_retention(TimestampTz due);

#endif /* STREAMS_TRANSACTION_H */
