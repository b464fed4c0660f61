/*
 * database_commands.h
 *	  Keeps workers out of the way of commands on a whole database.
 */
#ifndef STREAMS_DATABASE_COMMANDS_H
#define STREAMS_DATABASE_COMMANDS_H

extern void database_commands_install_hook(void);

#endif /* STREAMS_DATABASE_COMMANDS_H */
