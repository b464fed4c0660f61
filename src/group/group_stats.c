/*
 * group_stats.c
 *	  How far a group or a consumer is behind in a stream, for the monitoring
 *	  views.
 *
 * All of this shows the statement's snapshot, and needs no shared memory.  Like
 * a claim, it finds a group's streams through the ready queue, so idle streams
 * cost nothing.
 */
#include "postgres.h"

#include "utils/builtins.h"
#include "utils/hsearch.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "group/backfill.h"
#include "group/claims.h"
#include "group/failures.h"
#include "group/group_stats.h"
#include "group/position.h"
#include "group/redrives.h"
#include "stream/entries.h"

typedef struct StatsWalk
{
	HTAB *seen; /* ids of streams */
	StreamLagReceiver receive;
	void *arg;
	bool with_redrives;
} StatsWalk;

const char *const lag_state_names[NUM_STATES] = {"idle", "ready", "working", "retrying", "parked", "blocked", "trimmed"};

/* Takes the entry that the scan is at for the first unfinished one. */
static void
set_oldest(StreamLag *stats, const RowScan *rows, int64 last_seq)
{
	stats->oldest = stats->ready_since = DatumGetTimestampTz(rows->values[ENTRIES_CREATED_AT]);
	stats->next_seq = DatumGetInt64(rows->values[ENTRIES_SEQ]);
	stats->lag = last_seq - stats->next_seq + 1;
}

/*
 * Returns the lag of a reader that has finished "seq".  Going by the entries
 * alone, its state is idle, ready or blocked.  Gaps between entries count
 * towards the lag.
 */
StreamLag
group_stats_behind(const Stream *stream, int64 seq, Snapshot snapshot)
{
	StreamLag stats = {.state = LAG_STATE_IDLE, .checkpoint = seq, .oldest = NEVER};
	int64 after = Max(seq, stream->trimmed_seq);
	LastEntry last;
	EntryScan entry_scan;
	RowScan rows;

	entries_last_visible(stream, snapshot, &last);
	if (last.seq <= after)
		return stats;

	entries_begin(&entry_scan, snapshot, stream, after, false);
	stats.state = entries_next(&entry_scan) ? LAG_STATE_READY : LAG_STATE_BLOCKED;
	if (stats.state == LAG_STATE_READY)
		set_oldest(&stats, &entry_scan.rows, last.seq);
	entries_end(&entry_scan);
	if (stats.state == LAG_STATE_READY)
		return stats;

	entries_begin_range(&rows, snapshot, stream->id, entries_first_visible(stream, after, snapshot), last.seq);
	if (rows_next(&rows, ForwardScanDirection))
		set_oldest(&stats, &rows, last.seq);
	rows_end(&rows);
	return stats;
}

/*
 * Adds the attempts and the error of the first failure that the group is not
 * past, and the state that follows from it.
 */
static void
add_failure(GroupCall *call, const Position *position, StreamLag *stats)
{
	Failure failure = {.seq = position->seq};

	stats->lag -= failures_buried(call, position->stream_id, position->seq + stats->missed, PG_INT64_MAX);
	do
	{
		if (!failures_next(call, position->stream_id, failure.seq, &failure))
			return;
	} while (failure.buried);

	stats->attempts = failure.attempts;
	stats->error = failures_error(call, &failure);
	if (position->state == POSITION_CLAIMED || position->due_at == NOT_QUEUED || position->due_at != failure.due_at)
		return;
	stats->next_seq = failure.seq;
	if (failure.due_at == NEVER)
		stats->state = LAG_STATE_PARKED;
	else if (failure.given_up)
		stats->state = LAG_STATE_RETRYING;
}

/* Counts a stream as being worked on if an open transaction has claimed it, which no snapshot shows. */
static void
add_open_claim(GroupCall *call, int64 stream_id, StreamLag *stats)
{
	Position latest;

	call->visibility = SEE_DIRTY;
	position_find(call, stream_id, &latest);
	call->visibility = SEE_SNAPSHOT;
	if (!TransactionIdIsValid(latest.changer) || latest.state != POSITION_CLAIMED)
		return;
	stats->state = LAG_STATE_WORKING;
	stats->claimed = true;
	stats->claim = latest.claim;
}

