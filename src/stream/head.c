/*
 * head.c
 *	  How far a reader can get in a stream.
 *
 * An open entry can lie anywhere, so finding the head is a walk.  It starts
 * from a seq up to which none can be open, known from the tail cache or else
 * from the server's last checkpoint.
 */
#include "postgres.h"

#include "common/controldata_utils.h"
#include "storage/lwlock.h"

#include "stream/head.h"
#include "stream/hints.h"

/* A walk this short costs less than finding a better start. */
#define SHORT_WALK 256

/*
 * What the server's last checkpoint tells about the past.  An entry was inserted
 * before the checkpoint if its page has not changed since "redo", or if its
 * transaction had ended by then.  Each test serves where the other fails.  With
 * data checksums, setting a hint bit changes the page; and one long transaction
 * keeps the second test from passing any younger one.
 */
typedef struct LastCheckpoint
{
	XLogRecPtr redo;
	TransactionId oldest_running; /* all older ones had ended; may be invalid */
} LastCheckpoint;

/*
 * A checkpoint notes the oldest running xid, then its place in the WAL, and then
 * the next xid.  If all xids below that last one ended before the snapshot, so did
 * whoever had inserted an entry by the time of the first two.  Else returns false.
 *
 * The entries' own xids cannot replace this.  A transaction that has committed may
 * have appended behind a younger one that is still open.  Postgres offers the
 * checkpoint in its control file only.
 */
static bool
read_settled_checkpoint(Snapshot snapshot, LastCheckpoint *result)
{
	ControlFileData *control;
	TransactionId next_xid;
	bool intact;

	LWLockAcquire(ControlFileLock, LW_SHARED);
	control = get_controlfile(DataDir, &intact);
	LWLockRelease(ControlFileLock);
	*result = (LastCheckpoint){control->checkPointCopy.redo, control->checkPointCopy.oldestActiveXid};
	next_xid = XidFromFullTransactionId(control->checkPointCopy.nextXid);
	pfree(control);

	/* A standby gets a checkpoint without that xid only from a primary on which nothing was running. */
	if (!TransactionIdIsValid(result->oldest_running) && snapshot->takenDuringRecovery)
		result->oldest_running = next_xid;
	return intact && !TransactionIdPrecedes(snapshot->xmin, next_xid);
}

/* Was the scan's current entry, which is visible, inserted before the checkpoint? */
static bool
is_older(const RowScan *rows, const LastCheckpoint *checkpoint)
{
	TransactionId oldest = checkpoint->oldest_running;
	XLogRecPtr changed = rows_page_lsn(rows);

	if (changed != InvalidXLogRecPtr && changed <= checkpoint->redo)
		return true;

	/* A frozen row's xid may have wrapped around, so all but those given out since count as older. */
	return TransactionIdIsValid(oldest) && (uint32) (rows_raw_xmin(rows) - oldest) >= (uint32) (ReadNextTransactionId() - oldest);
}

/* The first entry in the range, if it was inserted before the checkpoint; else 0. */
static int64
first_if_older(const Stream *stream, Snapshot snapshot, int64 first, int64 last, const LastCheckpoint *checkpoint)
{
	RowScan rows;
	int64 seq = 0;

	entries_begin_range(&rows, snapshot, stream->id, first, last);
	if (rows_next(&rows, ForwardScanDirection) && is_older(&rows, checkpoint))
		seq = DatumGetInt64(rows.values[ENTRIES_SEQ]);
	rows_end(&rows);
	return seq;
}

/*
 * All entries below one that is settled were inserted before it, and are too.
 * An old entry that passes neither test only makes the bisection end lower.
 */
static int64
settled_by_checkpoint(const Stream *stream, Snapshot snapshot, int64 settled, int64 high)
{
	LastCheckpoint checkpoint;
	bool usable = read_settled_checkpoint(snapshot, &checkpoint);

	while (usable && high - settled > SHORT_WALK)
	{
		int64 middle = settled + (high - settled) / 2;
		int64 seq = first_if_older(stream, snapshot, middle, high, &checkpoint);

		if (seq != 0)
			settled = seq;
		else
			high = middle;
	}
	return settled;
}

/* The last entry that a reader with this snapshot gets, or else the trim position. */
int64
head_of_stream(const Stream *stream, Snapshot snapshot)
{
	LastEntry settled;
	LastEntry last;
	EntryScan scan;

	entries_last_visible_up_to(stream, snapshot, hints_settled_seq(stream, snapshot), &settled);
	entries_begin(&scan, snapshot, stream, settled.seq, false);
	for (int64 steps = 1; entries_next(&scan); steps++)
	{
		if (steps != SHORT_WALK)
			continue;
		entries_last_visible(stream, snapshot, &last);
		entries_restart(&scan, stream, settled_by_checkpoint(stream, snapshot, scan.seq, last.seq));
	}
	entries_end(&scan);
	return scan.seq;
}
