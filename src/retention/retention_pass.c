/*
 * retention_pass.c
 *	  Enforcing one stream's settings, and sweeping a deleted stream.
 *
 * A retention pass does what is due for one stream, and leaves in due_at when
 * more will be.  It runs with the stream's catalog row locked.  Where an open
 * transaction is in the way, the pass never waits, but sets due_at to the
 * present, which brings the next worker back to the stream.  What no clock can
 * foretell is left to rechecks.c, so an idle stream costs nothing.
 *
 * Readers get a ttl's time to read what an open transaction kept from them.  A
 * late commit asks for that itself (late_commits.c), but a rollback cannot.  So
 * a pass that finds the ttl run out beside an open entry requests a restart of
 * the clocks, and that request stands for as long as the entry is open.
 */
#include "postgres.h"

#include "utils/snapmgr.h"

#include "base/intervals.h"
#include "retention/retention_pass.h"
#include "stream/features.h"
#include "stream/tail.h"
#include "stream/trim.h"

/* The budget is in removed rows, each of which costs about this many counted. */
#define COUNTS_PER_REMOVAL 8

/* How often we look at a stream that a reader keeps past its deadline.  Each look updates its row. */
#define OVERDUE_POLL_MS 60000

/* What try_enforce_clocks() has found. */
typedef enum ClockCheck
{
	CLOCKS_KEEP,	  /* the stream stays */
	CLOCKS_EXPIRED,	  /* the ttl has run out, and the tombstone is inserted */
	CLOCKS_UNCOUNTED, /* expired, unless an entry below the last is still open */
	CLOCKS_BUSY		  /* a long append has the append lock */
} ClockCheck;

typedef struct RetentionPass
{
	Stream stream; /* the locked catalog row, as the pass will store it */
	TimestampTz now;
	int64 last_seq;	 /* highest seq that was committed or open when the pass began */
	int64 budget;	 /* rows that the transaction may still remove */
	bool unfinished; /* there is more to do at once */
	bool held_open;	 /* a clock has run out, but an entry is open */
} RetentionPass;

/* Make the stream due no later than "time". */
static void
come_back_at(RetentionPass *pass, TimestampTz time)
{
	pass->stream.due_at = Min(pass->stream.due_at, Max(time, pass->now));
}

/*
 * Is an entry still to be appended to the stream, such as a scheduled one?  If
 * so, make the stream due when a clock of this span can run out after that.
 */
static bool
awaits_append(RetentionPass *pass, const Tail *tail, const Interval *span)
{
	TimestampTz due_at = DT_NOBEGIN;
	Lag lag = tail->last.kind == ENTRY_END ? LAG_NONE : features_will_append(&pass->stream, &due_at);

	if (lag != LAG_NONE)
		come_back_at(pass, lag == LAG_CHANGING ? pass->now : interval_after(Max(due_at, pass->now), span));
	return lag != LAG_NONE;
}

/*
 * When will nobody have written to or touched the stream for the length of
 * "span"?  A zero span is a setting that is not in use.
 */
static TimestampTz
end_of_silence(const RetentionPass *pass, const Tail *tail, const Interval *span)
{
	if (interval_microseconds(span) == 0)
		return NEVER;
	return interval_after(Max(pass->stream.touched_at, tail->last.created_at), span);
}

/*
 * Has the clock of this span run out?  If not, make the stream due when it will.
 * An open last entry, a request to restart the clocks, and an entry that is still
 * to come count as activity.  The last does not put off a deadline that has no span.
 */
static bool
has_run_out(RetentionPass *pass, const Tail *tail, const Interval *span, TimestampTz deadline)
{
	if (deadline <= pass->now && TransactionIdIsValid(tail->last.writer))
		pass->held_open = true;
	else if (deadline <= pass->now && !rechecks_restart_is_requested(pass->stream.id))
		return interval_microseconds(span) == 0 || !awaits_append(pass, tail, span);
	come_back_at(pass, deadline);
	return false;
}

/*
 * Close the stream if its idle_timeout has run out, and insert its tombstone if
 * its ttl has.  The caller holds the append lock, so no append comes between a
 * check and its consequence.
 */
