/*
 * lookup.c
 *		Finding out about a request's stream.
 *
 * A look-up always starts after its request has come, so it shows every write
 * that was answered before.  Requests for one stream that are queued together
 * share an element of the statement.
 *
 * Retention deletes an expired stream some seconds late.  A look-up that finds
 * one has it deleted first, so that no answer depends on that delay, and a stream
 * that one request has found gone cannot come back to life for the next.
 *
 * An append needs only the stream's id, content type and deadline, and these are
 * remembered.  That is safe because the type and the deadline of an id never
 * change, and the append names the id.
 */
#include "serve/lookup.h"

#include <search.h>

#include "serve/response.h"

/* A ttl that SQL gives a remembered stream can be overrun until retention acts, or at most this long. */
#define REMEMBER_MS 60000
#define MAX_REMEMBERED 65536

/*
 * These retries take two seconds, which outlasts retention's commit on a busy disk.
 * Whoever has an expired stream's row for longer is taken to be keeping it alive.
 */
#define EXPIRY_ATTEMPTS 22

enum
{
	COLUMN_STREAM_ID,
	COLUMN_CONTENT_TYPE,
	COLUMN_TRIMMED_SEQ,
	COLUMN_HEAD,
	COLUMN_CLOSED,
	COLUMN_TTL,
	COLUMN_SLIDING,
	COLUMN_DEADLINE,
	COLUMN_EXPIRES_AT,
	COLUMN_EXPIRED,
	COLUMN_ERROR,
	COLUMN_NOW,
	COLUMN_READ_ONLY
};

typedef struct Remembered
{
	const char *name;
	const char *content_type;
	int64_t id;
	bool has_deadline;
	int64_t deadline_us;
	int64_t valid_until;
	TAILQ_ENTRY(Remembered)
	entry;
	char texts[];
} Remembered;

static void *remembered_tree;
static TAILQ_HEAD(, Remembered) remembered_by_age = TAILQ_HEAD_INITIALIZER(remembered_by_age);
static int remembered_count;

static Statement describe;
static Statement expire;

static int
compare_remembered(const void *one, const void *other)
{
	return strcmp(((const Remembered *) one)->name, ((const Remembered *) other)->name);
}

static Remembered *
find_remembered(const char *name)
{
	Remembered **node = tfind(&(Remembered){.name = name}, &remembered_tree, compare_remembered);

	return node != NULL ? *node : NULL;
}

static void
forget(Remembered *remembered)
{
	tdelete(remembered, &remembered_tree, compare_remembered);
	TAILQ_REMOVE(&remembered_by_age, remembered, entry);
	remembered_count--;
	free(remembered);
}

void
lookup_forget(const char *name)
{
	Remembered *remembered = find_remembered(name);

	if (remembered != NULL)
		forget(remembered);
}

/* Remember request->stream, which exists, until it could expire. */
void
lookup_remember(const Request *request)
{
	const StreamState *stream = &request->stream;
	Remembered *remembered = xmalloc(sizeof(Remembered) + strlen(request->name) + strlen(stream->content_type) + 2);
	char *content_type = stpcpy(remembered->texts, request->name) + 1;
	int64_t now = monotonic_ms();

	lookup_forget(request->name);
	for (Remembered *oldest = TAILQ_FIRST(&remembered_by_age), *next;
		 oldest != NULL && (remembered_count >= MAX_REMEMBERED || oldest->valid_until <= now); oldest = next)
	{
		next = TAILQ_NEXT(oldest, entry);
		forget(oldest);
	}

	remembered->name = remembered->texts;
	remembered->content_type = memcpy(content_type, stream->content_type, strlen(stream->content_type) + 1);
	remembered->id = stream->id;
	remembered->has_deadline = stream->has_deadline;
	remembered->deadline_us = stream->deadline_us;
	remembered->valid_until = request->started_at + Min(stream->expires_in_ms, REMEMBER_MS);
	checked(tsearch(remembered, &remembered_tree, compare_remembered));
	TAILQ_INSERT_TAIL(&remembered_by_age, remembered, entry);
	remembered_count++;
}

/* Set the id, the content type and the deadline in request->stream, if they are remembered.  The stream may be gone. */
bool
lookup_recall(Request *request)
{
	const Remembered *remembered = find_remembered(request->name);

	if (remembered == NULL || remembered->valid_until <= monotonic_ms())
		return false;
	request->stream.id = remembered->id;
	request->stream.has_deadline = remembered->has_deadline;
	request->stream.deadline_us = remembered->deadline_us;
	memcpy(request->stream.content_type, remembered->content_type, strlen(remembered->content_type) + 1);
	return true;
}

static int
compare_lookups(const void *left, const void *right)
{
	const Request *one = container_of(*(Job *const *) left, Request, job);
	const Request *other = container_of(*(Job *const *) right, Request, job);

	if (one->lookup_access != other->lookup_access)
		return one->lookup_access < other->lookup_access ? -1 : 1;
	if (one->lookup_id != other->lookup_id)
		return one->lookup_id < other->lookup_id ? -1 : 1;
	return strcmp(one->name, other->name);
}

