/*
 * tail_history.h
 *	  Who wrote the last entries of a stream, roughly.
 */
#ifndef STREAMS_TAIL_HISTORY_H
#define STREAMS_TAIL_HISTORY_H

#include "access/transam.h"

/*
 * Each mark costs 16 bytes per cached stream, and reaches eight times further
 * back.
 */
#define NUM_MARKS 6

/* No entry up to "seq" was written by a transaction newer than "newest". */
typedef struct HistoryMark
{
	int64 seq;
	FullTransactionId newest;
} HistoryMark;

/*
 * The history in a stream's hint.  With only "newest" set, it knows no
 * position.  All xids are top-level ones.
 */
typedef struct TailHistory
{
	FullTransactionId newest; /* of all that have written under this name */

	/*
	 * The seqs above before_run.seq, through run_last, were all given to
	 * run_writer.
	 */
	HistoryMark before_run;
	int64 run_last;
	FullTransactionId run_writer;

	HistoryMark marks[NUM_MARKS]; /* ever further from the end */
} TailHistory;

/* A shorter run is quicker to walk than to step over. */
#define LONG_RUN 64

static inline bool
history_has_long_run(const TailHistory *history)
{
	return history->run_last - history->before_run.seq >= LONG_RUN;
}

extern void history_note_append(TailHistory *history, int64 first_seq, int64 last_seq);
extern int64 history_written_before(const TailHistory *history, FullTransactionId xid);

#endif /* STREAMS_TAIL_HISTORY_H */
