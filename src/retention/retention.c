/*
 * retention.c
 *	  Enforcing one stream's settings, and sweeping a deleted stream.
 *
 * A visit does what is due, and leaves in due_at when more will be.  Where an
 * open transaction is in the way it never waits, but sets due_at to the
 * present, which brings it back in the next pass.  What no clock can foretell
 * is left to rechecks.c, so an idle stream costs nothing.
 *
 * Readers get a ttl's time to read what an open transaction kept from them.  A
 * late commit asks for that itself (late_commits.c), but a rollback cannot.  So
 * a visit that finds the ttl run out beside an open entry makes the request,
 * and it stands for as long as that entry is open.
 */
#include "postgres.h"

#include "utils/snapmgr.h"

#include "base/intervals.h"
#include "retention/retention.h"
#include "stream/features.h"
#include "stream/late_commits.h"
#include "stream/rechecks.h"
#include "stream/tail.h"
#include "stream/trim.h"

/* Counting an entry takes about this much less time than removing it. */
#define COUNTS_PER_REMOVAL 8

typedef enum Verdict
{
	VERDICT_KEEP,
	VERDICT_EXPIRED,   /* the tombstone is inserted */
	VERDICT_UNCOUNTED, /* expired, unless an entry below the last is still open */
	VERDICT_BUSY	   /* a long append has the append lock */
} Verdict;

typedef struct Visit
{
	Stream stream;
	TimestampTz now;
	int64 last_seq; /* highest that was committed or open when the visit began */
	int64 budget;
	bool unfinished;
	bool held_open; /* a clock has run out, but an entry is open */
} Visit;

static void
come_back_at(Visit *visit, TimestampTz time)
{
	visit->stream.due_at = Min(visit->stream.due_at, Max(time, visit->now));
}

/* Has the stream been silent for that long?  If not, plans the next visit. */
static bool
has_been_silent(Visit *visit, const Tail *tail, const Interval *span)
{
	TimestampTz deadline;

	if (interval_microseconds(span) == 0)
		return false;

	deadline = interval_after(Max(visit->stream.touched_at, tail->last.created_at), span);
	if (deadline <= visit->now && TransactionIdIsValid(tail->last.writer))
		visit->held_open = true;
	else if (deadline <= visit->now && !late_commits_restart_is_requested(visit->stream.id))
		return true;
	come_back_at(visit, deadline);
	return false;
}

/* Runs under the append lock, so no append comes between the check and the act. */
static Verdict
enforce_clocks(Visit *visit, Tail *tail)
{
	const StreamSettings *settings = &visit->stream.settings;
	bool closed = tail->last.kind == ENTRY_END && !TransactionIdIsValid(tail->last.writer);
	Lag lag;

	if (!closed && has_been_silent(visit, tail, &settings->idle_timeout))
		(void) tail_append_end(tail, "abandoned");
	if (!has_been_silent(visit, tail, &settings->ttl))
		return VERDICT_KEEP;

	/* A consumer or group that is behind asks for a recheck when it moves. */
	lag = features_lag(&visit->stream, tail->last.seq);
	if (lag == LAG_CHANGING)
		come_back_at(visit, visit->now);
	if (lag != LAG_NONE)
		return VERDICT_KEEP;

	if (visit->stream.counted_seq < tail->last.seq)
		return VERDICT_UNCOUNTED;
	tail_append_tombstone(tail);
	return VERDICT_EXPIRED;
}

static Verdict
judge_tail(Visit *visit)
{
	Verdict verdict = VERDICT_BUSY;
	Tail tail;

	tail_begin(&tail, visit->stream.name, visit->stream.id);
	if (tail_lock(&tail, TAIL_INSPECT | TAIL_NO_QUEUE))
	{
		/* Any append after this finds no cached tail and no request, so it asks. */
		rechecks_clear(visit->stream.id);
		verdict = enforce_clocks(visit, &tail);
		visit->last_seq = tail.last.seq;
		tail_unlock(&tail);
	}
	tail_end(&tail);
	return verdict;
}

/*
 * Holes keep seqs from telling how many entries there are.  So each is counted
 * once, when it has become readable.  No entry up to counted_seq is open.
 */
static void
count_new_entries(Visit *visit)
{
	Stream *stream = &visit->stream;
	Snapshot snapshot = rows_register_latest();
	int64 limit = visit->budget * COUNTS_PER_REMOVAL;
	int64 counted = 0;
	EntryScan scan;

	entries_begin(&scan, snapshot, stream, stream->counted_seq, false);
	while (counted < limit && entries_next(&scan))
		counted++;
	entries_end(&scan);
	UnregisterSnapshot(snapshot);

	stream->counted_seq = scan.seq;
	stream->counted_entries += counted;
	visit->unfinished |= counted == limit;

	/* Half price, which always leaves something for trimming. */
	visit->budget -= counted / COUNTS_PER_REMOVAL / 2;
	if (stream->counted_seq < visit->last_seq)
		come_back_at(visit, visit->now);
}

