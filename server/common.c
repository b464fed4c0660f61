/*
 * common.c
 *		Messages, memory and clocks, for all of pg_streams.
 */
#include "common.h"

#include <ctype.h>
#include <stdarg.h>
#include <time.h>
#include <unictype.h>
#include <unistr.h>

/* Replace each line break, with the blanks after it, by one space, and drop a final one. */
static void
join_lines(char *text)
{
	char *to = text;

	for (const char *from = text; *from != '\0';)
	{
		if (*from != '\n')
		{
			*to++ = *from++;
			continue;
		}
		while (isspace((unsigned char) *from))
			from++;
		if (*from != '\0')
			*to++ = ' ';
	}
	*to = '\0';
}

/* Allocates nothing, since it also reports that memory has run out. */
static void attribute_printf(1, 0)
	write_message(const char *format, va_list arguments)
{
	char message[2048];

	vsnprintf(message, sizeof(message), format, arguments);
	join_lines(message);
	fputs("pg_streams: ", stderr);
	print_escaped(stderr, message, strlen(message));
	fputc('\n', stderr);
}

void
log_message(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	write_message(format, arguments);
	va_end(arguments);
}

/* Runs no exit handlers: another thread may be using a library, and a leak checker would report all in use. */
void
fatal(const char *format, ...)
{
	va_list arguments;

	fflush(stdout);
	va_start(arguments, format);
	write_message(format, arguments);
	va_end(arguments);
	_Exit(EXIT_ERROR);
}

/*
 * Print UTF-8 so that it stays on one line and cannot steer a terminal.  Control
 * characters other than a tab, and the marks that reverse the direction of text,
 * are written as in a JSON string, so JSON stays valid.  A byte that is not UTF-8
 * is written as \xff.
 */
void
print_escaped(FILE *file, const char *text, size_t length)
{
	for (size_t at = 0; at < length;)
	{
		ucs4_t character;
		int size = u8_mbtoucr(&character, (const uint8_t *) text + at, length - at);

		if (size < 0)
			fprintf(file, "\\x%02x", (unsigned char) text[at]);
		else if (character == '\n' || character == '\r')
			fputs(character == '\n' ? "\\n" : "\\r", file);
		else if (character != '\t' && (uc_is_cntrl(character) || uc_is_property_bidi_control(character)))
			fprintf(file, "\\u%04x", (unsigned) character);
		else
			fwrite(text + at, 1, size, file);
		at += Max(size, 1);
	}
}

/* Flush standard output, and fail if any of it was lost, as on a full disk. */
void
flush_output(void)
{
	if (fflush(stdout) != 0 || ferror(stdout))
		fatal("could not write to standard output: %m");
}

/* Return what an allocating function returned, unless that is NULL. */
void *
checked(void *allocation)
{
	if (allocation == NULL)
		fatal("out of memory");
	return allocation;
}

void *
xmalloc(size_t size)
{
	return checked(malloc(Max(size, 1)));
}

void *
xcalloc(size_t count, size_t size)
{
	return checked(calloc(Max(count, 1), Max(size, 1)));
}

void *
xrealloc(void *pointer, size_t size)
{
	return checked(realloc(pointer, Max(size, 1)));
}

char *
xstrdup(const char *text)
{
	return checked(strdup(text));
}

char *
xasprintf(const char *format, ...)
{
	va_list arguments;
	char *text;
	int length;

	va_start(arguments, format);
	length = vasprintf(&text, format, arguments);
	va_end(arguments);
	return checked(length < 0 ? NULL : text);
}

static int64_t
clock_us(clockid_t clock)
{
	struct timespec now;

	clock_gettime(clock, &now);
	return (int64_t) now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

int64_t
unix_time_ms(void)
{
	return clock_us(CLOCK_REALTIME) / 1000;
}

int64_t
monotonic_ms(void)
{
	return clock_us(CLOCK_MONOTONIC) / 1000;
}

int64_t
monotonic_us(void)
{
	return clock_us(CLOCK_MONOTONIC);
}
