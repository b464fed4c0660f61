/*
 * group_stats.c
 *	  Where a group or a consumer stands in a stream, for those who watch.
 *
 * This shows the statement's snapshot, and needs no shared memory.  Like a
 * claim, it finds a group's streams by their markers.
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

typedef struct Survey
{
	HTAB *seen; /* ids of streams */
	StreamLagReceiver receive;
	void *arg;
} Survey;

static void
set_oldest(StreamLag *standing, const RowScan *rows, int64 last_seq)
{
	standing->oldest = standing->ready_since = DatumGetTimestampTz(rows->values[ENTRIES_CREATED_AT]);
	standing->lag = last_seq - DatumGetInt64(rows->values[ENTRIES_SEQ]) + 1;
}

/* Going by the entries alone: idle, ready or blocked.  Holes between entries count towards the lag. */
StreamLag
group_stats_behind(const Stream *stream, int64 seq, Snapshot snapshot)
{
	StreamLag standing = {.state = LAG_STATE_IDLE, .checkpoint = seq, .oldest = NEVER};
	int64 after = Max(seq, stream->trimmed_seq);
	LastEntry last;
	EntryScan scan;
	RowScan rows;

	entries_last_visible(stream, snapshot, &last);
	if (last.seq <= after)
		return standing;

	entries_begin(&scan, snapshot, stream, after, false);
	standing.state = entries_next(&scan) ? LAG_STATE_READY : LAG_STATE_BLOCKED;
	if (standing.state == LAG_STATE_READY)
		set_oldest(&standing, &scan.rows, last.seq);
	entries_end(&scan);
	if (standing.state == LAG_STATE_READY)
		return standing;

	entries_begin_range(&rows, snapshot, stream->id, entries_first_visible(stream, after, snapshot), last.seq);
	if (rows_next(&rows, ForwardScanDirection))
		set_oldest(&standing, &rows, last.seq);
	rows_end(&rows);
	return standing;
}

/* Shows the first failure that is not behind the group. */
static void
add_failure(Work *work, const Position *progress, StreamLag *standing)
{
	Failure failure = {.seq = progress->seq};

	standing->lag -= failures_buried(work, progress->stream_id, progress->seq + standing->missed, PG_INT64_MAX);
	do
	{
		if (!failures_next(work, progress->stream_id, failure.seq, &failure))
			return;
	} while (failure.buried);

	standing->attempts = failure.attempts;
	standing->error = failures_error(work, &failure);
	if (progress->state == POSITION_CLAIMED || progress->due_at == IDLE || progress->due_at != failure.due_at)
		return;
	if (failure.due_at == NEVER)
		standing->state = LAG_STATE_PARKED;
	else if (failure.given_up)
		standing->state = LAG_STATE_RETRYING;
}

/* A claim that is not committed shows in no snapshot. */
static bool
is_being_claimed(Work *work, int64 stream_id)
{
	Position latest;

	work->visibility = SEE_DIRTY;
	position_find(work, stream_id, &latest);
	work->visibility = SEE_SNAPSHOT;
	return TransactionIdIsValid(latest.changer) && latest.state == POSITION_CLAIMED;
}

static void
add_state(Work *work, const Position *progress, StreamLag *standing)
{
	if (progress->state == POSITION_CLAIMED)
	{
		standing->ready_since = claims_lease(work, &progress->claim).deadline;
		standing->state = standing->ready_since > work->now ? LAG_STATE_WORKING : LAG_STATE_READY;
	}
	else if (progress->due_at > work->now && progress->state != POSITION_READY)
		standing->state = LAG_STATE_RETRYING;
	else if (progress->due_at != IDLE)
		standing->ready_since = Max(standing->ready_since, progress->due_at);

	if (progress->failing)
		add_failure(work, progress, standing);
	if (standing->state == LAG_STATE_READY && is_being_claimed(work, progress->stream_id))
		standing->state = LAG_STATE_WORKING;
}

/* What a claim has, it may yet acknowledge, so that is not missed so far. */
static StreamLag
group_stats_in(Work *work, const Stream *stream)
{
	StreamLag standing = {.state = LAG_STATE_IDLE, .oldest = NEVER};
	int64 gone = stream->trimmed_seq;
	Position progress;
	LastEntry last;

	position_find(work, stream->id, &progress);
	if (!progress.exists)
		position_set_first(work, stream, &progress);

	if (stream->name != NULL)
		standing = group_stats_behind(stream, progress.seq, work->scans.snapshot);
	else
	{
		entries_last_visible(stream, work->scans.snapshot, &last);
		gone = last.seq - 1;
	}

	standing.missed = Max(gone - progress.seq, 0);
	if (stream->name != NULL)
		add_state(work, &progress, &standing);
	if (progress.state == POSITION_CLAIMED)
		standing.missed = 0;
	else if (progress.failing)
		standing.missed -= failures_buried(work, stream->id, progress.seq, gone);
	return standing;
}

static void
begin_watching(Work *work, const StreamGroup *group)
{
	work_begin(work, group, GetActiveSnapshot());
	work->visibility = SEE_SNAPSHOT;
}

void
group_stats_in_stream(const StreamGroup *group, const Stream *stream, StreamLagReceiver receive, void *arg)
{
	StreamLag standing;
	Work work;

	begin_watching(&work, group);
	standing = group_stats_in(&work, stream);
	work_end(&work);
	receive(group, stream, &standing, arg);
}

static bool
report(Work *work, const Stream *stream, void *arg)
{
	const Survey *survey = arg;
	StreamLag standing = group_stats_in(work, stream);

	if (standing.state != LAG_STATE_IDLE || standing.missed > 0)
		survey->receive(work->group, stream, &standing, survey->arg);
	return true;
}

static bool
report_unmarked(Work *work, const Stream *stream, void *arg)
{
	return hash_search(((Survey *) arg)->seen, &stream->id, HASH_FIND, NULL) != NULL || report(work, stream, arg);
}

static void
report_marked(Work *work, Survey *survey)
{
	MemoryContext scratch = AllocSetContextCreate(CurrentMemoryContext, "streams survey", ALLOCSET_DEFAULT_SIZES);
	CachedScan *probe = scan_cache_seek_id(&work->scans, INDEX_READY_DUE, SEE_SNAPSHOT, work->group->id);
	MemoryContext caller = MemoryContextSwitchTo(scratch);

	while (cached_next(probe, ForwardScanDirection))
	{
		int64 id = ready_queue_read(probe).stream_id;
		Stream stream;
		bool seen;

		(void) hash_search(survey->seen, &id, HASH_ENTER, &seen);
		if (!seen && work_find_stream(work, id, SEE_SNAPSHOT, &stream))
			(void) report(work, &stream, survey);
		MemoryContextReset(scratch);
	}
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(scratch);
}

/* Reports each stream that is not idle or has misses to count.  Returns those that are counted. */
int64
group_stats_of_unfinished(const StreamGroup *group, StreamLagReceiver receive, void *arg)
{
	HASHCTL options = {.keysize = sizeof(int64), .entrysize = sizeof(int64), .hcxt = CurrentMemoryContext};
	Survey survey = {hash_create("streams survey", 64, &options, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT), receive, arg};
	const char *remainder;
	int64 missed;
	Work work;

	begin_watching(&work, group);
	report_marked(&work, &survey);
	remainder = backfill_remainder(&work);
	if (remainder != NULL)
		(void) backfill_walk(&work, remainder, PG_INT64_MAX, report_unmarked, &survey);
	missed = work_missed_so_far(&work);
	work_end(&work);
	hash_destroy(survey.seen);
	return missed;
}
