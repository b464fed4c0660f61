/*
 * repack.h
 *	  Refuses REPACK (CONCURRENTLY) of the extension's tables.
 */
#ifndef STREAMS_REPACK_H
#define STREAMS_REPACK_H

#include "base/utility_hook.h"

extern void repack_utility(Node *command, UtilityCall *call);

#endif /* STREAMS_REPACK_H */
