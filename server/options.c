/*
 * options.c
 *		A command's options, declared as a table that also gives its --help.
 */
#include "options.h"

#include <assert.h>
#include <ctype.h>
#include <errno.h>
#include <getopt.h>
#include <math.h>
#include <stdarg.h>
#include <strings.h>

#define MAX_OPTIONS 48
#define HELP_COLUMN 32
#define DIGITS "0123456789"

/* getopt_long() returns this plus its index for an option that has no letter. */
#define FIRST_LONG_CODE 256

#define DAY_MS (24 * 3600 * 1000.0)
#define MAX_DURATION_MS (1000 * 365.25 * DAY_MS)
#define MAX_SIZE 0x1p50

typedef struct Unit
{
	const char *spellings; /* separated by spaces; NULL ends a table */
	double factor;
} Unit;

static const Unit time_units[] = {
	{"ms msec msecs millisecond milliseconds", 1},
	{"s sec secs second seconds", 1000},
	{"m min mins minute minutes", 60 * 1000},
	{"h hr hrs hour hours", 3600 * 1000},
	{"d day days", DAY_MS},
	{"w week weeks", 7 * DAY_MS},
	{"mon mons month months", 30 * DAY_MS},
	{"y yr yrs year years", 365.25 * DAY_MS},
	{NULL},
};

/* As in postgresql.conf, a kB is 1024 bytes. */
static const Unit size_units[] = {
	{"b byte bytes", 1},
	{"k kb kib", 0x1p10},
	{"m mb mib", 0x1p20},
	{"g gb gib", 0x1p30},
	{NULL},
};

static const char *command_name;

/* End the program over a mistake on the command line. */
void
usage_error(const char *format, ...)
{
	char message[1024];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(message, sizeof(message), format, arguments);
	va_end(arguments);
	fatal("%s; see \"pg_streams %s --help\"", message, command_name);
}

void
bad_option_value(const Option *option, const char *value, const char *expected)
{
	usage_error("--%s takes %s, not \"%s\"", option->name, expected, value);
}

void
set_flag(const Option *option, const char *value)
{
	*(bool *) option->target = true;
}

void
set_text(const Option *option, const char *value)
{
	*(const char **) option->target = value;
}

void
add_text(const Option *option, const char *value)
{
	TextList *list = option->target;

	list->items = xrealloc(list->items, (list->count + 1) * sizeof(*list->items));
	list->items[list->count++] = value;
}

/* The value of a string of digits, or -1. */
static int64_t
parse_count(const char *text)
{
	char *end;
	int64_t count;

	errno = 0;
	count = strtoll(text, &end, 10);
	return isdigit((unsigned char) text[0]) && *end == '\0' && errno == 0 ? count : -1;
}

void
set_count(const Option *option, const char *value)
{
	if ((*(int64_t *) option->target = parse_count(value)) < 0)
		bad_option_value(option, value, "a whole number");
}

void
set_positive(const Option *option, const char *value)
{
	if ((*(int64_t *) option->target = parse_count(value)) < 1)
		bad_option_value(option, value, "a whole number above 0");
}

/* The factor of the unit that is spelt so, or NaN. */
static double
unit_factor(const Unit *units, const char *word, size_t length)
{
	for (const Unit *unit = units; unit->spellings != NULL; unit++)
		for (const char *spelling = unit->spellings; *spelling != '\0'; spelling += strspn(spelling, " "))
		{
			size_t spelling_length = strcspn(spelling, " ");

			if (spelling_length == length && strncasecmp(spelling, word, length) == 0)
				return unit->factor;
			spelling += spelling_length;
		}
	return NAN;
}

/* Skip spaces, including the no-break space of text copied from a page. */
static const char *
skip_spaces(const char *text)
{
	while (isspace((unsigned char) *text) || strncmp(text, "\xc2\xa0", 2) == 0)
		text += *text == '\xc2' ? 2 : 1;
	return text;
}

/* The sum of numbers with units, as in "1 hour 30 min", or NaN. */
static double
parse_quantity(const char *text, const Unit *units)
{
	double sum = 0;

	for (text = skip_spaces(text); *text != '\0'; text = skip_spaces(text))
	{
		char *end;
		double number = strtod(text, &end);
		const char *word = skip_spaces(end);

		/* strtod() also takes signs, exponents and hexadecimal. */
		if (end == text || end != text + strspn(text, DIGITS "."))
			return NAN;
		for (text = word; isalpha((unsigned char) *text);)
			text++;
		sum += number * unit_factor(units, word, text - word);
	}
	return sum;
}

