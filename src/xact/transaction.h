/*
 * transaction.h
 *	  What a writing function needs of its transaction, and what its end does.
 */
#ifndef STREAMS_TRANSACTION_H
#define STREAMS_TRANSACTION_H

#include "access/xact.h"

#include "base/compat.h"

/* Room in each list below, including the NULL that ends it. */
#define MAX_CALLBACKS 16

/*
 * All that runs when a transaction ends.  Each list is in the order of the
 * calls, and ends at the first NULL.  streams.c fills the lists, and README.md
 * in this folder says what their members may do.
 */
typedef struct TransactionCallbacks
{
	/* These may write, wait and raise an error. */
	void (*pre_commit[MAX_CALLBACKS])(void);
	void (*pre_prepare[MAX_CALLBACKS])(void);

	/* These must not fail.  The event is COMMIT, PREPARE or ABORT. */
	void (*at_end[MAX_CALLBACKS])(XactEvent event);
	void (*at_subabort[MAX_CALLBACKS])(SubTransactionId subxact);
} TransactionCallbacks;

extern void transaction_install_callbacks(const TransactionCallbacks *callbacks);
extern void transaction_pre_commit(void);
NORETURN extern void transaction_refuse_prepare(void);

extern void transaction_begin_write(const char *function);
extern void transaction_begin_attempt(const char *function);
extern void transaction_require_durability(void);
extern void transaction_join_queue(const char *function);
extern void transaction_schedule_retention(TimestampTz due);

#endif /* STREAMS_TRANSACTION_H */
