/*
 * writes.c
 *		PUT, POST and DELETE of a stream.
 *
 * Each PUT or POST is one element of stream_write, which decides on it under
 * the stream's lock and never waits.  An element that it refuses has changed
 * nothing, and only such a one is ever sent again.
 */
#include <strings.h>

#include "serve/handlers.h"
#include "serve/json.h"
#include "serve/lookup.h"
#include "serve/response.h"

/* The extension's longest interval: 1000 years of 360 days. */
#define MAX_TTL_SECONDS (INT64_C(360000) * 86400)

/* A write of more bytes than this would hold up the small ones.  An entry counts for some more than its payload. */
#define LARGE_WRITE_BYTES (256 * 1024)
#define ENTRY_OVERHEAD_BYTES 64

/*
 * A producer sends several requests at once, and they overtake each other.  One
 * that is at most so far ahead is tried so many times more, over some 60 ms.
 */
#define MAX_OVERTAKEN 64
#define GAP_ATTEMPTS 6

enum
{
	COLUMN_STREAM_ID,
	COLUMN_SEQ,
	COLUMN_REPEATED,
	COLUMN_CLOSED,
	COLUMN_EPOCH,
	COLUMN_PRODUCER_SEQ,
	COLUMN_ERROR
};

typedef struct Write
{
	const char *content_type; /* of the body */
	bool closes;

	/* Of a POST. */
	const char *producer;
	int64_t epoch;
	int64_t producer_seq;
	const char *order_key;
	bool recalled; /* the stream's id is from memory */

	/* Of a PUT. */
	bool creates;
	int64_t ttl_us; /* or 0 */
	bool has_deadline;
	int64_t deadline_us;

	/* The entries, which point into the body. */
	bool is_split;
	Slice whole;
	Slice *entries;
	size_t count;
} Write;

/* A row of stream_write. */
typedef struct Answer
{
	Position position;
	bool repeated;
	bool closed;
	bool knows_producer;
	int64_t epoch;
	int64_t producer_seq;
} Answer;

static Statement quick_writes;
static Statement slow_writes;
static Statement deletes;

static Write *
begin_write(Request *request)
{
	const char *closed = request->headers[HEADER_STREAM_CLOSED];
	const char *content_type = request->headers[HEADER_CONTENT_TYPE];
	Write *write = xcalloc(1, sizeof(Write));

	request->state = write;
	write->closes = closed != NULL && strcasecmp(closed, "true") == 0;
	write->content_type = content_type != NULL && *content_type != '\0' ? content_type : NULL;
	return write;
}

static void
release_write(Request *request)
{
	Write *write = request->state;

	if (write->entries != &write->whole)
		free(write->entries);
}

/* Find the body's entries, or refuse the request and return false. */
static bool
split_body(Request *request, Write *write)
{
	Messages messages;
	JsonResult result;

	write->is_split = true;
	write->whole = buffer_slice(&request->body);
	write->entries = &write->whole;
	write->count = write->whole.length > 0 ? 1 : 0;
	if (write->count == 0 || content_kind(write->content_type) != CONTENT_JSON)
		return true;

	result = split_json(write->whole, &messages);
	write->entries = messages.items;
	write->count = messages.count;
	if (result != JSON_VALID)
		response_refuse(request, result == JSON_TOO_LARGE ? 413 : 400, "%s", messages.problem);
	else if (messages.count == 0 && !write->creates)
		response_refuse(request, 400, "An empty array has nothing to append.");
	else
		return true;
	return false;
}

static Statement *
statement_for(const Request *request)
{
	return request->job.size > LARGE_WRITE_BYTES ? &slow_writes : &quick_writes;
}

static void
submit(Request *request)
{
	Write *write = request->state;

	if (!write->is_split && !split_body(request, write))
		return;
	request->job.size = request->body.length + write->count * ENTRY_OVERHEAD_BYTES;
	job_submit(&request->job, statement_for(request));
}

