/*
 * hints.c
 *	  What readers learn from the tail cache.
 *
 * No right answer depends on the cache.  It spares a reader the walk over a bulk
 * of entries that is open or was rolled back, and over a whole stream in search
 * of its lowest open entry.  Readers copy a hint without the append lock.
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/builtins.h"
#include "utils/snapmgr.h"

#include "shmem/segment.h"
#include "stream/hints.h"
#include "xact/cache_generation.h"
#include "xact/open_writers.h"

/* Does the hint describe this stream, in the tables as they are now? */
static bool
is_about(const TailHint *hint, const Stream *stream)
{
	return hint->stream_id == stream->id && hint_origin_is_current(&hint->origin);
}

/* Adds the epoch to an xid that is no older than the oldest snapshot. */
static FullTransactionId
widen(TransactionId xid)
{
	FullTransactionId next = ReadNextFullTransactionId();

	return FullTransactionIdFromU64(U64FromFullTransactionId(next) - (uint32) (XidFromFullTransactionId(next) - xid));
}

/*
 * Is the writer another transaction, which had not ended when the snapshot was
 * taken?
 */
static bool
is_unseen(FullTransactionId writer, Snapshot snapshot)
{
	TransactionId xid = XidFromFullTransactionId(writer);

	return snapshot != LATEST && IsMVCCSnapshot(snapshot) && !FullTransactionIdPrecedes(writer, widen(snapshot->xmin)) &&
		   !TransactionIdIsCurrentTransactionId(xid) && XidInMVCCSnapshot(xid, snapshot);
}

/*
 * Returns the seqs that a scan of the stream with this snapshot can leave out.
 */
Shortcuts
hints_shortcuts(const Stream *stream, Snapshot snapshot)
{
	Shortcuts shortcuts = {.at_most = PG_INT64_MAX};
	TailHint hint;

	if (snapshot == LATEST || stream->name == NULL || !shmem_is_preloaded() || !tail_cache_peek(stream->name, &hint) ||
		!(hint.dead_end || history_has_long_run(&hint.history)) || !is_about(&hint, stream))
		return shortcuts;

	if (hint.dead_end)
		shortcuts.at_most = hint.seq;
	if (history_has_long_run(&hint.history) && is_unseen(hint.history.run_writer, snapshot))
		shortcuts.unseen = (SeqRange){hint.history.before_run.seq + 1, hint.history.run_last};
	return shortcuts;
}

/*
 * Returns a seq above which no entry has been inserted that can still commit.
 * It is PG_INT64_MAX if the stream is not in the cache, or a writer is at its
 * tail.
 */
int64
hints_highest_seq(const char *name, int64 stream_id)
{
	TailHint hint;

	if (!shmem_is_preloaded() || !tail_cache_peek_at_rest(name, &hint) || !is_about(&hint, &(Stream){.id = stream_id}))
		return PG_INT64_MAX;
	return hint.seq;
}

/*
 * Returns the oldest transaction that the snapshot does not show, and that may
 * have written to the stream.
 */
static TransactionId
oldest_unseen_writer(int64 stream_id, Snapshot snapshot)
{
	TransactionId *bystanders = palloc(MaxBackends * sizeof(TransactionId));
	TransactionId oldest = snapshot->xmax;
	int count = 0;

	for (int i = 0; i < MaxBackends; i++)
		if (TransactionIdIsValid(bystanders[count] = open_writers_bystander(i, stream_id)))
			count++;
	qsort(bystanders, count, sizeof(TransactionId), xidComparator);

	for (uint32 i = 0; i < snapshot->xcnt; i++)
		if (TransactionIdPrecedes(snapshot->xip[i], oldest) &&
			bsearch(&snapshot->xip[i], bystanders, count, sizeof(TransactionId), xidComparator) == NULL)
			oldest = snapshot->xip[i];
	pfree(bystanders);
	return oldest;
}

/*
 * Has every transaction so far ended before the snapshot?  A standby, which has
 * no hints, knows only this.
 */
static bool
shows_every_transaction(Snapshot snapshot)
{
	return snapshot->xmin == snapshot->xmax && snapshot->xmax == ReadNextTransactionId();
}

/*
 * Returns a seq up to which the stream is settled: below any visible entry up
 * to there, none is open or has committed after the snapshot.  It is
 * PG_INT64_MAX if the whole stream is settled.
 */
int64
hints_settled_seq(const Stream *stream, Snapshot snapshot)
{
	/* A catalog row that we wrote can be newer than the snapshot. */
	int64 counted_seq = stream->own ? 0 : stream->counted_seq;
	FullTransactionId oldest;
	TailHint hint;

	if (shows_every_transaction(snapshot))
		return PG_INT64_MAX;
	if (snapshot->takenDuringRecovery)
		return counted_seq;

	/* Without shared memory nobody can append. */
	if (!shmem_is_preloaded())
		return PG_INT64_MAX;

	/* An entry that is being inserted by SQL is in no history. */
	if (cache_generation() == NO_GENERATION)
		return counted_seq;

	oldest = widen(oldest_unseen_writer(stream->id, snapshot));
	if (!tail_cache_peek(stream->name, &hint) || !is_about(&hint, stream))
		hint.history = (TailHistory){.newest = hint.history.newest};
	return Max(history_written_before(&hint.history, oldest), counted_seq);
}
