/*
 * dispatch.c
 *	  Choosing the entries of a claim.
 *
 * It walks the markers that are due, oldest first, from the floor on.  Markers
 * and positions are read in their latest state, and streams and entries as the
 * statement's snapshot shows them.  A waiter makes the same walk, and writes
 * nothing.  Neither ever waits for another transaction.
 */
#include "postgres.h"

#include "access/xact.h"
#include "mb/pg_wchar.h"
#include "utils/builtins.h"
#include "utils/snapmgr.h"

#include "group/backfill.h"
#include "group/clock_repair.h"
#include "group/dispatch.h"
#include "group/expiry.h"
#include "group/failures.h"
#include "group/group_changes.h"
#include "group/group_waiters.h"
#include "group/letter_retries.h"
#include "group/position.h"
#include "group/ready_queue.h"

/* A waiter that passes this many needless markers has a claim clear them. */
#define MAX_SPARES 100

/* A claim ends once it has failed this many entries that its caller could not be sent. */
#define MAX_UNSENDABLE 256

/* When a waiter looks again behind a transaction whose end may not wake it. */
#define LOOK_AGAIN_HELD_MS 1000
#define LOOK_AGAIN_UNSURE_MS 20

/* Streams whose ids are this close are neighbours, and so many are read ahead. */
#define NEAR 16
#define STREAMS_AHEAD 100

typedef struct Walk
{
	Work *work;
	const Order *order; /* NULL for a waiter */
	Claim claim;
	int64 entries;
	int64 streams;
	bool done; /* the claim is full, or the waiter has found something */
	bool more; /* the claim has left something */
	int spares;
	ClientEncoding client_encoding;
	int unsendable;
	TimestampTz reached;

	/* The streams visited last, for as long as each was a neighbour of the one before. */
	int neighbours;
	int64 last_id;
	int64 read_ahead_to;

	/* The marker in hand. */
	LowWaterScan floor;
	CachedScan *probe;
	ReadyItem marker;
	Position progress;
	Stream stream;
	EntryScan scan;
	bool scanning;
} Walk;

static void
hold(Walk *walk, TransactionId xid)
{
	low_water_hold(&walk->floor, xid, walk->marker.due_at);
}

/* Are there entries beyond the position, or misses to count?  In this order, since a trim may commit in between. */
static bool
has_work_left(Walk *walk)
{
	NextEntry next;
	Stream latest;

	return work_next_entry(walk->work, walk->marker.stream_id, walk->progress.stream_name, walk->progress.seq, &next) ||
		   (work_find_stream(walk->work, walk->marker.stream_id, SEE_DIRTY, &latest) &&
			latest.trimmed_seq > walk->progress.seq);
}

/*
 * Deletes a marker that stands for no work of its own.  A writer may have
 * relied on it, so one is left if the stream has work.
 */
static void
remove_spare(Walk *walk)
{
	Work *work = walk->work;
	ReadyItem *marker = &walk->marker;

	if (walk->order == NULL || !ready_queue_delete(&work->scans, walk->probe))
	{
		low_water_pin(&walk->floor, marker->due_at);
		walk->done = walk->order == NULL && ++walk->spares >= MAX_SPARES;
		return;
	}
	marker->after_seq = walk->progress.seq;
	if (has_work_left(walk) && ready_queue_ensure(&work->scans, marker))
		low_water_pin(&walk->floor, marker->due_at);
}

/* The snapshot has no such stream: it is newer, or was rolled back or deleted by hand. */
static void
pass_unknown(Walk *walk)
{
	CachedScan *probe = scan_cache_seek_id(&walk->work->scans, INDEX_CATALOG_ID, SEE_DIRTY, walk->marker.stream_id);

	if (cached_next(probe, ForwardScanDirection))
		hold(walk, probe->inserter);
	else if (catalog_find_id(walk->marker.stream_id, LATEST, &walk->stream))
		hold(walk, InvalidTransactionId);
	else if (walk->order != NULL)
		(void) ready_queue_delete(&walk->work->scans, walk->probe);
	else
		low_water_pin(&walk->floor, walk->marker.due_at);
}

