/*
 * access.c
 *		Who may make a request.
 *
 * All of this is decided from the request's head, before the database is asked,
 * and but for the last check before the body is read.  So a refusal tells nothing about a stream.  The
 * name that is checked is request->name, which is decoded once, and which the
 * handlers pass to the database as it is.
 */
#include "serve/access.h"

#include <strings.h>

#include "serve/response.h"

/* The value for Access-Control-Allow-Origin, which is one of the options, or NULL. */
const char *
access_allowed_origin(const char *origin)
{
	for (size_t i = 0; origin != NULL && i < settings.cors_origins.count; i++)
	{
		const char *allowed = settings.cors_origins.items[i];

		if (strcmp(allowed, "*") == 0 || strcasecmp(allowed, origin) == 0)
			return allowed;
	}
	return NULL;
}

/* Without tokens, any page could reach us by pointing its own host name at the loopback address. */
bool
access_check_host(Request *request)
{
	const char *host = request->headers[HEADER_HOST];

	if (settings.secrets != NULL || (host != NULL && is_loopback_host(host)))
		return true;
	response_refuse(request, 403, "With --no-auth, the Host must be localhost or a loopback address.");
	return false;
}

/* Without tokens, any page could also write, since a browser sends a simple POST unasked. */
static bool
check_origin(Request *request, Access access)
{
	const char *origin = request->headers[HEADER_ORIGIN];

	if (access == ACCESS_READ || origin == NULL || request->allowed_origin != NULL ||
		is_origin_of_host(origin, request->headers[HEADER_HOST]))
		return true;
	response_refuse(request, 403, "With --no-auth, a page of another origin may write only if --cors-origin names it.");
	return false;
}

/* Behind a proxy the known token can be another user's, so the time taken must not tell how much of it matches. */
static bool
is_known(const KnownToken *known, Slice text)
{
	uint64_t difference = 0;
	size_t at = 0;

	if (known->token == NULL || known->text.length != text.length)
		return false;
	for (uint64_t one, other; at + sizeof(one) <= text.length; at += sizeof(one))
	{
		memcpy(&one, known->text.data + at, sizeof(one));
		memcpy(&other, text.data + at, sizeof(other));
		difference |= one ^ other;
	}
	for (; at < text.length; at++)
		difference |= (unsigned char) (known->text.data[at] ^ text.data[at]);
	return difference == 0;
}

/* Make the text the connection's known token if it is valid now.  Otherwise there is none, and this says why. */
static const char *
verify(KnownToken *known, Slice text, int64_t now)
{
	const char *problem = NULL;

	if (is_known(known, text) && now < token_expires_at_ms(known->token))
		return NULL;
	if (known->token != NULL)
		token_free(known->token);
	known->token = token_verify(settings.secrets, text.data, text.length, now, &problem);
	known->text.length = 0;
	if (known->token == NULL)
		return problem;
	buffer_add(&known->text, text.data, text.length);
	return NULL;
}

static bool
refuse_token(Request *request, bool has_one, const char *problem)
{
	response_begin(request, 401);
	response_header("WWW-Authenticate", has_one ? "Bearer error=\"invalid_token\"" : "Bearer");
	response_explain(request, "The request has no valid token: %s.", problem);
	return false;
}

/* Check that the request has a valid token of its own, or with --no-auth that no foreign page has made it. */
bool
access_check_caller(Request *request, Access access)
{
	const char *authorization = request->headers[HEADER_AUTHORIZATION];
	const char *text = authorization != NULL ? bearer_token(authorization) : NULL;
	int64_t now = unix_time_ms();
	const char *problem;

	if (settings.secrets == NULL)
		return check_origin(request, access);

	if (text == NULL && access == ACCESS_READ)
		text = request->query[QUERY_TOKEN];
	problem = text != NULL ? verify(request->known_token, text_slice(text), now) : "it needs \"Authorization: Bearer\", or for a read token=";
	if (problem != NULL)
		return refuse_token(request, text != NULL, problem);
	request->token_expires_at = monotonic_ms() + Min(token_expires_at_ms(request->known_token->token) - now, INT64_MAX / 2);
	return true;
}

/* Check that the token which access_check_caller() has just accepted covers request->name. */
bool
access_check_name(Request *request, Access access, bool is_prefix)
{
	const Token *token = request->known_token->token;
	size_t length = strlen(request->name);

	if (settings.secrets == NULL ||
		(is_prefix ? token_allows_prefix(token, access, request->name, length) : token_allows_name(token, access, request->name, length)))
		return true;
	response_refuse(request, 403, "The token's \"%s\" does not cover this %s.", access_names[access], is_prefix ? "prefix" : "stream");
	return false;
}

/* Check that the token has not expired while the body was arriving. */
bool
access_check_expiry(Request *request)
{
	return monotonic_ms() < request->token_expires_at || refuse_token(request, true, "the token has expired");
}
