/*
 * syntax.c
 *		Names, queries, offsets and the values of headers.
 */
#include "serve/syntax.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <strings.h>
#include <time.h>
#include <unistr.h>

#define DIGITS "0123456789"
#define ALPHANUMERIC DIGITS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
#define OFFSET_DIGITS 19

static const char *const parameter_names[QUERY_PARAMETERS] = {
	[QUERY_TOKEN] = "token",
	[QUERY_OFFSET] = "offset",
	[QUERY_LIVE] = "live",
	[QUERY_CURSOR] = "cursor",
	[QUERY_STREAM] = "stream",
	[QUERY_PREFIX] = "prefix",
	[QUERY_AFTER] = "after",
	[QUERY_LAST_EVENT_ID] = "last_event_id",
	[QUERY_STREAM_ID] = "stream_id",
	[QUERY_RAW] = "raw",
	[QUERY_MUST_EXIST] = "must_exist",
};

/*
 * Decode in place, once.  A stray "%" is refused, so that no two readers of a
 * URL can disagree, and so is a NUL, which would cut the text short.
 */
bool
percent_decode(char *text, bool in_query)
{
	char *to = text;

	for (const char *from = text; *from != '\0'; from++, to++)
	{
		if (*from != '%')
			*to = (char) (*from == '+' && in_query ? ' ' : *from);
		else if (isxdigit((unsigned char) from[1]) && isxdigit((unsigned char) from[2]))
		{
			char digits[] = {from[1], from[2], '\0'};

			if ((*to = (char) strtol(digits, NULL, 16)) == '\0')
				return false;
			from += 2;
		}
		else
			return false;
	}
	*to = '\0';
	return true;
}

/*
 * Decode a query in place, and point to the values that it has, leaving the
 * others NULL.  Unknown parameters are ignored.  Returns false if one of ours is
 * repeated or badly encoded.
 */
bool
parse_query(char *query, const char *values[QUERY_PARAMETERS])
{
	memset(values, 0, QUERY_PARAMETERS * sizeof(*values));
	for (char *value; (value = strsep(&query, "&")) != NULL;)
	{
		const char *name = strsep(&value, "=");

		for (int i = 0; i < QUERY_PARAMETERS; i++)
		{
			if (strcmp(name, parameter_names[i]) != 0)
				continue;
			if (values[i] != NULL || (value != NULL && !percent_decode(value, true)))
				return false;
			values[i] = value != NULL ? value : "";
		}
	}
	return true;
}

/* The extension's rule: UTF-8 of 1 to 255 bytes, without control characters. */
bool
is_valid_name(const char *name)
{
	const uint8_t *bytes = (const uint8_t *) name;
	size_t length = strlen(name);

	if (length < 1 || length > MAX_NAME_BYTES || u8_check(bytes, length) != NULL)
		return false;
	for (size_t i = 0; i < length; i++)
		if (bytes[i] < 0x20 || bytes[i] == 0x7f || (bytes[i] == 0xc2 && bytes[i + 1] < 0xa0))
			return false;
	return true;
}

/* Read the first "length" characters, which the text has, as digits. */
static bool
parse_digits(const char *text, size_t length, int64_t most, int64_t *number)
{
	*number = 0;
	for (size_t i = 0; i < length; i++)
	{
		int digit = text[i] - '0';

		if (digit < 0 || digit > 9 || digit > most || *number > (most - digit) / 10)
			return false;
		*number = *number * 10 + digit;
	}
	return length > 0;
}

/* Take digits alone, with no leading zero. */
bool
parse_number(const char *text, int64_t most, int64_t *number)
{
	return (text[0] != '0' || text[1] == '\0') && parse_digits(text, strlen(text), most, number);
}

bool
parse_offset(const char *text, Position *position)
{
	return strlen(text) == OFFSET_SIZE - 1 && text[OFFSET_DIGITS] == '_' &&
		   parse_digits(text, OFFSET_DIGITS, MAX_SAFE_INTEGER, &position->stream_id) &&
		   parse_digits(text + OFFSET_DIGITS + 1, OFFSET_DIGITS, INT64_MAX - 1, &position->after) &&
		   position->stream_id != ANY_STREAM_ID;
}

/* Neither number may be negative. */
void
format_offset(char text[OFFSET_SIZE], Position position)
{
	memset(text, '0', OFFSET_SIZE - 1);
	for (char *digit = &text[OFFSET_DIGITS - 1]; position.stream_id > 0; position.stream_id /= 10)
		*digit-- = (char) ('0' + position.stream_id % 10);
	for (char *digit = &text[OFFSET_SIZE - 2]; position.after > 0; position.after /= 10)
		*digit-- = (char) ('0' + position.after % 10);
	text[OFFSET_DIGITS] = '_';
	text[OFFSET_SIZE - 1] = '\0';
}

/* Take "STREAM_ID:SEQ".  "0:0" is the position in a stream that did not exist yet. */
bool
parse_event_id(const char *text, Position *position)
{
	size_t length = strcspn(text, ":");

	return text[length] == ':' && parse_digits(text, length, MAX_SAFE_INTEGER, &position->stream_id) &&
		   parse_number(text + length + 1, MAX_SAFE_INTEGER, &position->after) &&
		   (position->stream_id != ANY_STREAM_ID || position->after == 0);
}

/* Take "FEED_SEQ", or "FEED_SEQ:HEAD" from a reader that has yet to reach the head that it first saw. */
bool
parse_feed_event_id(const char *text, Position *position)
{
	size_t length = strcspn(text, ":");

	*position = (Position){IN_FEED};
	return parse_digits(text, length, MAX_SAFE_INTEGER, &position->after) &&
		   (text[length] == '\0' ||
			(parse_number(text + length + 1, MAX_SAFE_INTEGER, &position->until) && position->after < position->until));
}