static ClockCheck
enforce_clocks(RetentionPass *pass, Tail *tail)
{
	const StreamSettings *settings = &pass->stream.settings;
	bool closed = tail->last.kind == ENTRY_END && !TransactionIdIsValid(tail->last.writer);
	Lag lag;

	if (!closed && has_run_out(pass, tail, &settings->idle_timeout, end_of_silence(pass, tail, &settings->idle_timeout)))
		(void) tail_append_end(tail, "abandoned");
	if (!has_run_out(pass, tail, &settings->ttl, features_adjust_expiry(&pass->stream, end_of_silence(pass, tail, &settings->ttl))))
		return CLOCKS_KEEP;

	/* A consumer or group that is behind asks for a recheck when it moves, but only if there is a ttl. */
	lag = features_lag(&pass->stream, tail->last.seq);
	if (lag == LAG_CHANGING)
		come_back_at(pass, pass->now);
	else if (lag == LAG_BEHIND && interval_microseconds(&settings->ttl) == 0)
		come_back_at(pass, TimestampTzPlusMilliseconds(pass->now, OVERDUE_POLL_MS));
	if (lag != LAG_NONE)
		return CLOCKS_KEEP;

	/* This also defers a stream that was closed just now, whose end a feed has yet to link. */
	if (pass->stream.counted_seq < tail->last.seq)
		return CLOCKS_UNCOUNTED;
	tail_append_tombstone(tail);
	return CLOCKS_EXPIRED;
}

/*
 * Take the append lock unless a long append holds it, delete the stream's
 * rechecks, and enforce the clocks.
 */
static ClockCheck
try_enforce_clocks(RetentionPass *pass)
{
	ClockCheck check = CLOCKS_BUSY;
	Tail tail;

	tail_begin(&tail, pass->stream.name, pass->stream.id);
	if (tail_lock(&tail, TAIL_INSPECT | TAIL_NO_QUEUE))
	{
		/*
		 * An earlier append is part of the tail that we see.  A later one finds
		 * no cached tail, so it looks for a recheck, and inserts one if need be.
		 */
		rechecks_clear(pass->stream.id, true);
		check = enforce_clocks(pass, &tail);
		pass->last_seq = tail.last.seq;
		tail_unlock(&tail);
	}
	tail_end(&tail);
	return check;
}

/*
 * Advance counted_seq over the entries that have become readable.
 *
 * Holes keep seqs from telling how many entries a stream has, so each entry is
 * counted once.  The count stops at an open entry.  So it also proves that no
 * entry up to counted_seq is open.
 */
static void
count_new_entries(RetentionPass *pass)
{
	Stream *stream = &pass->stream;
	Snapshot snapshot = rows_register_latest();
	int64 limit = pass->budget * COUNTS_PER_REMOVAL;
	int64 counted = 0;
	EntryScan scan;

	entries_begin(&scan, snapshot, stream, stream->counted_seq, false);
	while (counted < limit && entries_next(&scan))
		counted++;
	entries_end(&scan);
	UnregisterSnapshot(snapshot);

	stream->counted_seq = scan.seq;
	stream->counted_entries += counted;
	pass->unfinished |= counted == limit;

	/* We charge half of the cost, which always leaves some budget for trimming. */
	pass->budget -= counted / COUNTS_PER_REMOVAL / 2;
	if (stream->counted_seq < pass->last_seq)
		come_back_at(pass, pass->now);
}

/* Remove what "trim" selects, within the budget and without waiting for a row. */
static void
run_trim(RetentionPass *pass, Trim *trim)
{
	trim->budget = pass->budget;
	trim->no_wait = true;
	trim_entries(&pass->stream, trim);
	if (trim->held_up)
		come_back_at(pass, pass->now);
	pass->budget = trim->budget;
	pass->unfinished |= trim->unfinished;
}

/*
 * Trim the stream to max_entries and max_age, and make it due when the oldest
 * entry that remains will be too old.
 */
static void
enforce_limits(RetentionPass *pass)
{
	Stream *stream = &pass->stream;
	int64 max_age = interval_microseconds(&stream->settings.max_age);
	Trim trim = {.by_age = max_age > 0, .created_by = pass->now - max_age};

	if (stream->settings.max_entries > 0)
	{
		count_new_entries(pass);
		trim.oldest_count = stream->counted_entries - stream->settings.max_entries;
	}
	features_removing(stream);
	run_trim(pass, &trim);

	if (max_age > 0 && trim.next_kind == ENTRY_PAYLOAD)
		come_back_at(pass, interval_after(trim.next_created_at, &stream->settings.max_age));
	else if (max_age > 0 && trim.next_kind == ENTRY_NONE && stream->trimmed_seq < pass->last_seq)
		come_back_at(pass, pass->now);
}

/*
 * Is the entry after the last one counted still open?  As a side effect, this
 * counts the entries that have become readable.
 */
static bool
is_still_held_open(RetentionPass *pass)
{
	int64 counted_before = pass->stream.counted_seq;
	LastEntry last;

	entries_last_written(&pass->stream, PG_INT64_MAX, &last);
	count_new_entries(pass);
	return pass->stream.counted_seq == counted_before && counted_before < last.seq;
}

/*
 * Serve a request to restart the clocks.  The request stays while an open entry
 * keeps readers from the rest, so that a ttl runs from that transaction's end.
 */
