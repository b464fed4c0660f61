/*
 * connection.c
 *		A client's connection: reading its requests, one at a time, and ending it.
 *
 * llhttp parses, and its callbacks here keep the target, the headers that we
 * know and the body.  route.c sees a request as soon as its head is complete, so
 * the body of one that it refuses is never kept.
 *
 * A connection is freed only from one of its own events.  Handlers can therefore
 * answer any number of requests in a loop, and none vanishes under them.
 */
#include "serve/connection.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <strings.h>
#include <sys/socket.h>
#include <unistd.h>

#include "serve/access.h"
#include "serve/output.h"
#include "serve/response.h"
#include "serve/route.h"

/* Up to this size, a head or a body is taken even when --max-buffer-size is used up. */
#define SMALL_BYTES 4096

/* One read, but for a long body.  It bounds what we hold of requests that are sent ahead of their turn. */
#define READ_BYTES 4096
#define LONG_READ_BYTES (256 * 1024)

/* After an early answer, a body up to this size is read and dropped, which saves the connection. */
#define MAX_SKIPPED_BYTES 65536

/* Closing a socket with unread input would reset it, and destroy our answer.  So we read on, this long. */
#define LINGER_MS 2000

/* When there is no room, a request that has been arriving for longer than this gives way to a new one. */
#define DAWDLING_MS 2000

/* The time for a spare connection's request. */
#define SPARE_MS 1000

/* So many more are for /metrics alone, which matters most when the server is full. */
#define SPARE_FOR_METRICS 8

typedef enum ConnectionState
{
	CONNECTION_IDLE,
	CONNECTION_HEAD,
	CONNECTION_BODY,
	CONNECTION_HANDLING,
	CONNECTION_ANSWERED, /* the client may have yet to take some of the answer */
	CONNECTION_LINGERING
} ConnectionState;

typedef struct Connection
{
	ConnectionState state;
	Output output;
	struct event *readable;
	bool is_reading;
	bool has_hung_up; /* the client will send no more */
	bool for_metrics;
	bool is_spare;

	/* The timer is moved only to an earlier time, which most requests never need. */
	struct event *timer;
	int64_t timer_at;
	int64_t deadline;

	llhttp_t parser;
	Buffer ahead; /* input behind the current request */
	Buffer head;  /* the target and the known headers' values, each with a NUL */
	size_t part_at;
	size_t header_bytes;
	Header header; /* the one being read, or NUM_HEADERS */
	uint16_t value_at[NUM_HEADERS];
	bool is_complete; /* all of the request has been read */
	bool is_answered;

	KnownToken known_token;
	Request request;
	LIST_ENTRY(Connection)
	entry;
	bool is_arriving;
	TAILQ_ENTRY(Connection)
	arrival;
} Connection;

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

static LIST_HEAD(, Connection) connections = LIST_HEAD_INITIALIZER(connections);

/* Those whose request is large and not whole yet, the oldest first. */
static TAILQ_HEAD(, Connection) arriving = TAILQ_HEAD_INITIALIZER(arriving);

static int give_up_for_room(Connection *connection);

static Connection *
connection_of(const Request *request)
{
	return container_of(request, Connection, request);
}

static void
set_deadline(Connection *connection, int64_t deadline)
{
	connection->deadline = deadline;
	if (deadline >= connection->timer_at)
		return;
	connection->timer_at = deadline;
	timer_start(connection->timer, deadline - monotonic_ms());
}

static void
set_reading(Connection *connection, bool reading)
{
	if (reading && !connection->is_reading)
		event_add(connection->readable, NULL);
	else if (!reading && connection->is_reading)
		event_del(connection->readable);
	connection->is_reading = reading;
}

static void
free_input(Buffer *buffer)
{
	counters.input_bytes -= (int64_t) buffer->capacity;
	buffer_free(buffer);
}

static void
set_arriving(Connection *connection, bool is_arriving)
{
	if (is_arriving && !connection->is_arriving)
		TAILQ_INSERT_TAIL(&arriving, connection, arrival);
	else if (!is_arriving && connection->is_arriving)
		TAILQ_REMOVE(&arriving, connection, arrival);
	connection->is_arriving = is_arriving;
}