static void
bind_writes(Job **jobs, int count, Parameters *parameters)
{
	Array *names = parameters_add_array(parameters, SQL_TEXT);
	Array *payloads = parameters_add_array(parameters, SQL_BYTEA);
	Array *counts = parameters_add_array(parameters, SQL_BIGINT);
	Array *ids = parameters_add_array(parameters, SQL_BIGINT);
	Array *as_text = parameters_add_array(parameters, SQL_BOOLEAN);
	Array *closes = parameters_add_array(parameters, SQL_BOOLEAN);
	Array *producers = parameters_add_array(parameters, SQL_TEXT);
	Array *epochs = parameters_add_array(parameters, SQL_BIGINT);
	Array *producer_seqs = parameters_add_array(parameters, SQL_BIGINT);
	Array *order_keys = parameters_add_array(parameters, SQL_BYTEA);
	Array *content_types = parameters_add_array(parameters, SQL_TEXT);
	Array *ttls = parameters_add_array(parameters, SQL_INTERVAL);
	Array *deadlines = parameters_add_array(parameters, SQL_TIMESTAMPTZ);

	for (int i = 0; i < count; i++)
	{
		const Request *request = container_of(jobs[i], Request, job);
		const Write *write = request->state;

		array_add_text(names, request->name);
		for (size_t entry = 0; entry < write->count; entry++)
			array_add_bytes(payloads, write->entries[entry]);
		array_add_bigint(counts, write->count != 1, (int64_t) write->count);
		array_add_bigint(ids, !write->creates, request->stream.id);
		array_add_true(as_text, write->count > 0 && content_kind(write->content_type) != CONTENT_BINARY);
		array_add_true(closes, write->closes);
		array_add_text(producers, write->producer);
		array_add_bigint(epochs, write->producer != NULL, write->epoch);
		array_add_bigint(producer_seqs, write->producer != NULL, write->producer_seq);
		array_add_text(order_keys, write->order_key);
		array_add_text(content_types, write->creates ? write->content_type : NULL);
		array_add_interval(ttls, write->ttl_us > 0, write->ttl_us);
		if (write->creates)
			array_add_timestamp(deadlines, write->has_deadline, write->deadline_us);
		else
			array_add_timestamp(deadlines, request->stream.has_deadline, Max(request->stream.deadline_us, 0));
	}
	counters.database_writes++;
}

static void
begin_with_offset(Request *request, int status, Position position, bool closed)
{
	response_begin(request, status);
	response_offset(position);
	if (closed)
		response_header("Stream-Closed", "true");
}

static void
refuse_closed(Request *request, Position end)
{
	begin_with_offset(request, 409, end, true);
	response_explain(request, "The stream is closed.");
}

/* Go on with a POST, once its stream has been looked up. */
static void
check_append(Request *request)
{
	const StreamState *stream = &request->stream;
	Write *write = request->state;

	write->recalled = false;
	if (stream->id == ANY_STREAM_ID)
	{
		response_refuse_missing(request);
		return;
	}
	lookup_remember(request);
	if (request->body.length == 0 || is_same_media_type(write->content_type, stream->content_type))
		submit(request);
	else if (stream->closed)
		refuse_closed(request, (Position){stream->id, stream->head});
	else
		response_refuse(request, 409, "The stream's Content-Type is %s.", stream->content_type);
}

/* Answer a PUT of a stream that exists, or try again if it has gone meanwhile. */
static void
compare_with_existing(Request *request)
{
	const StreamState *stream = &request->stream;
	const Write *write = request->state;

	if (stream->id == ANY_STREAM_ID)
		submit(request);
	else if (!is_same_media_type(write->content_type, stream->content_type))
		response_refuse(request, 409, "The stream exists, with the Content-Type %s.", stream->content_type);
	else if (write->ttl_us != stream->sliding_ttl_us || write->has_deadline != stream->has_deadline ||
			 (write->has_deadline && write->deadline_us != stream->deadline_us))
		response_refuse(request, 409, "The stream exists, with another Stream-TTL or Stream-Expires-At.");
	else if (write->closes != stream->closed)
		response_refuse(request, 409, "The stream exists, and is %s.", stream->closed ? "closed" : "open");
	else
	{
		begin_with_offset(request, 200, (Position){stream->id, stream->head}, stream->closed);
		response_send(request, stream->content_type, NULL);
	}
}

/* llhttp has let nothing into the target that could end a header. */
static void
answer_created(Request *request, const Write *write, const Answer *answer)
{
	const char *host = request->headers[HEADER_HOST];
	const char *scheme = request->headers[HEADER_FORWARDED_PROTO];
	bool is_secure = scheme != NULL && strcasecmp(scheme, "https") == 0;
	char *location = host != NULL && is_valid_host(host) ? xasprintf("%s://%s%s", is_secure ? "https" : "http", host, request->target) :
														   xstrdup(request->target);

	lookup_forget(request->name);
	begin_with_offset(request, 201, answer->position, answer->closed);
	response_header("Location", location);
	free(location);
	response_send(request, write->content_type, NULL);
}

static void
answer_appended(Request *request, const Write *write, const Answer *answer)
{
	bool is_new = write->producer != NULL && write->count > 0 && !answer->repeated;

	begin_with_offset(request, is_new ? 200 : 204, answer->position, answer->closed);
	if (write->producer != NULL)
	{
		response_number("Producer-Epoch", answer->epoch);
		response_number("Producer-Seq", answer->producer_seq);
	}
	response_send(request, NULL, NULL);
}