static void
restart_clocks(RetentionPass *pass)
{
	Stream *stream = &pass->stream;

	stream->touched_at = Max(stream->touched_at, pass->now);
	if (interval_microseconds(&stream->settings.ttl) == 0 || !is_still_held_open(pass))
		rechecks_clear_restart(stream->id);
}

/* Make a pass over a stream that is not deleted, and store its catalog row. */
static void
enforce_settings(RetentionPass *pass, const Stream *before)
{
	Stream *stream = &pass->stream;
	ClockCheck check = try_enforce_clocks(pass);

	/* Counting can take long, so it happens outside the append lock. */
	if (check == CLOCKS_UNCOUNTED)
	{
		count_new_entries(pass);
		check = try_enforce_clocks(pass);
		pass->held_open |= check == CLOCKS_UNCOUNTED && !pass->unfinished;
	}
	if (pass->held_open && interval_microseconds(&stream->settings.ttl) > 0)
		rechecks_request_restart(stream->id);

	if (check == CLOCKS_EXPIRED)
	{
		catalog_mark_deleted(stream);
		pass->unfinished = true;
		return;
	}

	if (settings_limit_entries(&stream->settings))
		enforce_limits(pass);
	if (pass->unfinished || check != CLOCKS_KEEP)
		come_back_at(pass, pass->now);

	/* A stream that is polled (see rechecks_clear()) must not gain dead rows. */
	if (stream->due_at != before->due_at || stream->touched_at != before->touched_at ||
		stream->trimmed_seq != before->trimmed_seq || stream->counted_seq != before->counted_seq)
		catalog_update(stream);
}

/*
 * Remove the remains of a deleted stream.  The catalog row goes last, once no
 * entry is left or open.  No new entry can appear, since none can follow the
 * tombstone.
 */
static void
sweep(RetentionPass *pass)
{
	Stream *stream = &pass->stream;
	Trim trim = {.before_seq = PG_INT64_MAX};
	LastEntry last;

	rechecks_clear(stream->id, false);
	run_trim(pass, &trim);
	entries_last_written(stream, PG_INT64_MAX, &last);
	if (last.kind == ENTRY_NONE && features_sweep_bulk(stream, &pass->budget) && features_sweep(stream))
	{
		rows_delete(TABLE_CATALOG, &stream->tid);
		return;
	}
	pass->unfinished |= pass->budget <= 0;
	come_back_at(pass, pass->now);
	catalog_update(stream);
}

/*
 * Make a pass over one stream, unless its catalog row is locked.  The row then
 * stays locked until the caller commits.
 *
 * The pass takes the rows that it removes off *budget, which must be positive.
 * With PASS_SKIPPED, *changed_at is about when a function last changed the row.
 */
PassResult
retention_pass(Recheck request, int64 *budget, TimestampTz *changed_at)
{
	Stream before;
	RowLockResult locked = catalog_try_lock(request.stream_id, &before);
	RetentionPass pass = {.now = GetCurrentTimestamp(), .budget = *budget};

	Assert(*budget > 0);
	if (locked == ROW_BUSY)
	{
		/* stream_touch leaves its time in touched_at, and stream_configure in due_at. */
		*changed_at = Max(before.touched_at, before.due_at <= pass.now ? before.due_at : DT_NOBEGIN);
		return PASS_SKIPPED;
	}

	if (request.restart_clocks && (locked == ROW_CHANGED || before.name == NULL))
		rechecks_clear_restart(request.stream_id);
	if (locked == ROW_CHANGED)
	{
		/* The catalog row is gone, and only requests are left. */
		rechecks_clear(request.stream_id, false);
		return PASS_DONE;
	}

	pass.stream = before;
	pass.stream.due_at = NEVER;
	if (before.name == NULL)
		sweep(&pass);
	else
	{
		if (request.restart_clocks)
			restart_clocks(&pass);
		enforce_settings(&pass, &before);
	}
	*budget = pass.budget;
	return pass.unfinished ? PASS_UNFINISHED : PASS_DONE;
}

/*
 * In place of a pass that has failed, make the stream due at "time" and delete
 * the requests that would bring retention back sooner.  This does nothing if the
 * catalog row is locked.
 */
void
retention_postpone(Recheck request, TimestampTz time)
{
	Stream stream;

	if (catalog_try_lock(request.stream_id, &stream) != ROW_LOCKED)
		return;
	if (request.restart_clocks)
	{
		stream.touched_at = Max(stream.touched_at, GetCurrentTimestamp());
		rechecks_clear_restart(stream.id);
	}
	rechecks_clear(stream.id, false);
	stream.due_at = time;
	catalog_update(&stream);
}
