/*
 * transaction.h
 *	  Where the storage side meets the notification side.
 *
 * A writing function begins with transaction_begin_write(), and then says what
 * it is about to do.  All of these may raise.  What they record takes effect
 * when the transaction ends, and that cannot fail.
 */
#ifndef STREAMS_TRANSACTION_H
#define STREAMS_TRANSACTION_H

#include "datatype/timestamp.h"

extern void transaction_install_callbacks(void);

extern void transaction_begin_write(const char *function);
extern void transaction_begin_attempt(const char *function);
extern void transaction_require_durability(void);
extern void transaction_join_queue(const char *function);

extern void transaction_schedule_retention(TimestampTz due);

#endif /* STREAMS_TRANSACTION_H */
