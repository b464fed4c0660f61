/*
 * input.c
 *		Making a request of what a client sends, within the limits on memory.
 *
 * llhttp parses, and its callbacks here keep the target, the headers that we
 * know and the body.  route.c sees a request as soon as its head is complete, so
 * the body of one that it refuses is never kept.
 */
#include "serve/input.h"

#include <strings.h>

#include "serve/response.h"
#include "serve/route.h"

/* Up to this size, a head or a body is taken even when --max-buffer-size is used up. */
#define SMALL_BYTES 4096

/* After an early answer, a body up to this size is read and dropped, which saves the connection. */
#define MAX_SKIPPED_BYTES 65536

/* When there is no room, a request that has been arriving for longer than this gives way to a new one. */
#define DAWDLING_MS 2000

static const char *const header_names[NUM_HEADERS] = {
	[HEADER_HOST] = "Host",
	[HEADER_AUTHORIZATION] = "Authorization",
	[HEADER_CONTENT_TYPE] = "Content-Type",
	[HEADER_ORIGIN] = "Origin",
	[HEADER_EXPECT] = "Expect",
	[HEADER_IF_NONE_MATCH] = "If-None-Match",
	[HEADER_LAST_EVENT_ID] = "Last-Event-ID",
	[HEADER_FORWARDED_PROTO] = "X-Forwarded-Proto",
	[HEADER_PRODUCER_ID] = "Producer-Id",
	[HEADER_PRODUCER_EPOCH] = "Producer-Epoch",
	[HEADER_PRODUCER_SEQ] = "Producer-Seq",
	[HEADER_STREAM_SEQ] = "Stream-Seq",
	[HEADER_STREAM_CLOSED] = "Stream-Closed",
	[HEADER_STREAM_TTL] = "Stream-TTL",
	[HEADER_STREAM_EXPIRES_AT] = "Stream-Expires-At",
	[HEADER_FORKED_FROM] = "Stream-Forked-From",
	[HEADER_FORK_OFFSET] = "Stream-Fork-Offset",
	[HEADER_FORK_SUB_OFFSET] = "Stream-Fork-Sub-Offset",
};

/* Those whose request is large and not whole yet, the oldest first. */
static TAILQ_HEAD(, Input) arriving = TAILQ_HEAD_INITIALIZER(arriving);

static int give_up_for_room(Input *input);

static void
free_counted(Buffer *buffer)
{
	counters.input_bytes -= (int64_t) buffer->capacity;
	buffer_free(buffer);
}

static void
set_arriving(Input *input, bool is_arriving)
{
	if (is_arriving && !input->is_arriving)
		TAILQ_INSERT_TAIL(&arriving, input, arrival);
	else if (!is_arriving && input->is_arriving)
		TAILQ_REMOVE(&arriving, input, arrival);
	input->is_arriving = is_arriving;
}

/* Return whether a large request may grow by so much.  Slow senders must not keep the room from others. */
static bool
make_room(Input *input, int64_t bytes)
{
	set_arriving(input, true);
	while (counters.input_bytes + bytes > settings.max_buffer_bytes)
	{
		Input *oldest = TAILQ_FIRST(&arriving);

		if (oldest == input || monotonic_ms() - oldest->request.started_at < DAWDLING_MS)
			return false;
		give_up_for_room(oldest);
		oldest->evicted(oldest);
	}
	return true;
}

/* Add to a head or a body that will have at most "most" bytes.  Returns false if the server has no room. */
static bool
add_counted(Input *input, Buffer *buffer, const char *data, size_t length, size_t most)
{
	if (length > buffer->capacity - buffer->length)
	{
		size_t capacity = Max(buffer->length + length, Min(Max(2 * buffer->capacity, 512), most));
		int64_t growth = (int64_t) (capacity - buffer->capacity);

		if (buffer->length + length > SMALL_BYTES && !make_room(input, growth))
			return false;
		counters.input_bytes += growth;
		buffer_resize(buffer, capacity);
	}
	buffer_add(buffer, data, length);
	return true;
}

/* Answer a request that cannot be read to its end, unless it has its answer.  No other may follow it. */
void
input_abandon(Input *input, int status, const char *message)
{
	input->request.keep_alive = false;
	if (!input->is_answered)
		response_refuse(&input->request, status, "%s", message);
	input->stage = INPUT_ABANDONED;
	set_arriving(input, false);
}

