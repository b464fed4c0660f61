/*
 * shared_channel.h
 *	  The channel that announces every stream: its name, and who may listen.
 */
#ifndef STREAMS_SHARED_CHANNEL_H
#define STREAMS_SHARED_CHANNEL_H

#include "base/utility_hook.h"

/* The setting as this process has it, by which only a notifier may go. */
extern char *streams_shared_channel;

extern Size shared_channel_shmem_size(void);
extern void shared_channel_shmem_attach(void *area, bool initialize);

extern void shared_channel_define_setting(void);
extern char *shared_channel_of_database(void);
extern void shared_channel_utility(Node *command, UtilityCall *call);

#endif /* STREAMS_SHARED_CHANNEL_H */
