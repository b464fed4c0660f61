/*
 * position.c
 *	  Rows of stream_group_positions: how far a group is in a stream, and what comes next.
 *
 * The row is also the lock.  Whoever has written it has the stream, with its
 * failures and its own marker, until the transaction ends.  A claim then keeps
 * the stream by having its id in the row.
 */
#include "postgres.h"

#include "base/intervals.h"
#include "group/failures.h"
#include "group/group_changes.h"
#include "group/position.h"
#include "group/ready_queue.h"
#include "stream/rechecks.h"

static PositionState
state_at(TimestampTz due_at, TimestampTz now)
{
	if (due_at == IDLE)
		return POSITION_IDLE;
	if (due_at == NEVER)
		return POSITION_PARKED;
	if (ready_queue_awaits_letter(due_at))
		return POSITION_LETTER_OWED;
	return due_at > now ? POSITION_DELAYED : POSITION_READY;
}

void
position_set_due(Position *progress, TimestampTz due_at, TimestampTz now)
{
	progress->state = state_at(due_at, now);
	progress->due_at = due_at;
}

static void
read_row(const CachedScan *probe, Position *progress)
{
	const RowScan *rows = &probe->rows;

	progress->seq = cached_int64(probe, POSITIONS_SEQ);
	progress->suspect_seq = cached_int64(probe, POSITIONS_SUSPECT_SEQ);
	progress->failing = DatumGetBool(rows->values[POSITIONS_FAILING]);
	if (!rows->nulls[POSITIONS_CLAIM])
		progress->claim = *DatumGetUUIDP(rows->values[POSITIONS_CLAIM]);
	progress->due_at = rows->nulls[POSITIONS_DUE_AT] ? IDLE : cached_int64(probe, POSITIONS_DUE_AT);

	/* A row that 0.2.0 wrote has no state, which then follows from its other columns. */
	if (rows_has_value(rows, POSITIONS_STATE))
		progress->state = (PositionState) DatumGetChar(rows->values[POSITIONS_STATE]);
	else
		progress->state = rows->nulls[POSITIONS_CLAIM] ? state_at(progress->due_at, GetCurrentTimestamp()) : POSITION_CLAIMED;
	progress->exists = true;
	progress->writer = HeapTupleHeaderGetXmin(rows_header(rows));
	progress->tid = rows->tid;
}

static CachedScan *
seek(Work *work, int64 stream_id)
{
	bool group_first = scan_cache_has_index(&work->scans, INDEX_POSITIONS);
	ScanKeyData keys[2];

	key_int64(&keys[0], 1, BTEqualStrategyNumber, group_first ? work->group->id : stream_id);
	key_int64(&keys[1], 2, BTEqualStrategyNumber, group_first ? stream_id : work->group->id);
	return scan_cache_seek(&work->scans, group_first ? INDEX_POSITIONS : INDEX_POSITIONS_AT_0_2, work->visibility, 2, keys);
}

/* Returns the row that a scan of the table is at. */
Position
position_read(const CachedScan *probe)
{
	Position progress = {.stream_id = cached_int64(probe, POSITIONS_STREAM_ID)};

	read_row(probe, &progress);
	return progress;
}

/*
 * Goes backward, since under an old snapshot the newest version is on the last
 * page.  An update can make this miss the row.  Inserting one then fails.
 */
void
position_find(Work *work, int64 stream_id, Position *progress)
{
	bool seen_old = false;
	bool seen_new = false;
	CachedScan *probe = seek(work, stream_id);

	*progress = (Position){.stream_id = stream_id, .state = POSITION_IDLE, .due_at = IDLE};
	while (cached_next(probe, BackwardScanDirection))
	{
		bool replaced = TransactionIdIsValid(probe->deleter);

		if (replaced && !probe->rows.nulls[POSITIONS_CLAIM])
			progress->leaving = *DatumGetUUIDP(probe->rows.values[POSITIONS_CLAIM]);
		seen_old |= replaced;
		if (!replaced || !progress->exists)
		{
			read_row(probe, progress);
			progress->changer = replaced ? probe->deleter : probe->inserter;
		}
		seen_new |= !replaced;
		if (cached_is_settled(probe) || (seen_old && seen_new))
			break;
	}
}

