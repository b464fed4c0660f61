/*
 * serve.c
 *		"pg_streams serve": its options, its start and its end.
 *
 * ../README.md follows a request through the other files.
 */
#include <ctype.h>
#include <signal.h>
#include <sys/resource.h>

#include "commands.h"
#include "database.h"
#include "serve/connection.h"
#include "serve/listener.h"
#include "serve/renewals.h"
#include "serve/wakeups.h"

/* Files besides clients' connections: the database's, the listeners, and what libraries open. */
#define OTHER_FILES 64

/* After SIGTERM, the requests in hand get so long, and we look this often whether they are done. */
#define STOP_MS 10000
#define STOP_CHECK_MS 10

/* What one body may be at most, so that it fits in a message to the database. */
#define MAX_BODY_LIMIT (500 << 20)

static const char *listen_address = "127.0.0.1:4437";
static const char *metrics_address;
static const char *secret_file;
static bool no_auth;

static Listener *listener;
static Listener *metrics_listener;
static struct event *stop_check;
static int64_t stop_at;

static void
drop_suffix(char *text, const char *suffix)
{
	size_t length = strlen(text);

	if (length >= strlen(suffix) && strcmp(text + length - strlen(suffix), suffix) == 0)
		text[length - strlen(suffix)] = '\0';
}

/* A browser sends its origin in lower case, without a slash or the default port, but people type those. */
static void
add_origin(const Option *option, const char *value)
{
	char *origin = xstrdup(value);
	size_t scheme;

	for (char *letter = origin; *letter != '\0'; letter++)
		*letter = (char) tolower((unsigned char) *letter);
	drop_suffix(origin, "/");
	drop_suffix(origin, strncmp(origin, "https:", strlen("https:")) == 0 ? ":443" : ":80");
	scheme = strspn(origin, "abcdefghijklmnopqrstuvwxyz+-.");
	if (strcmp(value, "*") != 0 &&
		(scheme == 0 || strncmp(origin + scheme, "://", strlen("://")) != 0 || !is_valid_host(origin + scheme + strlen("://"))))
		bad_option_value(option, value, "one origin, such as https://example.com, or *");
	add_text(option, origin);
}

/* A name may have "=", and so may a type's parameters, so the type begins at the first that leaves a valid one. */
static void
add_type(const Option *option, const char *value)
{
	char *pattern = xstrdup(value);
	char *equals = strchr(pattern, '=');

	while (equals != NULL && !is_valid_content_type(equals + 1))
		equals = strchr(equals + 1, '=');
	if (equals == NULL || equals == pattern)
		bad_option_value(option, value, "a name or prefix and a content type, such as 'order/*=application/json'");
	*equals = '\0';
	add_text(option, pattern);
}

static const Option options[] = {
	{"listen", 0, "HOST:PORT", set_text, &listen_address, "where to serve (default: 127.0.0.1:4437)"},
	{"metrics-listen", 0, "HOST:PORT", set_text, &metrics_address, "where to serve /metrics (default: nowhere)"},
	SECRET_FILE_OPTION(&secret_file),
	{"no-auth", 0, NULL, set_flag, &no_auth, "ask for no tokens; only on a loopback address"},
	{"cors-origin", 0, "ORIGIN", add_origin, &settings.cors_origins, "let pages of this origin, or of any with *,\nmake requests; may be repeated"},
	{"type", 0, "PATTERN=TYPE", add_type, &settings.types, "the content type of streams that SQL has made,\nby NAME or PREFIX*; may be repeated\n(default: text/plain)"},
	{"long-poll-timeout", 0, "TIME", set_duration, &settings.long_poll_ms, "how long a long poll waits (default: 30 s)"},
	{"request-timeout", 0, "TIME", set_duration, &settings.request_ms, "from a request's first byte to the start of its\nanswer or its live wait (default: 30 s)"},
	{"idle-timeout", 0, "TIME", set_duration, &settings.idle_ms, "how long a client may send no request, or take\nnothing of an answer (default: 75 s)"},
	{"max-body-size", 0, "SIZE", set_size, &settings.max_body_bytes, "of a request (default: 16 MB)"},
	{"max-buffer-size", 0, "SIZE", set_size, &settings.max_buffer_bytes, "memory for all requests, and as much again for\nanswers not yet taken (default: 256 MB)"},
	{"max-connections", 0, "N", set_positive, &settings.max_connections, "of clients (default: 16384)"},
	{NULL},
};

