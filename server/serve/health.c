/*
 * health.c
 *		/healthz and /metrics.
 */
#include "serve/handlers.h"
#include "serve/response.h"

/* A database that takes longer than this to answer counts as away. */
#define HEALTH_TIMEOUT_MS 3000

static const struct
{
	const char *name;
	const char *type;
	const int64_t *value;
	const char *help;
} metrics[] = {
	{"connections", "gauge", &counters.connections, "Open connections of clients."},
	{"dropped_connections_total", "counter", &counters.dropped_connections, "Clients that were dropped for not reading."},
	{"readers", "gauge", &counters.readers, "Reads in progress, live ones included."},
	{"input_bytes", "gauge", &counters.input_bytes, "Memory that holds requests."},
	{"output_bytes", "gauge", &counters.output_bytes, "Memory that holds what clients have yet to take."},
	{"appended_entries_total", "counter", &counters.appended_entries, "Entries that were appended."},
	{"database_connections", "gauge", &counters.database_connections, "Open connections to the database."},
	{"database_reads_total", "counter", &counters.database_reads, "Statements that read entries."},
	{"database_writes_total", "counter", &counters.database_writes, "Statements that created, appended to or closed streams."},
	{"listening", "gauge", &counters.listening, "1 if news comes by LISTEN; 0 if by waiting in SQL, or nobody waits."},
};

static void
answer_ping(Job *job, const PGresult *result)
{
	Request *request = container_of(job, Request, job);

	response_begin(request, 200);
	response_explain(request, "ok");
}

static void
fail_ping(Job *job, const Failure *failure)
{
	response_refuse(container_of(job, Request, job), 503, "The database does not answer.");
}

/* It calls the extension, so it also fails once that has been dropped. */
static Statement ping = {
	.sql = "SELECT @extschema@.stream_channel('-')",
	.lane = &lookup_lane,
	.max_jobs = 1024,
	.answer = answer_ping,
	.fail = fail_ping,
};

static void
run_health(Request *request)
{
	request_set_deadline(request, monotonic_ms() + Min(HEALTH_TIMEOUT_MS, settings.request_ms));
	job_submit(&request->job, &ping);
}

static void
run_metrics(Request *request)
{
	Buffer text = {0};
	Chunk *body;

	buffer_add_text(&text, "# HELP pg_streams_responses_total Responses, by the class of their status.\n"
						   "# TYPE pg_streams_responses_total counter\n");
	for (int digit = 2; digit <= 5; digit++)
		buffer_printf(&text, "pg_streams_responses_total{status=\"%dxx\"} %lld\n", digit, (long long) counters.responses[digit]);
	for (size_t i = 0; i < lengthof(metrics); i++)
		buffer_printf(&text, "# HELP pg_streams_%s %s\n# TYPE pg_streams_%s %s\npg_streams_%s %lld\n", metrics[i].name, metrics[i].help,
					  metrics[i].name, metrics[i].type, metrics[i].name, (long long) *metrics[i].value);

	body = chunk_from_buffer(&text);
	response_begin(request, 200);
	response_send(request, "text/plain; version=0.0.4; charset=utf-8", body);
	chunk_release(body);
}

const Handler health_handler = {.run = run_health};
const Handler metrics_handler = {.run = run_metrics};