static void
run_trim(Visit *visit, Trim *trim)
{
	trim->budget = visit->budget;
	trim->no_wait = true;
	trim_entries(&visit->stream, trim);
	if (trim->held_up)
		come_back_at(visit, visit->now);
	visit->budget = trim->budget;
	visit->unfinished |= trim->unfinished;
}

static void
enforce_limits(Visit *visit)
{
	Stream *stream = &visit->stream;
	int64 max_age = interval_microseconds(&stream->settings.max_age);
	Trim trim = {.by_age = max_age > 0, .created_by = visit->now - max_age};

	if (stream->settings.max_entries > 0)
	{
		count_new_entries(visit);
		trim.oldest_count = stream->counted_entries - stream->settings.max_entries;
	}
	features_removing(stream);
	run_trim(visit, &trim);

	if (max_age > 0 && trim.next_kind == ENTRY_PAYLOAD)
		come_back_at(visit, interval_after(trim.next_created_at, &stream->settings.max_age));
	else if (max_age > 0 && trim.next_kind == ENTRY_NONE && stream->trimmed_seq < visit->last_seq)
		come_back_at(visit, visit->now);
}

/* Is the entry after the last one counted still open?  Counts what has become readable since. */
static bool
is_still_held_open(Visit *visit)
{
	int64 counted_before = visit->stream.counted_seq;
	LastEntry last;

	entries_last_written(&visit->stream, PG_INT64_MAX, &last);
	count_new_entries(visit);
	return visit->stream.counted_seq == counted_before && counted_before < last.seq;
}

/* Serves a request of late_commits.c. */
static void
restart_clocks(Visit *visit)
{
	Stream *stream = &visit->stream;

	stream->touched_at = Max(stream->touched_at, visit->now);
	if (interval_microseconds(&stream->settings.ttl) == 0 || !is_still_held_open(visit))
		late_commits_clear_restart(stream->id);
}

static void
maintain(Visit *visit)
{
	Stream *stream = &visit->stream;
	Verdict verdict = judge_tail(visit);

	if (verdict == VERDICT_UNCOUNTED)
	{
		count_new_entries(visit);
		verdict = judge_tail(visit);
		visit->held_open |= verdict == VERDICT_UNCOUNTED && !visit->unfinished;
	}
	if (visit->held_open && interval_microseconds(&stream->settings.ttl) > 0)
		late_commits_request_restart(stream->id);

	if (verdict == VERDICT_EXPIRED)
	{
		catalog_mark_deleted(stream);
		visit->unfinished = true;
		return;
	}

	if (settings_limit_entries(&stream->settings))
		enforce_limits(visit);
	if (visit->unfinished || verdict != VERDICT_KEEP)
		come_back_at(visit, visit->now);
	catalog_update(stream);
}

/* The catalog row goes last, once no entry is left or open.  None can follow the tombstone. */
static void
sweep(Visit *visit)
{
	Stream *stream = &visit->stream;
	Trim trim = {.before_seq = PG_INT64_MAX};
	LastEntry last;

	rechecks_clear(stream->id);
	run_trim(visit, &trim);
	entries_last_written(stream, PG_INT64_MAX, &last);
	if (last.kind == ENTRY_NONE && features_sweep(stream))
	{
		rows_delete(TABLE_CATALOG, &stream->tid);
		return;
	}
	come_back_at(visit, visit->now);
	catalog_update(stream);
}

/*
 * "request" is a stream's id, or the value of a row of stream_rechecks.  Takes
 * the rows that it removes off *budget, which must be positive.  Of a stream
 * that it skips, tells about when a caller last changed the row.
 */
VisitResult
retention_visit(int64 request, int64 *budget, TimestampTz *changed_at)
{
	int64 stream_id = late_commits_stream_of(request);
	Visit visit = {.budget = *budget};
	RowLockResult locked = catalog_try_lock(stream_id, &visit.stream);

	visit.now = GetCurrentTimestamp();
	if (locked == ROW_BUSY)
	{
		/* stream_configure leaves its time in due_at. */
		*changed_at = Max(visit.stream.touched_at, visit.stream.due_at <= visit.now ? visit.stream.due_at : DT_NOBEGIN);
		return VISIT_SKIPPED;
	}

	visit.stream.due_at = NEVER;
	if (request != stream_id && locked == ROW_LOCKED && visit.stream.name != NULL)
		restart_clocks(&visit);
	else if (request != stream_id)
		late_commits_clear_restart(stream_id);

	if (locked == ROW_CHANGED)
		rechecks_clear(stream_id);
	else if (visit.stream.name == NULL)
		sweep(&visit);
	else
		maintain(&visit);

	*budget = visit.budget;
	return visit.unfinished ? VISIT_UNFINISHED : VISIT_DONE;
}

/* In place of a visit that has failed. */
void
retention_postpone(int64 request, TimestampTz time)
{
	int64 stream_id = late_commits_stream_of(request);
	Stream stream;

	if (catalog_try_lock(stream_id, &stream) != ROW_LOCKED)
		return;
	if (request != stream_id)
	{
		stream.touched_at = Max(stream.touched_at, GetCurrentTimestamp());
		late_commits_clear_restart(stream_id);
	}
	rechecks_clear(stream_id);
	stream.due_at = time;
	catalog_update(&stream);
}
