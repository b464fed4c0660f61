/*
 * feed_events.c
 *		/v1/events?prefix=: an event for each row of a feed under a prefix.
 *
 * The body is that of the client packages.  A feed forgets old removals, and a
 * position from before those is refused.  So a response that stays quiet moves
 * its position up now and then, and tells the browser with another "start".
 */
#include "serve/event_source.h"
#include "serve/handlers.h"
#include "serve/response.h"

typedef struct FeedEvents
{
	Live live;
	bool from_now;
	bool has_started;
	Position start;			/* what the first "start" event says */
	int64_t refreshed_from; /* the position that the request's job is moving up */
} FeedEvents;

static void
send_start(Request *request, Position position)
{
	Buffer event = {0};

	event_source_open(request);
	buffer_add_text(&event, "event: start\n");
	add_feed_event_id(&event, position);
	buffer_add_text(&event, "data: {\"exists\":true}\n\n");
	live_send(request, NULL, buffer_slice(&event));
	buffer_free(&event);
	((FeedEvents *) request->state)->has_started = true;
}

static void
deliver(Reader *reader, Page *page)
{
	Request *request = reader->request;
	const FeedEvents *events = request->state;

	if (!events->has_started)
		send_start(request, events->start);
	live_send(request, page_encode(page, FORMAT_FEED_EVENTS), (Slice){0});
	live_follow(request);
}

static void
bind_heads(Job **jobs, int count, Parameters *parameters)
{
	Array *prefixes = parameters_add_array(parameters, SQL_TEXT);
	Array *afters = parameters_add_array(parameters, SQL_BIGINT);

	for (int i = 0; i < count; i++)
	{
		const Request *request = container_of(jobs[i], Request, job);
		FeedEvents *events = request->state;

		events->refreshed_from = events->live.reader.position.after;
		array_add_text(prefixes, request->name);
		array_add_bigint(afters, events->has_started, events->refreshed_from);
	}
}

/* The head is where a response begins, or how far a quiet one may move if it still stands where it did. */
static void
answer_head(Job *job, const PGresult *result)
{
	Request *request = container_of(job, Request, job);
	FeedEvents *events = request->state;
	Reader *reader = &events->live.reader;
	int64_t head = field_bigint(result, job->row, 0);
	bool from_start = !events->has_started && !events->from_now;

	if (events->has_started &&
		(reader->position.after != events->refreshed_from || head == events->refreshed_from || request_is_backed_up(request)))
		return;
	reader_leave(reader);
	reader->position = from_start ? (Position){IN_FEED, 0, head} : (Position){IN_FEED, head};
	send_start(request, reader->position);
	events->live.is_paused = false;
	reader_follow(reader, READ_ON_NEWS);
}

static Statement heads = {
	.sql = "SELECT @extschema@.stream_feed_head(prefix, after) FROM unnest($1, $2) AS cursors (prefix, after)",
	.lane = &lookup_lane,
	.max_jobs = 512,
	.bind = bind_heads,
	.answer = answer_head,
	.fail = request_job_failed,
};

static void
bind_history_ends(Job **jobs, int count, Parameters *parameters)
{
	Array *prefixes = parameters_add_array(parameters, SQL_TEXT);
	Array *ends = parameters_add_array(parameters, SQL_BIGINT);

	for (int i = 0; i < count; i++)
	{
		const Request *request = container_of(jobs[i], Request, job);

		array_add_text(prefixes, request->name);
		array_add_bigint(ends, true, ((const FeedEvents *) request->state)->start.until);
	}
}

static void
start_reading(Job *job, const PGresult *result)
{
	Live *live = container_of(job, Request, job)->state;

	reader_follow(&live->reader, READ_NOW);
}

/* This raises an error for a head that the feed never had, which its reader would wait to reach for ever. */
static Statement history_ends = {
	.sql = "SELECT count(*) FROM unnest($1, $2) AS cursors (prefix, head), @extschema@.stream_read_feed(prefix, head, 1, true)",
	.lane = &lookup_lane,
	.max_jobs = 64,
	.bind = bind_history_ends,
	.answer = start_reading,
	.fail = request_job_failed,
};

/* Returns what is wrong with the query or the Last-Event-ID, or NULL. */
static const char *
parse_events(const Request *request, FeedEvents *events)
{
	const char *last_id = event_source_last_id(request);
	const char *after = request->query[QUERY_AFTER];

	events->start = (Position){IN_FEED};
	events->from_now = after != NULL && strcmp(after, "now") == 0;
	if (after != NULL && !events->from_now && !parse_number(after, MAX_SAFE_INTEGER, &events->start.after))
		return "after is a feed_seq, or now.";
	if (request->query[QUERY_STREAM_ID] != NULL || request->query[QUERY_RAW] != NULL || request->query[QUERY_MUST_EXIST] != NULL)
		return "stream_id, raw and must_exist are for one stream, and not for a prefix.";
	events->from_now &= last_id == NULL;
	return last_id != NULL && !parse_feed_event_id(last_id, &events->start) ? "The Last-Event-ID is not one of a prefix." : NULL;
}

static void
run_events(Request *request)
{
	FeedEvents *events = live_begin(request, sizeof(FeedEvents), deliver);
	const char *problem = parse_events(request, events);

	if (problem != NULL)
	{
		response_refuse(request, 400, "%s", problem);
		return;
	}
	event_source_begin(request);
	events->live.reader.position = events->start;
	if (events->from_now || (events->start.after == 0 && events->start.until == 0))
		job_submit(&request->job, &heads);
	else if (events->start.until != 0)
		job_submit(&request->job, &history_ends);
	else
		reader_follow(&events->live.reader, READ_NOW);
}

static void
on_deadline(Request *request)
{
	const FeedEvents *events = request->state;

	if (events->has_started && events->live.reader.position.until == 0 && request->job.state == JOB_IDLE &&
		monotonic_ms() >= events->live.sent_at + KEEP_ALIVE_MS)
		job_submit(&request->job, &heads);
	event_source_tick(request);
}

/*
 * A feed cannot be read while it is being restored, and an EventSource must
 * outlast that.  The causes that last, such as a logical copy, have the same
 * SQLSTATE, so only the extension's words tell them apart.  It has no translations.
 */
static void
on_failure(Request *request, const Failure *failure)
{
	Failure judged = *failure;

	judged.passing |= strcmp(failure->sqlstate, "55000") == 0 && strstr(failure->message, " restore") != NULL;
	event_source_fail(request, &judged);
}

const Handler feed_events_handler = {
	.run = run_events,
	.deadline = on_deadline,
	.failed = on_failure,
	.drained = live_drained,
	.stop = event_source_stop,
	.release = live_release,
	.for_event_source = true,
};
