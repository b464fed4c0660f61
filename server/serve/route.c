/*
 * route.c
 *		From a request's head to its handler.
 *
 * A handler runs only if route_request() returns without having answered, and
 * every path to that passes the checks of access.c.
 */
#include "serve/route.h"

#include <strings.h>

#include "serve/access.h"
#include "serve/handlers.h"
#include "serve/response.h"

#define STREAM_PATH "/v1/stream/"

/* The protocol keeps this first part of a name for its subscriptions. */
#define RESERVED_PART "__ds"

#define STREAM_METHODS "GET, HEAD, POST, PUT, DELETE, OPTIONS"
#define REQUEST_HEADERS                                                                      \
	"Authorization, Content-Type, Cache-Control, If-None-Match, Last-Event-ID, Stream-Seq, " \
	"Stream-Closed, Stream-TTL, Stream-Expires-At, Producer-Id, Producer-Epoch, Producer-Seq"

static const struct
{
	llhttp_method_t method;
	Access access;
	const Handler *handler;
} stream_routes[] = {
	{HTTP_POST, ACCESS_APPEND, &append_handler},
	{HTTP_GET, ACCESS_READ, &read_handler},
	{HTTP_HEAD, ACCESS_READ, &head_handler},
	{HTTP_PUT, ACCESS_APPEND, &create_handler},
	{HTTP_DELETE, ACCESS_MANAGE, &delete_handler},
};

static void
refuse_method(Request *request, const char *allowed)
{
	response_begin(request, 405);
	response_header("Allow", allowed);
	response_explain(request, "This path takes %s.", allowed);
}

static void
answer_preflight(Request *request)
{
	response_begin(request, 204);
	response_header("Allow", STREAM_METHODS);
	response_header("Access-Control-Allow-Methods", STREAM_METHODS);
	response_header("Access-Control-Allow-Headers", REQUEST_HEADERS);
	response_header("Access-Control-Max-Age", "7200");
	response_send(request, NULL, NULL);
}

/* Check the caller, and make this the request's name if it is one, and the caller may use it. */
static bool
admit(Request *request, Access access, const char *name, bool is_prefix)
{
	if (request->is_over_limit || stopping)
	{
		response_refuse(request, 503, "%s", stopping ? "The server is stopping." : TOO_MANY_CONNECTIONS);
		return false;
	}
	if (!access_check_caller(request, access))
		return false;
	if (name == NULL || !(is_valid_name(name) || (is_prefix && *name == '\0')))
	{
		response_refuse(request, 400, "A name is 1 to %d bytes of UTF-8 without control characters, and is percent-encoded.", MAX_NAME_BYTES);
		return false;
	}
	memcpy(request->name, name, strlen(name) + 1);
	return access_check_name(request, access, is_prefix);
}

static bool
is_reserved(const char *name)
{
	return strcspn(name, "/") == strlen(RESERVED_PART) && strncmp(name, RESERVED_PART, strlen(RESERVED_PART)) == 0;
}

static void
route_stream(Request *request, const char *encoded_name)
{
	const char *const *headers = request->headers;
	size_t length = strlen(encoded_name);
	char name[3 * MAX_NAME_BYTES + 1];
	bool decoded = length < sizeof(name) && percent_decode(memcpy(name, encoded_name, length + 1), false);
	size_t i = 0;

	while (i < lengthof(stream_routes) && stream_routes[i].method != request->method)
		i++;
	if (i == lengthof(stream_routes))
	{
		refuse_method(request, STREAM_METHODS);
		return;
	}
	request->handler = stream_routes[i].handler;
	if (!admit(request, stream_routes[i].access, decoded ? name : NULL, false))
		return;

	if (is_reserved(request->name))
		response_refuse(request, 501, "This server has no subscriptions.");
	else if (headers[HEADER_FORKED_FROM] != NULL || headers[HEADER_FORK_OFFSET] != NULL || headers[HEADER_FORK_SUB_OFFSET] != NULL)
		response_refuse(request, 501, "This server has no forks.");
}

static void
route_events(Request *request)
{
	const char *stream = request->query[QUERY_STREAM];
	const char *prefix = request->query[QUERY_PREFIX];

	if (request->method != HTTP_GET)
		refuse_method(request, "GET, OPTIONS");
	else if ((stream == NULL) == (prefix == NULL))
		response_refuse(request, 400, "Give either stream=NAME or prefix=PREFIX.");
	else
	{
		request->handler = prefix != NULL ? &feed_events_handler : &stream_events_handler;
		(void) admit(request, ACCESS_READ, prefix != NULL ? prefix : stream, prefix != NULL);
	}
}

/* For the paths that need no token. */
static void
route_public(Request *request, const Handler *handler)
{
	if (request->method != HTTP_GET && request->method != HTTP_HEAD)
		refuse_method(request, "GET, HEAD, OPTIONS");
	else
		request->handler = handler;
}

/* Leave only the path in request->target, and return the query or NULL.  The target may be a whole URL. */
static char *
split_target(Request *request)
{
	char *query = request->target;
	char *path = strsep(&query, "?");
	char *authority = path[0] != '/' ? strstr(path, "://") : NULL;

	if (authority != NULL)
		request->target = strchrnul(authority + strlen("://"), '/');
	return query;
}

/* Give the request its handler, or answer it. */
void
route_request(Request *request)
{
	bool has_fragment = strchr(request->target, '#') != NULL;
	char *query = split_target(request);
	const char *path = request->target;

	request->allowed_origin = access_allowed_origin(request->headers[HEADER_ORIGIN]);
	if (!request->is_for_metrics && !access_check_host(request))
		return;

	if (request->headers[HEADER_HOST] == NULL && !request->is_old_http)
		response_refuse(request, 400, "The request has no Host header.");
	else if (request->method == HTTP_OPTIONS)
		answer_preflight(request);
	else if (has_fragment || !parse_query(query, request->query))
		response_refuse(request, 400, "The URL repeats a parameter, or is not percent-encoded.");
	else if (strcmp(path, "/healthz") == 0)
		route_public(request, &health_handler);
	else if (request->is_for_metrics && strcmp(path, "/metrics") == 0)
		route_public(request, &metrics_handler);
	else if (request->is_for_metrics)
		response_refuse(request, 404, "This address has /metrics and /healthz.");
	else if (strncmp(path, STREAM_PATH, strlen(STREAM_PATH)) == 0)
		route_stream(request, path + strlen(STREAM_PATH));
	else if (strcmp(path, "/v1/events") == 0)
		route_events(request);
	else
		response_refuse(request, 404, "This server has " STREAM_PATH "NAME, /v1/events and /healthz.");
}
