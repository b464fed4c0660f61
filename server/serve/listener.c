/*
 * listener.c
 *		The addresses on which the server accepts connections.
 */
#include "serve/listener.h"

#include <event2/listener.h>
#include <netdb.h>
#include <netinet/tcp.h>

#include "serve/connection.h"
#include "serve/settings.h"
#include "serve/syntax.h"

/* The kernel lowers this to net.core.somaxconn. */
#define BACKLOG 65535

/* When accepting fails, as for want of files, trying again at once would spin. */
#define PAUSE_MS 100

struct Listener
{
	struct evconnlistener *acceptor;
	struct event *pause;
	bool for_metrics;
	bool is_failing;
	char *authority;
};

static void
on_accept(struct evconnlistener *acceptor, evutil_socket_t socket, struct sockaddr *address, int length, void *argument)
{
	Listener *listener = argument;

	listener->is_failing = false;
	connection_accept(socket, listener->for_metrics);
}

static void
on_error(struct evconnlistener *acceptor, void *argument)
{
	Listener *listener = argument;

	if (!listener->is_failing)
		log_message("could not accept a connection: %m");
	listener->is_failing = true;
	evconnlistener_disable(acceptor);
	timer_start(listener->pause, PAUSE_MS);
}

static void
on_pause_over(evutil_socket_t socket, short what, void *listener)
{
	evconnlistener_enable(((Listener *) listener)->acceptor);
}

/* Look up "HOST:PORT" or "[IPV6]:PORT".  Without a host, it is every address. */
static struct addrinfo *
resolve(const char *option, const char *address)
{
	const char *colon = strrchr(address, ':');
	struct addrinfo hints = {.ai_flags = AI_PASSIVE | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
	struct addrinfo *found;
	bool bracketed;
	int64_t port;
	char *host;
	int error;

	if (colon == NULL || !parse_number(colon + 1, 65535, &port))
		usage_error("--%s takes a host and a port, such as 127.0.0.1:4437, not \"%s\"", option, address);
	bracketed = address[0] == '[' && colon[-1] == ']';
	host = xasprintf("%.*s", (int) (colon - address) - 2 * bracketed, address + bracketed);
	error = getaddrinfo(*host != '\0' ? host : NULL, colon + 1, &hints, &found);
	free(host);
	if (error != 0)
		fatal("could not listen on %s: %s", address, gai_strerror(error));
	return found;
}

/* The address as it stands in a URL, in a string to free. */
static char *
authority_of(const struct sockaddr *address, socklen_t length)
{
	char host[NI_MAXHOST];
	char port[NI_MAXSERV];

	if (getnameinfo(address, length, host, sizeof(host), port, sizeof(port), NI_NUMERICHOST | NI_NUMERICSERV) != 0)
		fatal("could not print the address to listen on");
	return xasprintf(address->sa_family == AF_INET6 ? "[%s]:%s" : "%s:%s", host, port);
}

/* If the port was 0, only the socket knows it. */
static char *
bound_authority(evutil_socket_t socket)
{
	struct sockaddr_storage address = {0};
	socklen_t length = sizeof(address);

	if (getsockname(socket, (struct sockaddr *) &address, &length) != 0)
		fatal("could not find out the address that the server listens on: %m");
	return authority_of((struct sockaddr *) &address, length);
}

/* Ends the program on failure, and before it would serve streams without tokens beyond loopback. */
Listener *
listener_open(const char *address, bool for_metrics)
{
	struct addrinfo *found = resolve(for_metrics ? "metrics-listen" : "listen", address);
	char *wanted = authority_of(found->ai_addr, found->ai_addrlen);
	Listener *listener = xcalloc(1, sizeof(Listener));

	if (!for_metrics && settings.secrets == NULL && !is_loopback_host(wanted))
		usage_error("--no-auth needs a loopback address, and %s is none", wanted);
	free(wanted);

	listener->for_metrics = for_metrics;
	listener->acceptor = evconnlistener_new_bind(event_loop, on_accept, listener, LEV_OPT_CLOSE_ON_FREE | LEV_OPT_CLOSE_ON_EXEC | LEV_OPT_REUSEABLE,
												 BACKLOG, found->ai_addr, (int) found->ai_addrlen);
	if (listener->acceptor == NULL)
		fatal("could not listen on %s: %m", address);
	freeaddrinfo(found);

	/* A connection comes with its first bytes, which is all that turn_away() in connection.c gets to see. */
	(void) setsockopt(evconnlistener_get_fd(listener->acceptor), IPPROTO_TCP, TCP_DEFER_ACCEPT, &(int){1}, sizeof(int));
	evconnlistener_set_error_cb(listener->acceptor, on_error);
	listener->pause = checked(evtimer_new(event_loop, on_pause_over, listener));
	listener->authority = bound_authority(evconnlistener_get_fd(listener->acceptor));
	return listener;
}

const char *
listener_authority(const Listener *listener)
{
	return listener->authority;
}

/* The listener may be NULL. */
void
listener_close(Listener *listener)
{
	if (listener == NULL)
		return;
	evconnlistener_free(listener->acceptor);
	event_free(listener->pause);
	free(listener->authority);
	free(listener);
}