/* Writes the position, and makes the marker its own. */
static bool
seize(Walk *walk, PositionState state)
{
	Position *progress = &walk->progress;
	bool is_new = !progress->exists;

	/* Others pass the marker from now on, so an abort must bring the floor back, even in mid-walk. */
	ready_queue_note_taken(walk->marker.group_id, walk->marker.due_at);
	progress->state = state;
	progress->due_at = walk->marker.due_at;
	if (!position_store(walk->work, progress, false))
	{
		hold(walk, InvalidTransactionId);
		return false;
	}

	/* A sweep may have removed both the marker and an earlier position. */
	if (is_new && !cached_still_stands(walk->probe))
	{
		(void) scan_cache_delete(&walk->work->scans, TABLE_POSITIONS, &progress->tid, true);
		hold(walk, InvalidTransactionId);
		return false;
	}
	return true;
}

/* The snapshot shows nothing that could be claimed. */
static void
pass_empty(Walk *walk)
{
	NextEntry next;

	if (work_next_entry(walk->work, walk->stream.id, walk->stream.name, walk->progress.seq, &next))
		hold(walk, next.writer);
	else if (walk->progress.due_at == IDLE || walk->order == NULL)
		remove_spare(walk);
	else if (!position_requeue(walk->work, &walk->progress, walk->work->now, false))
		hold(walk, InvalidTransactionId);
}

/* The number of the attempt at this entry, or 0 if it is not to be made now. */
static int64
attempt_at(Walk *walk, int64 seq, Failure *failure)
{
	if (failure->seq < seq && !failures_next(walk->work, walk->stream.id, seq - 1, failure))
		failure->seq = PG_INT64_MAX;
	if (failure->seq != seq)
		return 1;
	return failure->given_up || failure->due_at > walk->work->now ? 0 : failure->attempts + 1;
}

/* From the scan's current entry on. */
static void
deliver(Walk *walk, EntryScan *scan, int64 attempt, Failure *failure)
{
	const Order *order = walk->order;
	Datum name = CStringGetTextDatum(walk->stream.name);
	bool suspect = scan->seq <= walk->progress.suspect_seq;

	do
	{
		claim_add_entry(&walk->claim, walk->stream.id, name, scan->seq);
		walk->done = !order->receive(order->arg, name, scan, attempt, suspect) || suspect ||
					 ++walk->entries >= order->max_entries;
	} while (!walk->done && entries_next(scan) && entries_fit_client(scan, &walk->client_encoding) &&
			 (attempt = attempt_at(walk, scan->seq, failure)) > 0);
	walk->done |= ++walk->streams >= order->max_streams;
}

/* Could the claim's caller be sent the scan's current entry, and its stream's name? */
static bool
is_sendable(const Walk *walk)
{
	const ClientEncoding *encoding = &walk->client_encoding;

	return !encoding->restricts || (entries_fit_client(&walk->scan, encoding) &&
									client_encoding_holds(encoding, walk->stream.name, (int) strlen(walk->stream.name)));
}

/* Sending the entry would fail the claim's statement, and so every later claim.  It counts as the entry's failure. */
static void
fail_unsendable(Walk *walk)
{
	FailureReport report = {
		.stream = walk->stream.name,
		.stream_id = walk->stream.id,
		.seq = walk->scan.seq,
		.error = psprintf("the entry cannot be sent in the claimer's encoding \"%s\"", pg_get_client_encoding_name()),
		.at = walk->work->now,
		.retry_in = USUAL_BACK_OFF,
	};

	if (!seize(walk, POSITION_READY))
		return;
	walk->progress.failing = true;
	(void) failures_count(walk->work, &report);
	(void) position_requeue(walk->work, &walk->progress, walk->work->now, true);
	walk->done = ++walk->unsendable >= MAX_UNSENDABLE;
}

