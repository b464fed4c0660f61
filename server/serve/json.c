/*
 * json.c
 *		Checking JSON, finding the elements of an array, and writing strings.
 *
 * yajl says whether a value is valid and where it ends.  It gets no callback for
 * a string or a number, so it converts nothing and builds nothing, and any body
 * is checked in a few kilobytes.  jansson's tree of a value can take eighty times
 * the room of its text.  What is stored and sent is always the original text, so
 * no number loses a digit.
 */
#include "serve/json.h"

#include <cjose/base64.h>
#include <jansson.h>
#include <unistr.h>
#include <yajl/yajl_parse.h>

#define BYTE_ORDER_MARK "\xef\xbb\xbf"

/* A text that is being checked. */
typedef struct Scan
{
	Slice text;
	size_t at;
	int depth;
	char problem[128];
} Scan;

/* Pass over white space, and return the character behind it, or EOF. */
static int
peek(Scan *scan)
{
	for (; scan->at < scan->text.length; scan->at++)
	{
		unsigned char next = scan->text.data[scan->at];

		if (next != ' ' && next != '\t' && next != '\n' && next != '\r')
			return next;
	}
	return EOF;
}

static JsonResult
invalid(Scan *scan, const char *problem)
{
	snprintf(scan->problem, sizeof(scan->problem), "%.*s", (int) strcspn(problem, ".\n"), problem);
	return JSON_INVALID;
}

static int
on_open(void *scan)
{
	return ++((Scan *) scan)->depth <= MAX_JSON_DEPTH;
}

static int
on_close(void *scan)
{
	((Scan *) scan)->depth--;
	return true;
}

/* Pass over one value, and point to it.  The callbacks may be NULL. */
static JsonResult
take_value(Scan *scan, const yajl_callbacks *callbacks, Slice *value)
{
	JsonResult result = JSON_VALID;
	yajl_handle parser;
	yajl_status status;

	if (peek(scan) == EOF)
		return invalid(scan, "a value is missing");
	parser = checked(yajl_alloc(callbacks, NULL, scan));
	yajl_config(parser, yajl_allow_trailing_garbage, true);
	value->data = scan->text.data + scan->at;
	status = yajl_parse(parser, (const unsigned char *) value->data, scan->text.length - scan->at);
	value->length = yajl_get_bytes_consumed(parser);
	scan->at += value->length;
	if (status == yajl_status_ok)
		status = yajl_complete_parse(parser);

	/* yajl takes two more characters for white space than JSON does, and overlong forms for UTF-8. */
	if (status == yajl_status_client_canceled)
		result = invalid(scan, "it nests more than 2048 deep");
	else if (status != yajl_status_ok)
	{
		unsigned char *error = checked(yajl_get_error(parser, false, NULL, 0));

		result = invalid(scan, (const char *) error);
		yajl_free_error(parser, error);
	}
	else if (memchr(value->data, '\f', value->length) != NULL || memchr(value->data, '\v', value->length) != NULL)
		result = invalid(scan, "it has a control character");
	else if (u8_check((const uint8_t *) value->data, value->length) != NULL)
		result = invalid(scan, "it is not UTF-8");
	yajl_free(parser);
	return result;
}

static JsonResult
take_message(Scan *scan, Messages *messages)
{
	static const yajl_callbacks depth_limit = {
		.yajl_start_map = on_open,
		.yajl_end_map = on_close,
		.yajl_start_array = on_open,
		.yajl_end_array = on_close,
	};

	if (messages->count == MAX_JSON_ELEMENTS)
		return JSON_TOO_LARGE;

	/* The room doubles whenever the count is a power of two. */
	if ((messages->count & (messages->count - 1)) == 0)
		messages->items = xrealloc(messages->items, Max(2 * messages->count, 1) * sizeof(Slice));
	return take_value(scan, &depth_limit, &messages->items[messages->count++]);
}

/* The scan is at the opening bracket. */
static JsonResult
take_elements(Scan *scan, Messages *messages)
{
	scan->at++;
	while (peek(scan) != ']')
	{
		JsonResult result;

		if (messages->count > 0 && peek(scan) != ',')
			return invalid(scan, "',' or ']' is missing");
		scan->at += messages->count > 0;
		if ((result = take_message(scan, messages)) != JSON_VALID)
			return result;
	}
	scan->at++;
	return JSON_VALID;
}

/* Find the messages of a body: the elements of an array, or else its one value. */
JsonResult
split_json(Slice body, Messages *messages)
{
	Scan scan = {body};
	JsonResult result;

	messages->items = NULL;
	messages->count = 0;
	if (body.length >= strlen(BYTE_ORDER_MARK) && memcmp(body.data, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)) == 0)
		scan.at = strlen(BYTE_ORDER_MARK);
	result = peek(&scan) == '[' ? take_elements(&scan, messages) : take_message(&scan, messages);
	if (result == JSON_VALID && peek(&scan) != EOF)
		result = invalid(&scan, "more follows the value");

	if (result == JSON_INVALID)
		snprintf(messages->problem, sizeof(messages->problem), "The body is not valid JSON at byte %zu: %s.", scan.at, scan.problem);
	else if (result == JSON_TOO_LARGE)
		snprintf(messages->problem, sizeof(messages->problem), "A JSON array may have at most %d elements.", MAX_JSON_ELEMENTS);
	return result;
}

/* Is the text one JSON value, however deep? */
bool
is_json(Slice text)
{
	Scan scan = {text};
	Slice value;

	return take_value(&scan, NULL, &value) == JSON_VALID && peek(&scan) == EOF;
}

static int
add_piece(const char *piece, size_t length, void *buffer)
{
	buffer_add(buffer, piece, length);
	return 0;
}

/* Add text as a JSON string, or its base64 if it is not UTF-8. */
void
add_json_string(Buffer *buffer, Slice text)
{
	json_t *string = json_stringn(text.length > 0 ? text.data : "", text.length);

	if (string != NULL)
		json_dump_callback(string, add_piece, buffer, JSON_ENCODE_ANY);
	else
	{
		buffer_add_text(buffer, "\"");
		add_base64(buffer, text);
		buffer_add_text(buffer, "\"");
	}
	json_decref(string);
}

void
add_base64(Buffer *buffer, Slice bytes)
{
	char *encoded = NULL;
	size_t length = 0;

	if (bytes.length == 0)
		return;
	cjose_base64_encode((const uint8_t *) bytes.data, bytes.length, &encoded, &length, NULL);
	buffer_add(buffer, checked(encoded), length);
	free(encoded);
}
