/*
 * response.c
 *		Building and sending a response, and the statuses of the database's errors.
 *
 * Every value that reaches a header here is a constant, a number, an option, or
 * has passed a check of syntax.c.
 */
#include "serve/response.h"

#include <stdarg.h>
#include <time.h>

#define EXPOSED_HEADERS                                                                                      \
	"Stream-Next-Offset, Stream-Up-To-Date, Stream-Cursor, Stream-Closed, Stream-TTL, Stream-Expires-At, "   \
	"Stream-SSE-Data-Encoding, Producer-Epoch, Producer-Seq, Producer-Expected-Seq, Producer-Received-Seq, " \
	"ETag, Location, Retry-After"

/* The status of an SQLSTATE or its class, with words for those that come as a row and so have none. */
typedef struct Refusal
{
	const char *sqlstate;
	int status;
	const char *message;
} Refusal;

static const Refusal refusals[] = {
	{"ST003", 410, "What followed that position has been removed."},
	{"ST004", 404, "There is no such stream."},
	{"42501", 403, "The server's database role has no grant for this."},
	{"42704", 404, NULL},
	{"54000", 413, "An entry is larger than the database's streams.max_entry_size."},
	{"22P05", 400, "The database's encoding has no form for a name or an entry."},
	{"22", 400, "The database does not accept a name or a value."},
	{"25006", 405, NULL},
};

/* The head of the response that is being built. */
static Buffer head;
static int head_status;
static bool head_has_tag;

static const char *
reason_of(int status)
{
	static const struct
	{
		int status;
		const char *reason;
	} reasons[] = {
		{204, "No Content"},
		{200, "OK"},
		{201, "Created"},
		{304, "Not Modified"},
		{400, "Bad Request"},
		{401, "Unauthorized"},
		{403, "Forbidden"},
		{404, "Not Found"},
		{405, "Method Not Allowed"},
		{409, "Conflict"},
		{410, "Gone"},
		{413, "Content Too Large"},
		{414, "URI Too Long"},
		{431, "Request Header Fields Too Large"},
		{501, "Not Implemented"},
		{503, "Service Unavailable"},
		{505, "HTTP Version Not Supported"},
	};

	for (size_t i = 0; i < lengthof(reasons); i++)
		if (reasons[i].status == status)
			return reasons[i].reason;
	return "Internal Server Error";
}

static const char *
current_date(void)
{
	static char text[40];
	static time_t formatted;
	time_t now = time(NULL);
	struct tm fields;

	if (now != formatted)
		strftime(text, sizeof(text), "%a, %d %b %Y %H:%M:%S GMT", gmtime_r(&now, &fields));
	formatted = now;
	return text;
}

void
response_header(const char *name, const char *value)
{
	buffer_add_text(&head, name);
	buffer_add_text(&head, ": ");
	buffer_add_text(&head, value);
	buffer_add_text(&head, "\r\n");
}

void
response_number(const char *name, int64_t value)
{
	buffer_add_text(&head, name);
	buffer_add_text(&head, ": ");
	buffer_add_number(&head, value);
	buffer_add_text(&head, "\r\n");
}

void
response_offset(Position position)
{
	char offset[OFFSET_SIZE];

	format_offset(offset, position);
	response_header("Stream-Next-Offset", offset);
}

void
response_tag(const char *tag)
{
	response_header("ETag", tag);
	head_has_tag = true;
}

void
response_begin(Request *request, int status)
{
	head.length = 0;
	head_status = status;
	head_has_tag = false;
	buffer_add_text(&head, "HTTP/1.1 ");
	buffer_add_number(&head, status);
	buffer_add_text(&head, " ");
	buffer_add_text(&head, reason_of(status));
	buffer_add_text(&head, "\r\nX-Content-Type-Options: nosniff\r\n");
	response_header("Date", current_date());
	if (settings.cors_origins.count > 0)
		response_header("Vary", "Origin");
	if (request->allowed_origin != NULL)
	{
		response_header("Access-Control-Allow-Origin", request->allowed_origin);
		response_header("Access-Control-Expose-Headers", EXPOSED_HEADERS);
	}
	counters.responses[status / 100]++;
}

/* A browser that is sent to a body must not run it as a page of our origin, nor another site embed it. */
static void
add_content_type(const char *content_type)
{
	response_header("Content-Type", content_type);
	response_header("Content-Security-Policy", "default-src 'none'; sandbox");
	response_header("Cross-Origin-Resource-Policy", "same-origin");
}

static void
end_head(Request *request)
{
	request->keep_alive &= !stopping;
	if (!request->keep_alive || request->is_old_http)
		response_header("Connection", request->keep_alive ? "keep-alive" : "close");
	buffer_add_text(&head, "\r\n");
}

