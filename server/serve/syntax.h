/*
 * syntax.h
 *		Names, queries, offsets and the values of headers.
 *
 * This is all of a request that no library parses for us.  The functions use
 * nothing but their arguments, and take any string.
 */
#ifndef SYNTAX_H
#define SYNTAX_H

#include "common.h"

/* As in the extension.  It also bounds a content type, a producer's id and a Stream-Seq. */
#define MAX_NAME_BYTES 255

/* The largest integer that JavaScript holds exactly. */
#define MAX_SAFE_INTEGER ((INT64_C(1) << 53) - 1)

/* Two numbers of 19 digits, so that offsets sort as text, with "_" between and a NUL. */
#define OFFSET_SIZE 40

#define ANY_STREAM_ID 0

/* In place of a seq: before the oldest entry that is kept. */
#define FROM_OLDEST (-1)

/* In place of a stream_id: the position is in a feed, and "after" is a feed_seq. */
#define IN_FEED (-1)

typedef struct Position
{
	int64_t stream_id;
	int64_t after;
	int64_t until; /* in a feed's history, the head up to which the reader skips what was removed; else 0 */
} Position;

static inline bool
is_in_feed(Position position)
{
	return position.stream_id == IN_FEED;
}

typedef enum Parameter
{
	QUERY_TOKEN,
	QUERY_OFFSET,
	QUERY_LIVE,
	QUERY_CURSOR,
	QUERY_STREAM,
	QUERY_PREFIX,
	QUERY_AFTER,
	QUERY_LAST_EVENT_ID,
	QUERY_STREAM_ID,
	QUERY_RAW,
	QUERY_MUST_EXIST,
	QUERY_PARAMETERS
} Parameter;

/* How a stream's content type has its entries stored and sent. */
typedef enum ContentKind
{
	CONTENT_BINARY,
	CONTENT_TEXT,
	CONTENT_JSON
} ContentKind;

extern bool percent_decode(char *text, bool in_query);
extern bool parse_query(char *query, const char *values[QUERY_PARAMETERS]);
extern bool is_valid_name(const char *name);

extern bool parse_number(const char *text, int64_t most, int64_t *number);
extern bool parse_offset(const char *text, Position *position);
extern void format_offset(char text[OFFSET_SIZE], Position position);
extern bool parse_event_id(const char *text, Position *position);
extern bool parse_feed_event_id(const char *text, Position *position);
extern bool parse_timestamp(const char *text, int64_t *unix_us);

extern bool is_valid_content_type(const char *type);
extern bool is_same_media_type(const char *one, const char *other);
extern ContentKind content_kind(const char *type);

extern const char *bearer_token(const char *authorization);
extern bool is_valid_host(const char *host);
extern bool is_loopback_host(const char *host);
extern bool is_origin_of_host(const char *origin, const char *host);

#endif /* SYNTAX_H */