/* Return whether a large request may grow by so much.  Slow senders must not keep the room from others. */
static bool
make_room(Connection *connection, int64_t bytes)
{
	set_arriving(connection, true);
	while (counters.input_bytes + bytes > settings.max_buffer_bytes)
	{
		Connection *oldest = TAILQ_FIRST(&arriving);

		if (oldest == connection || monotonic_ms() - oldest->request.started_at < DAWDLING_MS)
			return false;
		give_up_for_room(oldest);
		event_active(oldest->readable, 0, 0);
	}
	return true;
}

/* Add to a head or a body that will have at most "most" bytes.  Returns false if the server has no room. */
static bool
add_input(Connection *connection, Buffer *buffer, const char *data, size_t length, size_t most)
{
	if (length > buffer->capacity - buffer->length)
	{
		size_t capacity = Max(buffer->length + length, Min(Max(2 * buffer->capacity, 512), most));
		int64_t growth = (int64_t) (capacity - buffer->capacity);

		if (buffer->length + length > SMALL_BYTES && !make_room(connection, growth))
			return false;
		counters.input_bytes += growth;
		buffer_resize(buffer, capacity);
	}
	buffer_add(buffer, data, length);
	return true;
}

/* Let go of all that the handler has, unless that has been done. */
static void
release_request(Request *request)
{
	job_cancel(&request->job);
	if (request->state != NULL && request->handler->release != NULL)
		request->handler->release(request);
	free(request->state);
	request->state = NULL;
	free_input(&request->body);
	set_arriving(connection_of(request), false);
}

static void
close_connection(Connection *connection)
{
	release_request(&connection->request);
	request_forget_head(&connection->request);
	buffer_free(&connection->ahead);
	output_free(&connection->output);
	event_free(connection->readable);
	event_free(connection->timer);
	close(connection->output.socket);
	LIST_REMOVE(connection, entry);
	free(connection);
	counters.connections--;
}

/*
 * Answer a request that cannot be read to its end, unless it has its answer, and
 * have the connection closed.  Returns what stops the parser.
 */
static int
give_up(Connection *connection, int status, const char *message)
{
	connection->request.keep_alive = false;
	if (!connection->is_answered)
		response_refuse(&connection->request, status, "%s", message);
	connection->state = CONNECTION_ANSWERED;
	return -1;
}

static int
give_up_for_room(Connection *connection)
{
	give_up(connection, 503, "The server has no room for more requests of this size.");
	request_forget_head(&connection->request);
	return -1;
}

static int
give_up_over_size(Connection *connection, int status, const char *what, int64_t limit)
{
	char message[128];

	snprintf(message, sizeof(message), "%s may have at most %lld bytes.", what, (long long) limit);
	return give_up(connection, status, message);
}

static int
add_to_head(Connection *connection, const char *data, size_t length)
{
	return add_input(connection, &connection->head, data, length, MAX_TARGET_BYTES + MAX_HEADER_BYTES) ? 0 : give_up_for_room(connection);
}

/* End the target or a header's value, and begin the next part of the head. */
static int
end_part(Connection *connection)
{
	int result = add_to_head(connection, "", 1);

	connection->part_at = connection->head.length;
	return result;
}

static int
on_message_begin(llhttp_t *parser)
{
	Connection *connection = parser->data;

	connection->state = CONNECTION_HEAD;
	connection->request.started_at = monotonic_ms();
	set_deadline(connection, connection->request.started_at + (connection->is_spare ? SPARE_MS : settings.request_ms));
	return 0;
}

static int
on_url(llhttp_t *parser, const char *data, size_t length)
{
	Connection *connection = parser->data;

	if (connection->head.length + length > MAX_TARGET_BYTES)
		return give_up_over_size(connection, 414, "A request's path and query", MAX_TARGET_BYTES);
	return add_to_head(connection, data, length);
}

static int
on_url_complete(llhttp_t *parser)
{
	return end_part(parser->data);
}

/* Count a piece of a header, and keep it if it is wanted.  No trailer of a chunked body is. */
static int
take_header_piece(Connection *connection, const char *data, size_t length, bool wanted)
{
	connection->header_bytes += length;
	if (connection->header_bytes > MAX_HEADER_BYTES)
		return give_up_over_size(connection, 431, "A request's headers", MAX_HEADER_BYTES);
	return wanted && connection->state == CONNECTION_HEAD ? add_to_head(connection, data, length) : 0;
}

