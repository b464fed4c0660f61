/*
 * link.c
 *		One connection to the database, which runs a statement at a time.
 *
 * Each statement is a transaction of its own.  Its rows arrive before its
 * commit, so a result is handed on only when the server is ready for the next.
 *
 * A thread does the connecting, and nothing else.  libpq's way of connecting
 * from an event loop would block in the look-up of a host's name, and would never
 * get past a first host that does not answer.
 */
#include "serve/link.h"

#include <assert.h>
#include <pthread.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "database.h"

/* A request that comes just after a failed attempt waits this long for the next. */
#define REST_MS 250

/* After so long, whoever waits for an attempt is told that the database is away. */
#define SLOW_CONNECT_MS 2000

/* One attempt to connect.  The thread has it until it has signalled "done". */
typedef struct Attempt
{
	Link *link;
	pthread_t thread;
	int done;
	PGconn *connection;
	PGresult *extension;
	PGresult *pid;
} Attempt;

/* Whether the present outage has been logged. */
static bool reported;

static void
report_outage(const char *what, const char *why)
{
	if (!reported)
		log_message("%s: %s", what, why);
	reported = true;
}

/* Close the connection, and tell nobody of a statement that it was running. */
void
link_close(Link *link)
{
	event_free(link->readable);
	event_free(link->writable);
	PQfinish(link->connection);
	PQclear(link->result);
	link->result = NULL;
	parameters_reset(&link->parameters);
	memset(link->prepared, 0, sizeof(link->prepared));
	link->state = LINK_CLOSED;
	counters.database_connections--;
	if (link->lost != NULL)
		link->lost();
}

static void
lose(Link *link)
{
	bool busy = link->state != LINK_IDLE;

	report_outage("lost a connection to the database", connection_error(link->connection));
	link_close(link);
	if (busy)
		link->finished(link, NULL);
	else
		link->ready(link);
}

/* Write what libpq has yet to.  A failure shows on the next turn of the loop, so that no caller is called back. */
static void
flush(Link *link, bool sent)
{
	int unsent = sent ? PQflush(link->connection) : -1;

	if (unsent < 0)
		event_active(link->readable, EV_TIMEOUT, 0);
	else if (unsent > 0)
		event_add(link->writable, NULL);
}

/* The place of the current statement among those that are prepared, or else the first free one. */
static int
prepared_place(const Link *link)
{
	int place = 0;

	while (link->prepared[place] != NULL && link->prepared[place] != link->sql)
		place++;
	assert(place < MAX_PREPARED - 1);
	return place;
}

/* Send the current statement, or first have it prepared.  Through a pooler none is. */
static void
send_statement(Link *link)
{
	Parameters *parameters = &link->parameters;
	int place = prepared_place(link);
	char name[] = {(char) ('a' + place), '\0'};
	char *sql = link->prepared[place] == NULL ? qualify_sql(link->sql) : NULL;
	const char *values[MAX_PARAMETERS];
	int lengths[MAX_PARAMETERS];
	int formats[MAX_PARAMETERS];

	for (int i = 0; i < parameters->count; i++)
	{
		values[i] = parameters->values[i].has_values ? parameters->values[i].bytes.data : NULL;
		lengths[i] = (int) parameters->values[i].bytes.length;
		formats[i] = 1;
	}

	link->state = sql != NULL && link->direct && parameters->count > 0 ? LINK_PREPARING : LINK_RUNNING;
	if (link->state == LINK_PREPARING)
		flush(link, PQsendPrepare(link->connection, name, sql, parameters->count, parameters->types));
	else if (sql == NULL)
		flush(link, PQsendQueryPrepared(link->connection, name, parameters->count, values, lengths, formats, 1));
	else
		flush(link, PQsendQueryParams(link->connection, sql, parameters->count, parameters->types, values, lengths, formats, 1));
	free(sql);
	if (link->state == LINK_RUNNING)
		parameters_reset(parameters);
}

/* Run a statement with the link's parameters.  One that has any is known by its address, and must be a constant. */
void
link_send(Link *link, const char *sql)
{
	assert(link->state == LINK_IDLE);
	link->sql = sql;
	send_statement(link);
}

static void
end_statement(Link *link)
{
	PGresult *result = link->result;

	link->result = NULL;
	if (link->state == LINK_PREPARING && result_ok(result))
	{
		link->prepared[prepared_place(link)] = link->sql;
		send_statement(link);
	}
	else
	{
		parameters_reset(&link->parameters);
		link->state = LINK_IDLE;
		link->finished(link, result);
	}
	PQclear(result);
}

/* Take the results that have come, and return whether those were all.  The last counts: a commit can fail. */
static bool
take_results(Link *link)
{
	while (!PQisBusy(link->connection) && PQstatus(link->connection) == CONNECTION_OK)
	{
		PGresult *result = PQgetResult(link->connection);

		if (result == NULL)
			return true;
		PQclear(link->result);
		link->result = result;
	}
	return false;
}

