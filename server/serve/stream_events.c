/*
 * stream_events.c
 *		/v1/events?stream=: an event for each entry of a stream.
 *
 * The body is that of the client packages.
 */
#include "serve/event_source.h"
#include "serve/handlers.h"
#include "serve/lookup.h"
#include "serve/renewals.h"
#include "serve/response.h"

typedef struct Events
{
	Live live;
	bool from_now;
	bool resumes; /* from a Last-Event-ID */
	bool raw;
	bool must_exist;
	int64_t start;	  /* the seq that the first read began behind */
	bool was_missing; /* when it was looked up */
	bool has_started; /* the first page has come */
} Events;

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

	/* On a standby a stream can be missing under a seq of its own, which no id can say. */
	if (stream_id == ANY_STREAM_ID && after > 0)
		snprintf(event, sizeof(event), "event: start\ndata: {\"exists\":false}\n\n");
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
start_renewing(Request *request)
{
	((Live *) request->state)->renew_at = renew_for_reader(request);
	if (request->is_open)
		live_set_deadline(request);
}

static void
deliver(Reader *reader, Page *page)
{
	Request *request = reader->request;
	Events *events = request->state;

	if (is_needless_end(events, page))
	{
		event_source_end(request);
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
		event_source_open(request);
		send_start(request, page, events->start);
	}

	if (events->was_missing && reader->position.stream_id != ANY_STREAM_ID)
	{
		events->was_missing = false;
		lookup_stream(request, ACCESS_READ, reader->position.stream_id, start_renewing);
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
	events->was_missing = stream->id == ANY_STREAM_ID;
	start_renewing(request);
	if (stream->id != ANY_STREAM_ID && position->after == stream->head && !stream->closed)
	{
		Page page = {.next = *position, .up_to_date = true};

		deliver(&events->live.reader, &page);
		page_release(&page);
	}
	else
		reader_follow(&events->live.reader, READ_NOW);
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
	const char *last_id = event_source_last_id(request);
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
		event_source_end(request);
		return;
	}

	event_source_begin(request);
	lookup_stream(request, ACCESS_READ, position->stream_id, start_reading);
}

const Handler stream_events_handler = {
	.run = run_events,
	.deadline = event_source_tick,
	.failed = event_source_fail,
	.drained = live_drained,
	.stop = event_source_stop,
	.release = live_release,
	.for_event_source = true,
};
