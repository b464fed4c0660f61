/*
 * json.c
 *		Checking JSON, finding the elements of an array, and writing strings.
 *
 * jansson says whether a value is valid and where it ends.  What is stored and
 * sent is always the original text, so no number loses a digit.  An array is
 * checked one element at a time, since jansson's tree of a value can take
 * seventy times the room of its text.
 */
#include "serve/json.h"

#include <cjose/base64.h>
#include <ctype.h>
#include <jansson.h>

/* An integer of so many digits is far from overflowing a double. */
#define MAX_PLAIN_DIGITS 100

#define BYTE_ORDER_MARK "\xef\xbb\xbf"

/* A text that is being checked. */
typedef struct Scan
{
	Slice text;
	int64_t max_memory;
	char *copy; /* what jansson gets instead of the text, or NULL */
	size_t at;
	json_error_t error;
} Scan;

/* What jansson may still allocate for the current value. */
static int64_t memory_left;

static void *
limited_malloc(size_t size)
{
	/* malloc() keeps some bytes for itself. */
	memory_left -= (int64_t) size + 16;
	return memory_left >= 0 ? xmalloc(size) : NULL;
}

/* Make a run of digits one that cannot overflow a double, and leave it as valid or invalid as it is. */
static void
mask_digits(char *text, size_t start, size_t end)
{
	size_t sign = start > 0 && (text[start - 1] == '-' || text[start - 1] == '+') ? 1 : 0;
	char before = (char) (start > sign ? text[start - sign - 1] : ' ');

	if (before == 'e' || before == 'E')
		memset(text + start, '0', end - start);
	else if (end - start > MAX_PLAIN_DIGITS && before != '.' && text[start] != '0' && !(sign && text[start - 1] == '+'))
		memset(text + start - sign, ' ', end - start + sign - 1);
}

/*
 * jansson refuses three things that JSON allows: half of a surrogate pair, which
 * JSON.stringify() writes for a text that was cut in the wrong place, \u0000, and
 * a number beyond the range of a double.  So what it has refused it gets again,
 * in a copy of the same length in which those are harmless.
 */
static char *
masked_copy(Slice text)
{
	char *copy = memcpy(xmalloc(text.length + 1), text.data, text.length);

	copy[text.length] = '\0';
	for (size_t at = 0, end; at < text.length; at = end)
	{
		end = at + strspn(copy + at, "0123456789");
		if (end > at)
			mask_digits(copy, at, end);
		else if (copy[at] == '\\' && copy[at + 1] == 'u' && isxdigit((unsigned char) copy[at + 2]))
		{
			copy[at + 2] = '1';
			end = at + strlen("\\u0000");
		}
		else
			end = at + (copy[at] == '\\' ? 2 : 1);
	}
	return copy;
}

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
	snprintf(scan->error.text, sizeof(scan->error.text), "%s", problem);
	return JSON_INVALID;
}

/* Is a valid value next?  Sets the scan's error, and the length of what was read in that. */
static bool
load_value(Scan *scan)
{
	const char *start = (scan->copy != NULL ? scan->copy : scan->text.data) + scan->at;
	json_t *tree;
	bool valid;

	memory_left = scan->max_memory;
	json_set_alloc_funcs(limited_malloc, free);
	tree = json_loadb(start, scan->text.length - scan->at, JSON_DECODE_ANY | JSON_DISABLE_EOF_CHECK | JSON_DECODE_INT_AS_REAL, &scan->error);
	json_set_alloc_funcs(malloc, free);
	valid = tree != NULL;
	json_decref(tree);
	return valid;
}

/* Pass over one value, and point to it. */
static JsonResult
take_value(Scan *scan, Slice *value)
{
	bool valid;

	if (peek(scan) == EOF)
		return invalid(scan, "a value is missing");
	valid = load_value(scan);
	if (!valid && memory_left >= 0 && scan->copy == NULL)
	{
		scan->copy = masked_copy(scan->text);
		valid = load_value(scan);
	}

	*value = (Slice){scan->text.data + scan->at, Max(scan->error.position, 0)};
	scan->at += value->length;
	if (memory_left < 0)
		return JSON_TOO_LARGE;

	/* jansson passes over a NUL that follows a number or a literal. */
	if (valid && memchr(value->data, '\0', value->length) != NULL)
		return invalid(scan, "it has a NUL byte");
	return valid ? JSON_VALID : JSON_INVALID;
}

static JsonResult
take_message(Scan *scan, Messages *messages)
{
	if (messages->count == MAX_JSON_ELEMENTS)
		return JSON_TOO_LARGE;

	/* The room doubles whenever the count is a power of two. */
	if ((messages->count & (messages->count - 1)) == 0)
		messages->items = xrealloc(messages->items, Max(2 * messages->count, 1) * sizeof(Slice));
	return take_value(scan, &messages->items[messages->count++]);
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
	Scan scan = {body, MAX_JSON_MEMORY};
	JsonResult result;

	messages->items = NULL;
	messages->count = 0;
	if (body.length >= strlen(BYTE_ORDER_MARK) && memcmp(body.data, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)) == 0)
		scan.at = strlen(BYTE_ORDER_MARK);
	result = peek(&scan) == '[' ? take_elements(&scan, messages) : take_message(&scan, messages);
	if (result == JSON_VALID && peek(&scan) != EOF)
		result = invalid(&scan, "more follows the value");
	free(scan.copy);

	if (result == JSON_INVALID)
		snprintf(messages->problem, sizeof(messages->problem), "The body is not valid JSON at byte %zu: %s.", scan.at, scan.error.text);
	else if (result == JSON_TOO_LARGE && memory_left < 0)
		snprintf(messages->problem, sizeof(messages->problem), "A JSON message may have about a million objects, or five million other values.");
	else if (result == JSON_TOO_LARGE)
		snprintf(messages->problem, sizeof(messages->problem), "A JSON array may have at most %d elements.", MAX_JSON_ELEMENTS);
	return result;
}

/* Is a stored entry one JSON value?  Only SQL can have stored one that takes more than MAX_JSON_MEMORY. */
bool
is_json(Slice text)
{
	Scan scan = {text, INT64_MAX};
	Slice value;
	bool valid = take_value(&scan, &value) == JSON_VALID && peek(&scan) == EOF;

	free(scan.copy);
	return valid;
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
