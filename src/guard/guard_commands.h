/*
 * guard_commands.h
 *	  Utility commands that would get around the guard triggers.
 */
#ifndef STREAMS_GUARD_COMMANDS_H
#define STREAMS_GUARD_COMMANDS_H

#include "base/utility_hook.h"

extern void guard_commands_utility(Node *statement, UtilityCall *call);

#endif /* STREAMS_GUARD_COMMANDS_H */
