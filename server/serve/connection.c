/*
 * connection.c
 *		The life of a client's socket: its requests, one at a time, and its end.
 *
 * input.c makes requests of what is read here, and output.c writes the answers.
 *
 * A connection is freed only from one of its own events.  Handlers can therefore
 * answer any number of requests in a loop, and none vanishes under them.
 */
#include "serve/connection.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

#include "serve/access.h"
#include "serve/input.h"
#include "serve/output.h"
#include "serve/response.h"

/* One read, but for a long body.  It bounds what we hold of requests that are sent ahead of their turn. */
#define READ_BYTES 4096
#define LONG_READ_BYTES (256 * 1024)

/* Closing a socket with unread input would reset it, and destroy our answer.  So we read on, this long. */
#define LINGER_MS 2000

/* The time for a spare connection's request. */
#define SPARE_MS 1000

/* So many more are for /metrics alone, which matters most when the server is full. */
#define SPARE_FOR_METRICS 8

typedef enum ConnectionState
{
	CONNECTION_IDLE,
	CONNECTION_RECEIVING,
	CONNECTION_HANDLING,
	CONNECTION_ANSWERED, /* the client may have yet to take some of the answer */
	CONNECTION_LINGERING
} ConnectionState;

typedef struct Connection
{
	ConnectionState state;
	Input input;
	Buffer ahead; /* what has been read behind the current request */
	Output output;
	struct event *readable;
	bool is_reading;
	bool has_hung_up; /* the client will send no more */
	bool for_metrics;
	bool is_spare; /* it is beyond --max-connections */

	/* The timer is moved only to an earlier time, which most requests never need. */
	struct event *timer;
	int64_t timer_at;
	int64_t deadline;

	LIST_ENTRY(Connection)
	entry;
} Connection;

static LIST_HEAD(, Connection) connections = LIST_HEAD_INITIALIZER(connections);

static Connection *
connection_of(const Request *request)
{
	return container_of(request, Connection, input.request);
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

/* Let go of all that the handler has, unless that has been done. */
static void
release_request(Request *request)
{
	job_cancel(&request->job);
	if (request->state != NULL && request->handler->release != NULL)
		request->handler->release(request);
	free(request->state);
	request->state = NULL;
	input_free_body(&connection_of(request)->input);
}

static void
close_connection(Connection *connection)
{
	release_request(&connection->input.request);
	request_forget_head(&connection->input.request);
	buffer_free(&connection->ahead);
	output_free(&connection->output);
	event_free(connection->readable);
	event_free(connection->timer);
	close(connection->output.socket);
	LIST_REMOVE(connection, entry);
	free(connection);
	counters.connections--;
}

static void
await_request(Connection *connection)
{
	input_await(&connection->input, connection->for_metrics, connection->is_spare);
	connection->state = CONNECTION_IDLE;
	set_deadline(connection, monotonic_ms() + (connection->is_spare ? SPARE_MS : settings.idle_ms));
}

/* Parse up to the end of a request, keep the rest for later, and run the request if it is whole. */
static void
parse(Connection *connection, const char *data, size_t length)
{
	Input *input = &connection->input;
	size_t taken = input_parse(input, data, length);

	buffer_add(&connection->ahead, data + taken, length - taken);
	if (connection->state == CONNECTION_IDLE && input->stage != INPUT_AWAITED)
	{
		connection->state = CONNECTION_RECEIVING;
		set_deadline(connection, input->request.started_at + (connection->is_spare ? SPARE_MS : settings.request_ms));
	}

	if (input->stage == INPUT_ABANDONED || (input->stage == INPUT_COMPLETE && input->is_answered))
		connection->state = CONNECTION_ANSWERED;
	else if (input->stage == INPUT_COMPLETE)
	{
		connection->state = CONNECTION_HANDLING;
		if (access_check_expiry(&input->request))
			input->request.handler->run(&input->request);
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

		if (connection->input.request.keep_alive && !stopping)
		{
			connection->ahead = (Buffer){0};
			await_request(connection);
			if (ahead.length > 0)
				parse(connection, ahead.data, ahead.length);
			buffer_free(&ahead);
		}
		else if (connection->input.stage == INPUT_COMPLETE && ahead.length == 0)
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
		 (connection->state != CONNECTION_HANDLING || connection->input.request.is_live)))
		close_connection(connection);
	else
		set_reading(connection, !connection->has_hung_up && (connection->state == CONNECTION_LINGERING || connection->ahead.length < READ_BYTES));
}

static void
receive(Connection *connection)
{
	static char bytes[LONG_READ_BYTES];
	uint64_t due = connection->state == CONNECTION_LINGERING ? sizeof(bytes) : input_body_bytes_due(&connection->input);
	ssize_t length = recv(connection->output.socket, bytes, Min(Max(due, READ_BYTES), sizeof(bytes)), 0);

	if (length < 0)
		connection->output.broken |= errno != EAGAIN && errno != EINTR;
	else if (length == 0)
		connection->has_hung_up = true;
	else if (connection->state == CONNECTION_HANDLING || connection->state == CONNECTION_ANSWERED)
		buffer_add(&connection->ahead, bytes, length);
	else if (connection->state != CONNECTION_LINGERING)
		parse(connection, bytes, length);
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
on_evicted(Input *input)
{
	Connection *connection = container_of(input, Connection, input);

	connection->state = CONNECTION_ANSWERED;
	event_active(connection->readable, 0, 0);
}

static void
on_output_changed(Output *output)
{
	Connection *connection = container_of(output, Connection, output);
	Request *request = &connection->input.request;

	if (!output->broken && connection->state == CONNECTION_HANDLING && request->handler->drained != NULL)
		request->handler->drained(request);
	proceed(connection);
}

static void
refuse_unfinished(Connection *connection, const char *message)
{
	input_abandon(&connection->input, 503, message);
	connection->state = CONNECTION_ANSWERED;
}

static void
on_timer(evutil_socket_t socket, short what, void *argument)
{
	Connection *connection = argument;
	Request *request = &connection->input.request;

	connection->timer_at = NEVER;
	if (connection->deadline > monotonic_ms())
		set_deadline(connection, connection->deadline);
	else if (connection->state == CONNECTION_RECEIVING)
		refuse_unfinished(connection, "The request took too long to arrive.");
	else if (connection->state == CONNECTION_IDLE && connection->is_spare)
		refuse_unfinished(connection, TOO_MANY_CONNECTIONS);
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
	connection->input.evicted = on_evicted;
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
		Request *request = &connection->input.request;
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

/* End a request whose whole answer has been sent or queued. */
void
request_finish(Request *request)
{
	Connection *connection = connection_of(request);

	release_request(request);
	connection->input.is_answered = true;
	if (connection->state != CONNECTION_HANDLING)
		return;
	connection->state = CONNECTION_ANSWERED;
	event_active(connection->readable, 0, 0);
}