/* Does the text begin with this shape, in which a 9 stands for any digit? */
static bool
has_shape(const char *text, const char *shape)
{
	for (; *shape != '\0'; text++, shape++)
		if (*shape == '9' ? !isdigit((unsigned char) *text) : toupper((unsigned char) *text) != *shape)
			return false;
	return true;
}

/* Take "Z" or "+01:00", and nothing behind it. */
static bool
parse_zone(const char *text, int64_t *seconds_east)
{
	int64_t hours;
	int64_t minutes;

	*seconds_east = 0;
	if (strcasecmp(text, "Z") == 0)
		return true;
	if ((text[0] != '+' && text[0] != '-') || !has_shape(text + 1, "99:99") || text[6] != '\0' ||
		!parse_digits(text + 1, 2, 23, &hours) || !parse_digits(text + 4, 2, 59, &minutes))
		return false;
	*seconds_east = (text[0] == '-' ? -60 : 60) * (hours * 60 + minutes);
	return true;
}

/* Take a moment as RFC 3339 writes it, to the microsecond. */
bool
parse_timestamp(const char *text, int64_t *unix_us)
{
	struct tm fields = {0};
	int64_t fraction = 0;
	int64_t seconds;
	int64_t zone;
	int day;

	if (!has_shape(text, "9999-99-99T99:99:99") || strptime(text, "%Y-%m-%d", &fields) != text + 10 ||
		strptime(text + 11, "%H:%M", &fields) != text + 16 || !parse_digits(text + 17, 2, 60, &seconds))
		return false;

	text += 19;
	if (has_shape(text, ".9"))
		for (int64_t unit = 100000; isdigit((unsigned char) *++text); unit /= 10)
			fraction += (*text - '0') * unit;
	if (!parse_zone(text, &zone))
		return false;

	/* timegm() makes a day in March of February 30. */
	day = fields.tm_mday;
	*unix_us = (timegm(&fields) + seconds - zone) * 1000000 + fraction;
	return fields.tm_mday == day;
}

static size_t
media_type_length(const char *type)
{
	return strcspn(type, "; \t");
}

/* The length of the HTTP token that the text begins with.  strspn() is slow with so many characters. */
static size_t
token_length(const char *text)
{
	size_t length = 0;

	while (isalnum((unsigned char) text[length]) || (text[length] != '\0' && strchr("!#$%&'*+-.^_`|~", text[length]) != NULL))
		length++;
	return length;
}

/* Is it "type/subtype", perhaps with parameters, and safe to send as a header? */
bool
is_valid_content_type(const char *type)
{
	size_t slash = token_length(type);
	size_t end = type[slash] == '/' ? slash + 1 + token_length(type + slash + 1) : 0;
	const char *rest = type + end + strspn(type + end, " ");

	if (slash == 0 || end <= slash + 1 || (*rest != '\0' && *rest != ';') || strlen(type) > MAX_NAME_BYTES)
		return false;
	for (; *rest != '\0'; rest++)
		if (*rest < ' ' || *rest > '~')
			return false;
	return true;
}

/* Case and parameters make no difference. */
bool
is_same_media_type(const char *one, const char *other)
{
	size_t length = media_type_length(one);

	return length == media_type_length(other) && strncasecmp(one, other, length) == 0;
}

ContentKind
content_kind(const char *type)
{
	if (strncasecmp(type, "text/", strlen("text/")) == 0)
		return CONTENT_TEXT;
	return is_same_media_type(type, "application/json") ? CONTENT_JSON : CONTENT_BINARY;
}

/* The token in an Authorization header, or NULL if that has another scheme. */
const char *
bearer_token(const char *authorization)
{
	size_t length = strlen("Bearer ");

	if (strncasecmp(authorization, "Bearer ", length) != 0)
		return NULL;
	return authorization + length + strspn(authorization + length, " ");
}

/* Could this be a host and a port, and so go into a URL as it is? */
bool
is_valid_host(const char *host)
{
	size_t length = strspn(host, ALPHANUMERIC "-._:[]");

	return length > 0 && host[length] == '\0';
}

/* Is this Host header one that no outsider's DNS can point at us? */
bool
is_loopback_host(const char *host)
{
	bool bracketed = host[0] == '[';
	size_t length = strcspn(host + bracketed, bracketed ? "]" : ":");
	const char *port = host + bracketed + length;
	char name[INET6_ADDRSTRLEN];
	struct in6_addr ipv6;
	struct in_addr ipv4;

	if (length >= sizeof(name) || (bracketed && *port++ != ']') ||
		(*port != '\0' && (*port != ':' || port[1 + strspn(port + 1, DIGITS)] != '\0')))
		return false;
	memcpy(name, host + bracketed, length);
	name[length] = '\0';

	if (bracketed)
		return inet_pton(AF_INET6, name, &ipv6) == 1 && IN6_IS_ADDR_LOOPBACK(&ipv6);
	if (inet_pton(AF_INET, name, &ipv4) == 1)
		return ntohl(ipv4.s_addr) >> 24 == IN_LOOPBACKNET;
	return strcasecmp(name, "localhost") == 0 || strcasecmp(name, "localhost.") == 0;
}

/* Does a page of this origin come from the server that the Host header names? */
bool
is_origin_of_host(const char *origin, const char *host)
{
	const char *authority = strstr(origin, "://");

	return authority != NULL && strcasecmp(authority + strlen("://"), host) == 0;
}
