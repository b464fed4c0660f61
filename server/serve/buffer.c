/*
 * buffer.c
 *		Bytes that grow at their end.
 */
#include "serve/buffer.h"

#include <stdarg.h>

/* The capacity must not be below the length. */
void
buffer_resize(Buffer *buffer, size_t capacity)
{
	buffer->data = xrealloc(buffer->data, capacity);
	buffer->capacity = capacity;
}

/* Add a number that is not negative, in decimal.  printf() would be a tenth of a small request's work. */
void
buffer_add_number(Buffer *buffer, int64_t number)
{
	char digits[20];
	size_t start = sizeof(digits);

	do
		digits[--start] = (char) ('0' + number % 10);
	while ((number /= 10) > 0);
	buffer_add(buffer, digits + start, sizeof(digits) - start);
}

void
buffer_printf(Buffer *buffer, const char *format, ...)
{
	va_list arguments;
	char *text;
	int length;

	va_start(arguments, format);
	length = vasprintf(&text, format, arguments);
	va_end(arguments);
	buffer_add(buffer, checked(length < 0 ? NULL : text), length);
	free(text);
}

void
buffer_free(Buffer *buffer)
{
	free(buffer->data);
	*buffer = (Buffer){0};
}
