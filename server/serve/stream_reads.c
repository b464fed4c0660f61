/*
 * stream_reads.c
 *		Reading for the cursors of streams, with stream_read_bounded.
 */
#include "serve/cursor.h"

/* What one statement reads.  It can exceed the bytes by one entry. */
#define MAX_CURSORS 1024
#define MAX_ROWS 32768
#define MAX_PAGE_ENTRIES 1000
#define MAX_BYTES (1 << 20)

/* On a logical copy, a gap may be an entry that is still on its way.  These retries wait some 3 s for it. */
#define GAP_ATTEMPTS 30

/* Slow clients get smaller pages once they hold half of --max-buffer-size, so that fewer must be dropped. */
#define MAX_BYTES_WHEN_SHORT (64 * 1024)

/* The first row whose element is not below this one.  The rows are in the order of their elements. */
static int
first_row_from(const PGresult *result, int64_t element)
{
	int low = 0;

	for (int high = PQntuples(result); low < high;)
	{
		int middle = low + (high - low) / 2;

		if (field_bigint(result, middle, ENTRY_ELEMENT) < element)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

/* A cursor's last row may be an error, a note that more is owed, or the end entry. */
static void
answer_read(Job *job, const PGresult *result)
{
	const Cursor *cursor = container_of(job, Cursor, job);
	Page page = {result, first_row_from(result, job->row + 1), .next = cursor->watch.position, .up_to_date = true};
	int end = first_row_from(result, job->row + 2);

	if (end > page.first && !PQgetisnull(result, end - 1, ENTRY_ERROR))
	{
		const char *error = PQgetvalue(result, end - 1, ENTRY_ERROR);

		if (strcmp(error, "55000") == 0 && job->attempts < GAP_ATTEMPTS)
			job_retry(job, job->statement);
		else
			cursor_fail(job, &(Failure){error, "a stream could not be read"});
		return;
	}
	if (end > page.first)
	{
		page.up_to_date = !field_boolean(result, end - 1, ENTRY_OWED);
		page.closed = !PQgetisnull(result, end - 1, ENTRY_END_STATUS);
		page.count = end - page.first - (page.closed || !page.up_to_date);
	}
	if (page.count == 0 && !page.up_to_date)
	{
		job_submit_first(job, job->statement);
		return;
	}
	if (page.count > 0 || page.closed)
		page.next.stream_id = field_bigint(result, page.first, ENTRY_STREAM_ID);
	if (page.count > 0)
		page.next.after = field_bigint(result, page.first + page.count - 1, ENTRY_SEQ);
	cursor_deliver(job, &page);
}

static void
bind_reads(Job **jobs, int count, Parameters *parameters)
{
	Array *names = parameters_add_array(parameters, SQL_TEXT);
	Array *afters = parameters_add_array(parameters, SQL_BIGINT);
	Array *ids = parameters_add_array(parameters, SQL_BIGINT);

	for (int i = 0; i < count; i++)
	{
		const Cursor *cursor = cursor_begin_read(jobs[i]);
		Position position = cursor->watch.position;

		array_add_text(names, cursor->watch.name);
		array_add_bigint(afters, position.after != FROM_OLDEST, position.after);
		array_add_bigint(ids, position.stream_id != ANY_STREAM_ID, position.stream_id);
	}
	parameters_add_bigint(parameters, Min(MAX_ROWS / count, MAX_PAGE_ENTRIES));
	parameters_add_bigint(parameters, counters.output_bytes > settings.max_buffer_bytes / 2 ? MAX_BYTES_WHEN_SHORT : MAX_BYTES);
	counters.database_reads++;
}

#define READ_SQL                                                           \
	"SELECT element, seq, data, bytes, end_status, stream_id, error, owed" \
	" FROM @extschema@.stream_read_bounded($1, $2, $4, $5, false, $3)"

static Statement news_reads = {READ_SQL, &read_lane, MAX_CURSORS, bind_reads, .answer = answer_read, .fail = cursor_fail};
static Statement backlog_reads = {READ_SQL, &read_lane, MAX_CURSORS, bind_reads, .answer = answer_read, .fail = cursor_fail};

Statement *
choose_stream_read(Position position, bool is_behind)
{
	return is_behind ? &backlog_reads : &news_reads;
}