/* As position_find(), but with a second look in the index if the first finds nothing. */
void
position_find_again(Work *work, int64 stream_id, Position *progress)
{
	position_find(work, stream_id, progress);
	if (progress->exists)
		return;
	scan_cache_end_read_ahead(&work->scans, INDEX_POSITIONS, work->visibility);
	position_find(work, stream_id, progress);
}

/* Waits for whoever has the row: if "claim" is not NULL, only where that matters to it. */
void
position_find_settled(Work *work, int64 stream_id, const pg_uuid_t *claim, Position *progress)
{
	for (;;)
	{
		position_find_again(work, stream_id, progress);
		if (!TransactionIdIsValid(progress->changer) || (claim != NULL && !position_may_be_in(progress, claim)))
			return;
		scan_cache_wait_for(&work->scans, progress->changer);
	}
}

/* For a stream with no row.  Its markers remember where the work began, whatever was trimmed since. */
void
position_set_first(Work *work, const Stream *stream, Position *progress)
{
	int64 marked;

	progress->seq = work_first_position(work, stream);
	if (progress->seq == 0)
		return;
	marked = ready_queue_lowest_seq(&work->scans, work->visibility, work->group->id, stream->id);
	progress->seq = Min(progress->seq, marked);
}

bool
position_is_in(const Position *progress, const pg_uuid_t *claim)
{
	return progress->state == POSITION_CLAIMED && memcmp(&progress->claim, claim, sizeof(pg_uuid_t)) == 0;
}

/* Is it in the claim, or could it be once its changer has ended?  No stream comes back into one. */
bool
position_may_be_in(const Position *progress, const pg_uuid_t *claim)
{
	return position_is_in(progress, claim) || memcmp(&progress->leaving, claim, sizeof(pg_uuid_t)) == 0;
}

/* Returns false if another transaction has written the row since it was found. */
bool
position_store(Work *work, Position *progress, bool wait)
{
	Datum values[POSITIONS_COLUMNS] = {
		[POSITIONS_STREAM_ID] = Int64GetDatum(progress->stream_id),
		[POSITIONS_GROUP_ID] = Int64GetDatum(work->group->id),
		[POSITIONS_SEQ] = Int64GetDatum(progress->seq),
		[POSITIONS_SUSPECT_SEQ] = Int64GetDatum(progress->suspect_seq),
		[POSITIONS_FAILING] = BoolGetDatum(progress->failing),
		[POSITIONS_CLAIM] = UUIDPGetDatum(&progress->claim),
		[POSITIONS_DUE_AT] = TimestampTzGetDatum(progress->due_at),
		[POSITIONS_STATE] = CharGetDatum((char) progress->state),
	};
	const bool nulls[POSITIONS_COLUMNS] = {
		[POSITIONS_CLAIM] = progress->state != POSITION_CLAIMED,
		[POSITIONS_DUE_AT] = progress->due_at == IDLE,
	};

	Assert((progress->state == POSITION_IDLE) == (progress->due_at == IDLE));
	group_changes_touch(work->group->id);
	if (progress->exists)
		return scan_cache_update(&work->scans, TABLE_POSITIONS, values, nulls, &progress->tid, wait);
	progress->exists = row_writer_try_insert(scan_cache_writer(&work->scans, TABLE_POSITIONS), values, nulls, &progress->tid);
	return progress->exists;
}

static void
miss_through(Work *work, Position *progress, int64 seq)
{
	work->missed += Max(seq - progress->seq, 0);
	progress->seq = Max(progress->seq, seq);
}

/*
 * Moves past what is trimmed or buried, and returns the time for the stream's
 * marker: "ready_at", unless a failure says later or a dead letter is still to
 * be written.  The caller has the row.
 */
