/*
 * events.c
 *		/v1/events: Server-Sent Events for a bare EventSource.
 *
 * The body is that of the client packages.  An EventSource gives up for good on
 * any status but 200, so another is sent only where coming back would not help.
 * If the database is slow or away the response begins regardless, and a refusal
 * that comes later is a "gone" event.
 */
#include "serve/handlers.h"
#include "serve/live.h"
#include "serve/lookup.h"
#include "serve/renewals.h"
#include "serve/response.h"

/* How long the status waits for the database. */
#define FIRST_LOOK_MS 1000

/* "gone" comes so long before the token expires. */
#define EXPIRY_NOTICE_MS 500

typedef struct Events
{
	Live live;
	bool from_now;
	bool resumes; /* from a Last-Event-ID */
	bool raw;
	bool must_exist;
	int64_t start;	  /* the seq that the first read began behind */
	bool has_started; /* the first page has come */
} Events;

static void
open_response(Request *request)
{
	if (request->is_open)
		return;
	response_begin(request, 200);
	response_open_events(request);
	live_set_deadline(request);
}

static void
end_with_gone(Request *request, const char *sqlstate)
{
	char event[64];

	open_response(request);
	snprintf(event, sizeof(event), "event: gone\ndata: {\"code\":\"%s\"}\n\n", sqlstate);
	live_send(request, NULL, text_slice(event));
	request_finish(request);
}

/* This status tells an EventSource that nothing more will come. */
static void
answer_over(Request *request)
{
	if (request->is_open)
	{
		request_finish(request);
		return;
	}
	response_begin(request, 204);
	response_send(request, NULL, NULL);
}

static void
on_failure(Request *request, const Failure *failure)
{
	if (request->is_open && !failure->passing)
		end_with_gone(request, failure->sqlstate);
	else if (strcmp(failure->sqlstate, "ST004") == 0)
		answer_over(request);
	else
		response_refuse_for(request, failure);
}

/* Tell the browser where it stands, so that it misses nothing if it is cut off before the first entry. */
static void
send_start(Request *request, const Page *page, int64_t after)
{
	Events *events = request->state;
	int64_t stream_id = events->live.reader.position.stream_id;
	char event[128];

	if (page->count > 0 || page->closed)
		after = Min(after, field_bigint(page->result, page->first, ENTRY_SEQ) - 1);
	snprintf(event, sizeof(event), "event: start\nid: %lld:%lld\ndata: {\"exists\":%s}\n\n", (long long) stream_id,
			 (long long) after, stream_id != ANY_STREAM_ID ? "true" : "false");
	live_send(request, NULL, text_slice(events->raw ? ":\n\n" : event));
}

/* Is the page no more than an end entry that the browser has already, or that it is not to get? */
static bool
is_needless_end(const Events *events, const Page *page)
{
	return page->closed && page->count == 0 &&
		   (events->raw || (events->resumes && field_bigint(page->result, page->first, ENTRY_SEQ) == page->next.after));
}

static void
deliver(Reader *reader, Page *page)
{
	Request *request = reader->request;
	Events *events = request->state;

	if (is_needless_end(events, page))
	{
		answer_over(request);
		return;
	}
	if (!events->has_started)
	{
		/* A reader from the oldest entry stands just before what it has found, or else where the stream was trimmed to. */
		if (events->start == FROM_OLDEST)
			events->start = page->count > 0 || page->closed ? INT64_MAX : request->stream.trimmed_seq;
		if (reader->position.after == FROM_OLDEST)
			reader->position.after = request->stream.trimmed_seq;
		events->has_started = true;
		open_response(request);
		send_start(request, page, events->start);
	}

	live_send(request, page_encode(page, events->raw ? FORMAT_RAW_EVENTS : FORMAT_ENTRY_EVENTS), (Slice){0});
	if (page->closed)
		request_finish(request);
	else
		live_follow(request);
}

