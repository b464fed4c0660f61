/*
 * main.c
 *		pg_streams: streams over HTTP, and from a shell.  Picks the command.
 */
#include "commands.h"
#include "common.h"

static const struct
{
	const char *name;
	int (*run)(int argc, char **argv);
	const char *summary;
} commands[] = {
	{"serve", serve_command, "serve streams over HTTP"},
	{"tail", tail_command, "print the last entries of a stream, or follow it"},
	{"append", append_command, "append the lines of standard input to a stream"},
	{"status", status_command, "show groups, lag, blockers and disk"},
	{"token", token_command, "mint a token for the HTTP server"},
};

static int
print_help(void)
{
	puts("Usage: pg_streams COMMAND [OPTION]...\n\n"
		 "Reads, writes and serves the streams of a PostgreSQL database.\n\n"
		 "Commands:");
	for (size_t i = 0; i < lengthof(commands); i++)
		printf("  %-8s %s\n", commands[i].name, commands[i].summary);
	puts("\n\"pg_streams COMMAND --help\" describes a command, and \"pg_streams --version\"\n"
		 "prints the version.");
	return EXIT_SUCCESS;
}

static bool
is_one_of(const char *argument, const char *one, const char *other)
{
	return strcmp(argument, one) == 0 || strcmp(argument, other) == 0;
}

static int
run(int argc, char **argv)
{
	if (argc == 0)
		fatal("a command is missing; see \"pg_streams --help\"");
	if (argc == 2 && strcmp(argv[0], "help") == 0)
	{
		argv[0] = argv[1];
		argv[1] = "--help";
	}
	if (is_one_of(argv[0], "--help", "-?") || is_one_of(argv[0], "help", "-h"))
		return print_help();
	if (is_one_of(argv[0], "--version", "-V"))
	{
		puts("pg_streams " STREAMS_VERSION);
		return EXIT_SUCCESS;
	}
	for (size_t i = 0; i < lengthof(commands); i++)
		if (strcmp(argv[0], commands[i].name) == 0)
			return commands[i].run(argc, argv);

	/* The option is not repeated, since it may be a URL with a password. */
	if (argv[0][0] == '-')
		fatal("options go after the command; see \"pg_streams --help\"");
	fatal("there is no command \"%s\"; see \"pg_streams --help\"", argv[0]);
}

int
main(int argc, char **argv)
{
	int status;

	/* A message is then one write, which no other process's output can split. */
	setvbuf(stderr, NULL, _IOLBF, 0);
	status = run(argc - 1, argv + 1);
	flush_output();
	return status;
}
