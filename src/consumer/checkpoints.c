/*
 * checkpoints.c
 *	  Rows of stream_checkpoints.
 *
 * A consumer owns its checkpoint from locking or inserting the row until its
 * transaction ends.  The caller keeps the table open from checkpoint_find() to
 * checkpoint_lock().
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/builtins.h"
#include "utils/snapmgr.h"

#include "base/intervals.h"
#include "consumer/checkpoints.h"
#include "rel/tid_cache.h"
#include "stream/changes.h"
#include "stream/rechecks.h"
#include "stream/retention_gate.h"
#include "stream/tail.h"

/* Begins a scan of all checkpoints on one stream. */
static void
begin_stream(RowScan *rows, int64 stream_id, Snapshot snapshot)
{
	ScanKeyData key;

	key_int64(&key, 1, BTEqualStrategyNumber, stream_id);
	rows_begin(rows, INDEX_CHECKPOINTS, snapshot, 1, &key);
}

/*
 * Fills in the checkpoint from its row, and "locked" unless that is NULL.  With
 * LATEST, returns an open transaction that has written a version of the row, if
 * there is one.
 */
static TransactionId
look_up(Checkpoint *checkpoint, Snapshot snapshot, bool *locked)
{
	ScanKeyData keys[2];
	RowScan rows;

	key_int64(&keys[0], 1, BTEqualStrategyNumber, checkpoint->stream->id);
	key_text(&keys[1], 2, BTEqualStrategyNumber, checkpoint->consumer);
	checkpoint->exists = tid_cache_find_row(&rows, INDEX_CHECKPOINTS, snapshot, 2, keys);
	if (checkpoint->exists)
	{
		checkpoint->seq = DatumGetInt64(rows.values[CHECKPOINTS_SEQ]);
		checkpoint->tid = rows.tid;
		if (locked != NULL)
			*locked = rows_is_locked(&rows);
	}
	rows_end(&rows);
	return rows.pending;
}

/*
 * Returns a checkpoint as the snapshot shows it.  One that does not exist
 * stands before the oldest entry kept.
 */
Checkpoint
checkpoint_find(const Stream *stream, const char *consumer, Snapshot snapshot)
{
	Checkpoint checkpoint = {.consumer = consumer, .stream = stream, .seq = stream->trimmed_seq};

	(void) look_up(&checkpoint, snapshot, NULL);
	return checkpoint;
}

/* Has an open transaction put a tombstone on the stream? */
static bool
is_being_deleted(const Stream *stream)
{
	LastEntry last;

	entries_last_dirty(stream, PG_INT64_MAX, &last);
	if (last.blank)
		entries_find_updated(stream->id, PG_INT64_MAX, &last);
	return last.blank && TransactionIdIsValid(last.writer);
}

/*
 * Would checkpoint_lock() fail without waiting?  It would if another
 * transaction has locked or moved the checkpoint, is creating it, or is
 * deleting the stream.  This takes no row lock, so it assigns no xid.
 */
bool
checkpoint_is_taken(const Checkpoint *checkpoint)
{
	Checkpoint latest = *checkpoint;
	bool locked = false;
	TransactionId creator = look_up(&latest, LATEST, &locked);

	if (latest.exists)
		return locked || latest.seq != checkpoint->seq;
	return TransactionIdIsValid(creator) || is_being_deleted(checkpoint->stream);
}

/* Inserts or updates the checkpoint's row. */
static void
store(Checkpoint *checkpoint)
{
	Datum values[CHECKPOINTS_COLUMNS] = {
		[CHECKPOINTS_STREAM_ID] = Int64GetDatum(checkpoint->stream->id),
		[CHECKPOINTS_SEQ] = Int64GetDatum(checkpoint->seq),
		[CHECKPOINTS_CONSUMER] = CStringGetTextDatum(checkpoint->consumer),
	};
	const bool nulls[CHECKPOINTS_COLUMNS] = {false};

	if (checkpoint->exists)
		rows_update(TABLE_CHECKPOINTS, values, nulls, &checkpoint->tid);
	else
		rows_insert(TABLE_CHECKPOINTS, values, nulls, &checkpoint->tid);
	checkpoint->exists = true;
}

/*
 * Inserts the row of a new checkpoint, which locks it.
 *
 * This takes the stream's append lock, to order two first callers.  The lock
 * also puts the row before any tombstone, so that the sweep of a deleted stream
 * cannot miss it.
 */
static RowLockResult
create(Checkpoint *checkpoint, bool wait)
{
	RowLockResult result = ROW_CHANGED;
	Tail tail;

	tail_begin(&tail, checkpoint->stream->name, checkpoint->stream->id);
	if (tail_lock(&tail, wait ? 0 : TAIL_NO_WAIT))
	{
		Checkpoint latest = *checkpoint;
		TransactionId creator = look_up(&latest, LATEST, NULL);

		if (!latest.exists && !TransactionIdIsValid(creator))
		{
			store(checkpoint);
			result = ROW_LOCKED;
		}
		else if (!latest.exists && !wait)
			result = ROW_BUSY;
		tail_unlock_and_wait(&tail, wait ? creator : InvalidTransactionId);
	}
	tail_end(&tail);
	return tail.gave_up ? ROW_BUSY : result;
}

