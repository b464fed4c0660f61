/*
 * feed_checkpoints.c
 *	  Rows of stream_feed_checkpoints.
 *
 * A consumer owns its checkpoint from locking or inserting the row until its
 * transaction ends.  The caller keeps the table open from feed_checkpoint_find()
 * to feed_checkpoint_lock().
 */
#include "postgres.h"

#include "access/xact.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/snapmgr.h"

#include "feed/feed_changes.h"
#include "feed/feed_checkpoints.h"
#include "feed/feed_names.h"
#include "rel/tid_cache.h"
#include "stream/append_lock.h"
#include "stream/changes.h"
#include "stream/retention_gate.h"

static void
set_keys(ScanKey keys, const FeedCheckpoint *checkpoint)
{
	key_int64(&keys[0], 1, BTEqualStrategyNumber, checkpoint->feed->id);
	key_text(&keys[1], 2, BTEqualStrategyNumber, checkpoint->prefix);
	key_text(&keys[2], 3, BTEqualStrategyNumber, checkpoint->consumer);
}

/*
 * Fills in the checkpoint from its row, and "locked" unless that is NULL.  With
 * LATEST, returns an open transaction that has written a version of the row, if
 * there is one.
 */
static TransactionId
look_up(FeedCheckpoint *checkpoint, Snapshot snapshot, bool *locked)
{
	ScanKeyData keys[3];
	RowScan rows;

	set_keys(keys, checkpoint);
	checkpoint->exists = tid_cache_find_row(&rows, INDEX_FEED_CHECKPOINTS, snapshot, 3, keys);
	if (checkpoint->exists)
	{
		checkpoint->feed_seq = DatumGetInt64(rows.values[FEED_CHECKPOINTS_FEED_SEQ]);
		checkpoint->tid = rows.tid;
		if (locked != NULL)
			*locked = rows_is_locked(&rows);
	}
	rows_end(&rows);
	return rows.pending;
}

/* Returns a checkpoint as the snapshot shows it.  One that does not exist stands at 0. */
FeedCheckpoint
feed_checkpoint_find(const Feed *feed, const char *prefix, const char *consumer, Snapshot snapshot)
{
	FeedCheckpoint checkpoint = {.feed = feed, .prefix = prefix, .consumer = consumer};

	(void) look_up(&checkpoint, snapshot, NULL);
	return checkpoint;
}

/* Has another transaction locked or moved the checkpoint, or is it creating it?  This assigns no xid. */
bool
feed_checkpoint_is_taken(const FeedCheckpoint *checkpoint)
{
	FeedCheckpoint latest = *checkpoint;
	bool locked = false;
	TransactionId creator = look_up(&latest, LATEST, &locked);

	return latest.exists ? locked || latest.feed_seq != checkpoint->feed_seq : TransactionIdIsValid(creator);
}

/*
 * Returns where a checkpoint that this transaction has replaced stands for all
 * others, or PG_INT64_MAX if it has no such version.
 */
int64
feed_checkpoint_committed(const FeedCheckpoint *checkpoint)
{
	int64 feed_seq = PG_INT64_MAX;
	ScanKeyData keys[3];
	RowScan rows;

	set_keys(keys, checkpoint);
	rows_begin_unvacuumed(&rows, INDEX_FEED_CHECKPOINTS, 3, keys);
	while (feed_seq == PG_INT64_MAX && rows_next(&rows, BackwardScanDirection))
		if (!rows_is_own(&rows) && rows_is_deleted_by_us(&rows))
			feed_seq = DatumGetInt64(rows.values[FEED_CHECKPOINTS_FEED_SEQ]);
	rows_end(&rows);
	return feed_seq;
}

/* Inserts the checkpoint's row, or updates one that the caller has locked. */
void
feed_checkpoint_store(FeedCheckpoint *checkpoint)
{
	Datum values[FEED_CHECKPOINTS_COLUMNS] = {
		[FEED_CHECKPOINTS_FEED_ID] = Int64GetDatum(checkpoint->feed->id),
		[FEED_CHECKPOINTS_FEED_SEQ] = Int64GetDatum(checkpoint->feed_seq),
		[FEED_CHECKPOINTS_PREFIX] = CStringGetTextDatum(checkpoint->prefix),
		[FEED_CHECKPOINTS_CONSUMER] = CStringGetTextDatum(checkpoint->consumer),
	};
	const bool nulls[FEED_CHECKPOINTS_COLUMNS] = {false};

	if (checkpoint->exists)
		rows_update(TABLE_FEED_CHECKPOINTS, values, nulls, &checkpoint->tid);
	else
		rows_insert(TABLE_FEED_CHECKPOINTS, values, nulls, &checkpoint->tid);
	checkpoint->exists = true;
}

/*
 * Inserts the row of a new checkpoint, at 0, which locks it.  The feed's sweep
 * lock orders two first callers.  It also means that any sweep which has not seen
 * the row has committed.
 */
static RowLockResult
create(FeedCheckpoint *checkpoint, bool wait)
{
	FeedCheckpoint latest = *checkpoint;
	TransactionId creator;
	LOCKTAG lock;

	(void) append_lock_acquire(&lock, feed_sweep_lock_name(checkpoint->feed->id), true);
	creator = look_up(&latest, LATEST, NULL);
	if (!latest.exists && !TransactionIdIsValid(creator))
		feed_checkpoint_store(checkpoint);
	brief_lock_release(&lock);
	feed_changes_note_checkpoint_lowered();

	if (checkpoint->exists)
		return ROW_LOCKED;
	if (!latest.exists && !wait)
		return ROW_BUSY;
	if (!latest.exists)
		XactLockTableWait(creator, NULL, NULL, XLTW_None);
	return ROW_CHANGED;
}