static const Usage usage = {
	.synopsis = "[OPTION]...",
	.description = "Serves streams over HTTP: the Durable Streams protocol at /v1/stream/NAME, and\n"
				   "Server-Sent Events for browsers at /v1/events.  A request may have 8 kB of path\n"
				   "and query, and 32 kB of headers.  A JSON body may nest 2048 deep, and have\n"
				   "100,000 elements.",
	.options = options,
	.connection_options = connection_options,
};

static void
check_options(void)
{
	if (no_auth && secret_file != NULL)
		usage_error("--no-auth and --secret-file exclude each other");
	if (settings.max_body_bytes > MAX_BODY_LIMIT)
		usage_error("--max-body-size may be at most 500 MB");
	if (settings.max_body_bytes > settings.max_buffer_bytes / 2)
		usage_error("--max-buffer-size must be at least twice --max-body-size");
	if (!no_auth && (settings.secrets = secrets_load(secret_file)) == NULL)
		usage_error("there is no secret; set " SECRET_VARIABLE ", or give --secret-file or, on a loopback address, --no-auth");
}

/* Take all the files that the system allows.  If that is too few, fewer clients get a place, and the rest a 503. */
static void
raise_file_limit(void)
{
	struct rlimit limit;
	int64_t room;

	if (getrlimit(RLIMIT_NOFILE, &limit) != 0)
		fatal("could not find out the limit on open files: %m");
	limit.rlim_cur = Min(limit.rlim_max, INT32_MAX);
	if (setrlimit(RLIMIT_NOFILE, &limit) != 0)
		fatal("could not raise the limit on open files: %m");

	room = Max((int64_t) limit.rlim_cur - OTHER_FILES - SPARE_CONNECTIONS, 1);
	if (room < settings.max_connections)
		log_message("serving at most %lld connections, since the limit on open files is %lld", (long long) room, (long long) limit.rlim_cur);
	settings.max_connections = Min(settings.max_connections, room);
}

static void
on_stop_check(evutil_socket_t socket, short what, void *argument)
{
	if ((counters.connections == 0 && !renewals_are_pending()) || monotonic_ms() >= stop_at)
		event_base_loopbreak(event_loop);
	else
		timer_start(stop_check, STOP_CHECK_MS);
}

/* A second signal ends the wait. */
static void
on_signal(evutil_socket_t signal_number, short what, void *argument)
{
	stop_at = stopping ? 0 : monotonic_ms() + STOP_MS;
	if (stopping)
		return;
	stopping = true;
	listener_close(listener);
	listener_close(metrics_listener);
	connections_stop();
	timer_start(stop_check, 0);
}

static void
handle_signals(void)
{
	static struct event *events[2];

	signal(SIGPIPE, SIG_IGN);
	stop_check = checked(evtimer_new(event_loop, on_stop_check, NULL));
	events[0] = checked(evsignal_new(event_loop, SIGTERM, on_signal, NULL));
	events[1] = checked(evsignal_new(event_loop, SIGINT, on_signal, NULL));
	for (size_t i = 0; i < lengthof(events); i++)
		event_add(events[i], NULL);
}

int
serve_command(int argc, char **argv)
{
	parse_options(argc, argv, &usage);
	check_options();
	event_loop = checked(event_base_new());
	listener = listener_open(listen_address, false);
	if (metrics_address != NULL)
		metrics_listener = listener_open(metrics_address, true);

	/* A wrong password or a missing extension ends the program now.  Later it would be waited out. */
	PQfinish(database_connect());
	raise_file_limit();
	handle_signals();
	wakeups_start();

	log_message("listening on http://%s", listener_authority(listener));
	if (metrics_listener != NULL)
		log_message("metrics on http://%s", listener_authority(metrics_listener));
	if (event_base_dispatch(event_loop) < 0)
		fatal("the event loop has failed");
	return EXIT_SUCCESS;
}
