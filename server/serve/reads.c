/*
 * reads.c
 *		HEAD and GET of a stream: at once, by long poll, and as events.
 *
 * A read begins with a look-up, which settles whether the stream exists and the
 * offset is one of its own.  A reader at the head needs nothing more to start.
 */
#include <time.h>

#include "serve/handlers.h"
#include "serve/live.h"
#include "serve/lookup.h"
#include "serve/renewals.h"
#include "serve/response.h"

/* The protocol's cursor, which keeps caches out of loops, counts intervals since October 9, 2024. */
#define CURSOR_EPOCH_S 1728432000
#define CURSOR_INTERVAL_S 20
#define MAX_CURSOR_JITTER 180

typedef enum ReadMode
{
	READ_AT_ONCE,
	READ_LONG_POLL,
	READ_EVENTS
} ReadMode;

typedef struct Read
{
	Live live;
	ReadMode mode;
	ContentKind kind;
	bool from_now;
	int64_t start;		  /* the seq that the client has asked to read behind */
	int64_t least_cursor; /* above the client's */
	bool has_started;	  /* the first page has come */
	bool told_up_to_date; /* by the last control event */
} Read;

static int64_t
current_cursor(void)
{
	return (Max(time(NULL), CURSOR_EPOCH_S) - CURSOR_EPOCH_S) / CURSOR_INTERVAL_S;
}

/* A read from the oldest entry that has found none stands where the stream was trimmed to. */
static Position
offset_of(const Read *read)
{
	Position position = read->live.reader.position;

	if (position.after == FROM_OLDEST)
		position.after = read->live.reader.request->stream.trimmed_seq;
	return position;
}

static void
begin_response(Request *request, int status, const Page *page)
{
	const Read *read = request->state;

	response_begin(request, status);
	response_offset(offset_of(read));
	if (page->up_to_date)
		response_header("Stream-Up-To-Date", "true");
	if (page->closed)
		response_header("Stream-Closed", "true");
	else if (read->mode == READ_LONG_POLL)
		response_number("Stream-Cursor", Max(current_cursor(), read->least_cursor));
}

static void
answer_nothing(Request *request, bool closed)
{
	begin_response(request, 204, &(Page){.up_to_date = true, .closed = closed});
	response_send(request, NULL, NULL);
}

/* The tag has the body's length too, since erasing a payload changes no offset. */
static void
answer_with_body(Request *request, Page *page)
{
	const Read *read = request->state;
	const char *known = request->headers[HEADER_IF_NONE_MATCH];
	Chunk *body = page_encode(page, read->kind == CONTENT_JSON ? FORMAT_JSON : FORMAT_BYTES);
	char tag[96];

	snprintf(tag, sizeof(tag), "\"%lld:%lld:%lld:%zu%s\"", (long long) request->stream.id, (long long) read->start,
			 (long long) offset_of(read).after, body->bytes.length, page->closed ? ":c" : (page->up_to_date ? "" : ":more"));
	begin_response(request, !read->from_now && known != NULL && (strstr(known, tag) != NULL || strcmp(known, "*") == 0) ? 304 : 200, page);
	if (!read->from_now)
		response_tag(tag);
	response_send(request, request->stream.content_type, body);
}

/* Send the page's data event, if it has one, and the control event that says where the client stands. */
static void
send_events(Request *request, Page *page)
{
	static const Format formats[] = {
		[CONTENT_BINARY] = FORMAT_BASE64_EVENT,
		[CONTENT_TEXT] = FORMAT_TEXT_EVENT,
		[CONTENT_JSON] = FORMAT_JSON_EVENT,
	};
	static Buffer control;
	Read *read = request->state;
	char offset[OFFSET_SIZE];

	format_offset(offset, offset_of(read));
	control.length = 0;
	buffer_add_text(&control, "event: control\ndata:{\"streamNextOffset\":\"");
	buffer_add_text(&control, offset);
	if (!page->closed)
	{
		buffer_add_text(&control, "\",\"streamCursor\":\"");
		buffer_add_number(&control, Max(current_cursor(), read->least_cursor));
	}
	buffer_add_text(&control, page->up_to_date ? "\",\"upToDate\":true" : "\"");
	buffer_add_text(&control, page->closed ? ",\"streamClosed\":true}\n\n" : "}\n\n");
	live_send(request, page_encode(page, formats[read->kind]), buffer_slice(&control));
	read->told_up_to_date = page->up_to_date;
}

/* From the first page on, a live read has its own end in place of --request-timeout. */
static void
start_live(Request *request)
{
	Read *read = request->state;

	read->has_started = true;
	if (read->mode == READ_LONG_POLL)
		read->live.ends_at = Min(read->live.ends_at, request->started_at + settings.long_poll_ms);
	else
	{
		response_begin(request, 200);
		if (read->kind == CONTENT_BINARY)
			response_header("Stream-SSE-Data-Encoding", "base64");
		response_open_events(request);
		request_forget_head(request);
	}
	live_set_deadline(request);
}

static void
deliver(Reader *reader, Page *page)
{
	Request *request = reader->request;
	Read *read = request->state;

	if (read->mode == READ_AT_ONCE || (read->mode == READ_LONG_POLL && page->count > 0))
	{
		answer_with_body(request, page);
		return;
	}
	if (read->mode == READ_LONG_POLL && page->closed)
	{
		answer_nothing(request, true);
		return;
	}

	if (!read->has_started)
		start_live(request);

	/* The client has been told an offset, and from there on a trim must not go unnoticed. */
	reader->position = offset_of(read);
	if (read->mode == READ_EVENTS && (page->count > 0 || page->closed || !read->told_up_to_date))
		send_events(request, page);
	if (page->closed)
		request_finish(request);
	else
		live_follow(request);
}

