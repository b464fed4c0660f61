/*
 * cursors.c
 *		Reading for all readers, of which those at one position share each read.
 *
 * A cursor stands for one position of one stream, and lasts as long as readers
 * are there.  It is idle, or it has a read queued or running.  A page moves its
 * readers to the cursor of the next position, where they may meet others, so
 * readers that have caught up always end up together.  One whose client is slow
 * stays away until that has taken the page, and holds nobody up.
 *
 * An idle cursor will be woken if anything follows its position.  That holds
 * because a new cursor reads first, unless it takes over from one whose read
 * has left nothing behind, and was not woken while it ran.
 */
#include "serve/cursors.h"

#include <search.h>

#include "serve/response.h"
#include "serve/wakeups.h"

/* What one statement reads.  It can exceed the bytes by one entry. */
#define MAX_CURSORS 1024
#define MAX_ROWS 32768
#define MAX_PAGE_ENTRIES 1000
#define MAX_BYTES (1 << 20)

/* Slow clients get smaller pages once they hold half of --max-buffer-size, so that fewer must be dropped. */
#define MAX_BYTES_WHEN_SHORT (64 * 1024)

TAILQ_HEAD(ReaderList, Reader);

struct Cursor
{
	Watch watch;
	Job job;
	struct ReaderList readers;
	bool woken; /* during its read */
	int pins;	/* it is kept while a page is handed out, even without readers */
};

static void *cursors;

/* These take turns, so that readers who are far behind do not delay those who are live. */
static Statement news_reads;
static Statement backlog_reads;

static int
compare_numbers(int64_t one, int64_t other)
{
	return (one > other) - (one < other);
}

static int
compare_cursors(const void *left, const void *right)
{
	const Watch *one = &((const Cursor *) left)->watch;
	const Watch *other = &((const Cursor *) right)->watch;
	int order = compare_numbers(one->position.stream_id, other->position.stream_id);

	if (order == 0)
		order = compare_numbers(one->position.after, other->position.after);
	return order != 0 ? order : strcmp(one->name, other->name);
}

/* See to it that a read of the cursor starts after now. */
static void
request_read(Cursor *cursor, Statement *statement)
{
	if (cursor->job.state == JOB_RUNNING)
		cursor->woken = true;
	if (cursor->job.state != JOB_IDLE)
		return;
	watch_set_idle(&cursor->watch, false);
	job_submit(&cursor->job, statement);
}

static void
wake(Watch *watch)
{
	request_read(container_of(watch, Cursor, watch), &news_reads);
}

/* Find the cursor of a position, or make it.  The caller then has a new one read, or marks it idle. */
static Cursor *
find_cursor(const char *name, Position position, bool *is_new)
{
	Cursor **node = tfind(&(Cursor){.watch = {name, position}}, &cursors, compare_cursors);
	Cursor *cursor;

	*is_new = node == NULL;
	if (node != NULL)
		return *node;
	cursor = xcalloc(1, sizeof(Cursor));
	cursor->watch.position = position;
	cursor->watch.wake = wake;
	cursor->job.patient = true;
	TAILQ_INIT(&cursor->readers);
	watch_begin(&cursor->watch, name);
	checked(tsearch(cursor, &cursors, compare_cursors));
	return cursor;
}

static void
free_if_unused(Cursor *cursor)
{
	if (cursor->pins > 0 || !TAILQ_EMPTY(&cursor->readers))
		return;
	job_cancel(&cursor->job);
	tdelete(cursor, &cursors, compare_cursors);
	watch_end(&cursor->watch);
	free(cursor);
}

static void
unpin(Cursor *cursor)
{
	cursor->pins--;
	free_if_unused(cursor);
}

/* Have the reader get the next page from its position.  It is not following yet. */
void
reader_follow(Reader *reader, Freshness freshness)
{
	bool is_new;
	Cursor *cursor = find_cursor(reader->request->name, reader->position, &is_new);

	reader->cursor = cursor;
	reader->skips_read = freshness == READ_NOW && cursor->job.state == JOB_RUNNING;
	TAILQ_INSERT_TAIL(&cursor->readers, reader, entry);
	if (is_new || freshness == READ_NOW)
		request_read(cursor, freshness == READ_NOW ? &backlog_reads : &news_reads);
}