/* End the response and the request.  The type and the body may be NULL. */
void
response_send(Request *request, const char *content_type, Chunk *body)
{
	bool has_body = head_status != 204 && head_status != 304 && request->method != HTTP_HEAD;

	/* Only a reply with an ETag may be kept, by that client alone, which must ask again before each use. */
	response_header("Cache-Control", head_has_tag ? "private, no-cache" : "no-store");
	if (content_type != NULL)
		add_content_type(content_type);
	if (has_body)
		response_number("Content-Length", body != NULL ? (int64_t) body->bytes.length : 0);
	end_head(request);
	request_send(request, buffer_slice(&head), has_body ? body : NULL, (Slice){0});
	request_finish(request);
}

static void attribute_printf(2, 0)
	explain(Request *request, const char *format, va_list arguments)
{
	char message[1024];
	Buffer text = {0};
	Chunk *body;

	vsnprintf(message, sizeof(message), format, arguments);
	buffer_printf(&text, "%s\n", message);
	body = chunk_from_buffer(&text);
	response_send(request, "text/plain; charset=utf-8", body);
	chunk_release(body);
}

/* End the response and the request, with a line of text as the body. */
void
response_explain(Request *request, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	explain(request, format, arguments);
	va_end(arguments);
}

/* Send the head of a stream of events, which ends with its connection.  The request goes on. */
void
response_open_events(Request *request)
{
	add_content_type("text/event-stream");
	response_header("Cache-Control", "private, no-cache, no-store, no-transform");
	response_header("X-Accel-Buffering", "no");
	request->keep_alive = false;
	request->is_open = true;
	end_head(request);
	request_send(request, buffer_slice(&head), NULL, (Slice){0});
}

/* A stream of events that has begun just ends, and its client learns the cause when it comes back. */
void
response_refuse(Request *request, int status, const char *format, ...)
{
	va_list arguments;

	if (status == 503 && request->handler != NULL && request->handler->for_event_source)
	{
		if (!request->is_open)
		{
			response_begin(request, 200);
			response_open_events(request);
		}
		request_send(request, text_slice("retry: 1000\n\n"), NULL, (Slice){0});
	}
	if (request->is_open)
	{
		request_finish(request);
		return;
	}

	response_begin(request, status);
	if (status == 503)
		response_header("Retry-After", "1");
	va_start(arguments, format);
	explain(request, format, arguments);
	va_end(arguments);
}

void
response_refuse_missing(Request *request)
{
	response_refuse(request, 404, "There is no such stream.");
}

void
response_refuse_late(Request *request)
{
	response_refuse(request, 503, "The database did not answer in time.");
}

/* Returns NULL for an error that is not about the request. */
static const Refusal *
find_refusal(const char *sqlstate)
{
	for (size_t i = 0; i < lengthof(refusals); i++)
		if (strncmp(sqlstate, refusals[i].sqlstate, strlen(refusals[i].sqlstate)) == 0)
			return &refusals[i];
	return NULL;
}

/* Log an error that is not about the request, at most once a second.  link.c reports an outage, once. */
void
log_failure(const Failure *failure)
{
	static int64_t quiet_until;

	if (find_refusal(failure->sqlstate) != NULL || strncmp(failure->sqlstate, "08", 2) == 0 || monotonic_ms() < quiet_until)
		return;
	log_message("the database raised %s: %s", failure->sqlstate, failure->message);
	quiet_until = monotonic_ms() + 1000;
}

/* What the database said goes to the client only where it is about the request, and else to the log. */
void
response_refuse_for(Request *request, const Failure *failure)
{
	const Refusal *refusal = find_refusal(failure->sqlstate);

	log_failure(failure);
	if (refusal != NULL && refusal->status == 405)
	{
		response_begin(request, 405);
		response_header("Allow", "GET, HEAD, OPTIONS");
		response_explain(request, "This server's database is read-only.");
	}
	else if (refusal != NULL)
		response_refuse(request, refusal->status, "%s", refusal->message != NULL ? refusal->message : failure->message);
	else if (failure->passing)
		response_refuse(request, 503, "The database is not available (%s).", failure->sqlstate);
	else
		response_refuse(request, 500, "The database raised an error (%s).", failure->sqlstate);
}

void
request_fail(Request *request, const Failure *failure)
{
	if (request->handler->failed != NULL)
		request->handler->failed(request, failure);
	else
		response_refuse_for(request, failure);
}

/* Fail a request with an error that came as a row. */
void
request_fail_with(Request *request, const char *sqlstate)
{
	request_fail(request, &(Failure){sqlstate, "a stream could not be served"});
}

/* The "fail" of a statement whose jobs are those of requests. */
void
request_job_failed(Job *job, const Failure *failure)
{
	request_fail(container_of(job, Request, job), failure);
}
