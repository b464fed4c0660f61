/*
 * buffer.h
 *		Bytes that grow at their end.
 */
#ifndef BUFFER_H
#define BUFFER_H

#include "common.h"

/* All zeros is an empty buffer.  The bytes have no NUL behind them. */
typedef struct Buffer
{
	char *data;
	size_t length;
	size_t capacity;
} Buffer;

/* Bytes that belong to something else. */
typedef struct Slice
{
	const char *data;
	size_t length;
} Slice;

extern void buffer_resize(Buffer *buffer, size_t capacity);
extern void buffer_add_number(Buffer *buffer, int64_t number);
extern void buffer_printf(Buffer *buffer, const char *format, ...) attribute_printf(2, 3);
extern void buffer_free(Buffer *buffer);

static inline void
buffer_add(Buffer *buffer, const void *data, size_t length)
{
	if (length == 0)
		return;
	if (length > buffer->capacity - buffer->length)
		buffer_resize(buffer, Max(buffer->length + length, Max(2 * buffer->capacity, 256)));
	memcpy(buffer->data + buffer->length, data, length);
	buffer->length += length;
}

static inline void
buffer_add_text(Buffer *buffer, const char *text)
{
	buffer_add(buffer, text, strlen(text));
}

static inline Slice
buffer_slice(const Buffer *buffer)
{
	return (Slice){buffer->data, buffer->length};
}

static inline Slice
text_slice(const char *text)
{
	return (Slice){text, strlen(text)};
}

#endif /* BUFFER_H */
