/*
 * pending_messages.h
 *	  The messages of stream_notify, until their transaction ends.
 */
#ifndef STREAMS_PENDING_MESSAGES_H
#define STREAMS_PENDING_MESSAGES_H

#include "access/xact.h"

extern void pending_messages_announce(const List *streams);

extern void pending_messages_pre_prepare(void);
extern void pending_messages_pre_commit(void);
extern void pending_messages_at_end(XactEvent event);
extern void pending_messages_at_subabort(SubTransactionId subxact);

#endif /* STREAMS_PENDING_MESSAGES_H */
