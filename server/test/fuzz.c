/*
 * fuzz.c
 *		A libFuzzer target for all that pg_streams parses itself.
 *
 * An input's first byte picks a check, by its letter in "checks".  Each check
 * asserts what the rest of the program relies on, beside what the sanitizers see.
 * fuzz.test.mjs has the seeds, and runs it.
 */
#include <assert.h>
#include <inttypes.h>
#include <jansson.h>
#include <strings.h>
#include <sys/mman.h>
#include <unistd.h>

#include "lines.h"
#include "serve/json.h"
#include "serve/syntax.h"
#include "token.h"

#define NOW_MS 1000000

/* The text has a terminator behind its length, and may have zero bytes before.  A check may change it. */
typedef void Check(char *text, size_t length);

extern int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Decoding undoes encoding exactly once, and a valid name can go into a log or an event. */
static void
check_path(char *text, size_t length)
{
	char *encoded = xcalloc(3 * length + 1, 1);

	for (size_t i = 0; text[i] != '\0'; i++)
		sprintf(encoded + 3 * i, "%%%02x", (unsigned char) text[i]);
	assert(percent_decode(encoded, false) && strcmp(encoded, text) == 0);
	free(encoded);

	if (percent_decode(text, false) && is_valid_name(text))
		assert(text[0] != '\0' && strlen(text) <= MAX_NAME_BYTES && strpbrk(text, "\r\n\x1b\x7f") == NULL);
}

static void
check_query(char *text, size_t length)
{
	const char *values[QUERY_PARAMETERS];
	size_t total = 0;

	if (!parse_query(text, values))
		return;
	for (int i = 0; i < QUERY_PARAMETERS; i++)
		total += values[i] != NULL ? strlen(values[i]) + 1 : 0;
	assert(total <= length);
}

/* A number or an offset that is accepted is written the same way again. */
static void
check_numbers(char *text, size_t length)
{
	char again[OFFSET_SIZE];
	Position position;
	int64_t number;

	if (parse_number(text, MAX_SAFE_INTEGER, &number))
	{
		snprintf(again, sizeof(again), "%" PRId64, number);
		assert(number >= 0 && number <= MAX_SAFE_INTEGER && strcmp(again, text) == 0);
	}
	if (parse_offset(text, &position))
	{
		format_offset(again, position);
		assert(position.stream_id > 0 && position.after >= 0 && strcmp(again, text) == 0);
	}
	if (parse_feed_event_id(text, &position))
		assert(position.after == strtoll(text, NULL, 10) && position.after <= MAX_SAFE_INTEGER &&
			   (position.until == 0 || position.until >= position.after));
	if (parse_event_id(text, &position))
		assert(position.stream_id == strtoll(text, NULL, 10) && position.after == strtoll(strchr(text, ':') + 1, NULL, 10));
}

/* A year has four digits, and a zone moves a moment by less than a day. */
static void
check_timestamp(char *text, size_t length)
{
	int64_t unix_us;

	if (parse_timestamp(text, &unix_us))
		assert(llabs(1970 + unix_us / 31556952000000 - strtoll(text, NULL, 10)) <= 2);
}

static void
check_headers(char *text, size_t length)
{
	const char *token = bearer_token(text);

	if (is_valid_content_type(text))
		assert(strpbrk(text, "\r\n") == NULL && strchr(text, '/') != NULL && is_same_media_type(text, text));
	if (content_kind(text) == CONTENT_JSON)
		assert(strncasecmp(text, "application/", strlen("application/")) == 0);
	if (token != NULL)
		assert(token > text && token <= text + length && token[0] != ' ');
	if (is_valid_host(text))
		assert(strpbrk(text, "\r\n /@?#") == NULL);
	if (is_loopback_host(text))
		assert(text[strspn(text, "0123456789abcdefABCDEF.:[]")] == '\0' ||
			   (strncasecmp(text, "localhost", strlen("localhost")) == 0 && strspn(text + 9, ".:0123456789") == strlen(text + 9)));
	if (is_origin_of_host(text, "localhost:1"))
		assert(strcasecmp(strstr(text, "://"), "://localhost:1") == 0);
}

/* Whether jansson finds the text valid, apart from what the grammar has and it does not: some escapes, and huge numbers. */
static bool
satisfies_jansson(Slice text)
{
	json_error_t error;
	json_t *value = json_loadb(text.data, text.length, JSON_DECODE_ANY, &error);
	bool is_valid = value != NULL || json_error_code(&error) == json_error_numeric_overflow ||
					memmem(text.data, text.length, "\\u", 2) != NULL;

	json_decref(value);
	return is_valid && memchr(text.data, '\0', text.length) == NULL;
}

