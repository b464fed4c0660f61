/*
 * tail_history.c
 *	  Who wrote the last entries of a stream, roughly.
 *
 * An open entry can lie anywhere below the end of a stream, and the index does
 * not say where.  So appends keep a few marks in the stream's hint, and a
 * reader need only walk from the last mark that is older than every open
 * transaction.  Appends also note one long run of a single writer, for readers
 * to step over.
 *
 * Both prevent a cliff.  With 200,000 entries and one open append, stream_head
 * reads 10 buffers, and 3,899 without the marks.  Behind an open bulk of that
 * size, stream_info reads 13 buffers, and 4,619 without the run.
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/snapmgr.h"

#include "stream/tail_history.h"

/* The first mark moves every 32 seqs, and each further one an eighth as often. */
#define FIRST_MARK_BITS 5
#define BITS_PER_MARK 3

/*
 * Advances the marks for an append that follows "end" and reaches last_seq.
 *
 * Each mark takes the place of the one before it, so that they never all stand
 * at the end.  But those that a batch has leapt over move to the batch's end,
 * lest a reader walk the batch on account of later writers.
 */
static void
move_marks(TailHistory *history, HistoryMark end, int64 last_seq)
{
	int64 leap = end.seq - history->marks[0].seq;

	for (int i = NUM_MARKS - 1; i >= 0; i--)
	{
		int bits = FIRST_MARK_BITS + i * BITS_PER_MARK;

		if (leap >> bits > 1)
			history->marks[i] = end;
		else if (end.seq >> bits != last_seq >> bits)
			history->marks[i] = i == 0 ? end : history->marks[i - 1];

		/* The seqs of a rollback are being given out again. */
		history->marks[i].seq = Min(history->marks[i].seq, end.seq);
	}
}

/*
 * Is the recorded run worth more than a new one of these seqs?  It is if it is
 * longer, and its writer may still be open.
 */
static bool
should_keep_run(const TailHistory *history, int64 first_seq, int64 last_seq)
{
	return history_has_long_run(history) && first_seq > history->run_last &&
		   last_seq - first_seq < history->run_last - history->before_run.seq &&
		   !TransactionIdPrecedes(XidFromFullTransactionId(history->run_writer), RecentXmin);
}

/*
 * Records that this transaction has inserted these seqs.  The caller holds the
 * append lock, and has an xid.
 */
void
history_note_append(TailHistory *history, int64 first_seq, int64 last_seq)
{
	FullTransactionId writer = GetTopFullTransactionId();
	HistoryMark end = {first_seq - 1, history->newest};

	move_marks(history, end, last_seq);
	if (FullTransactionIdEquals(history->run_writer, writer) && history->run_last == end.seq)
		history->run_last = last_seq;
	else if (!should_keep_run(history, first_seq, last_seq))
	{
		history->before_run = end;
		history->run_last = last_seq;
		history->run_writer = writer;
	}
	if (FullTransactionIdFollows(writer, history->newest))
		history->newest = writer;
}

/*
 * Returns a seq up to which every writer is older than this xid.  It can be 0,
 * or PG_INT64_MAX for all.
 */
int64
history_written_before(const TailHistory *history, FullTransactionId xid)
{
	int64 seq = FullTransactionIdPrecedes(history->before_run.newest, xid) ? history->before_run.seq : 0;

	if (FullTransactionIdPrecedes(history->newest, xid))
		return PG_INT64_MAX;
	for (int i = 0; i < NUM_MARKS; i++)
		if (FullTransactionIdPrecedes(history->marks[i].newest, xid))
			seq = Max(seq, history->marks[i].seq);
	return seq;
}