static void
on_readable(evutil_socket_t socket, short what, void *argument)
{
	Link *link = argument;
	bool alive = !(what & EV_TIMEOUT) && PQconsumeInput(link->connection);
	bool ended = alive && link->state != LINK_IDLE && take_results(link);

	if (!alive || PQstatus(link->connection) != CONNECTION_OK)
	{
		lose(link);
		return;
	}
	for (PGnotify *notification; (notification = PQnotifies(link->connection)) != NULL; PQfreemem(notification))
		if (link->notified != NULL)
			link->notified(notification->extra);
	if (ended)
		end_statement(link);
}

static void
on_writable(evutil_socket_t socket, short what, void *argument)
{
	flush(argument, true);
}

static void
on_timer(evutil_socket_t socket, short what, void *argument)
{
	Link *link = argument;

	if (link->state == LINK_CONNECTING)
	{
		timer_start(link->timer, SLOW_CONNECT_MS);
		link->unreachable(link);
		return;
	}
	link->state = LINK_CLOSED;
	link->ready(link);
}

static void *
run_attempt(void *argument)
{
	Attempt *attempt = argument;

	attempt->connection = database_try_connect();
	if (PQstatus(attempt->connection) == CONNECTION_OK)
	{
		attempt->extension = PQexec(attempt->connection, find_extension_sql);
		attempt->pid = PQexec(attempt->connection, "SELECT pg_catalog.pg_backend_pid()");
	}
	eventfd_write(attempt->done, 1);
	return NULL;
}

/* Returns NULL if the attempt has succeeded, and else why not. */
static const char *
attempt_problem(const Attempt *attempt)
{
	if (PQstatus(attempt->connection) != CONNECTION_OK || PQsetnonblocking(attempt->connection, true) != 0)
		return connection_error(attempt->connection);
	if (!result_ok(attempt->pid))
		return result_error(attempt->connection, attempt->pid);
	return accept_extension(attempt->connection, attempt->extension);
}

static void
adopt(Link *link, const Attempt *attempt)
{
	int socket = PQsocket(attempt->connection);

	/* A pooler makes up the pid that it gives at the start. */
	link->direct = result_int(attempt->pid, 0, 0) == PQbackendPID(attempt->connection);
	link->connected_at = monotonic_ms();
	link->connection = attempt->connection;
	link->readable = checked(event_new(event_loop, socket, EV_READ | EV_PERSIST, on_readable, link));
	link->writable = checked(event_new(event_loop, socket, EV_WRITE, on_writable, link));
	event_add(link->readable, NULL);
	event_del(link->timer);
	link->state = LINK_IDLE;
	counters.database_connections++;
	if (reported)
		log_message("connected to the database again");
	reported = false;
}

static void
rest(Link *link, const char *problem)
{
	report_outage("could not connect to the database", problem);
	link->state = LINK_RESTING;
	timer_start(link->timer, REST_MS);
}

static void
on_attempt_done(evutil_socket_t done, short what, void *argument)
{
	Attempt *attempt = argument;
	Link *link = attempt->link;
	const char *problem;

	pthread_join(attempt->thread, NULL);
	close(done);
	problem = attempt_problem(attempt);
	if (problem == NULL)
		adopt(link, attempt);
	else
	{
		rest(link, problem);
		PQfinish(attempt->connection);
	}
	PQclear(attempt->extension);
	PQclear(attempt->pid);
	free(attempt);

	if (link->state == LINK_IDLE)
		link->ready(link);
	else
		link->unreachable(link);
}

/* Start to connect a link that is closed. */
void
link_connect(Link *link)
{
	Attempt *attempt = xcalloc(1, sizeof(Attempt));

	assert(link->state == LINK_CLOSED);
	if (link->timer == NULL)
		link->timer = checked(evtimer_new(event_loop, on_timer, link));
	attempt->link = link;
	attempt->done = eventfd(0, EFD_CLOEXEC);
	if (attempt->done < 0 || pthread_create(&attempt->thread, NULL, run_attempt, attempt) != 0)
	{
		if (attempt->done >= 0)
			close(attempt->done);
		free(attempt);
		rest(link, "the system has no room for another file or thread");
		link->unreachable(link);
		return;
	}
	link->state = LINK_CONNECTING;
	timer_start(link->timer, SLOW_CONNECT_MS);
	if (event_base_once(event_loop, attempt->done, EV_READ, on_attempt_done, attempt, NULL) != 0)
		fatal("could not wait for a connection to the database");
}

/* Returns a string to free.  The link is connected. */
char *
link_quote_identifier(const Link *link, const char *name)
{
	char *escaped = PQescapeIdentifier(link->connection, name, strlen(name));
	char *quoted = xstrdup(escaped != NULL ? escaped : "\"\"");

	PQfreemem(escaped);
	return quoted;
}
