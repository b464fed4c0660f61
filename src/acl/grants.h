/*
 * grants.h
 *	  Changing the grants.
 */
#ifndef STREAMS_GRANTS_H
#define STREAMS_GRANTS_H

#include "base/utility_hook.h"

extern void grants_utility(Node *command, UtilityCall *call);

#endif /* STREAMS_GRANTS_H */