static void
take_entries(Walk *walk)
{
	Position *progress = &walk->progress;
	Failure failure = {.seq = progress->failing ? 0 : PG_INT64_MAX};
	int64 attempt = 0;
	EntryScan *scan = &walk->scan;

	if (walk->scanning)
		entries_restart(scan, &walk->stream, progress->seq);
	else
		entries_begin(scan, walk->work->scans.snapshot, &walk->stream, progress->seq, false);
	walk->scanning = true;
	if (entries_next(scan))
		attempt = attempt_at(walk, scan->seq, &failure);

	if (attempt == 0)
		pass_empty(walk);
	else if (walk->order == NULL || (scan->seq <= progress->suspect_seq && walk->streams > 0))
	{
		/* A suspect entry goes alone, so it waits for the next claim. */
		low_water_pin(&walk->floor, walk->marker.due_at);
		walk->done = walk->more = true;
	}
	else if (!is_sendable(walk))
		fail_unsendable(walk);
	else
	{
		progress->claim = walk->claim.id;
		if (seize(walk, POSITION_CLAIMED))
			deliver(walk, scan, attempt, &failure);
	}
}

/* For a stream with failures, or one that was trimmed past the position. */
static void
catch_up_and_take(Walk *walk)
{
	Work *work = walk->work;
	Position *progress = &walk->progress;

	if (walk->order == NULL)
	{
		low_water_pin(&walk->floor, walk->marker.due_at);
		walk->done = true;
	}
	else if (seize(walk, POSITION_READY))
	{
		if (position_advance(work, &walk->stream, progress, work->now) > work->now)
			(void) position_requeue(work, progress, work->now, true);
		else if (position_store(work, progress, true))
			take_entries(walk);
	}
}

/* Its effects on the last entry would be hidden from the statement that gets the next. */
static bool
is_newer_than_snapshot(const Walk *walk)
{
	TransactionId writer = walk->progress.writer;

	return walk->progress.exists && !TransactionIdIsCurrentTransactionId(writer) &&
		   XidInMVCCSnapshot(writer, walk->work->scans.snapshot);
}

/* What the snapshot shows was in the index before, so reading ahead misses nothing. */
static bool
find_stream(Walk *walk)
{
	int64 id = walk->marker.stream_id;

	walk->neighbours = id > 0 && id - walk->last_id > -NEAR && id - walk->last_id < NEAR ? walk->neighbours + 1 : 0;
	walk->last_id = id;
	if (walk->neighbours >= MIN_READ_AHEAD && id > walk->read_ahead_to && id < PG_INT64_MAX - STREAMS_AHEAD)
	{
		walk->read_ahead_to = id + STREAMS_AHEAD;
		scan_cache_read_ahead(&walk->work->scans, INDEX_CATALOG_ID, SEE_SNAPSHOT, 0, id, walk->read_ahead_to);
	}
	return work_find_stream(walk->work, id, SEE_SNAPSHOT, &walk->stream);
}

/*
 * A claimed stream's own marker is left behind, since the end of the claim
 * replaces it.  So is that of a deleted stream, which only the sweep needs.
 */
static void
visit_marker(Walk *walk)
{
	Work *work = walk->work;
	Position *progress = &walk->progress;
	bool is_own;

	position_find(work, walk->marker.stream_id, progress);
	is_own = progress->due_at == walk->marker.due_at;
	if (is_own && progress->state == POSITION_CLAIMED)
		return;

	if (TransactionIdIsValid(progress->changer))
		hold(walk, progress->changer);
	else if (!is_own && progress->due_at != IDLE)
		remove_spare(walk);
	else if (is_newer_than_snapshot(walk))
		hold(walk, InvalidTransactionId);
	else if (!find_stream(walk))
		pass_unknown(walk);
	else if (walk->stream.name != NULL)
	{
		progress->stream_name = walk->stream.name;
		if (!progress->exists && walk->marker.after_seq > 0)
			position_set_first(work, &walk->stream, progress);
		if (progress->failing || walk->stream.trimmed_seq > progress->seq)
			catch_up_and_take(walk);
		else
			take_entries(walk);
	}
}

