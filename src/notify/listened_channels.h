/*
 * listened_channels.h
 *	  Which channels a session may be listening on.
 */
#ifndef STREAMS_LISTENED_CHANNELS_H
#define STREAMS_LISTENED_CHANNELS_H

#include "base/utility_hook.h"

extern Size listened_channels_shmem_size(void);
extern void listened_channels_shmem_attach(void *area, bool initialize);

extern void listened_channels_utility(Node *command, UtilityCall *call);
extern bool listened_channels_may_have(const char *channel);

#endif /* STREAMS_LISTENED_CHANNELS_H */
