/*
 * mint.c
 *		"pg_streams token": print a token for the HTTP server.
 */
#include <unistr.h>

#include "commands.h"
#include "token.h"

static TextList patterns[ACCESS_KINDS];
static int64_t lifetime_ms = 3600 * 1000;
static const char *secret_file;

static void
add_pattern(const Option *option, const char *value)
{
	if (value[0] == '\0' || u8_check((const uint8_t *) value, strlen(value)) != NULL)
		bad_option_value(option, value, "a name in UTF-8, or a prefix followed by *");
	if (strcspn(value, "*") + 1 < strlen(value))
		log_message("warning: only a final * is a wildcard; any other in \"%s\" stands for itself", value);
	add_text(option, value);
}

static const Option options[] = {
	{"read", 0, "PATTERN", add_pattern, &patterns[ACCESS_READ], "allow reading"},
	{"append", 0, "PATTERN", add_pattern, &patterns[ACCESS_APPEND], "allow creating, appending and closing"},
	{"manage", 0, "PATTERN", add_pattern, &patterns[ACCESS_MANAGE], "allow deleting"},
	{"expires", 0, "TIME", set_duration, &lifetime_ms, "how long the token is valid (default: 1 hour)"},
	SECRET_FILE_OPTION(&secret_file),
	{NULL},
};

static const Usage usage = {
	.synopsis = "[OPTION]...",
	.description = "Prints a token for \"pg_streams serve\".  It needs the secret, and no database.\n"
				   "A PATTERN is one stream's name, or a prefix followed by *.  Repeat an option\n"
				   "for several.  None of the three implies another.\n\n"
				   "  pg_streams token --read 'chat/*' --append chat/42 --expires '15 min'",
	.options = options,
};

int
token_command(int argc, char **argv)
{
	Secrets *secrets;
	char *token;

	parse_options(argc, argv, &usage);
	if (patterns[ACCESS_READ].count + patterns[ACCESS_APPEND].count + patterns[ACCESS_MANAGE].count == 0)
		usage_error("the token would allow nothing: give --read, --append or --manage");
	secrets = secrets_load(secret_file);
	if (secrets == NULL)
		usage_error("there is no secret: set " SECRET_VARIABLE ", or give --secret-file");

	/* Some JWT libraries take only whole seconds.  Rounding up gives at least the time asked for. */
	token = token_mint(secrets, patterns, (unix_time_ms() + lifetime_ms + 999) / 1000);
	puts(token);
	free(token);
	secrets_free(secrets);
	return EXIT_SUCCESS;
}