static void
answer_gap(Request *request, const Write *write, const Answer *answer)
{
	bool same_epoch = answer->knows_producer && answer->epoch == write->epoch;
	int64_t expected = same_epoch ? answer->producer_seq + 1 : 0;

	if (write->producer_seq - expected <= MAX_OVERTAKEN && request->job.attempts < GAP_ATTEMPTS)
		job_retry(&request->job, statement_for(request));
	else if (answer->knows_producer && !same_epoch)
		response_refuse(request, 400, "A new Producer-Epoch begins with Producer-Seq 0.");
	else
	{
		response_begin(request, 409);
		response_number("Producer-Expected-Seq", expected);
		response_number("Producer-Received-Seq", write->producer_seq);
		response_explain(request, "An earlier request of this producer is missing.");
	}
}

static void
answer_refusal(Request *request, const Write *write, const Answer *answer, const char *error)
{
	if (strcmp(error, "55P03") == 0)
		job_retry(&request->job, &slow_writes);
	else if (strcmp(error, "42710") == 0)
		lookup_stream(request, ACCESS_APPEND, ANY_STREAM_ID, compare_with_existing);
	else if (strcmp(error, "ST004") == 0 && write->recalled)
	{
		lookup_forget(request->name);
		lookup_stream(request, ACCESS_APPEND, ANY_STREAM_ID, check_append);
	}
	else if (strcmp(error, "ST001") == 0)
		refuse_closed(request, answer->position);
	else if (strcmp(error, "ST007") == 0)
	{
		response_begin(request, 403);
		response_number("Producer-Epoch", answer->epoch);
		response_explain(request, "This producer has written with a later epoch.");
	}
	else if (strcmp(error, "ST008") == 0)
		answer_gap(request, write, answer);
	else if (strcmp(error, "ST009") == 0)
		response_refuse(request, 409, "The Stream-Seq is not above the stream's last.");
	else
		request_fail_with(request, error);
}

static void
answer_write(Job *job, const PGresult *result)
{
	Request *request = container_of(job, Request, job);
	const Write *write = request->state;
	const char *error = field_text_or_null(result, job->row, COLUMN_ERROR);
	Answer answer = {
		.position = {field_bigint(result, job->row, COLUMN_STREAM_ID), field_bigint(result, job->row, COLUMN_SEQ)},
		.repeated = field_boolean(result, job->row, COLUMN_REPEATED),
		.closed = field_boolean(result, job->row, COLUMN_CLOSED),
		.knows_producer = !PQgetisnull(result, job->row, COLUMN_EPOCH),
		.epoch = field_bigint(result, job->row, COLUMN_EPOCH),
		.producer_seq = field_bigint(result, job->row, COLUMN_PRODUCER_SEQ),
	};

	if (error == NULL && !answer.repeated)
		counters.appended_entries += (int64_t) write->count;
	if (error != NULL)
		answer_refusal(request, write, &answer, error);
	else if (write->creates)
		answer_created(request, write, &answer);
	else
		answer_appended(request, write, &answer);
}

static void
refuse_uncertain(Request *request)
{
	response_refuse(request, 503, "The database did not answer, and the write may have been stored. "
								  "With Producer-Id it is safe to repeat.");
}

/* A conflict with another transaction has rolled the statement back, so it can run again. */
static void
fail_write(Job *job, const Failure *failure)
{
	if (failure->uncertain)
		refuse_uncertain(container_of(job, Request, job));
	else if (strncmp(failure->sqlstate, "40", 2) == 0)
		job_retry(job, job->statement);
	else
		request_job_failed(job, failure);
}

static void
on_write_deadline(Request *request)
{
	if (request->job.state == JOB_RUNNING && request->job.statement->fail == fail_write)
		refuse_uncertain(request);
	else
		response_refuse(request, 503, "The database, or an open transaction in it, kept the write waiting. Nothing was stored.");
}

#define WRITE_SQL                                                               \
	"SELECT stream_id, seq, repeated, closed, epoch, producer_seq, error FROM " \
	"@extschema@.stream_write($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13)"

static Statement quick_writes = {WRITE_SQL, &write_lane, 2048, bind_writes, .answer = answer_write, .fail = fail_write};
static Statement slow_writes = {WRITE_SQL, &slow_lane, 2048, bind_writes, .answer = answer_write, .fail = fail_write};

