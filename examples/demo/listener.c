/*
 * listener.c
 *		Follow streams until all have ended, printing what happens.
 *
 * Usage: listener STREAM...
 *
 * This is the reader's loop at its smallest: LISTEN first, read until there is
 * nothing more, sleep until a notification.  It does not reconnect, as a reader
 * in an application must; see docs/clients.md.
 */
#include <poll.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <libpq-fe.h>

/* The demo's writers are never quiet for this long, unless one has failed. */
#define PATIENCE_MS 10000

typedef struct Cursor
{
	const char *stream;
	char after[24]; /* the last seq read */
	bool ended;
} Cursor;

static _Noreturn void
fail(const char *message)
{
	fprintf(stderr, "listener: %s\n", message);
	exit(EXIT_FAILURE);
}

static void
listen_to(PGconn *conn, const char *stream)
{
	char *channel = PQescapeIdentifier(conn, stream, strlen(stream));
	char command[600];
	PGresult *result;

	if (channel == NULL)
		fail(PQerrorMessage(conn));
	snprintf(command, sizeof(command), "LISTEN %s", channel);
	PQfreemem(channel);

	result = PQexec(conn, command);
	if (PQresultStatus(result) != PGRES_COMMAND_OK)
		fail(PQerrorMessage(conn));
	PQclear(result);
	printf("listener  %s\n", command);
}

/* Print the next entries and move the cursor; returns how many there were. */
static int
read_entries(PGconn *conn, Cursor *cursor)
{
	const char *params[] = {cursor->stream, cursor->after};
	PGresult *result;
	int count;

	result = PQexecParams(conn, "SELECT seq, data, end_status FROM stream_read($1, after => $2)",
						  2, NULL, params, NULL, NULL, 0);
	if (PQresultStatus(result) != PGRES_TUPLES_OK)
		fail(PQerrorMessage(conn));

	count = PQntuples(result);
	for (int row = 0; row < count; row++)
	{
		snprintf(cursor->after, sizeof(cursor->after), "%s", PQgetvalue(result, row, 0));
		cursor->ended = !PQgetisnull(result, row, 2);
		printf("listener    read %s #%s: %s%s\n", cursor->stream, cursor->after,
			   cursor->ended ? "the end, status " : "",
			   PQgetvalue(result, row, cursor->ended ? 2 : 1));
	}
	PQclear(result);
	return count;
}

static void
catch_up(PGconn *conn, Cursor *cursor)
{
	while (!cursor->ended && read_entries(conn, cursor) > 0)
		continue;
}

static PGnotify *
next_notification(PGconn *conn)
{
	struct pollfd input = {.fd = PQsocket(conn), .events = POLLIN};
	PGnotify *notification;

	while ((notification = PQnotifies(conn)) == NULL)
	{
		if (poll(&input, 1, PATIENCE_MS) <= 0)
			fail("no notification came");
		if (!PQconsumeInput(conn))
			fail(PQerrorMessage(conn));
	}
	return notification;
}

static bool
all_ended(const Cursor *cursors, int count)
{
	for (int i = 0; i < count; i++)
	{
		if (!cursors[i].ended)
			return false;
	}
	return true;
}

int
main(int argc, char **argv)
{
	int count = argc - 1;
	Cursor *cursors;
	PGconn *conn;

	if (count < 1)
		fail("name at least one stream");
	cursors = calloc(count, sizeof(Cursor));
	if (cursors == NULL)
		fail("out of memory");
	conn = PQconnectdb("");
	if (PQstatus(conn) != CONNECTION_OK)
		fail(PQerrorMessage(conn));
	setvbuf(stdout, NULL, _IOLBF, 0);

	for (int i = 0; i < count; i++)
	{
		cursors[i] = (Cursor){.stream = argv[i + 1], .after = "0"};
		listen_to(conn, cursors[i].stream);
		catch_up(conn, &cursors[i]);
	}
	while (!all_ended(cursors, count))
	{
		PGnotify *notification = next_notification(conn);

		printf("listener  notified on %s\n", notification->relname);
		for (int i = 0; i < count; i++)
		{
			if (strcmp(cursors[i].stream, notification->relname) == 0)
				catch_up(conn, &cursors[i]);
		}
		PQfreemem(notification);
	}

	PQfinish(conn);
	free(cursors);
	return EXIT_SUCCESS;
}
