/*
 * standing.c
 *	  Where a group or a consumer stands in a stream, for those who watch.
 *
 * This shows the statement's snapshot, and needs no shared memory.  Like a
 * claim, it finds a group's streams by their markers.
 */
#include "postgres.h"

#include "utils/hsearch.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "groups/claims.h"
#include "groups/enrolment.h"
#include "groups/failures.h"
#include "groups/progress.h"
#include "groups/standing.h"
#include "store/entries.h"
#include "store/markers.h"

typedef struct Survey
{
	HTAB *seen; /* ids of streams */
	StandingReceiver receive;
	void *arg;
} Survey;

static void
set_oldest(Standing *standing, const RowScan *rows, int64 last_seq)
{
	standing->oldest = standing->ready_since = DatumGetTimestampTz(rows->values[ENTRIES_CREATED_AT]);
	standing->lag = last_seq - DatumGetInt64(rows->values[ENTRIES_SEQ]) + 1;
}

/* Going by the entries alone: idle, ready or blocked.  Holes between entries count towards the lag. */
Standing
standing_behind(const Stream *stream, int64 seq, Snapshot snapshot)
{
	Standing standing = {.state = STANDING_IDLE, .checkpoint = seq, .oldest = NEVER};
	int64 after = Max(seq, stream->trimmed_seq);
	LastEntry last;
	EntryScan scan;
	RowScan rows;

	entries_last_visible(stream, snapshot, &last);
	if (last.seq <= after)
		return standing;

	entries_begin(&scan, snapshot, stream, after, false);
	standing.state = entries_next(&scan) ? STANDING_READY : STANDING_BLOCKED;
	if (standing.state == STANDING_READY)
		set_oldest(&standing, &scan.rows, last.seq);
	entries_end(&scan);
	if (standing.state == STANDING_READY)
		return standing;

	entries_begin_range(&rows, snapshot, stream->id, entries_first_visible(stream, after, snapshot), last.seq);
	if (rows_next(&rows, ForwardScanDirection))
		set_oldest(&standing, &rows, last.seq);
	rows_end(&rows);
	return standing;
}

/* Shows the first failure that is not behind the group. */
static void
add_failure(Work *work, const Progress *progress, Standing *standing)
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
	if (progress->claimed || progress->due_at == IDLE || progress->due_at != failure.due_at)
		return;
	if (failure.due_at == NEVER)
		standing->state = STANDING_PARKED;
	else if (failure.given_up)
		standing->state = STANDING_RETRYING;
}

/* A claim that is not committed shows in no snapshot. */
static bool
is_being_claimed(Work *work, int64 stream_id)
{
	Progress latest;

	work->sight = SIGHT_DIRTY;
	progress_find(work, stream_id, &latest);
	work->sight = SIGHT_SNAPSHOT;
	return TransactionIdIsValid(latest.changer) && latest.claimed;
}

static void
add_state(Work *work, const Progress *progress, Standing *standing)
{
	if (progress->claimed)
	{
		standing->ready_since = claims_lease(work, &progress->claim).deadline;
		standing->state = standing->ready_since > work->now ? STANDING_WORKING : STANDING_READY;
	}
	else if (progress->due_at > work->now && progress->put_off)
		standing->state = STANDING_RETRYING;
	else if (progress->due_at != IDLE)
		standing->ready_since = Max(standing->ready_since, progress->due_at);

	if (progress->failing)
		add_failure(work, progress, standing);
	if (standing->state == STANDING_READY && is_being_claimed(work, progress->stream_id))
		standing->state = STANDING_WORKING;
}

/* What a claim has, it may yet acknowledge, so that is not missed so far. */
static Standing
standing_in(Work *work, const Stream *stream)
{
	Standing standing = {.state = STANDING_IDLE, .oldest = NEVER};
	int64 gone = stream->trimmed_seq;
	Progress progress;
	LastEntry last;

	progress_find(work, stream->id, &progress);
	if (!progress.exists)
		progress_set_first(work, stream, &progress);

	if (stream->name != NULL)
		standing = standing_behind(stream, progress.seq, work->desk.snapshot);
	else
	{
		entries_last_visible(stream, work->desk.snapshot, &last);
		gone = last.seq - 1;
	}

	standing.missed = Max(gone - progress.seq, 0);
	if (stream->name != NULL)
		add_state(work, &progress, &standing);
	if (progress.claimed)
		standing.missed = 0;
	else if (progress.failing)
		standing.missed -= failures_buried(work, stream->id, progress.seq, gone);
	return standing;
}

static void
begin_watching(Work *work, const StreamGroup *group)
{
	work_begin(work, group, GetActiveSnapshot());
	work->sight = SIGHT_SNAPSHOT;
}

void
standing_in_stream(const StreamGroup *group, const Stream *stream, StandingReceiver receive, void *arg)
{
	Standing standing;
	Work work;

	begin_watching(&work, group);
	standing = standing_in(&work, stream);
	work_end(&work);
	receive(group, stream, &standing, arg);
}

static bool
report(Work *work, const Stream *stream, void *arg)
{
	const Survey *survey = arg;
	Standing standing = standing_in(work, stream);

	if (standing.state != STANDING_IDLE || standing.missed > 0)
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
	Probe *probe = desk_seek_id(&work->desk, INDEX_MARKERS_DUE, SIGHT_SNAPSHOT, work->group->id);
	MemoryContext caller = MemoryContextSwitchTo(scratch);

	while (probe_next(probe, ForwardScanDirection))
	{
		int64 id = markers_read(probe).stream_id;
		Stream stream;
		bool seen;

		(void) hash_search(survey->seen, &id, HASH_ENTER, &seen);
		if (!seen && work_find_stream(work, id, SIGHT_SNAPSHOT, &stream))
			(void) report(work, &stream, survey);
		MemoryContextReset(scratch);
	}
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(scratch);
}

/* Reports each stream that is not idle or has misses to count.  Returns those that are counted. */
int64
standing_of_unfinished(const StreamGroup *group, StandingReceiver receive, void *arg)
{
	HASHCTL options = {.keysize = sizeof(int64), .entrysize = sizeof(int64), .hcxt = CurrentMemoryContext};
	Survey survey = {hash_create("streams survey", 64, &options, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT), receive, arg};
	const char *remainder;
	int64 missed;
	Work work;

	begin_watching(&work, group);
	report_marked(&work, &survey);
	remainder = enrolment_remainder(&work);
	if (remainder != NULL)
		(void) enrolment_walk(&work, remainder, PG_INT64_MAX, report_unmarked, &survey);
	missed = work_missed_so_far(&work);
	work_end(&work);
	hash_destroy(survey.seen);
	return missed;
}