void
reader_leave(Reader *reader)
{
	Cursor *cursor = reader->cursor;

	if (cursor == NULL)
		return;
	TAILQ_REMOVE(&cursor->readers, reader, entry);
	reader->cursor = NULL;
	free_if_unused(cursor);
}

/*
 * Give the outcome of a read to the cursor's readers: a page, or else a failure.
 * Those for whom the read began too early stay, and get the next.
 */
static void
hand_out(Cursor *cursor, Page *page, const Failure *failure)
{
	struct ReaderList readers = TAILQ_HEAD_INITIALIZER(readers);

	TAILQ_CONCAT(&readers, &cursor->readers, entry);
	cursor->woken = false;
	for (Reader *reader = TAILQ_FIRST(&readers), *next; reader != NULL; reader = next)
	{
		next = TAILQ_NEXT(reader, entry);
		reader->cursor = NULL;
		if (reader->skips_read)
			reader_follow(reader, READ_NOW);
		else if (page == NULL)
			request_fail(reader->request, failure);
		else
		{
			reader->position = page->next;
			reader->deliver(reader, page);
		}
	}
}

static void
fail_read(Job *job, const Failure *failure)
{
	Cursor *cursor = container_of(job, Cursor, job);

	cursor->pins++;
	hand_out(cursor, NULL, failure);
	unpin(cursor);
}

static void
deliver_page(Cursor *cursor, Page *page)
{
	bool is_new;
	Cursor *next = find_cursor(cursor->watch.name, page->next, &is_new);

	/* Before a closed stream's end there is always that entry to read, so no cursor there is idle. */
	if (cursor->woken || !page->up_to_date || page->closed)
		request_read(next, page->up_to_date ? &news_reads : &backlog_reads);
	else if (is_new || next == cursor)
		watch_set_idle(&next->watch, true);

	cursor->pins++;
	next->pins++;
	hand_out(cursor, page, NULL);
	page_release(page);
	if (next != cursor)
		unpin(next);
	else
		next->pins--;
	unpin(cursor);
}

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
	Cursor *cursor = container_of(job, Cursor, job);
	Page page = {result, first_row_from(result, job->row + 1), .next = cursor->watch.position, .up_to_date = true};
	int end = first_row_from(result, job->row + 2);

	if (end > page.first && !PQgetisnull(result, end - 1, ENTRY_ERROR))
	{
		fail_read(job, &(Failure){PQgetvalue(result, end - 1, ENTRY_ERROR), "a stream could not be read"});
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
	deliver_page(cursor, &page);
}

static void
bind_reads(Job **jobs, int count, Parameters *parameters)
{
	Array *names = parameters_add_array(parameters, SQL_TEXT);
	Array *afters = parameters_add_array(parameters, SQL_BIGINT);
	Array *ids = parameters_add_array(parameters, SQL_BIGINT);

	for (int i = 0; i < count; i++)
	{
		Cursor *cursor = container_of(jobs[i], Cursor, job);
		Position position = cursor->watch.position;
		Reader *reader;

		array_add_text(names, cursor->watch.name);
		array_add_bigint(afters, position.after != FROM_OLDEST, position.after);
		array_add_bigint(ids, position.stream_id != ANY_STREAM_ID, position.stream_id);

		/* If the cursor's last read came to nothing, this one is new enough for all. */
		if (cursor->woken)
			TAILQ_FOREACH(reader, &cursor->readers, entry)
				reader->skips_read = false;
		cursor->woken = false;
	}
	parameters_add_bigint(parameters, Min(MAX_ROWS / count, MAX_PAGE_ENTRIES));
	parameters_add_bigint(parameters, counters.output_bytes > settings.max_buffer_bytes / 2 ? MAX_BYTES_WHEN_SHORT : MAX_BYTES);
	counters.database_reads++;
}

#define READ_SQL                                                          \
	"SELECT element, seq, data, bytes, end_status, stream_id, error, owed" \
	" FROM @extschema@.stream_read_bounded($1, $2, $4, $5, false, $3)"

static Statement news_reads = {READ_SQL, &read_lane, MAX_CURSORS, bind_reads, .answer = answer_read, .fail = fail_read};
static Statement backlog_reads = {READ_SQL, &read_lane, MAX_CURSORS, bind_reads, .answer = answer_read, .fail = fail_read};