/* Abandon the request, and return what stops the parser. */
static int
give_up(Input *input, int status, const char *message)
{
	input_abandon(input, status, message);
	return -1;
}

static int
give_up_for_room(Input *input)
{
	give_up(input, 503, "The server has no room for more requests of this size.");
	request_forget_head(&input->request);
	return -1;
}

static int
give_up_over_size(Input *input, int status, const char *what, int64_t limit)
{
	char message[128];

	snprintf(message, sizeof(message), "%s may have at most %lld bytes.", what, (long long) limit);
	return give_up(input, status, message);
}

static int
add_to_head(Input *input, const char *data, size_t length)
{
	return add_counted(input, &input->head, data, length, MAX_TARGET_BYTES + MAX_HEADER_BYTES) ? 0 : give_up_for_room(input);
}

/* End the target or a header's value, and begin the next part of the head. */
static int
end_part(Input *input)
{
	int result = add_to_head(input, "", 1);

	input->part_at = input->head.length;
	return result;
}

static int
on_message_begin(llhttp_t *parser)
{
	Input *input = parser->data;

	input->stage = INPUT_HEAD;
	input->request.started_at = monotonic_ms();
	return 0;
}

static int
on_url(llhttp_t *parser, const char *data, size_t length)
{
	Input *input = parser->data;

	if (input->head.length + length > MAX_TARGET_BYTES)
		return give_up_over_size(input, 414, "A request's path and query", MAX_TARGET_BYTES);
	return add_to_head(input, data, length);
}

static int
on_url_complete(llhttp_t *parser)
{
	return end_part(parser->data);
}

/* Count a piece of a header, and keep it if it is wanted.  No trailer of a chunked body is. */
static int
take_header_piece(Input *input, const char *data, size_t length, bool wanted)
{
	input->header_bytes += length;
	if (input->header_bytes > MAX_HEADER_BYTES)
		return give_up_over_size(input, 431, "A request's headers", MAX_HEADER_BYTES);
	return wanted && input->stage == INPUT_HEAD ? add_to_head(input, data, length) : 0;
}

static int
on_header_field(llhttp_t *parser, const char *data, size_t length)
{
	return take_header_piece(parser->data, data, length, true);
}

static int
on_header_field_complete(llhttp_t *parser)
{
	Input *input = parser->data;
	size_t length = input->head.length - input->part_at;

	input->header = NUM_HEADERS;
	for (Header header = 0; input->stage == INPUT_HEAD && header < NUM_HEADERS; header++)
	{
		const char *name = input->head.data + input->part_at;

		if ((name[0] | 0x20) == (header_names[header][0] | 0x20) && strlen(header_names[header]) == length &&
			strncasecmp(name, header_names[header], length) == 0)
			input->header = header;
	}
	input->head.length = input->part_at;

	/* We and a proxy might not choose the same of two. */
	if (input->header != NUM_HEADERS && input->value_at[input->header] != 0 &&
		input->header != HEADER_IF_NONE_MATCH && input->header != HEADER_FORWARDED_PROTO)
		return give_up(input, 400, "A header that may come once has come twice.");
	return take_header_piece(input, NULL, strlen(": \r\n"), false);
}

static int
on_header_value(llhttp_t *parser, const char *data, size_t length)
{
	Input *input = parser->data;

	return take_header_piece(input, data, length, input->header != NUM_HEADERS);
}

static int
on_header_value_complete(llhttp_t *parser)
{
	Input *input = parser->data;
	Buffer *head = &input->head;

	if (input->header == NUM_HEADERS || input->stage != INPUT_HEAD)
		return 0;
	while (head->length > input->part_at && (head->data[head->length - 1] == ' ' || head->data[head->length - 1] == '\t'))
		head->length--;
	input->value_at[input->header] = (uint16_t) input->part_at;
	return end_part(input);
}

