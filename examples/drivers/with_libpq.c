/*
 * with_libpq STREAM: listen, append each type, wake up, read.
 *
 * cc with_libpq.c -I"$(pg_config --includedir)" -lpq -o with_libpq
 */
#include <libpq-fe.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>

static PGconn *conn;
static const char *stream;

static void
require(int ok)
{
	if (!ok)
	{
		fputs(PQerrorMessage(conn), stderr);
		exit(EXIT_FAILURE);
	}
}

static PGresult *
checked(PGresult *result)
{
	require(PQresultStatus(result) == PGRES_TUPLES_OK || PQresultStatus(result) == PGRES_COMMAND_OK);
	return result;
}

/* A length sends data in binary format; 0 sends it as a string. */
static void
append(const char *sql, const char *data, int length)
{
	const char *values[] = {stream, data};
	const int lengths[] = {0, length};
	const int formats[] = {0, length > 0};

	PQclear(checked(PQexecParams(conn, sql, 2, NULL, values, lengths, formats, 0)));
}

static void
listen_to_stream(void)
{
	const char *sql = "SELECT format('LISTEN %I', stream_channel($1))";
	PGresult *command = checked(PQexecParams(conn, sql, 1, NULL, &stream, NULL, NULL, 0));

	PQclear(checked(PQexec(conn, PQgetvalue(command, 0, 0))));
	PQclear(command);
}

static void
await_notification(void)
{
	struct pollfd server = {.fd = PQsocket(conn), .events = POLLIN};
	PGnotify *notify;

	while ((notify = PQnotifies(conn)) == NULL)
	{
		poll(&server, 1, -1);
		require(PQconsumeInput(conn));
	}
	printf("woken for %s\n", notify->extra);
	PQfreemem(notify);
}

static void
print_entries(void)
{
	const char *sql = "SELECT seq, data, encode(bytes, 'hex') FROM stream_read($1, after => 0)";
	PGresult *rows = checked(PQexecParams(conn, sql, 1, NULL, &stream, NULL, NULL, 0));

	for (int i = 0; i < PQntuples(rows); i++)
	{
		if (PQgetisnull(rows, i, 2))
			printf("%s text %s\n", PQgetvalue(rows, i, 0), PQgetvalue(rows, i, 1));
		else
			printf("%s bytes %s\n", PQgetvalue(rows, i, 0), PQgetvalue(rows, i, 2));
	}
	PQclear(rows);
}

int
main(int argc, char **argv)
{
	if (argc != 2)
	{
		fputs("usage: with_libpq STREAM\n", stderr);
		return EXIT_FAILURE;
	}
	stream = argv[1];
	conn = PQconnectdb("client_encoding=UTF8");
	require(PQstatus(conn) == CONNECTION_OK);
	listen_to_stream();

	PQclear(checked(PQexec(conn, "BEGIN")));
	append("SELECT stream_append($1, $2)", "héllo", 0);
	append("SELECT stream_append($1, $2::jsonb)", "{\"n\": 1}", 0);
	append("SELECT stream_append($1, $2::bytea)", "\x00\xff", 2);
	append("SELECT stream_append_batch($1, $2)", "{a,b}", 0);
	append("SELECT stream_append_batch($1, $2::jsonb[])", "{\"{\\\"n\\\": 2}\"}", 0);
	append("SELECT stream_append_batch($1, $2::bytea[])", "{\\\\x01,\\\\x02}", 0);
	PQclear(checked(PQexec(conn, "COMMIT")));

	await_notification();
	print_entries();
	PQfinish(conn);
	return EXIT_SUCCESS;
}