void
set_duration(const Option *option, const char *value)
{
	double ms = parse_quantity(value, time_units);

	if (!(ms >= 1 && ms <= MAX_DURATION_MS))
		bad_option_value(option, value, "a time with a unit, such as \"30 s\", from 1 ms to 1000 years");
	*(int64_t *) option->target = llround(ms);
}

void
set_size(const Option *option, const char *value)
{
	double bytes = parse_count(value) >= 0 ? (double) parse_count(value) : parse_quantity(value, size_units);

	if (!(bytes >= 1 && bytes <= MAX_SIZE))
		bad_option_value(option, value, "a size such as \"16 MB\"");
	*(int64_t *) option->target = llround(bytes);
}

static void
print_options(const char *heading, const Option *options)
{
	printf("\n%s:\n", heading);
	for (const Option *option = options; option->name != NULL; option++)
	{
		int column = option->letter ? printf("  -%c, ", option->letter) : printf("      ");

		column += printf("--%s%s%s", option->name, option->argument ? "=" : "", option->argument ? option->argument : "");
		if (column + 2 > HELP_COLUMN)
			printf("\n%*s", HELP_COLUMN, "");
		else
			printf("%*s", HELP_COLUMN - column, "");
		for (const char *help = option->help; *help != '\0'; help++)
			printf("%c%*s", *help, *help == '\n' ? HELP_COLUMN : 0, "");
		putchar('\n');
	}
}

static void attribute_noreturn
exit_with_help(const Usage *usage)
{
	printf("Usage: pg_streams %s %s\n\n%s\n", command_name, usage->synopsis, usage->description);
	if (usage->options != NULL)
		print_options("Options", usage->options);
	if (usage->connection_options != NULL)
		print_options("Connection options, which override the PG* variables", usage->connection_options);
	flush_output();
	exit(EXIT_SUCCESS);
}

/* A command's options in the forms that getopt_long() wants. */
typedef struct OptionIndex
{
	int count;
	const Option *options[MAX_OPTIONS];
	struct option long_options[MAX_OPTIONS + 1];
	char letters[2 * MAX_OPTIONS + 2];
} OptionIndex;

static void
index_options(OptionIndex *index, const Option *options)
{
	for (const Option *option = options; option != NULL && option->name != NULL; option++)
	{
		int code = option->letter ? option->letter : FIRST_LONG_CODE + index->count;

		assert(index->count < MAX_OPTIONS);
		index->options[index->count] = option;
		index->long_options[index->count++] = (struct option){option->name, option->argument != NULL, NULL, code};
		if (option->letter)
			sprintf(strchr(index->letters, '\0'), "%c%s", option->letter, option->argument ? ":" : "");
	}
}

static const Option *
find_option(const OptionIndex *index, int code)
{
	for (int i = 0; i < index->count; i++)
		if (index->long_options[i].val == code)
			return index->options[i];
	return NULL;
}

/*
 * Report what getopt_long() has refused.  "last" is the argument that it last
 * finished.  A value is left out of the message, since it may be a secret.
 */
static void attribute_noreturn
refuse_option(const OptionIndex *index, const char *last)
{
	const Option *option = find_option(index, optopt);

	if (option != NULL)
		usage_error("--%s %s", option->name, option->argument ? "needs a value" : "takes no value");
	if (optopt != 0)
		usage_error("there is no option -%c", optopt);
	usage_error("there is no option %.*s", (int) strcspn(last, "="), last);
}

/*
 * Store the options of the command that argv[0] names, and return its operands,
 * which end with NULL.  Exits after --help or a mistake.
 */
char **
parse_options(int argc, char **argv, const Usage *usage)
{
	static const Option help[] = {{"help"}, {NULL}};
	OptionIndex index = {.letters = ":"};
	int code;

	command_name = argv[0];
	index_options(&index, help);
	index_options(&index, usage->options);
	index_options(&index, usage->connection_options);

	while ((code = getopt_long(argc, argv, index.letters, index.long_options, NULL)) != -1)
	{
		const Option *option = find_option(&index, code);

		if (option == help || (option == NULL && optopt == '?'))
			exit_with_help(usage);
		if (option == NULL)
			refuse_option(&index, argv[optind - 1]);
		option->set(option, optarg);
	}
	if (argc - optind > usage->max_operands)
	{
		const char *extra = argv[optind + usage->max_operands];

		if (strstr(extra, "://") != NULL || strchr(extra, '=') != NULL)
			usage_error("too many arguments; a connection string goes after --dbname");
		usage_error("unexpected argument \"%s\"", extra);
	}
	return argv + optind;
}
