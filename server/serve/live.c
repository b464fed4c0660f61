/*
 * live.c
 *		What all responses that wait for entries have in common.
 *
 * Such a response has three clocks, which share the request's deadline: its end,
 * the renewal of a sliding TTL, and the comment that keeps proxies from hanging up.
 */
#include "serve/live.h"

#include "serve/renewals.h"

/* Make the request's state, which is of this size and begins with a Live. */
void *
live_begin(Request *request, size_t size, void (*deliver)(Reader *reader, Page *page))
{
	Live *live = xcalloc(1, size);

	live->reader.request = request;
	live->reader.deliver = deliver;
	live->ends_at = request->token_expires_at;
	live->renew_at = NEVER;
	live->sent_at = request->started_at;
	request->state = live;
	counters.readers++;
	return live;
}

void
live_release(Request *request)
{
	reader_leave(&((Live *) request->state)->reader);
	counters.readers--;
}

/* Send events.  The chunk may be NULL. */
void
live_send(Request *request, Chunk *chunk, Slice after)
{
	if (after.length == 0 && (chunk == NULL || chunk->bytes.length == 0))
		return;
	((Live *) request->state)->sent_at = monotonic_ms();
	request_send(request, (Slice){0}, chunk, after);
}

/* Go on behind a page, now or when the client has taken it. */
void
live_follow(Request *request)
{
	Live *live = request->state;

	live->is_paused = request_is_backed_up(request);
	if (!live->is_paused)
		reader_follow(&live->reader, READ_ON_NEWS);
}

/* What has drained may also be a comment, or the head of a response whose reader has yet to start. */
void
live_drained(Request *request)
{
	Live *live = request->state;

	if (live->is_paused)
		reader_follow(&live->reader, READ_NOW);
	live->is_paused = false;
}

void
live_set_deadline(Request *request)
{
	const Live *live = request->state;

	request_set_deadline(request, Min(Min(live->ends_at, live->renew_at), request->is_open ? live->sent_at + KEEP_ALIVE_MS : NEVER));
}

/* Do what is due at the deadline, and set the next.  Returns false instead if the response is to end. */
bool
live_tick(Request *request)
{
	Live *live = request->state;
	int64_t now = monotonic_ms();

	if (now >= live->ends_at)
		return false;
	if (now >= live->renew_at)
		live->renew_at = renew_for_reader(request);
	if (request->is_open && now >= live->sent_at + KEEP_ALIVE_MS)
	{
		if (!request_is_backed_up(request))
			live_send(request, NULL, text_slice(":\n\n"));
		live->sent_at = now;
	}
	live_set_deadline(request);
	return true;
}
