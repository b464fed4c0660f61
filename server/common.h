/*
 * common.h
 *		Messages, memory and clocks, for all of pg_streams.
 */
#ifndef COMMON_H
#define COMMON_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define lengthof(array) (sizeof(array) / sizeof((array)[0]))
#define Min(a, b) ((a) < (b) ? (a) : (b))
#define Max(a, b) ((a) > (b) ? (a) : (b))

#define attribute_printf(format_at, arguments_at) __attribute__((format(printf, format_at, arguments_at)))
#define attribute_noreturn __attribute__((noreturn))

/* The exit status of every error.  As with diff and grep, 1 is left for an answer: see "status". */
#define EXIT_ERROR 2

/*
 * Each writes one line to standard error, after the program's name.  Line
 * breaks in the message become spaces and other control characters are escaped,
 * so libpq's messages and users' text can be passed as they are.
 */
extern void log_message(const char *format, ...) attribute_printf(1, 2);
extern void fatal(const char *format, ...) attribute_printf(1, 2) attribute_noreturn;

extern void print_escaped(FILE *file, const char *text, size_t length);
extern void flush_output(void);

/* These end the program when memory runs out. */
extern void *checked(void *allocation) __attribute__((returns_nonnull));
extern void *xmalloc(size_t size);
extern void *xcalloc(size_t count, size_t size);
extern void *xrealloc(void *pointer, size_t size);
extern char *xstrdup(const char *text);
extern char *xasprintf(const char *format, ...) attribute_printf(1, 2);

extern int64_t unix_time_ms(void);
extern int64_t monotonic_ms(void);
extern int64_t monotonic_us(void);

#endif /* COMMON_H */