static int
on_header_field(llhttp_t *parser, const char *data, size_t length)
{
	return take_header_piece(parser->data, data, length, true);
}

static int
on_header_field_complete(llhttp_t *parser)
{
	Connection *connection = parser->data;
	size_t length = connection->head.length - connection->part_at;

	connection->header = NUM_HEADERS;
	for (Header header = 0; connection->state == CONNECTION_HEAD && header < NUM_HEADERS; header++)
	{
		const char *name = connection->head.data + connection->part_at;

		if ((name[0] | 0x20) == (header_names[header][0] | 0x20) && strlen(header_names[header]) == length &&
			strncasecmp(name, header_names[header], length) == 0)
			connection->header = header;
	}
	connection->head.length = connection->part_at;

	/* We and a proxy might not choose the same of two. */
	if (connection->header != NUM_HEADERS && connection->value_at[connection->header] != 0 &&
		connection->header != HEADER_IF_NONE_MATCH && connection->header != HEADER_FORWARDED_PROTO)
		return give_up(connection, 400, "A header that may come once has come twice.");
	return take_header_piece(connection, NULL, strlen(": \r\n"), false);
}

static int
on_header_value(llhttp_t *parser, const char *data, size_t length)
{
	Connection *connection = parser->data;

	return take_header_piece(connection, data, length, connection->header != NUM_HEADERS);
}

static int
on_header_value_complete(llhttp_t *parser)
{
	Connection *connection = parser->data;
	Buffer *head = &connection->head;

	if (connection->header == NUM_HEADERS)
		return 0;
	while (head->length > connection->part_at && (head->data[head->length - 1] == ' ' || head->data[head->length - 1] == '\t'))
		head->length--;
	connection->value_at[connection->header] = (uint16_t) connection->part_at;
	return end_part(connection);
}

static int
on_headers_complete(llhttp_t *parser)
{
	Connection *connection = parser->data;
	Request *request = &connection->request;
	const char *expect;
	bool keep_alive = llhttp_should_keep_alive(parser) && !connection->is_spare;

	if (connection->is_answered)
		return -1;

	/* An offer to change the protocol is ignored. */
	parser->upgrade = 0;
	connection->state = CONNECTION_BODY;
	request->method = parser->method;
	request->is_old_http = parser->http_minor == 0;
	request->target = connection->head.data;
	for (Header header = 0; header < NUM_HEADERS; header++)
		request->headers[header] = connection->value_at[header] != 0 ? connection->head.data + connection->value_at[header] : NULL;
	if (parser->http_major != 1)
		return give_up(connection, 505, "This server speaks HTTP/1.1.");

	/* If the request is refused now, the connection is worth keeping only if its body is short and sure to come. */
	expect = request->headers[HEADER_EXPECT];
	request->keep_alive = keep_alive && expect == NULL && !(parser->flags & F_TRANSFER_ENCODING) && parser->content_length <= MAX_SKIPPED_BYTES;
	route_request(request);
	if (connection->is_answered)
		return request->keep_alive ? 0 : give_up(connection, 0, NULL);

	request->keep_alive = keep_alive;
	if (parser->content_length > (uint64_t) settings.max_body_bytes)
		return give_up_over_size(connection, 413, "A request's body", settings.max_body_bytes);
	if (expect != NULL && !request->is_old_http && strcasecmp(expect, "100-continue") == 0)
		request_send(request, text_slice("HTTP/1.1 100 Continue\r\n\r\n"), NULL, (Slice){0});
	return 0;
}

static int
on_body(llhttp_t *parser, const char *data, size_t length)
{
	Connection *connection = parser->data;
	Buffer *body = &connection->request.body;

	/* llhttp counts content_length down as it reads. */
	size_t most = parser->flags & F_CHUNKED ? (size_t) settings.max_body_bytes : body->length + length + parser->content_length;

	if (connection->is_answered)
		return 0;
	if (body->length + length > (size_t) settings.max_body_bytes)
		return give_up_over_size(connection, 413, "A request's body", settings.max_body_bytes);
	return add_input(connection, body, data, length, most) ? 0 : give_up_for_room(connection);
}