TimestampTz
position_advance(Work *work, const Stream *stream, Position *progress, TimestampTz ready_at)
{
	Failure failure;
	NextEntry next;

	while (progress->failing)
	{
		failures_clear(work, stream->id, progress->seq);
		progress->failing = failures_next(work, stream->id, progress->seq, &failure);
		if (!progress->failing)
			break;

		miss_through(work, progress, Min(stream->trimmed_seq, failure.seq - 1));
		if (work_next_entry(work, stream->id, stream->name, progress->seq, &next) && next.seq < failure.seq)
			return ready_at;

		if (failure.buried)
			progress->seq = failure.seq;
		else if (failure.due_at != NEVER && failure.seq <= stream->trimmed_seq)
			miss_through(work, progress, failure.seq);
		else if (failure.given_up && failure.due_at != NEVER)
			return failure.due_at + LETTER_DELAY;
		else
			return Max(failure.due_at, ready_at);
	}
	miss_through(work, progress, stream->trimmed_seq);
	return ready_at;
}

/*
 * Retention leaves an expired stream alone while a group is behind, until it is
 * asked again.  As for a checkpoint, this must come after the row has changed.
 */
static void
tell_retention(const Stream *stream)
{
	const Interval *ttl = &stream->settings.ttl;

	if (interval_microseconds(ttl) > 0 && interval_after(stream->touched_at, ttl) <= GetCurrentTimestamp())
		(void) rechecks_request(stream->id);
}

/* A deleted stream keeps a marker until it is swept, so that the views find it. */
static TimestampTz
next_turn(Work *work, Position *progress, TimestampTz ready_at)
{
	NextEntry next;
	Stream stream;
	bool more;

	if (progress->failing && work_find_stream(work, progress->stream_id, SEE_DIRTY, &stream) && stream.name != NULL)
	{
		TimestampTz due_at = position_advance(work, &stream, progress, ready_at);

		if (progress->failing)
			return due_at;
	}

	/* In this order, since a trim may commit in between. */
	more = work_next_entry(work, progress->stream_id, progress->stream_name, progress->seq, &next);
	if ((more && !TransactionIdIsValid(next.writer)) ||
		!work_find_stream(work, progress->stream_id, SEE_DIRTY, &stream) || stream.name == NULL)
		return ready_at;

	/* Also before an open entry, whose rollback would leave the group caught up. */
	tell_retention(&stream);
	miss_through(work, progress, stream.trimmed_seq);
	return more ? ready_at : IDLE;
}

/*
 * The first of three steps that put a stream back in line: takes it out of its
 * claim, if any.  Returns false as position_store() does.  It stores the usual
 * outcome, which then takes no second write.
 */
bool
position_leave(Work *work, Position *progress, bool wait)
{
	progress->left_due_at = progress->due_at;
	position_set_due(progress, IDLE, work->now);
	return position_store(work, progress, wait);
}

/* The marker goes before we look for entries: see ready_queue.c. */
void
position_unmark(Work *work, const Position *progress)
{
	if (progress->left_due_at != IDLE)
		ready_queue_delete_at(&work->scans, work->group->id, progress->stream_id, progress->left_due_at);
}

/* Gives it a turn from "ready_at" on, or lets it rest. */
void
position_line_up(Work *work, Position *progress, TimestampTz ready_at)
{
	Position stored = *progress;

	position_set_due(progress, next_turn(work, progress, ready_at), work->now);
	if (progress->due_at != IDLE)
		ready_queue_insert(&work->scans, &(ReadyItem){work->group->id, progress->due_at, progress->stream_id, progress->seq});

	if (progress->due_at != IDLE || progress->seq != stored.seq || progress->failing != stored.failing)
		(void) position_store(work, progress, true);
}

/* All three steps. */
bool
position_requeue(Work *work, Position *progress, TimestampTz ready_at, bool wait)
{
	if (!position_leave(work, progress, wait))
		return false;
	position_unmark(work, progress);
	position_line_up(work, progress, ready_at);
	return true;
}
