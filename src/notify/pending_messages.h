/*
 * pending_messages.h
 *	  The messages of stream_notify, until their transaction ends.
 */
#ifndef STREAMS_PENDING_MESSAGES_H
#define STREAMS_PENDING_MESSAGES_H

extern void pending_messages_add(const char *channel, const char *payload);
extern bool pending_messages_exist(void);
extern void pending_messages_pre_commit(void);
extern void pending_messages_at_end(bool committed);
extern void pending_messages_at_subabort(SubTransactionId subxact);

#endif /* STREAMS_PENDING_MESSAGES_H */