/*
 * Locks a checkpoint until the end of the transaction, creating it if need be.
 *
 * A change since feed_checkpoint_find() is handled as by SELECT FOR UPDATE.  In
 * READ COMMITTED the result is ROW_CHANGED, and the caller finds the checkpoint
 * anew.  At other levels it is a serialization failure.
 */
RowLockResult
feed_checkpoint_lock(FeedCheckpoint *checkpoint, bool wait)
{
	const Feed *feed = checkpoint->feed;
	RowLockResult result;

	retention_gate_note_write();
	result = checkpoint->exists ? rows_lock(TABLE_FEED_CHECKPOINTS, &checkpoint->tid, wait) : create(checkpoint, wait);

	if (result == ROW_CHANGED && IsolationUsesXactSnapshot())
		ereport(ERROR,
				errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
				errmsg("could not serialize access to consumer \"%s\" of prefix \"%s\"", checkpoint->consumer, checkpoint->prefix),
				errdetail("Another transaction has changed the checkpoint."),
				errhint("Retry the transaction."));
	if (result == ROW_LOCKED)
		changes_note_checkpoint(feed_watch_name(feed->id, feed->prefix, checkpoint->prefix), checkpoint->consumer);
	return result;
}

static int
common_length(const char *one, const char *other)
{
	int length = 0;

	while (one[length] != '\0' && one[length] == other[length])
		length++;
	return length;
}

/*
 * Returns a FeedCheckpoint for each consumer whose prefix the stream's name has,
 * with any snapshot.  With LATEST, it sets *changing if an open transaction may be
 * changing one, unless that is NULL.
 *
 * The scan goes backward from the name.  A prefix that the name does not have
 * shares some beginning with it, and none that the name has sorts between the two.
 * So the scan leaps there, and its cost does not grow with other names' consumers.
 */
List *
feed_checkpoints_covering(const Feed *feed, const char *stream, Snapshot snapshot, bool *changing)
{
	List *found = NIL;
	ScanKeyData keys[2];
	RowScan rows;

	key_int64(&keys[0], 1, BTEqualStrategyNumber, feed->id);
	key_text(&keys[1], 2, BTLessEqualStrategyNumber, stream);
	rows_begin(&rows, INDEX_FEED_CHECKPOINTS, snapshot, 2, keys);
	while (rows_next(&rows, BackwardScanDirection))
	{
		const char *prefix = TextDatumGetCString(rows.values[FEED_CHECKPOINTS_PREFIX]);
		FeedCheckpoint *checkpoint;

		if (!has_prefix(stream, prefix))
		{
			key_text(&keys[1], 2, BTLessEqualStrategyNumber, pnstrdup(stream, common_length(stream, prefix)));
			rows_rescan(&rows, 2, keys);
			continue;
		}
		checkpoint = palloc(sizeof(FeedCheckpoint));
		*checkpoint = (FeedCheckpoint){feed, prefix, TextDatumGetCString(rows.values[FEED_CHECKPOINTS_CONSUMER]),
									   DatumGetInt64(rows.values[FEED_CHECKPOINTS_FEED_SEQ]), true, rows.tid};
		found = lappend(found, checkpoint);
		if (changing != NULL)
			*changing |= rows.being_replaced;
	}
	rows_end(&rows);
	if (changing != NULL)
		*changing |= TransactionIdIsValid(rows.pending);
	return found;
}

static int64
lowest_of(const List *checkpoints)
{
	int64 lowest = PG_INT64_MAX;
	ListCell *cell;

	foreach(cell, checkpoints)
		lowest = Min(lowest, ((const FeedCheckpoint *) lfirst(cell))->feed_seq);
	return lowest;
}

/*
 * Returns the lowest checkpoint that covers the stream, or will if an open
 * transaction commits; or PG_INT64_MAX.  Sets *changing if the result may soon be
 * higher without anyone saying so, or is already.
 *
 * The dirty scan shows the open ones, and the second scan finds a row that the
 * first missed during an update.
 */
int64
feed_checkpoints_lowest(const Feed *feed, const char *stream, bool *changing)
{
	SnapshotData dirty;
	int64 written;
	int64 committed;

	InitDirtySnapshot(dirty);
	written = lowest_of(feed_checkpoints_covering(feed, stream, &dirty, NULL));
	*changing = false;
	committed = lowest_of(feed_checkpoints_covering(feed, stream, LATEST, changing));
	*changing |= written < committed;
	return Min(written, committed);
}

/* May the feed have a consumer, even one that is being created? */
bool
feed_checkpoints_exist(int64 feed_id)
{
	ScanKeyData key;
	RowScan rows;
	bool found;

	key_int64(&key, 1, BTEqualStrategyNumber, feed_id);
	rows_begin_unvacuumed(&rows, INDEX_FEED_CHECKPOINTS, 1, &key);
	found = rows_next(&rows, ForwardScanDirection);
	rows_end(&rows);
	return found;
}
