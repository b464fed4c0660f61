/*
 * http.c
 *		The driver for a server of the Durable Streams protocol, on loopback.
 *
 * An append is a POST to a stream that exists, and with --keys it has a
 * producer's headers.  The entries are read back through PostgreSQL's driver.
 */
#include "http.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

#include "options.h"
#include "postgres.h"
#include "streamset.h"

#define MESSAGE_SIZE 4096

/* What has come of a response.  A successful one has no body. */
typedef struct Response
{
	size_t length;
	char text[MESSAGE_SIZE];
} Response;

static int64_t *producer_seqs; /* by stream */
static char *common_headers;

static void
open_writer(Conn *conn)
{
	struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(options.http), .sin_addr = {htonl(INADDR_LOOPBACK)}};
	int on = 1;

	if (producer_seqs == NULL)
	{
		producer_seqs = allocate(options.streams, sizeof(int64_t));
		if (asprintf(&common_headers, "Host: localhost\r\nAuthorization: Bearer %s\r\nContent-Type: text/plain\r\nContent-Length: %d\r\n\r\n",
					 options.token, options.payload) +
				options.payload >
			MESSAGE_SIZE / 2)
			errx(2, "--token and --payload are too long for --http");
	}
	conn->handle = allocate(1, sizeof(Response));
	conn->fd = socket(AF_INET, SOCK_STREAM, 0);
	if (connect(conn->fd, (struct sockaddr *) &address, sizeof(address)) != 0 ||
		setsockopt(conn->fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on)) != 0)
		err(1, "could not connect to the HTTP server");
}

static void
open_reader(Conn *conn)
{
	postgres_driver.open_reader(conn);
}

static void
send_append(Conn *conn, const int *streams, const char *payloads)
{
	char request[MESSAGE_SIZE];
	char *end = stpcpy(request, "POST /v1/stream/");

	end += format_stream_name(end, streams[0]);
	end = stpcpy(end, " HTTP/1.1\r\n");
	if (options.keys != KEYS_NONE)
		end += sprintf(end, "Producer-Id: loadgen\r\nProducer-Epoch: %d\r\nProducer-Seq: %" PRId64 "\r\n",
					   options.seed, producer_seqs[streams[0]]++);
	end = mempcpy(stpcpy(end, common_headers), payloads, options.payload);
	if (send(conn->fd, request, end - request, MSG_NOSIGNAL) != end - request)
		err(1, "could not send a request");
	conn->replies_due = 1;
}

static void
send_read(Conn *conn, const int *streams, int count)
{
	postgres_driver.send_read(conn, streams, count);
}

static bool
is_reader(const Conn *conn)
{
	return conn->on_entry != NULL;
}

static void
receive_response(Conn *conn)
{
	const char *success = options.keys != KEYS_NONE ? "HTTP/1.1 200 " : "HTTP/1.1 204 ";
	Response *response = conn->handle;
	ssize_t received = recv(conn->fd, response->text + response->length, MESSAGE_SIZE - 1 - response->length, 0);

	if (received <= 0)
		errx(1, "the HTTP server has closed a connection");
	response->length += received;
	response->text[response->length] = '\0';
	if (strstr(response->text, "\r\n\r\n") == NULL)
		return;
	if (strncmp(response->text, success, strlen(success)) != 0)
		errx(1, "the HTTP server answered: %s", response->text);
	response->length = 0;
	conn->replies_due = 0;
	conn->on_done(conn);
}

static void
receive(Conn *conn)
{
	if (is_reader(conn))
		postgres_driver.receive(conn);
	else
		receive_response(conn);
}

static void
close_connection(Conn *conn)
{
	if (is_reader(conn))
		postgres_driver.close(conn);
	else
		close(conn->fd);
}

const Driver http_driver = {
	.open_writer = open_writer,
	.open_reader = open_reader,
	.send_append = send_append,
	.send_read = send_read,
	.receive = receive,
	.close = close_connection,
};
