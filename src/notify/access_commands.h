/*
 * access_commands.h
 *	  Applies stream grants to Postgres's own commands.
 */
#ifndef STREAMS_ACCESS_COMMANDS_H
#define STREAMS_ACCESS_COMMANDS_H

extern void access_commands_install_hook(void);

#endif /* STREAMS_ACCESS_COMMANDS_H */
