/*
 * position.c
 *	  Rows of stream_group_positions: how far a group is in a stream, and its
 *	  state there.
 *
 * The row is also the lock.  A transaction that has written it owns the
 * stream's failures and its own item in the ready queue until that transaction
 * ends.  A claim then keeps the stream by having its id in the row.
 */
#include "postgres.h"

#include "base/intervals.h"
#include "group/failures.h"
#include "group/group_changes.h"
#include "group/position.h"
#include "group/ready_queue.h"
#include "stream/rechecks.h"

/* Returns the state of an unclaimed stream whose item is due at that time. */
static PositionState
state_at(TimestampTz due_at, TimestampTz now)
{
	if (due_at == NOT_QUEUED)
		return POSITION_IDLE;
	if (due_at == NEVER)
		return POSITION_PARKED;
	if (ready_queue_awaits_letter(due_at))
		return POSITION_LETTER_OWED;
	return due_at > now ? POSITION_DELAYED : POSITION_READY;
}

/*
 * Takes the stream out of its claim, if any, and gives it the state that goes
 * with "due_at".  The row is not written.
 */
void
position_set_due(Position *position, TimestampTz due_at, TimestampTz now)
{
	position->state = state_at(due_at, now);
	position->due_at = due_at;
}

static void
read_row(const CachedScan *scan, Position *position)
{
	const RowScan *rows = &scan->rows;

	position->seq = cached_int64(scan, POSITIONS_SEQ);
	position->suspect_seq = cached_int64(scan, POSITIONS_SUSPECT_SEQ);
	position->failing = DatumGetBool(rows->values[POSITIONS_FAILING]);
	if (!rows->nulls[POSITIONS_CLAIM])
		position->claim = *DatumGetUUIDP(rows->values[POSITIONS_CLAIM]);
	position->due_at = rows->nulls[POSITIONS_DUE_AT] ? NOT_QUEUED : cached_int64(scan, POSITIONS_DUE_AT);

	/* A row that 0.2.0 wrote has no state, which then follows from its other columns. */
	if (rows_has_value(rows, POSITIONS_STATE))
		position->state = (PositionState) DatumGetChar(rows->values[POSITIONS_STATE]);
	else
		position->state = rows->nulls[POSITIONS_CLAIM] ? state_at(position->due_at, GetCurrentTimestamp()) : POSITION_CLAIMED;
	position->exists = true;
	position->writer = HeapTupleHeaderGetXmin(rows_header(rows));
	position->tid = rows->tid;
}

/*
 * Starts a scan for one stream's position.  Until the update to 0.3.0, the key
 * has the stream first.
 */
static CachedScan *
seek(GroupCall *call, int64 stream_id)
{
	bool group_first = scan_cache_has_index(&call->scans, INDEX_POSITIONS);
	ScanKeyData keys[2];

	key_int64(&keys[0], 1, BTEqualStrategyNumber, group_first ? call->group->id : stream_id);
	key_int64(&keys[1], 2, BTEqualStrategyNumber, group_first ? stream_id : call->group->id);
	return scan_cache_seek(&call->scans, group_first ? INDEX_POSITIONS : INDEX_POSITIONS_AT_0_2, call->visibility, 2, keys);
}

/* Returns the row that a scan of the table is at. */
Position
position_read(const CachedScan *scan)
{
	Position position = {.stream_id = cached_int64(scan, POSITIONS_STREAM_ID)};

	read_row(scan, &position);
	return position;
}

/*
 * Finds the stream's position, in the newest version that is committed or still
 * may be.
 *
 * The scan goes backward, because beside an old snapshot the newest of many
 * versions is on the last page.  An update that commits meanwhile can make it
 * miss the row.  A caller that then inserts one fails on the primary key.
 */
void
position_find(GroupCall *call, int64 stream_id, Position *position)
{
	bool seen_old = false;
	bool seen_new = false;
	CachedScan *scan = seek(call, stream_id);

	*position = (Position){.stream_id = stream_id, .state = POSITION_IDLE, .due_at = NOT_QUEUED};
	while (cached_next(scan, BackwardScanDirection))
	{
		bool replaced = TransactionIdIsValid(scan->deleter);

		if (replaced && !scan->rows.nulls[POSITIONS_CLAIM])
			position->leaving = *DatumGetUUIDP(scan->rows.values[POSITIONS_CLAIM]);
		seen_old |= replaced;
		if (!replaced || !position->exists)
		{
			read_row(scan, position);
			position->changer = replaced ? scan->deleter : scan->inserter;
		}
		seen_new |= !replaced;
		if (cached_is_settled(scan) || (seen_old && seen_new))
			break;
	}
}