static int
on_message_complete(llhttp_t *parser)
{
	((Connection *) parser->data)->is_complete = true;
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

static void
await_request(Connection *connection)
{
	/* Nor is a token kept that is so large. */
	if (connection->head.capacity > SMALL_BYTES)
		request_forget_head(&connection->request);
	connection->head.length = connection->part_at = connection->header_bytes = 0;
	memset(connection->value_at, 0, sizeof(connection->value_at));
	connection->is_complete = connection->is_answered = false;
	connection->request = (Request){
		.token_expires_at = NEVER,
		.method = HTTP_GET,
		.known_token = &connection->known_token,
		.is_for_metrics = connection->for_metrics,
		.is_over_limit = connection->is_spare,
	};
	llhttp_init(&connection->parser, HTTP_REQUEST, &parser_callbacks);
	connection->parser.data = connection;
	connection->state = CONNECTION_IDLE;
	set_deadline(connection, monotonic_ms() + (connection->is_spare ? SPARE_MS : settings.idle_ms));
}

/* Parse input up to the end of a request, keep the rest for later, and run the request if it is whole. */
static void
parse(Connection *connection, const char *data, size_t length)
{
	llhttp_errno_t error = llhttp_execute(&connection->parser, data, length);

	if (connection->is_complete)
	{
		const char *rest = llhttp_get_error_pos(&connection->parser);

		buffer_add(&connection->ahead, rest, data + length - rest);
		connection->state = connection->is_answered ? CONNECTION_ANSWERED : CONNECTION_HANDLING;
		set_arriving(connection, false);
		if (!connection->is_answered && access_check_expiry(&connection->request))
			connection->request.handler->run(&connection->request);
	}
	else if (error != HPE_OK)
	{
		char message[128];

		snprintf(message, sizeof(message), "The request is not valid HTTP: %s.", llhttp_get_error_reason(&connection->parser));
		give_up(connection, 400, message);
	}
}

/*
 * Go on from an answer that the client has taken, to the next request or to the
 * end.  Only the connection's own events call this, as their last step.
 */
static void
proceed(Connection *connection)
{
	while (connection->state == CONNECTION_ANSWERED && !output_is_backed_up(&connection->output))
	{
		Buffer ahead = connection->ahead;

		if (connection->request.keep_alive && !stopping)
		{
			connection->ahead = (Buffer){0};
			await_request(connection);
			if (ahead.length > 0)
				parse(connection, ahead.data, ahead.length);
			buffer_free(&ahead);
		}
		else if (connection->is_complete && ahead.length == 0)
			connection->output.broken = true;
		else
		{
			shutdown(connection->output.socket, SHUT_WR);
			connection->state = CONNECTION_LINGERING;
			set_deadline(connection, monotonic_ms() + LINGER_MS);
		}
	}

	/* A client that has only stopped sending still gets its answer, unless that could take for ever. */
	if (connection->output.broken ||
		(connection->has_hung_up && connection->state != CONNECTION_ANSWERED &&
		 (connection->state != CONNECTION_HANDLING || connection->request.is_live)))
		close_connection(connection);
	else
		set_reading(connection, !connection->has_hung_up && (connection->state == CONNECTION_LINGERING || connection->ahead.length < READ_BYTES));
}

static void
receive(Connection *connection)
{
	static char input[LONG_READ_BYTES];
	bool in_body = connection->state == CONNECTION_BODY;
	size_t wanted = in_body ? Min(Max(connection->parser.content_length, READ_BYTES), sizeof(input)) : READ_BYTES;
	ssize_t length = recv(connection->output.socket, input, connection->state == CONNECTION_LINGERING ? sizeof(input) : wanted, 0);

	if (length < 0)
		connection->output.broken |= errno != EAGAIN && errno != EINTR;
	else if (length == 0)
		connection->has_hung_up = true;
	else if (connection->state == CONNECTION_HANDLING || connection->state == CONNECTION_ANSWERED)
		buffer_add(&connection->ahead, input, length);
	else if (connection->state != CONNECTION_LINGERING)
		parse(connection, input, length);
}

/* request_finish() activates this event too, without EV_READ. */
static void
on_readable(evutil_socket_t socket, short what, void *connection)
{
	if (what & EV_READ)
		receive(connection);
	proceed(connection);
}

static void
on_output_changed(Output *output)
{
	Connection *connection = container_of(output, Connection, output);
	Request *request = &connection->request;

	if (!output->broken && connection->state == CONNECTION_HANDLING && request->handler->drained != NULL)
		request->handler->drained(request);
	proceed(connection);
}

static void
on_timer(evutil_socket_t socket, short what, void *argument)
{
	Connection *connection = argument;
	Request *request = &connection->request;

	connection->timer_at = NEVER;
	if (connection->deadline > monotonic_ms())
		set_deadline(connection, connection->deadline);
	else if (connection->state == CONNECTION_HEAD || connection->state == CONNECTION_BODY)
		give_up(connection, 503, "The request took too long to arrive.");
	else if (connection->state == CONNECTION_IDLE && connection->is_spare)
		give_up(connection, 503, TOO_MANY_CONNECTIONS);
	else if (connection->state == CONNECTION_HANDLING && request->handler->deadline != NULL)
		request->handler->deadline(request);
	else if (connection->state == CONNECTION_HANDLING)
		response_refuse_late(request);
	else if (connection->state != CONNECTION_ANSWERED)
		connection->output.broken = true;
	proceed(connection);
}

/*
 * Refuse a connection for which there is no place at all, by what it has sent so
 * far.  An EventSource comes back after no answer, but not after a 503.
 */
static void
turn_away(int socket)
{
	static const char refusal[] = "HTTP/1.1 503 Service Unavailable\r\nRetry-After: 1\r\nConnection: close\r\nContent-Length: 0\r\n\r\n";
	char input[READ_BYTES] = "";

	if (recv(socket, input, sizeof(input) - 1, 0) > 0 && strstr(input, " /v1/events?") == NULL)
		(void) send(socket, refusal, strlen(refusal), MSG_NOSIGNAL);
	counters.responses[5]++;
	close(socket);
}

/* Take over a socket that does not block. */
void
connection_accept(int socket, bool for_metrics)
{
	Connection *connection;
	int on = 1;

	if (counters.connections >= settings.max_connections + SPARE_CONNECTIONS + (for_metrics ? SPARE_FOR_METRICS : 0))
	{
		turn_away(socket);
		return;
	}

	(void) setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
	connection = xcalloc(1, sizeof(Connection));
	connection->output = (Output){.socket = socket, .changed = on_output_changed};
	connection->readable = checked(event_new(event_loop, socket, EV_READ | EV_PERSIST, on_readable, connection));
	connection->timer = checked(evtimer_new(event_loop, on_timer, connection));
	connection->timer_at = NEVER;
	connection->for_metrics = for_metrics;
	connection->is_spare = counters.connections++ >= settings.max_connections;
	LIST_INSERT_HEAD(&connections, connection, entry);
	await_request(connection);
	set_reading(connection, true);
}

/* End the live responses and the idle connections.  The others end after their answer. */
void
connections_stop(void)
{
	Connection *connection;

	LIST_FOREACH(connection, &connections, entry)
	{
		Request *request = &connection->request;
		bool is_live = connection->state == CONNECTION_HANDLING && request->is_live;

		if (connection->state == CONNECTION_IDLE || (is_live && request_is_backed_up(request)))
			output_break(&connection->output);
		else if (is_live)
			request->handler->stop(request);
	}
}

void
request_send(Request *request, Slice before, Chunk *chunk, Slice after)
{
	output_send(&connection_of(request)->output, before, chunk, after);
}

/* Has the client yet to take something?  If so, the handler's "drained" will be called, or else its "release". */
bool
request_is_backed_up(const Request *request)
{
	return output_is_backed_up(&connection_of(request)->output);
}

void
request_set_deadline(Request *request, int64_t deadline)
{
	set_deadline(connection_of(request), deadline);
}

/* Free the target, the headers and the token, for a response that may last for hours. */
void
request_forget_head(Request *request)
{
	request->target = NULL;
	memset(request->headers, 0, sizeof(request->headers));
	memset(request->query, 0, sizeof(request->query));
	free_input(&connection_of(request)->head);
	buffer_free(&request->known_token->text);
	if (request->known_token->token != NULL)
		token_free(request->known_token->token);
	request->known_token->token = NULL;
}

/* End a request whose whole answer has been sent or queued. */
void
request_finish(Request *request)
{
	Connection *connection = connection_of(request);

	release_request(request);
	connection->is_answered = true;
	if (connection->state != CONNECTION_HANDLING)
		return;
	connection->state = CONNECTION_ANSWERED;
	event_active(connection->readable, 0, 0);
}
