/*
 * json.h
 *		Checking JSON, finding the elements of an array, and writing strings.
 */
#ifndef SERVE_JSON_H
#define SERVE_JSON_H

#include "serve/buffer.h"

/* The limits of a body.  The depth is that of one message. */
#define MAX_JSON_DEPTH 2048
#define MAX_JSON_ELEMENTS 100000

typedef enum JsonResult
{
	JSON_VALID,
	JSON_INVALID,
	JSON_TOO_LARGE
} JsonResult;

/* The messages of a body, which point into it.  The caller frees "items", whatever the result. */
typedef struct Messages
{
	Slice *items;
	size_t count;
	char problem[256]; /* unless the body is valid */
} Messages;

extern JsonResult split_json(Slice body, Messages *messages);
extern bool is_json(Slice text);
extern void add_json_string(Buffer *buffer, Slice text);
extern void add_base64(Buffer *buffer, Slice bytes);

#endif /* SERVE_JSON_H */