/* As position_find(), but looks a second time if it finds no row. */
void
position_find_again(GroupCall *call, int64 stream_id, Position *position)
{
	position_find(call, stream_id, position);
	if (!position->exists)
		position_find(call, stream_id, position);
}

/*
 * Finds the position, after waiting for any open transaction that has written
 * it.  If "claim" is not NULL, it waits only where the stream may still be in
 * that claim.
 */
void
position_find_settled(GroupCall *call, int64 stream_id, const pg_uuid_t *claim, Position *position)
{
	for (;;)
	{
		position_find_again(call, stream_id, position);
		if (!TransactionIdIsValid(position->changer) || (claim != NULL && !position_may_be_in(position, claim)))
			return;
		scan_cache_wait_for(&call->scans, position->changer);
	}
}

/*
 * Sets the seq of a position that has no row.  The stream's items in the ready
 * queue remember where the group's work began, whatever has been trimmed since.
 */
void
position_set_first(GroupCall *call, const Stream *stream, Position *position)
{
	int64 queued;

	position->seq = group_call_first_position(call, stream);
	if (position->seq == 0)
		return;
	queued = ready_queue_lowest_seq(&call->scans, call->visibility, call->group->id, stream->id);
	position->seq = Min(position->seq, queued);
}

bool
position_is_in(const Position *position, const pg_uuid_t *claim)
{
	return position->state == POSITION_CLAIMED && memcmp(&position->claim, claim, sizeof(pg_uuid_t)) == 0;
}

/*
 * Is the stream in this claim, or will it be if the open transaction that has
 * written the position rolls back?  No stream comes back into a claim that it
 * has left.
 */
bool
position_may_be_in(const Position *position, const pg_uuid_t *claim)
{
	return position_is_in(position, claim) || memcmp(&position->leaving, claim, sizeof(pg_uuid_t)) == 0;
}

/*
 * Inserts or updates the row.  Returns false if another transaction has written
 * it since it was found or, without "wait", has it locked.
 */
bool
position_store(GroupCall *call, Position *position, bool wait)
{
	Datum values[POSITIONS_COLUMNS] = {
		[POSITIONS_STREAM_ID] = Int64GetDatum(position->stream_id),
		[POSITIONS_GROUP_ID] = Int64GetDatum(call->group->id),
		[POSITIONS_SEQ] = Int64GetDatum(position->seq),
		[POSITIONS_SUSPECT_SEQ] = Int64GetDatum(position->suspect_seq),
		[POSITIONS_FAILING] = BoolGetDatum(position->failing),
		[POSITIONS_CLAIM] = UUIDPGetDatum(&position->claim),
		[POSITIONS_DUE_AT] = TimestampTzGetDatum(position->due_at),
		[POSITIONS_STATE] = CharGetDatum((char) position->state),
	};
	const bool nulls[POSITIONS_COLUMNS] = {
		[POSITIONS_CLAIM] = position->state != POSITION_CLAIMED,
		[POSITIONS_DUE_AT] = position->due_at == NOT_QUEUED,
	};

	Assert((position->state == POSITION_IDLE) == (position->due_at == NOT_QUEUED));
	group_changes_touch(call->group->id);
	if (position->exists)
		return scan_cache_update(&call->scans, TABLE_POSITIONS, values, nulls, &position->tid, wait);
	position->exists = row_writer_try_insert(scan_cache_writer(&call->scans, TABLE_POSITIONS), values, nulls, &position->tid);
	return position->exists;
}

/* Moves the position up to "seq", and counts the seqs in between as missed. */
static void
miss_through(GroupCall *call, Position *position, int64 seq)
{
	call->missed += Max(seq - position->seq, 0);
	position->seq = Max(position->seq, seq);
}

/*
 * Moves the position past entries that are trimmed or have become dead letters,
 * and returns when the stream is next due: at "ready_at", unless a failure says
 * later or a dead letter is still owed.  The caller has written the position.
 */
