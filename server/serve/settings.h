/*
 * settings.h
 *		The server's options and limits, and the little state that all of it shares.
 */
#ifndef SETTINGS_H
#define SETTINGS_H

#include <event2/event.h>

#include "token.h"

/* The limits that are no options.  json.h has those of a JSON body. */
#define MAX_TARGET_BYTES 8192
#define MAX_HEADER_BYTES 32768

/* How often a quiet live response gets a comment, which keeps proxies from hanging up. */
#define KEEP_ALIVE_MS 15000

/* A time on the monotonic clock that never comes. */
#define NEVER INT64_MAX

#define container_of(pointer, type, member) ((type *) ((char *) (pointer) - (offsetof(type, member))))

typedef struct Settings
{
	Secrets *secrets; /* NULL with --no-auth */
	TextList cors_origins;
	TextList types; /* each a pattern, with its content type behind the NUL */
	int64_t long_poll_ms;
	int64_t request_ms;
	int64_t idle_ms;
	int64_t max_body_bytes;
	int64_t max_buffer_bytes;
	int64_t max_connections;
} Settings;

/* What /metrics shows. */
typedef struct Counters
{
	int64_t responses[6]; /* by the first digit of the status */
	int64_t connections;
	int64_t dropped_connections;
	int64_t readers;
	int64_t input_bytes;
	int64_t output_bytes;
	int64_t database_connections;
	int64_t database_reads;
	int64_t database_writes;
	int64_t appended_entries;
	int64_t listening;
} Counters;

extern Settings settings;
extern Counters counters;
extern struct event_base *event_loop;

/* Set by SIGTERM. */
extern bool stopping;

extern void timer_start(struct event *timer, int64_t ms);
extern const char *default_content_type(const char *name);

#endif /* SETTINGS_H */