/*
 * Locks a checkpoint until the end of the transaction, creating it if need be.
 *
 * A change since checkpoint_find() is handled as by SELECT FOR UPDATE.  In READ
 * COMMITTED the result is ROW_CHANGED, and the caller finds the stream and the
 * checkpoint anew.  At other levels it is a serialization failure.
 */
RowLockResult
checkpoint_lock(Checkpoint *checkpoint, bool wait)
{
	RowLockResult result;

	retention_gate_note_write();
	result = checkpoint->exists ? rows_lock(TABLE_CHECKPOINTS, &checkpoint->tid, wait) : create(checkpoint, wait);

	if (result == ROW_CHANGED && IsolationUsesXactSnapshot())
		ereport(ERROR,
				errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
				errmsg("could not serialize access to consumer \"%s\" of stream \"%s\"",
					   checkpoint->consumer, checkpoint->stream->name),
				errdetail("Another transaction has changed the checkpoint or deleted the stream."),
				errhint("Retry the transaction."));
	if (result == ROW_LOCKED)
		changes_note_checkpoint(checkpoint->stream->name, checkpoint->consumer);
	return result;
}

/*
 * Asks retention to look at the stream again, if it has a ttl.
 *
 * Retention leaves an expired stream alone while a checkpoint lags, until it is
 * asked.  The request must come after the change to the checkpoint: retention
 * then either sees that change, or has yet to serve the request.
 */
static void
tell_retention(int64 stream_id)
{
	Stream stream;

	if (catalog_find_id(stream_id, LATEST, &stream) && interval_microseconds(&stream.settings.ttl) > 0)
		(void) rechecks_request(stream_id);
}

/* Moves a checkpoint that the caller has locked. */
void
checkpoint_move(Checkpoint *checkpoint, int64 seq)
{
	if (checkpoint->seq == seq)
		return;
	checkpoint->seq = seq;
	store(checkpoint);
	tell_retention(checkpoint->stream->id);
}

/* Deletes a checkpoint that the caller has locked. */
void
checkpoint_delete(Checkpoint *checkpoint)
{
	rows_delete(TABLE_CHECKPOINTS, &checkpoint->tid);
	tell_retention(checkpoint->stream->id);
}

/*
 * Has every consumer reached last_seq?  The caller holds the append lock, so
 * none is being created unseen.
 */
Lag
checkpoints_lag(const Stream *stream, int64 last_seq)
{
	bool changing = false;
	bool behind = false;
	RowScan rows;

	begin_stream(&rows, stream->id, LATEST);
	while (rows_next(&rows, ForwardScanDirection))
	{
		changing |= rows.being_replaced;
		behind |= DatumGetInt64(rows.values[CHECKPOINTS_SEQ]) < last_seq;
	}
	rows_end(&rows);

	if (changing || TransactionIdIsValid(rows.pending))
		return LAG_CHANGING;
	return behind ? LAG_BEHIND : LAG_NONE;
}

/* Returns the names of the consumers that the active snapshot shows before last_seq. */
List *
checkpoints_held_by(const Stream *stream, int64 last_seq)
{
	List *names = NIL;
	RowScan rows;

	begin_stream(&rows, stream->id, GetActiveSnapshot());
	while (rows_next(&rows, ForwardScanDirection))
		if (DatumGetInt64(rows.values[CHECKPOINTS_SEQ]) < last_seq)
			names = lappend(names, TextDatumGetCString(rows.values[CHECKPOINTS_CONSUMER]));
	rows_end(&rows);
	return names;
}

/*
 * Returns the lowest checkpoint on the stream that the snapshot shows, or
 * PG_INT64_MAX.
 */
static int64
lowest_in(Snapshot snapshot, int64 stream_id)
{
	int64 lowest = PG_INT64_MAX;
	RowScan rows;

	begin_stream(&rows, stream_id, snapshot);
	while (rows_next(&rows, ForwardScanDirection))
		lowest = Min(lowest, DatumGetInt64(rows.values[CHECKPOINTS_SEQ]));
	rows_end(&rows);
	return lowest;
}

/*
 * Returns the lowest checkpoint that the stream has, or will have if an open
 * transaction commits, or PG_INT64_MAX.
 *
 * The dirty scan shows the latter, and
 * the second scan finds a row that the first missed during an update.
 */
int64
checkpoints_finished_seq(const Stream *stream)
{
	SnapshotData dirty;
	int64 written;
	int64 committed;

	InitDirtySnapshot(dirty);
	written = lowest_in(&dirty, stream->id);
	committed = lowest_in(LATEST, stream->id);
	return Min(written, committed);
}

/* Deletes a deleted stream's checkpoints.  Returns false if some are in use. */
bool
checkpoints_sweep(const Stream *stream)
{
	bool all = true;
	RowScan rows;

	begin_stream(&rows, stream->id, LATEST);
	while (rows_next(&rows, ForwardScanDirection))
	{
		if (rows_lock(TABLE_CHECKPOINTS, &rows.tid, false) == ROW_LOCKED)
			rows_delete(TABLE_CHECKPOINTS, &rows.tid);
		else
			all = false;
	}
	rows_end(&rows);
	return all && !TransactionIdIsValid(rows.pending);
}

int64
checkpoints_highest_stream_id(int64 last)
{
	return rows_highest_id(INDEX_CHECKPOINTS, 0, last);
}
