/*
 * commands.h
 *		The commands of pg_streams.
 *
 * Each gets the arguments from its own name on, and returns the exit status.
 */
#ifndef COMMANDS_H
#define COMMANDS_H

extern int append_command(int argc, char **argv);
extern int status_command(int argc, char **argv);
extern int serve_command(int argc, char **argv);
extern int tail_command(int argc, char **argv);
extern int token_command(int argc, char **argv);

#endif /* COMMANDS_H */
