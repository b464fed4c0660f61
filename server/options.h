/*
 * options.h
 *		A command's options, declared as a table that also gives its --help.
 */
#ifndef OPTIONS_H
#define OPTIONS_H

#include "common.h"

typedef struct Option Option;

/* Checks a value and stores it in option->target, or calls bad_option_value(). */
typedef void OptionSetter(const Option *option, const char *value);

struct Option
{
	const char *name;	  /* without the dashes; NULL ends a table */
	char letter;		  /* the short form, or 0 */
	const char *argument; /* what --help calls the value; NULL if there is none */
	OptionSetter *set;
	void *target;
	const char *help; /* with the default; may have line breaks */
};

typedef struct Usage
{
	const char *synopsis;	 /* what follows the command's name */
	const char *description; /* whole sentences, broken into lines */
	const Option *options;
	const Option *connection_options; /* from database.h, or NULL */
	int max_operands;
} Usage;

typedef struct TextList
{
	const char **items;
	size_t count;
} TextList;

/* The setters, by the type of their target. */
extern OptionSetter set_flag;	  /* bool */
extern OptionSetter set_text;	  /* const char * */
extern OptionSetter add_text;	  /* TextList, for an option that may be repeated */
extern OptionSetter set_count;	  /* int64_t, 0 or more */
extern OptionSetter set_positive; /* int64_t, 1 or more */
extern OptionSetter set_duration; /* int64_t, in milliseconds, 1 or more: "30 s", "1h30m" */
extern OptionSetter set_size;	  /* int64_t, in bytes, 1 or more: "512", "16 MB" */

extern char **parse_options(int argc, char **argv, const Usage *usage);
extern void usage_error(const char *format, ...) attribute_printf(1, 2) attribute_noreturn;
extern void bad_option_value(const Option *option, const char *value, const char *expected) attribute_noreturn;

#endif /* OPTIONS_H */
