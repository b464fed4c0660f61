/*
 * event_source.c
 *		What the responses of /v1/events have in common.
 *
 * An EventSource gives up for good on any status but 200, so another is sent only
 * where coming back would not help.  If the database is slow or away the response
 * begins regardless, and a refusal that comes later is a "gone" event.
 */
#include "serve/event_source.h"

#include "serve/response.h"

/* How long the status waits for the database. */
#define FIRST_LOOK_MS 1000

/* "gone" comes so long before the token expires. */
#define EXPIRY_NOTICE_MS 500

void
event_source_open(Request *request)
{
	if (request->is_open)
		return;
	response_begin(request, 200);
	response_open_events(request);
	live_set_deadline(request);
}

static void
end_with_gone(Request *request, const char *sqlstate)
{
	char event[64];

	event_source_open(request);
	snprintf(event, sizeof(event), "event: gone\ndata: {\"code\":\"%s\"}\n\n", sqlstate);
	live_send(request, NULL, text_slice(event));
	request_finish(request);
}

/* End for good.  The status 204 tells an EventSource not to come back. */
void
event_source_end(Request *request)
{
	if (request->is_open)
	{
		request_finish(request);
		return;
	}
	response_begin(request, 204);
	response_send(request, NULL, NULL);
}

void
event_source_fail(Request *request, const Failure *failure)
{
	if (request->is_open && !failure->passing)
	{
		log_failure(failure);
		end_with_gone(request, failure->sqlstate);
	}
	else if (strcmp(failure->sqlstate, "ST004") == 0)
		event_source_end(request);
	else
		response_refuse_for(request, failure);
}

/* A new EventSource cannot set the header, so a page that changes its token gives the id in the query. */
const char *
event_source_last_id(const Request *request)
{
	const char *id = request->headers[HEADER_LAST_EVENT_ID];

	if (id == NULL || *id == '\0')
		id = request->query[QUERY_LAST_EVENT_ID];
	return id != NULL && *id != '\0' ? id : NULL;
}

/* Begin to wait for the database, once the request has been parsed. */
void
event_source_begin(Request *request)
{
	Live *live = request->state;

	if (live->ends_at != NEVER)
		live->ends_at -= EXPIRY_NOTICE_MS;
	request->is_live = request->job.patient = true;
	request_forget_head(request);
	request_set_deadline(request, Min(monotonic_ms() + FIRST_LOOK_MS, live->ends_at));
}

/* Something must follow the head at once, since a proxy may hold back one without a body. */
void
event_source_tick(Request *request)
{
	if (!request->is_open)
	{
		event_source_open(request);
		live_send(request, NULL, text_slice("retry: 1000\n\n"));
	}
	if (!live_tick(request))
		end_with_gone(request, "28000");
}

void
event_source_stop(Request *request)
{
	response_refuse(request, 503, "The server is stopping.");
}