/* Both statements take these arguments. */
static void
bind_lookups(Job **jobs, int count, Parameters *parameters)
{
	Array *names = parameters_add_array(parameters, SQL_TEXT);
	Array *ids = parameters_add_array(parameters, SQL_BIGINT);
	Array *privileges = parameters_add_array(parameters, SQL_TEXT);
	Job **sorted = memcpy(xmalloc(count * sizeof(Job *)), jobs, count * sizeof(Job *));

	qsort(sorted, count, sizeof(Job *), compare_lookups);
	for (int i = 0; i < count; i++)
	{
		const Request *request = container_of(sorted[i], Request, job);

		if (i == 0 || compare_lookups(&sorted[i - 1], &sorted[i]) != 0)
		{
			array_add_text(names, request->name);
			array_add_bigint(ids, request->lookup_id != ANY_STREAM_ID, request->lookup_id);
			array_add_text(privileges, access_names[request->lookup_access]);
		}
		sorted[i]->row = (int) names->count - 1;
	}
	free(sorted);
}

/* A type that SQL has stored need not be fit for a header. */
static const char *
content_type_of(const char *name, const char *stored)
{
	if (stored != NULL)
		return is_valid_content_type(stored) ? stored : "application/octet-stream";
	return default_content_type(name) != NULL ? default_content_type(name) : "text/plain";
}

static void
take_description(Request *request, const PGresult *result, int row)
{
	StreamState *stream = &request->stream;

	stream->id = field_bigint(result, row, COLUMN_STREAM_ID);
	stream->trimmed_seq = field_bigint(result, row, COLUMN_TRIMMED_SEQ);
	stream->head = field_bigint(result, row, COLUMN_HEAD);
	stream->closed = field_boolean(result, row, COLUMN_CLOSED);
	stream->sliding_ttl_us = field_boolean(result, row, COLUMN_SLIDING) ? field_interval(result, row, COLUMN_TTL) : 0;
	stream->has_deadline = !PQgetisnull(result, row, COLUMN_DEADLINE);
	stream->deadline_us = field_timestamp(result, row, COLUMN_DEADLINE);
	stream->expires_in_ms = NEVER;
	if (!PQgetisnull(result, row, COLUMN_EXPIRES_AT))
		stream->expires_in_ms = (field_timestamp(result, row, COLUMN_EXPIRES_AT) - field_timestamp(result, row, COLUMN_NOW)) / 1000;
	snprintf(stream->content_type, sizeof(stream->content_type), "%s",
			 content_type_of(request->name, field_text_or_null(result, row, COLUMN_CONTENT_TYPE)));
}

static void
answer_description(Job *job, const PGresult *result)
{
	Request *request = container_of(job, Request, job);
	const char *error = field_text_or_null(result, job->row, COLUMN_ERROR);
	bool expired = field_boolean(result, job->row, COLUMN_EXPIRED) && !request->outlives_expiry;

	request->stream = (StreamState){.read_only = field_boolean(result, job->row, COLUMN_READ_ONLY)};
	if (error != NULL && strcmp(error, "55P03") == 0)
		job_retry(job, &describe);
	else if (error != NULL && strcmp(error, "ST004") != 0)
		request_fail_with(request, error);
	else if (expired && !request->stream.read_only)
	{
		request->lookup_id = field_bigint(result, job->row, COLUMN_STREAM_ID);
		job_submit(job, &expire);
	}
	else
	{
		if (error == NULL && !expired)
			take_description(request, result, job->row);
		request->looked_up(request);
	}
}

static void
answer_expiry(Job *job, const PGresult *result)
{
	Request *request = container_of(job, Request, job);
	const char *error = field_text_or_null(result, job->row, 0);

	if (error != NULL && strcmp(error, "55P03") == 0 && job->attempts < EXPIRY_ATTEMPTS)
	{
		job_retry(job, &expire);
		return;
	}
	request->outlives_expiry = error != NULL && strcmp(error, "ST004") != 0;
	job_submit(job, &describe);
}

static Statement describe = {
	.sql = "SELECT stream_id, content_type, trimmed_seq, head, closed, ttl, sliding, deadline, expires_at, expired, error,"
		   " pg_catalog.clock_timestamp(), pg_catalog.current_setting('transaction_read_only')::boolean"
		   " FROM @extschema@.stream_describe($1, $2, $3)",
	.lane = &lookup_lane,
	.max_jobs = 4096,
	.bind = bind_lookups,
	.answer = answer_description,
	.fail = request_job_failed,
};

static Statement expire = {
	.sql = "SELECT error FROM @extschema@.stream_expire($1, $2, $3)",
	.lane = &slow_lane,
	.max_jobs = 256,
	.bind = bind_lookups,
	.answer = answer_expiry,
	.fail = request_job_failed,
};

/*
 * Fill in request->stream and call "then", or else fail the request.  The role
 * needs the grant for "access".  If the client has given a stream's id, a standby
 * that has yet to replay that stream's creation is waited for.
 */
void
lookup_stream(Request *request, Access access, int64_t known_id, void (*then)(Request *request))
{
	request->lookup_access = access;
	request->lookup_id = known_id;
	request->looked_up = then;
	request->job.size = 0;
	job_submit(&request->job, &describe);
}