/* A stream in a claim is being worked on until the lease runs out, and is ready from then on. */
static void
add_claim(GroupCall *call, const Position *position, StreamLag *stats)
{
	stats->ready_since = claims_lease(call, &position->claim).deadline;
	stats->state = stats->ready_since > call->now ? LAG_STATE_WORKING : LAG_STATE_READY;
	stats->claimed = true;
	stats->claim = position->claim;
}

/* Refines the state that the entries give by what the position says. */
static void
add_state(GroupCall *call, const Position *position, StreamLag *stats)
{
	if (position->state == POSITION_CLAIMED)
		add_claim(call, position, stats);
	else if (position->due_at > call->now && position->state != POSITION_READY)
		stats->state = LAG_STATE_RETRYING;
	else if (position->due_at != NOT_QUEUED)
		stats->ready_since = Max(stats->ready_since, position->due_at);

	stats->retry_at = position->due_at - (ready_queue_awaits_letter(position->due_at) ? LETTER_DELAY : 0);
	if (position->failing)
		add_failure(call, position, stats);
}

/*
 * Adds the stream's redrives to its lag, and gives a deleted stream their name.
 * The first of them decides the state if the stream has no other work.
 */
static void
add_redrives(GroupCall *call, Stream *stream, const Position *position, StreamLag *stats)
{
	bool only_work = stats->state == LAG_STATE_IDLE || (stats->claimed && stats->lag <= 0);
	Redrive first;
	int64 count = redrives_count(call, stream->id, &first);

	if (count == 0)
		return;
	stream->name = first.stream;
	stats->lag += count;
	stats->oldest = Min(stats->oldest, first.redriven_at);
	if (!only_work)
		return;

	stats->next_seq = first.failure.seq;
	stats->attempts = first.failure.attempts;
	stats->error = first.error == (Datum) 0 ? NULL : TextDatumGetCString(first.error);
	stats->retry_at = first.failure.due_at;
	stats->ready_since = Max(first.redriven_at, first.failure.due_at);
	if (position->state == POSITION_CLAIMED)
		add_claim(call, position, stats);
	else if (first.failure.due_at == NEVER)
		stats->state = LAG_STATE_PARKED;
	else
		stats->state = first.failure.given_up || first.failure.due_at > call->now ? LAG_STATE_RETRYING : LAG_STATE_READY;
}

/*
 * Returns a group's lag in one stream.  Trimmed entries that are in a claim may
 * yet be acknowledged, so they are not missed so far.  "with_redrives" may be
 * false if the group has none.
 */
StreamLag
group_stats_of_stream(GroupCall *call, Stream *stream, bool with_redrives)
{
	StreamLag stats = {.state = LAG_STATE_IDLE, .oldest = NEVER};
	int64 gone = stream->trimmed_seq;
	Position position;
	LastEntry last;

	position_find(call, stream->id, &position);
	if (!position.exists)
		position_set_first(call, stream, &position);

	if (stream->name != NULL)
		stats = group_stats_behind(stream, position.seq, call->scans.snapshot);
	else
	{
		entries_last_visible(stream, call->scans.snapshot, &last);
		gone = last.seq - 1;
	}

	stats.missed = Max(gone - position.seq, 0);
	if (stream->name != NULL)
		add_state(call, &position, &stats);
	if (position.state == POSITION_CLAIMED)
		stats.missed = 0;
	else if (position.failing)
		stats.missed -= failures_buried(call, stream->id, position.seq, gone);

	if (with_redrives)
		add_redrives(call, stream, &position, &stats);
	if (stats.state == LAG_STATE_READY)
		add_open_claim(call, stream->id, &stats);
	if (stats.next_seq == 0)
		stats.next_seq = position.seq + 1;
	return stats;
}

