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

#include "utils/hsearch.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "group/backfill.h"
#include "group/claims.h"
#include "group/failures.h"
#include "group/group_stats.h"
#include "group/position.h"
#include "group/ready_queue.h"
#include "stream/entries.h"

typedef struct StatsWalk
{
	HTAB *seen; /* ids of streams */
	StreamLagReceiver receive;
	void *arg;
} StatsWalk;

/* Takes the entry that the scan is at for the first unfinished one. */
static void
set_oldest(StreamLag *stats, const RowScan *rows, int64 last_seq)
{
	stats->oldest = stats->ready_since = DatumGetTimestampTz(rows->values[ENTRIES_CREATED_AT]);
	stats->lag = last_seq - DatumGetInt64(rows->values[ENTRIES_SEQ]) + 1;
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
	if (failure.due_at == NEVER)
		stats->state = LAG_STATE_PARKED;
	else if (failure.given_up)
		stats->state = LAG_STATE_RETRYING;
}

/* Has an open transaction claimed the stream?  No snapshot shows that. */
static bool
is_being_claimed(GroupCall *call, int64 stream_id)
{
	Position latest;

	call->visibility = SEE_DIRTY;
	position_find(call, stream_id, &latest);
	call->visibility = SEE_SNAPSHOT;
	return TransactionIdIsValid(latest.changer) && latest.state == POSITION_CLAIMED;
}

/* Refines the state that the entries give by what the position says. */
static void
add_state(GroupCall *call, const Position *position, StreamLag *stats)
{
	if (position->state == POSITION_CLAIMED)
	{
		stats->ready_since = claims_lease(call, &position->claim).deadline;
		stats->state = stats->ready_since > call->now ? LAG_STATE_WORKING : LAG_STATE_READY;
	}
	else if (position->due_at > call->now && position->state != POSITION_READY)
		stats->state = LAG_STATE_RETRYING;
	else if (position->due_at != NOT_QUEUED)
		stats->ready_since = Max(stats->ready_since, position->due_at);

	if (position->failing)
		add_failure(call, position, stats);
	if (stats->state == LAG_STATE_READY && is_being_claimed(call, position->stream_id))
		stats->state = LAG_STATE_WORKING;
}

/*
 * Returns a group's lag in one stream.  Trimmed entries that are in a claim may
 * yet be acknowledged, so they are not missed so far.
 */
static StreamLag
stats_of_stream(GroupCall *call, const Stream *stream)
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
	return stats;
}

static void
begin_with_snapshot(GroupCall *call, const StreamGroup *group)
{
	group_call_begin(call, group, GetActiveSnapshot());
	call->visibility = SEE_SNAPSHOT;
}

/* Reports a group's lag in one stream, even if it has none. */
void
group_stats_in_stream(const StreamGroup *group, const Stream *stream, StreamLagReceiver receive, void *arg)
{
	StreamLag stats;
	GroupCall call;

	begin_with_snapshot(&call, group);
	stats = stats_of_stream(&call, stream);
	group_call_end(&call);
	receive(group, stream, &stats, arg);
}

/*
 * A StreamVisitor that reports a stream, unless it is idle and has no missed
 * seqs to count.
 */
static bool
report(GroupCall *call, const Stream *stream, void *arg)
{
	const StatsWalk *walk = arg;
	StreamLag stats = stats_of_stream(call, stream);

	if (stats.state != LAG_STATE_IDLE || stats.missed > 0)
		walk->receive(call->group, stream, &stats, walk->arg);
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

/* Reports each stream that has an item in the ready queue, once. */
static void
report_queued(GroupCall *call, StatsWalk *walk)
{
	MemoryContext scratch = AllocSetContextCreate(CurrentMemoryContext, "streams survey", ALLOCSET_DEFAULT_SIZES);
	CachedScan *scan = scan_cache_seek_id(&call->scans, INDEX_READY_DUE, SEE_SNAPSHOT, call->group->id);
	MemoryContext caller = MemoryContextSwitchTo(scratch);

	while (cached_next(scan, ForwardScanDirection))
	{
		int64 id = ready_queue_read(scan).stream_id;
		Stream stream;
		bool seen;

		(void) hash_search(walk->seen, &id, HASH_ENTER, &seen);
		if (!seen && group_call_find_stream(call, id, SEE_SNAPSHOT, &stream))
			(void) report(call, &stream, walk);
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

	begin_with_snapshot(&call, group);
	report_queued(&call, &walk);
	remainder = backfill_remainder(&call);
	if (remainder != NULL)
		(void) backfill_walk(&call, remainder, PG_INT64_MAX, report_unqueued, &walk);
	missed = group_call_missed_so_far(&call);
	group_call_end(&call);
	hash_destroy(walk.seen);
	return missed;
}
