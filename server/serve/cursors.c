/*
 * cursors.c
 *		Reading for all readers, of which those at one position share each read.
 *
 * A cursor stands for one position of one stream or prefix, and lasts as long as readers
 * are there.  It is idle, or it has a read queued or running.  A page moves its
 * readers to the cursor of the next position, where they may meet others, so
 * readers that have caught up always end up together.  One whose client is slow
 * stays away until that has taken the page, and holds nobody up.
 *
 * An idle cursor will be woken if anything follows its position.  That holds
 * because a new cursor reads first, unless it takes over from one whose read
 * has left nothing behind, and was not woken while it ran.
 */
#include "serve/cursor.h"

#include <search.h>

#include "serve/response.h"

static void *cursors;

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
	if (order == 0)
		order = compare_numbers(one->position.until, other->position.until);
	return order != 0 ? order : strcmp(one->name, other->name);
}

/*
 * See to it that a read of the cursor starts after now.  Cursors that are behind
 * get a statement of their own, so that they do not delay those that are live.
 */
static void
request_read(Cursor *cursor, bool is_behind)
{
	Position position = cursor->watch.position;

	if (cursor->job.state == JOB_RUNNING)
		cursor->woken = true;
	if (cursor->job.state != JOB_IDLE)
		return;
	watch_set_idle(&cursor->watch, false);
	job_submit(&cursor->job, is_in_feed(position) ? choose_feed_read(position, is_behind) : choose_stream_read(position, is_behind));
}

static void
wake(Watch *watch)
{
	request_read(container_of(watch, Cursor, watch), false);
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
		request_read(cursor, freshness == READ_NOW);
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

/* An earlier read may have come to nothing, but this one is new enough for all. */
Cursor *
cursor_begin_read(Job *job)
{
	Cursor *cursor = container_of(job, Cursor, job);
	Reader *reader;

	if (cursor->woken)
		TAILQ_FOREACH(reader, &cursor->readers, entry)
	reader->skips_read = false;
	cursor->woken = false;
	return cursor;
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

void
cursor_fail(Job *job, const Failure *failure)
{
	Cursor *cursor = container_of(job, Cursor, job);

	cursor->pins++;
	hand_out(cursor, NULL, failure);
	unpin(cursor);
}

void
cursor_deliver(Job *job, Page *page)
{
	Cursor *cursor = container_of(job, Cursor, job);
	bool is_new;
	Cursor *next = find_cursor(cursor->watch.name, page->next, &is_new);

	/* In front of an end entry there is always that entry to read, so no cursor there is idle. */
	if (cursor->woken || !page->up_to_date || page->closed)
		request_read(next, !page->up_to_date && !page->may_be_all);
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
