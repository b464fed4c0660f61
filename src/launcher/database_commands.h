/*
 * database_commands.h
 *	  Keeps workers out of the way of commands on a whole database.
 */
#ifndef STREAMS_DATABASE_COMMANDS_H
#define STREAMS_DATABASE_COMMANDS_H

#include "base/utility_hook.h"

#include "access/xact.h"

extern void database_commands_utility(Node *command, UtilityCall *call);
extern void database_commands_at_end(XactEvent event);

#endif /* STREAMS_DATABASE_COMMANDS_H */