/* Go on with a read, once its stream has been looked up. */
static void
start_reading(Request *request)
{
	const StreamState *stream = &request->stream;
	Read *read = request->state;
	Position *position = &read->live.reader.position;

	if (stream->id == ANY_STREAM_ID)
	{
		response_refuse_missing(request);
		return;
	}
	if (position->stream_id != ANY_STREAM_ID && position->stream_id != stream->id)
	{
		response_refuse(request, 410, "The offset is from an earlier stream of this name.");
		return;
	}

	position->stream_id = stream->id;
	if (read->from_now)
		position->after = stream->head;
	read->start = offset_of(read).after;
	read->kind = content_kind(stream->content_type);
	read->live.renew_at = renew_for_reader(request);
	if (read->start == stream->head)
	{
		Page page = {.next = *position, .up_to_date = true, .closed = stream->closed};

		deliver(&read->live.reader, &page);
		page_release(&page);
	}
	else
		reader_follow(&read->live.reader, READ_NOW);
}

/* Returns what is wrong with the query, or NULL. */
static const char *
parse_read(const Request *request, Read *read)
{
	const char *offset = request->query[QUERY_OFFSET];
	const char *live = request->query[QUERY_LIVE];
	const char *cursor = request->query[QUERY_CURSOR];
	int64_t echoed;

	if (live != NULL && strcmp(live, "long-poll") != 0 && strcmp(live, "sse") != 0)
		return "live is either long-poll or sse.";
	if (live != NULL && offset == NULL)
		return "A live read needs an offset, which may be -1 or now.";
	if (live != NULL)
		read->mode = strcmp(live, "sse") == 0 ? READ_EVENTS : READ_LONG_POLL;

	if (cursor != NULL && parse_number(cursor, MAX_SAFE_INTEGER, &echoed) && echoed >= current_cursor())
		read->least_cursor = echoed + 1 + random() % MAX_CURSOR_JITTER;

	read->live.reader.position = (Position){ANY_STREAM_ID, FROM_OLDEST};
	read->from_now = offset != NULL && strcmp(offset, "now") == 0;
	if (offset != NULL && !read->from_now && strcmp(offset, "-1") != 0 && !parse_offset(offset, &read->live.reader.position))
		return "An offset is -1, now, or one that this server has given.";
	return NULL;
}

static void
run_read(Request *request)
{
	Read *read = live_begin(request, sizeof(Read), deliver);
	const char *problem = parse_read(request, read);

	if (problem != NULL)
	{
		response_refuse(request, 400, "%s", problem);
		return;
	}
	request->is_live = request->job.patient = read->mode != READ_AT_ONCE;
	if (request->is_live)
		request_set_deadline(request, Min(request->started_at + settings.request_ms, request->token_expires_at));
	lookup_stream(request, ACCESS_READ, read->live.reader.position.stream_id, start_reading);
}

static void
end_live(Request *request)
{
	const Read *read = request->state;

	if (!read->has_started)
		response_refuse_late(request);
	else if (read->mode == READ_LONG_POLL)
		answer_nothing(request, false);
	else
		request_finish(request);
}

static void
on_deadline(Request *request)
{
	const Read *read = request->state;

	if (!read->has_started || !live_tick(request))
		end_live(request);
}

/* The extension has one error for a stream that has gone, and for a position that it never had. */
static void
on_failure(Request *request, const Failure *failure)
{
	const Read *read = request->state;

	if (strcmp(failure->sqlstate, "ST004") == 0 && !read->has_started && read->start > request->stream.head)
		response_refuse(request, 410, "The offset is past the end of the stream.");
	else
		response_refuse_for(request, failure);
}

const Handler read_handler = {
	.run = run_read,
	.deadline = on_deadline,
	.failed = on_failure,
	.drained = live_drained,
	.stop = end_live,
	.release = live_release,
};

static void
add_expires_at(int64_t unix_us)
{
	int64_t fraction = (unix_us % 1000000 + 1000000) % 1000000;
	time_t seconds = (unix_us - fraction) / 1000000;
	char text[64];
	struct tm fields;
	size_t length = strftime(text, sizeof(text), "%Y-%m-%dT%H:%M:%S", gmtime_r(&seconds, &fields));

	if (fraction % 1000 == 0)
		snprintf(text + length, sizeof(text) - length, ".%03dZ", (int) (fraction / 1000));
	else
		snprintf(text + length, sizeof(text) - length, ".%06dZ", (int) fraction);
	response_header("Stream-Expires-At", text);
}

static void
answer_head(Request *request)
{
	const StreamState *stream = &request->stream;

	if (stream->id == ANY_STREAM_ID)
	{
		response_refuse_missing(request);
		return;
	}
	response_begin(request, 200);
	response_offset((Position){stream->id, stream->head});
	if (stream->closed)
		response_header("Stream-Closed", "true");
	if (stream->sliding_ttl_us > 0)
		response_number("Stream-TTL", stream->sliding_ttl_us / 1000000);
	if (stream->has_deadline)
		add_expires_at(stream->deadline_us);
	response_send(request, stream->content_type, NULL);
}

static void
run_head(Request *request)
{
	lookup_stream(request, ACCESS_READ, ANY_STREAM_ID, answer_head);
}

const Handler head_handler = {.run = run_head};