static int
on_headers_complete(llhttp_t *parser)
{
	Input *input = parser->data;
	Request *request = &input->request;
	const char *expect;
	bool keep_alive = llhttp_should_keep_alive(parser) && !request->is_over_limit;

	if (input->is_answered)
		return -1;

	/* An offer to change the protocol is ignored. */
	parser->upgrade = 0;
	input->stage = INPUT_BODY;
	request->method = parser->method;
	request->is_old_http = parser->http_minor == 0;
	request->target = input->head.data;
	for (Header header = 0; header < NUM_HEADERS; header++)
		request->headers[header] = input->value_at[header] != 0 ? input->head.data + input->value_at[header] : NULL;
	if (parser->http_major != 1)
		return give_up(input, 505, "This server speaks HTTP/1.1.");

	/* If the request is refused now, the connection is worth keeping only if its body is short and sure to come. */
	expect = request->headers[HEADER_EXPECT];
	request->keep_alive = keep_alive && expect == NULL && !(parser->flags & F_TRANSFER_ENCODING) && parser->content_length <= MAX_SKIPPED_BYTES;
	route_request(request);
	if (input->is_answered)
		return request->keep_alive ? 0 : give_up(input, 0, NULL);

	request->keep_alive = keep_alive;
	if (parser->content_length > (uint64_t) settings.max_body_bytes)
		return give_up_over_size(input, 413, "A request's body", settings.max_body_bytes);
	if (expect != NULL && !request->is_old_http && strcasecmp(expect, "100-continue") == 0)
		request_send(request, text_slice("HTTP/1.1 100 Continue\r\n\r\n"), NULL, (Slice){0});
	return 0;
}

static int
on_body(llhttp_t *parser, const char *data, size_t length)
{
	Input *input = parser->data;
	Buffer *body = &input->request.body;

	/* llhttp counts content_length down as it reads. */
	size_t most = parser->flags & F_CHUNKED ? (size_t) settings.max_body_bytes : body->length + length + parser->content_length;

	if (input->is_answered)
		return 0;
	if (body->length + length > (size_t) settings.max_body_bytes)
		return give_up_over_size(input, 413, "A request's body", settings.max_body_bytes);
	return add_counted(input, body, data, length, most) ? 0 : give_up_for_room(input);
}

static int
on_message_complete(llhttp_t *parser)
{
	((Input *) parser->data)->stage = INPUT_COMPLETE;
	return HPE_PAUSED;
}

static const llhttp_settings_t parser_callbacks = {
	.on_message_begin = on_message_begin,
	.on_url = on_url,
	.on_url_complete = on_url_complete,
	.on_header_field = on_header_field,
	.on_header_field_complete = on_header_field_complete,
	.on_header_value = on_header_value,
	.on_header_value_complete = on_header_value_complete,
	.on_headers_complete = on_headers_complete,
	.on_body = on_body,
	.on_message_complete = on_message_complete,
};

/* Get ready for a request.  The last one's body has been freed. */
void
input_await(Input *input, bool is_for_metrics, bool is_over_limit)
{
	/* The head's buffer and the token serve the next request too, unless they are large. */
	if (input->head.capacity > SMALL_BYTES)
		request_forget_head(&input->request);
	input->head.length = input->part_at = input->header_bytes = 0;
	memset(input->value_at, 0, sizeof(input->value_at));
	input->stage = INPUT_AWAITED;
	input->is_answered = false;
	input->request = (Request){
		.token_expires_at = NEVER,
		.method = HTTP_GET,
		.known_token = &input->known_token,
		.is_for_metrics = is_for_metrics,
		.is_over_limit = is_over_limit,
	};
	llhttp_init(&input->parser, HTTP_REQUEST, &parser_callbacks);
	input->parser.data = input;
}

/* Parse up to the end of the request, and return how many bytes that took. */
size_t
input_parse(Input *input, const char *data, size_t length)
{
	llhttp_errno_t error = llhttp_execute(&input->parser, data, length);

	if (input->stage == INPUT_COMPLETE)
	{
		set_arriving(input, false);
		return llhttp_get_error_pos(&input->parser) - data;
	}
	if (error != HPE_OK)
	{
		char message[128];

		snprintf(message, sizeof(message), "The request is not valid HTTP: %s.", llhttp_get_error_reason(&input->parser));
		input_abandon(input, 400, message);
	}
	return length;
}

/* What is still to come of the body, or of its current chunk. */
uint64_t
input_body_bytes_due(const Input *input)
{
	return input->stage == INPUT_BODY ? input->parser.content_length : 0;
}

void
input_free_body(Input *input)
{
	free_counted(&input->request.body);
	set_arriving(input, false);
}

/* Free the target, the headers and the token, for a response that may last for hours. */
void
request_forget_head(Request *request)
{
	request->target = NULL;
	memset(request->headers, 0, sizeof(request->headers));
	memset(request->query, 0, sizeof(request->query));
	free_counted(&container_of(request, Input, request)->head);
	buffer_free(&request->known_token->text);
	if (request->known_token->token != NULL)
		token_free(request->known_token->token);
	request->known_token->token = NULL;
}