/* Leaves in walk->reached the time of the first marker that it has not visited, if that is of use. */
static void
walk_markers(Walk *walk, TimestampTz until)
{
	int64 group_id = walk->work->group->id;
	TimestampTz last = walk->order != NULL ? until : FIRST_LETTER_MARKER - 1;

	group_changes_begin_scan(&walk->floor, group_id, LIST_READY, tables_stamp(TABLE_READY));
	walk->probe = ready_queue_seek_due(&walk->work->scans, group_id, walk->floor.from, last);

	walk->reached = NEVER;
	while (cached_next(walk->probe, ForwardScanDirection))
	{
		walk->marker = ready_queue_read(walk->probe);
		if (walk->done || walk->marker.due_at > until)
		{
			walk->reached = walk->marker.due_at;
			break;
		}
		if (cached_is_settled(walk->probe))
			visit_marker(walk);
	}
	if (walk->scanning)
		entries_end(&walk->scan);
	walk->scanning = false;
	group_changes_end_scan(&walk->floor, group_id, LIST_READY, Min(walk->reached, last));
}

/* An empty claim means that nothing is ready, so it enrols for as long as that takes. */
static void
fill_claim(Walk *walk)
{
	Work *work = walk->work;
	bool may_enrol = true;

	for (;;)
	{
		Expiry expiry = expiry_find(work, true);
		int unsendable = walk->unsendable;
		int64 wanted;

		CHECK_FOR_INTERRUPTS();
		walk_markers(walk, expiry.found ? expiry.deadline : work->now);
		wanted = Min(walk->order->max_entries - walk->entries, walk->order->max_streams - walk->streams);
		walk->more |= (expiry.found && walk->streams > 0) || walk->reached != NEVER;
		if (walk->done)
			return;
		if (walk->streams == 0 && walk->unsendable > unsendable)
			continue; /* a dead letter may have freed its stream's next entry */
		if (expiry.found && walk->streams == 0)
			expiry_enforce(work, &expiry.claim);
		else if (expiry.found || !may_enrol || backfill_step(work, wanted) == BACKFILL_OVER)
			return;
		else
			may_enrol = walk->streams == 0;
	}
}

void
dispatch_claim(Work *work, const Order *order)
{
	Walk walk = {.work = work, .order = order, .claim = {.id = order->claim, .group_id = work->group->id}};
	bool held = false;

	walk.client_encoding = client_encoding_of_result();
	walk.more = clock_repair(work, true, &held);
	walk.more |= letter_retries_run(work) <= work->now;
	fill_claim(&walk);
	if (walk.streams > 0)
		claims_insert(work, &walk.claim, work->now + order->lease);
	if (walk.more)
		group_waiters_wake(work->group->id, DT_NOBEGIN);
}

static bool
note_unmarked_work(Work *work, const Stream *stream, void *found)
{
	Position progress;
	NextEntry next;

	position_find(work, stream->id, &progress);
	if (progress.due_at != IDLE || TransactionIdIsValid(progress.changer))
		return true;
	if (!progress.exists)
		progress.seq = work_first_position(work, stream);
	*(bool *) found |= work_next_entry(work, stream->id, stream->name, progress.seq, &next) && !TransactionIdIsValid(next.writer);
	return !*(bool *) found;
}

/* Would a claim find something, or have work to do?  If not, when that could change, and whether any commit could change it. */
bool
dispatch_is_ready(Work *work, TimestampTz *look_again, bool *held)
{
	Walk walk = {.work = work};
	const char *remainder;
	TimestampTz next_letter;
	Expiry expiry;

	walk_markers(&walk, work->now);
	if (walk.done)
		return true;
	expiry = expiry_find(work, false);
	*held = false;
	next_letter = letter_retries_next(work, held);
	if (expiry.found || next_letter <= work->now || clock_repair(work, false, held))
		return true;

	/* If more than a step is left, a claim is to find out. */
	remainder = backfill_remainder(work);
	if (remainder != NULL && (backfill_walk(work, remainder, BACKFILL_STEP, note_unmarked_work, &walk.done) != NULL || walk.done))
		return true;

	*look_again = Min(Min(walk.reached, expiry.deadline), next_letter);
	*held |= walk.floor.held || expiry.held || remainder != NULL;
	if (walk.floor.unsure)
		*look_again = Min(*look_again, TimestampTzPlusMilliseconds(work->now, LOOK_AGAIN_UNSURE_MS));
	else if (*held)
		*look_again = Min(*look_again, TimestampTzPlusMilliseconds(work->now, LOOK_AGAIN_HELD_MS));
	return false;
}