/* Go on once the stream has been looked up.  One that is missing is waited for. */
static void
start_reading(Request *request)
{
	const StreamState *stream = &request->stream;
	Events *events = request->state;
	Position *position = &events->live.reader.position;

	if (stream->id == ANY_STREAM_ID && events->must_exist && !request->is_open)
	{
		response_refuse_missing(request);
		return;
	}
	if ((stream->id == ANY_STREAM_ID && events->must_exist) || (position->stream_id != ANY_STREAM_ID && position->stream_id != stream->id))
	{
		request_fail_with(request, "ST004");
		return;
	}

	position->stream_id = stream->id;
	if (events->from_now)
		position->after = stream->head;
	events->start = position->after;
	events->live.renew_at = renew_for_reader(request);
	if (request->is_open)
		live_set_deadline(request);
	if (stream->id != ANY_STREAM_ID && position->after == stream->head && !stream->closed)
	{
		Page page = {.next = *position, .up_to_date = true};

		deliver(&events->live.reader, &page);
		page_release(&page);
	}
	else
		reader_follow(&events->live.reader, READ_NOW);
}

/* A new EventSource cannot set the header, so a page that changes its token gives the id in the query. */
static const char *
last_event_id(const Request *request)
{
	const char *id = request->headers[HEADER_LAST_EVENT_ID];

	if (id == NULL || *id == '\0')
		id = request->query[QUERY_LAST_EVENT_ID];
	return id != NULL && *id != '\0' ? id : NULL;
}

static bool
parse_flag(const char *text, bool *flag)
{
	*flag = text != NULL && strcmp(text, "true") == 0;
	return text == NULL || *flag || strcmp(text, "false") == 0;
}

/* Returns what is wrong with the query or the Last-Event-ID, or NULL. */
static const char *
parse_events(const Request *request, Events *events, int64_t *required_id)
{
	const char *last_id = last_event_id(request);
	const char *after = request->query[QUERY_AFTER];
	const char *stream_id = request->query[QUERY_STREAM_ID];
	Position *position = &events->live.reader.position;

	*position = (Position){ANY_STREAM_ID, FROM_OLDEST};
	events->from_now = after != NULL && strcmp(after, "now") == 0;
	if (after != NULL && !events->from_now && !parse_number(after, MAX_SAFE_INTEGER, &position->after))
		return "after is a seq, or now.";
	if (stream_id != NULL && (!parse_number(stream_id, MAX_SAFE_INTEGER, required_id) || *required_id == ANY_STREAM_ID))
		return "stream_id is a whole number above 0.";
	if (!parse_flag(request->query[QUERY_RAW], &events->raw) || !parse_flag(request->query[QUERY_MUST_EXIST], &events->must_exist))
		return "raw and must_exist are true or false.";
	if (events->raw && events->from_now)
		return "A raw response cannot begin at now, as it has no start event.";

	events->resumes = last_id != NULL;
	events->from_now &= !events->resumes;
	return events->resumes && !parse_event_id(last_id, position) ? "The Last-Event-ID is not one of this path's." : NULL;
}

static void
run_events(Request *request)
{
	Events *events = live_begin(request, sizeof(Events), deliver);
	Position *position = &events->live.reader.position;
	int64_t required_id = ANY_STREAM_ID;
	const char *problem = parse_events(request, events, &required_id);

	if (problem != NULL)
	{
		response_refuse(request, 400, "%s", problem);
		return;
	}
	if (position->stream_id == ANY_STREAM_ID)
		position->stream_id = required_id;
	if (required_id != ANY_STREAM_ID && required_id != position->stream_id)
	{
		answer_over(request);
		return;
	}

	if (events->live.ends_at != NEVER)
		events->live.ends_at -= EXPIRY_NOTICE_MS;
	request->is_live = request->job.patient = true;
	request_forget_head(request);
	request_set_deadline(request, Min(monotonic_ms() + FIRST_LOOK_MS, events->live.ends_at));
	lookup_stream(request, ACCESS_READ, position->stream_id, start_reading);
}

/* Something must follow the head at once, since a proxy may hold back one without a body. */
static void
on_deadline(Request *request)
{
	if (!request->is_open)
	{
		open_response(request);
		live_send(request, NULL, text_slice("retry: 1000\n\n"));
	}
	if (!live_tick(request))
		end_with_gone(request, "28000");
}

static void
on_stop(Request *request)
{
	response_refuse(request, 503, "The server is stopping.");
}

const Handler stream_events_handler = {
	.run = run_events,
	.deadline = on_deadline,
	.failed = on_failure,
	.drained = live_drained,
	.stop = on_stop,
	.release = live_release,
	.for_event_source = true,
};
