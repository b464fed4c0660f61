/*
 * settings.c
 *		The server's options, and the little state that all of it shares.
 */
#include "serve/settings.h"

Settings settings = {
	.long_poll_ms = 30000,
	.request_ms = 30000,
	.idle_ms = 75000,
	.max_body_bytes = 16 << 20,
	.max_buffer_bytes = 256 << 20,
	.max_connections = 16384,
};

Counters counters;
struct event_base *event_loop;
bool stopping;

/* Have an event fire after so long, or at once if that is not above 0. */
void
timer_start(struct event *timer, int64_t ms)
{
	struct timeval delay = {Max(ms, 0) / 1000, Max(ms, 0) % 1000 * 1000};

	if (event_add(timer, &delay) != 0)
		fatal("could not start a timer");
}

/* The type that --type gives a name, or NULL.  An exact name wins, and else the longest prefix. */
const char *
default_content_type(const char *name)
{
	const char *best = NULL;
	size_t best_length = 0;

	for (size_t i = 0; i < settings.types.count; i++)
	{
		const char *pattern = settings.types.items[i];
		const char *type = pattern + strlen(pattern) + 1;
		size_t length = strlen(pattern);

		if (pattern[length - 1] != '*' && strcmp(pattern, name) == 0)
			return type;
		if (pattern[length - 1] == '*' && length > best_length && strncmp(pattern, name, length - 1) == 0)
		{
			best = type;
			best_length = length;
		}
	}
	return best;
}