/* Each of the next two returns what is wrong with the request's headers, or NULL. */
static const char *
parse_append(const Request *request, Write *write)
{
	const char *epoch = request->headers[HEADER_PRODUCER_EPOCH];
	const char *seq = request->headers[HEADER_PRODUCER_SEQ];

	write->producer = request->headers[HEADER_PRODUCER_ID];
	write->order_key = request->headers[HEADER_STREAM_SEQ];
	if ((write->producer == NULL) != (epoch == NULL) || (write->producer == NULL) != (seq == NULL))
		return "Producer-Id, Producer-Epoch and Producer-Seq go together.";
	if (write->producer != NULL && !is_valid_name(write->producer))
		return "A Producer-Id is 1 to 255 bytes of UTF-8 without control characters.";
	if (write->producer != NULL &&
		(!parse_number(epoch, MAX_SAFE_INTEGER, &write->epoch) || !parse_number(seq, MAX_SAFE_INTEGER, &write->producer_seq)))
		return "Producer-Epoch and Producer-Seq are whole numbers from 0 to 9007199254740991.";
	if (write->order_key != NULL && (*write->order_key == '\0' || strlen(write->order_key) > MAX_NAME_BYTES))
		return "A Stream-Seq has 1 to 255 bytes.";
	if (request->body.length == 0)
		return write->closes ? NULL : "A POST needs a body, or else Stream-Closed: true.";
	if (write->content_type == NULL || !is_valid_content_type(write->content_type))
		return "A body needs a Content-Type, such as text/plain.";
	return NULL;
}

static const char *
parse_create(const Request *request, Write *write)
{
	const char *ttl = request->headers[HEADER_STREAM_TTL];
	const char *expires_at = request->headers[HEADER_STREAM_EXPIRES_AT];
	int64_t seconds = 0;

	write->creates = true;
	write->has_deadline = expires_at != NULL;
	if (write->content_type == NULL)
		write->content_type = default_content_type(request->name);
	if (write->content_type == NULL)
		write->content_type = "application/octet-stream";

	if (!is_valid_content_type(write->content_type))
		return "A Content-Type is one such as text/plain, of at most 255 characters.";
	if (ttl != NULL && expires_at != NULL)
		return "Give either Stream-TTL or Stream-Expires-At.";
	if (ttl != NULL && !parse_number(ttl, MAX_TTL_SECONDS, &seconds))
		return "A Stream-TTL is a whole number of seconds, up to 31104000000.";
	if (expires_at != NULL && !parse_timestamp(expires_at, &write->deadline_us))
		return "A Stream-Expires-At is a time such as 2030-01-31T12:00:00Z.";

	/* A TTL of 0 expires at once, whereas to the extension it would mean never. */
	if (ttl != NULL)
		write->ttl_us = Max(seconds * 1000000, 1);
	return NULL;
}

static void
run_append(Request *request)
{
	Write *write = begin_write(request);
	const char *problem = parse_append(request, write);

	if (problem != NULL)
	{
		response_refuse(request, 400, "%s", problem);
		return;
	}

	/* Nothing is refused from memory, since the name may have a new stream. */
	write->recalled = lookup_recall(request) &&
					  (request->body.length == 0 || is_same_media_type(write->content_type, request->stream.content_type));
	if (write->recalled)
		submit(request);
	else
		lookup_stream(request, ACCESS_APPEND, ANY_STREAM_ID, check_append);
}

static void
run_create(Request *request)
{
	const char *problem = parse_create(request, begin_write(request));

	if (problem != NULL)
		response_refuse(request, 400, "%s", problem);
	else
		submit(request);
}

static void
bind_deletes(Job **jobs, int count, Parameters *parameters)
{
	Array *names = parameters_add_array(parameters, SQL_TEXT);
	Array *ids = parameters_add_array(parameters, SQL_BIGINT);

	for (int i = 0; i < count; i++)
	{
		const Request *request = container_of(jobs[i], Request, job);

		array_add_text(names, request->name);
		array_add_bigint(ids, true, request->stream.id);
	}
}

static void
answer_delete(Job *job, const PGresult *result)
{
	Request *request = container_of(job, Request, job);
	const char *error = field_text_or_null(result, job->row, 0);

	if (error != NULL && strcmp(error, "55P03") == 0)
		job_retry(job, &deletes);
	else if (error != NULL)
		request_fail_with(request, error);
	else
	{
		lookup_forget(request->name);
		response_begin(request, 204);
		response_send(request, NULL, NULL);
	}
}

static Statement deletes = {
	.sql = "SELECT error FROM @extschema@.stream_delete_many($1, $2)",
	.lane = &slow_lane,
	.max_jobs = 256,
	.bind = bind_deletes,
	.answer = answer_delete,
	.fail = fail_write,
};

static void
delete_if_found(Request *request)
{
	if (request->stream.id == ANY_STREAM_ID)
		response_refuse_missing(request);
	else
		job_submit(&request->job, &deletes);
}

static void
run_delete(Request *request)
{
	lookup_stream(request, ACCESS_MANAGE, ANY_STREAM_ID, delete_if_found);
}

const Handler create_handler = {.run = run_create, .deadline = on_write_deadline, .release = release_write};
const Handler append_handler = {.run = run_append, .deadline = on_write_deadline, .release = release_write};
const Handler delete_handler = {.run = run_delete, .deadline = on_write_deadline};