/* Begins a call that shows the statement's snapshot. */
void
group_stats_begin(GroupCall *call, const StreamGroup *group)
{
	group_call_begin(call, group, GetActiveSnapshot());
	call->visibility = SEE_SNAPSHOT;
}

bool
group_stats_has_redrives(GroupCall *call)
{
	return cached_next(scan_cache_seek_id(&call->scans, INDEX_READY_DUE, SEE_SNAPSHOT, group_redrive_queue(call->group)), BackwardScanDirection);
}

/* Finds a stream.  One that is gone, and can still have redrives, looks like a deleted one. */
Stream
group_stats_find_stream(GroupCall *call, int64 id)
{
	Stream stream;

	return group_call_find_stream(call, id, SEE_SNAPSHOT, &stream) ? stream : (Stream){.id = id};
}

/* Reports a group's lag in one stream, even if it has none. */
void
group_stats_in_stream(const StreamGroup *group, const Stream *stream, StreamLagReceiver receive, void *arg)
{
	Stream shown = *stream;
	StreamLag stats;
	GroupCall call;

	group_stats_begin(&call, group);
	stats = group_stats_of_stream(&call, &shown, true);
	group_call_end(&call);
	receive(group, &shown, &stats, arg);
}

/*
 * A StreamVisitor that reports a stream, unless it is idle and has no missed
 * seqs to count.
 */
static bool
report(GroupCall *call, const Stream *stream, void *arg)
{
	const StatsWalk *walk = arg;
	Stream shown = *stream;
	StreamLag stats = group_stats_of_stream(call, &shown, walk->with_redrives);

	if (stats.state != LAG_STATE_IDLE || stats.missed > 0)
		walk->receive(call->group, &shown, &stats, walk->arg);
	return true;
}

/*
 * As report(), for a stream that the backfill has yet to reach, unless it was
 * reported from the queue.
 */
static bool
report_unqueued(GroupCall *call, const Stream *stream, void *arg)
{
	return hash_search(((StatsWalk *) arg)->seen, &stream->id, HASH_FIND, NULL) != NULL || report(call, stream, arg);
}

/* Reports each stream that has an item in this queue, unless it has been reported. */
static void
report_queued(GroupCall *call, int64 queue, StatsWalk *walk)
{
	MemoryContext scratch = AllocSetContextCreate(CurrentMemoryContext, "streams survey", ALLOCSET_DEFAULT_SIZES);
	CachedScan *scan = scan_cache_seek_id(&call->scans, INDEX_READY_DUE, SEE_SNAPSHOT, queue);
	MemoryContext caller = MemoryContextSwitchTo(scratch);

	while (cached_next(scan, ForwardScanDirection))
	{
		int64 id = ready_queue_read(scan).stream_id;
		bool seen;

		(void) hash_search(walk->seen, &id, HASH_ENTER, &seen);
		if (!seen)
		{
			Stream stream = group_stats_find_stream(call, id);

			(void) report(call, &stream, walk);
		}
		MemoryContextReset(scratch);
	}
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(scratch);
}

/*
 * Reports each stream that is not idle, or has missed seqs that are not counted
 * yet.  Returns the count of those that are.
 */
int64
group_stats_of_unfinished(const StreamGroup *group, StreamLagReceiver receive, void *arg)
{
	HASHCTL options = {.keysize = sizeof(int64), .entrysize = sizeof(int64), .hcxt = CurrentMemoryContext};
	StatsWalk walk = {hash_create("streams survey", 64, &options, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT), receive, arg};
	const char *remainder;
	int64 missed;
	GroupCall call;

	group_stats_begin(&call, group);
	walk.with_redrives = group_stats_has_redrives(&call);
	report_queued(&call, group->id, &walk);
	report_queued(&call, group_redrive_queue(group), &walk);
	remainder = backfill_remainder(&call);
	if (remainder != NULL)
		(void) backfill_walk(&call, remainder, PG_INT64_MAX, report_unqueued, &walk);
	missed = group_call_missed_so_far(&call);
	group_call_end(&call);
	hash_destroy(walk.seen);
	return missed;
}
