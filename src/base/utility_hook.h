/*
 * utility_hook.h
 *	  The library's one ProcessUtility hook.
 */
#ifndef STREAMS_UTILITY_HOOK_H
#define STREAMS_UTILITY_HOOK_H

#include "nodes/parsenodes.h"

typedef struct UtilityCall UtilityCall;

/*
 * A handler sees every utility command.  It must raise an error or call
 * utility_continue() once.  It must not inspect "command" after that call,
 * because some commands, such as ROLLBACK, free their statement.
 */
typedef void (*UtilityHandler)(Node *command, UtilityCall *call);

extern void utility_add_handler(UtilityHandler handler);
extern Node *utility_copy_command(UtilityCall *call);
extern void utility_continue(UtilityCall *call);

#endif /* STREAMS_UTILITY_HOOK_H */
