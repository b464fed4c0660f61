/*
 * message.h
 *	  Lists of notifications, and the channels on which a stream is announced.
 */
#ifndef STREAMS_MESSAGE_H
#define STREAMS_MESSAGE_H

#include "nodes/pg_list.h"

/* One less than NOTIFY_PAYLOAD_MAX_LENGTH, which is private to async.c. */
#define MAX_NOTIFY_PAYLOAD (BLCKSZ - NAMEDATALEN - 128 - 1)

typedef struct Message
{
	SubTransactionId subxact; /* the caller of stream_notify, until commit */
	int size;
	char bytes[FLEXIBLE_ARRAY_MEMBER]; /* channel and payload, each terminated */
} Message;

extern Message *message_make(const char *channel, const char *payload);
extern const char *message_payload(const Message *message);
extern void message_send(const Message *message);
extern List *messages_announce(List *messages, const List *streams, const char *shared_channel);
extern List *messages_fold(List *messages, int from);

#endif /* STREAMS_MESSAGE_H */
