/*
 * message_pool.h
 *	  Shared memory for the messages of stream_notify.
 */
#ifndef STREAMS_MESSAGE_POOL_H
#define STREAMS_MESSAGE_POOL_H

#include "notify/message.h"
#include "shmem/chain.h"

extern Size message_pool_shmem_size(void);
extern void message_pool_shmem_attach(void *area, bool initialize);

extern bool message_pool_can_hold(Size bytes);
extern bool message_pool_store(const List *messages, Size bytes, Chain *chunks);
extern List *message_pool_load(const Chain *chunks);

/* The caller of these holds the registry lock exclusively. */
extern void message_pool_move(Chain *to, Chain *from);
extern void message_pool_release(Chain *chunks);

#endif /* STREAMS_MESSAGE_POOL_H */
