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

static void
begin_stream(RowScan *rows, int64 stream_id)
{
	ScanKeyData key;

	key_int64(&key, 1, BTEqualStrategyNumber, stream_id);
	rows_begin(rows, INDEX_CHECKPOINTS, LATEST, 1, &key);
}

/* Returns the transaction that is inserting it, if a LATEST look-up meets one. */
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

/* One that does not exist stands before the oldest entry kept. */
Checkpoint
checkpoint_find(const Stream *stream, const char *consumer, Snapshot snapshot)
{
	Checkpoint checkpoint = {.consumer = consumer, .stream = stream, .seq = stream->trimmed_seq};

	(void) look_up(&checkpoint, snapshot, NULL);
	return checkpoint;
}

static bool
is_being_deleted(const Stream *stream)
{
	LastEntry last;

	entries_last_dirty(stream, PG_INT64_MAX, &last);
	if (last.blank)
		entries_find_updated(stream->id, PG_INT64_MAX, &last);
	return last.blank && TransactionIdIsValid(last.writer);
}

/* Has another transaction locked or changed it since it was found, or does one keep us from creating it? */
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
 * The append lock orders two first callers.  It also puts the row before any
 * tombstone, so that the sweep of a deleted stream cannot miss it.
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
 * Creates it if need be.  A change since it was found is handled as by SELECT
 * FOR UPDATE: in READ COMMITTED, the caller finds the stream and it anew.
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
 * Retention leaves an expired stream alone while a checkpoint lags, until it
 * is asked again.  This must come after the change: retention then either sees
 * that change, or has yet to serve the request.
 */
static void
tell_retention(int64 stream_id)
{
	Stream stream;

	if (catalog_find_id(stream_id, LATEST, &stream) && interval_microseconds(&stream.settings.ttl) > 0)
		(void) rechecks_request(stream_id);
}

void
checkpoint_move(Checkpoint *checkpoint, int64 seq)
{
	if (checkpoint->seq == seq)
		return;
	checkpoint->seq = seq;
	store(checkpoint);
	tell_retention(checkpoint->stream->id);
}

void
checkpoint_delete(Checkpoint *checkpoint)
{
	rows_delete(TABLE_CHECKPOINTS, &checkpoint->tid);
	tell_retention(checkpoint->stream->id);
}

static Lag
checkpoints_lag(const Stream *stream, int64 last_seq)
{
	bool changing = false;
	bool behind = false;
	RowScan rows;

	begin_stream(&rows, stream->id);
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

static int64
lowest_in(Snapshot snapshot, int64 stream_id)
{
	int64 lowest = PG_INT64_MAX;
	ScanKeyData key;
	RowScan rows;

	key_int64(&key, 1, BTEqualStrategyNumber, stream_id);
	rows_begin(&rows, INDEX_CHECKPOINTS, snapshot, 1, &key);
	while (rows_next(&rows, ForwardScanDirection))
		lowest = Min(lowest, DatumGetInt64(rows.values[CHECKPOINTS_SEQ]));
	rows_end(&rows);
	return lowest;
}

/*
 * The lowest checkpoint that the stream has, or will have if an open transaction
 * commits; PG_INT64_MAX if there is none.  The dirty scan shows the latter, and
 * the second scan finds a row that the first missed during an update.
 */
static int64
checkpoints_lowest(const Stream *stream)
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
static bool
checkpoints_sweep(const Stream *stream)
{
	bool all = true;
	RowScan rows;

	begin_stream(&rows, stream->id);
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

static int64
highest_stream_id(int64 last)
{
	return rows_highest_id(INDEX_CHECKPOINTS, 0, last);
}

const Feature consumer_feature = {
	.sweep = checkpoints_sweep,
	.lag = checkpoints_lag,
	.finished_seq = checkpoints_lowest,
	.highest_stream_id = highest_stream_id,
};