TimestampTz
position_advance(GroupCall *call, const Stream *stream, Position *position, TimestampTz ready_at)
{
	Failure failure;
	NextEntry next;

	while (position->failing)
	{
		failures_clear(call, stream->id, position->seq);
		position->failing = failures_next(call, stream->id, position->seq, &failure);
		if (!position->failing)
			break;

		miss_through(call, position, Min(stream->trimmed_seq, failure.seq - 1));
		if (group_call_next_entry(call, stream->id, stream->name, position->seq, &next) && next.seq < failure.seq)
			return ready_at;

		if (failure.buried)
			position->seq = failure.seq;
		else if (failure.due_at != NEVER && failure.seq <= stream->trimmed_seq)
			miss_through(call, position, failure.seq);
		else if (failure.given_up && failure.due_at != NEVER)
			return failure.due_at + LETTER_DELAY;
		else
			return Max(failure.due_at, ready_at);
	}
	miss_through(call, position, stream->trimmed_seq);
	return ready_at;
}

/*
 * Asks retention to look at a stream whose ttl has run out, which it leaves
 * alone while a group is behind.  This must come after the position has been
 * written: retention then either sees that change, or has yet to serve the
 * request.
 */
static void
tell_retention(const Stream *stream)
{
	const Interval *ttl = &stream->settings.ttl;

	if (interval_microseconds(ttl) > 0 && interval_after(stream->touched_at, ttl) <= GetCurrentTimestamp())
		(void) rechecks_request(stream->id);
}

/*
 * Returns when a stream that has left its claim is due again, or NOT_QUEUED if
 * it has no entries left.  A deleted stream stays queued until it is swept, so
 * that the views and the sweep find it.
 */
static TimestampTz
next_due_at(GroupCall *call, Position *position, TimestampTz ready_at)
{
	NextEntry next;
	Stream stream;
	bool more;

	if (position->failing && group_call_find_stream(call, position->stream_id, SEE_DIRTY, &stream) && stream.name != NULL)
	{
		TimestampTz due_at = position_advance(call, &stream, position, ready_at);

		if (position->failing)
			return due_at;
	}

	/* Look for entries before reading trimmed_seq, since a trim may commit in between. */
	more = group_call_next_entry(call, position->stream_id, position->stream_name, position->seq, &next);
	if ((more && !TransactionIdIsValid(next.writer)) ||
		!group_call_find_stream(call, position->stream_id, SEE_DIRTY, &stream) || stream.name == NULL)
		return ready_at;

	/*
	 * Tell retention even if an open entry is left, since its rollback would
	 * leave the group caught up.
	 */
	tell_retention(&stream);
	miss_through(call, position, stream.trimmed_seq);
	return more ? ready_at : NOT_QUEUED;
}

/*
 * The first of three steps that put a stream back in the queue: writes the
 * position as idle, which is the usual outcome and then takes no second write.
 * Returns false as position_store() does.
 */
bool
position_leave(GroupCall *call, Position *position, bool wait)
{
	position->left_due_at = position->due_at;
	position_set_due(position, NOT_QUEUED, call->now);
	return position_store(call, position, wait);
}

/*
 * The second step deletes the stream's item.  That must come before the third
 * step looks for entries; see ready_queue.c.
 */
void
position_dequeue(GroupCall *call, const Position *position)
{
	if (position->left_due_at != NOT_QUEUED)
		ready_queue_delete_at(&call->scans, call->group->id, position->stream_id, position->left_due_at);
}

/* The third step queues the stream from "ready_at" on, if it has work left. */
void
position_enqueue(GroupCall *call, Position *position, TimestampTz ready_at)
{
	Position stored = *position;

	position_set_due(position, next_due_at(call, position, ready_at), call->now);
	if (position->due_at != NOT_QUEUED)
		ready_queue_insert(&call->scans, &(ReadyItem){call->group->id, position->due_at, position->stream_id, position->seq});

	if (position->due_at != NOT_QUEUED || position->seq != stored.seq || position->failing != stored.failing)
		(void) position_store(call, position, true);
}

/* Takes all three steps.  Returns false as position_store() does. */
bool
position_requeue(GroupCall *call, Position *position, TimestampTz ready_at, bool wait)
{
	if (!position_leave(call, position, wait))
		return false;
	position_dequeue(call, position);
	position_enqueue(call, position, ready_at);
	return true;
}