/* A body is split as a parser of whole documents would, and any text becomes one line of JSON. */
static void
check_json(char *text, size_t length)
{
	json_t *whole = memchr(text, '\0', length) ? NULL : json_loadb(text, length, JSON_DECODE_ANY, NULL);
	Messages messages;
	JsonResult result = split_json((Slice){text, length}, &messages);
	Buffer string = {0};

	if (whole != NULL)
		assert(result == JSON_VALID && messages.count == (json_is_array(whole) ? json_array_size(whole) : 1));
	for (size_t i = 0; result == JSON_VALID && i < messages.count; i++)
		assert(is_json(messages.items[i]) && satisfies_jansson(messages.items[i]));
	free(messages.items);
	json_decref(whole);

	add_json_string(&string, (Slice){text, length});
	assert(is_json(buffer_slice(&string)) && !memchr(string.data, '\n', string.length) && !memchr(string.data, '\r', string.length));
	buffer_free(&string);
}

/* The rule for patterns, straight from the claims. */
static bool
list_allows(const json_t *list, const char *name, bool is_prefix)
{
	for (size_t i = 0; i < json_array_size(list); i++)
	{
		const char *pattern = json_string_value(json_array_get(list, i));
		const char *star = strrchr(pattern, '*');

		if (star != NULL && star[1] == '\0' ? strncmp(pattern, name, star - pattern) == 0 : !is_prefix && strcmp(pattern, name) == 0)
			return true;
	}
	return false;
}

/* The input is a name, a line break, and claims. */
static void
check_claims(char *text, size_t length)
{
	const char *name = strsep(&text, "\n");
	const char *problem = NULL;
	Token *token = text != NULL ? token_from_claims(text, strlen(text), NOW_MS, &problem) : NULL;
	json_t *claims;

	if (token == NULL)
		return;
	claims = json_loads(text, JSON_DECODE_INT_AS_REAL, NULL);
	assert(token_expires_at_ms(token) > NOW_MS && json_number_value(json_object_get(claims, "exp")) * 1000 > NOW_MS);
	for (Access access = 0; access < ACCESS_KINDS; access++)
	{
		const json_t *list = json_object_get(json_object_get(claims, "streams"), access_names[access]);

		assert(token_allows_name(token, access, name, strlen(name)) == list_allows(list, name, false));
		assert(token_allows_prefix(token, access, name, strlen(name)) == list_allows(list, name, true));
	}
	json_decref(claims);
	token_free(token);
}

/* The seeds are signed with another secret, so no token is good. */
static void
check_token(char *text, size_t length)
{
	static Secrets *secrets;
	const char *problem = NULL;

	if (secrets == NULL)
		secrets = checked(secrets_load(NULL));
	assert(token_verify(secrets, text, length, NOW_MS, &problem) == NULL && problem != NULL);
}

/* The lines are the file's bytes in order, and leave out only line ends and a byte-order mark. */
static void
check_lines(char *text, size_t length)
{
	LineReader reader = {.fd = memfd_create("lines", 0), .max_length = 40};
	size_t at = strncmp(text, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
	LineStatus status;

	assert(pwrite(reader.fd, text, length, 0) == (ssize_t) length);
	while ((status = read_line(&reader, true)) == LINE_READ)
	{
		assert(reader.length <= reader.max_length && memcmp(reader.text, text + at, reader.length) == 0);
		at += reader.length;
		assert(at == length || text[at] == '\r' || text[at] == '\n');
		at += text[at] == '\r';
		at += text[at] == '\n';
	}
	assert(status == LINE_ERROR || at == length);
	free(reader.buffer);
	close(reader.fd);
}

static const struct
{
	char letter;
	Check *check;
} checks[] = {
	{'p', check_path},
	{'q', check_query},
	{'n', check_numbers},
	{'m', check_timestamp},
	{'h', check_headers},
	{'j', check_json},
	{'c', check_claims},
	{'t', check_token},
	{'l', check_lines},
};

int
LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	for (size_t i = 0; size > 0 && i < lengthof(checks); i++)
		if (checks[i].letter == (char) data[0])
		{
			char *text = memcpy(xcalloc(size, 1), data + 1, size - 1);

			checks[i].check(text, size - 1);
			free(text);
		}
	return 0;
}
