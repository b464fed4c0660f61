/*
 * feed_reads.c
 *		Reading for the cursors of prefixes, with stream_read_feeds.
 *
 * Its rows name their prefix but not their cursor, so a prefix comes once in a
 * statement.  Live readers of one prefix can stand at many positions, since the
 * head moves with the whole feed.  Those share the read from the lowest, and each
 * takes the rows behind its own.  Cursors that are behind take turns instead.
 *
 * A reader from the start skips what was removed, up to the head that it first
 * saw.  It may step to that head only when nothing below can still appear.
 */
#include "serve/cursor.h"

#define MAX_NEWS_CURSORS 4096
#define MAX_BACKLOG_CURSORS 64
#define MAX_PAGE_ROWS 256

/* A reply is cut off at 16 MB, by the database's count.  One that takes less than this here was not. */
#define SURELY_WHOLE_BYTES (4 << 20)

static Statement history_checks;

static const Watch *
watch_of(const Job *job)
{
	return &container_of(job, Cursor, job)->watch;
}

static int
compare_jobs(const void *left, const void *right)
{
	const Watch *one = watch_of(*(Job *const *) left);
	const Watch *other = watch_of(*(Job *const *) right);
	int order = strcmp(one->name, other->name);

	return order != 0 ? order : (one->position.after > other->position.after) - (one->position.after < other->position.after);
}

static bool
has_same_prefix(Job **jobs, int count, const Job *job)
{
	for (int i = 0; i < count; i++)
		if (watch_of(jobs[i])->topic == watch_of(job)->topic)
			return true;
	return false;
}

/* The prefixes are sorted, and so the rows will be. */
static void
bind_reads(Job **jobs, int count, Parameters *parameters)
{
	Array *prefixes = parameters_add_array(parameters, SQL_TEXT);
	Array *afters = parameters_add_array(parameters, SQL_BIGINT);
	Job **sorted = memcpy(xmalloc(count * sizeof(Job *)), jobs, count * sizeof(Job *));

	qsort(sorted, count, sizeof(Job *), compare_jobs);
	for (int i = 0; i < count; i++)
	{
		const Watch *watch = &cursor_begin_read(sorted[i])->watch;

		if (i > 0 && watch_of(sorted[i - 1])->topic == watch->topic)
			continue;
		array_add_text(prefixes, watch->name);
		array_add_bigint(afters, true, watch->position.after);
	}
	free(sorted);
	parameters_add_bigint(parameters, MAX_PAGE_ROWS);
	counters.database_reads++;
}

/* The first row that has a later prefix, or this one and a higher feed_seq. */
static int
first_row_behind(const PGresult *result, const char *prefix, int64_t feed_seq)
{
	int low = 0;

	for (int high = PQntuples(result); low < high;)
	{
		int middle = low + (high - low) / 2;
		int order = strcmp(PQgetvalue(result, middle, ENTRY_ELEMENT), prefix);

		if (order < 0 || (order == 0 && field_bigint(result, middle, ENTRY_FEED_SEQ) <= feed_seq))
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

/* Only a read that finds nothing under a prefix proves that nothing follows. */
static void
answer_read(Job *job, const PGresult *result)
{
	const Watch *watch = watch_of(job);
	int64_t until = watch->position.until;
	int first = first_row_behind(result, watch->name, 0);
	int end = first_row_behind(result, watch->name, INT64_MAX);
	Page page = {result, first_row_behind(result, watch->name, watch->position.after), .next = watch->position};

	if (first == PQntuples(result) && PQresultMemorySize(result) >= SURELY_WHOLE_BYTES)
	{
		job_submit_first(job, job->statement);
		return;
	}
	if (first == end && until != 0)
	{
		job_submit(job, &history_checks);
		return;
	}

	page.count = (until != 0 ? first_row_behind(result, watch->name, until) : end) - page.first;
	page.up_to_date = first == end;
	page.may_be_all = end - first < MAX_PAGE_ROWS && PQresultMemorySize(result) < SURELY_WHOLE_BYTES;
	if (page.count > 0)
		page.next.after = field_bigint(result, page.first + page.count - 1, ENTRY_FEED_SEQ);

	/* The rows beyond that head are read again, with those that were removed among them. */
	page.until = until;
	if (until != 0 && (page.next.after == until || page.first + page.count < end))
		page.next = (Position){IN_FEED, until};
	cursor_deliver(job, &page);
}

static void
bind_checks(Job **jobs, int count, Parameters *parameters)
{
	Array *prefixes = parameters_add_array(parameters, SQL_TEXT);
	Array *afters = parameters_add_array(parameters, SQL_BIGINT);
	Array *heads = parameters_add_array(parameters, SQL_BIGINT);

	for (int i = 0; i < count; i++)
	{
		array_add_text(prefixes, watch_of(jobs[i])->name);
		array_add_bigint(afters, true, watch_of(jobs[i])->position.after);
		array_add_bigint(heads, true, watch_of(jobs[i])->position.until);
	}
}

/* While the history is being numbered, or a standby is behind, we poll. */
static void
answer_check(Job *job, const PGresult *result)
{
	Position position = watch_of(job)->position;

	if (field_boolean(result, job->row, 0))
		cursor_deliver(job, &(Page){.next = {IN_FEED, position.until}, .may_be_all = true});
	else
		job_retry(job, choose_feed_read(position, true));
}

#define READ_SQL(skip_removed)                                            \
	"SELECT prefix, seq, data, bytes, end_status, stream, feed_seq, kind" \
	" FROM @extschema@.stream_read_feeds($1, $2, $3, " #skip_removed ")"

static Statement news_reads = {READ_SQL(false), &read_lane, MAX_NEWS_CURSORS, bind_reads, NULL, answer_read, cursor_fail};
static Statement backlog_reads = {READ_SQL(false), &read_lane, MAX_BACKLOG_CURSORS, bind_reads, has_same_prefix, answer_read, cursor_fail};
static Statement history_reads = {READ_SQL(true), &read_lane, MAX_BACKLOG_CURSORS, bind_reads, has_same_prefix, answer_read, cursor_fail};

/*
 * In one snapshot: this server has reached the head, and the next row that is
 * kept lies beyond it.  If there is no such row, the history must be numbered,
 * which shows in that a read from the start gets somewhere.
 */
static Statement history_checks = {
	.sql = "SELECT @extschema@.stream_feed_head(prefix) >= head AND coalesce("
		   " (SELECT feed_seq > head FROM @extschema@.stream_read_feed(prefix, after, 1, true)),"
		   " EXISTS (SELECT FROM @extschema@.stream_read_feed(prefix, 0, 1)) OR @extschema@.stream_feed_head(prefix, 0) >= head)"
		   " FROM unnest($1, $2, $3) AS cursors (prefix, after, head)",
	.lane = &read_lane,
	.max_jobs = 256,
	.bind = bind_checks,
	.answer = answer_check,
	.fail = cursor_fail,
};

Statement *
choose_feed_read(Position position, bool is_behind)
{
	if (position.until != 0)
		return &history_reads;
	return is_behind ? &backlog_reads : &news_reads;
}
