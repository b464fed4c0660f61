/*
 * cursor.h
 *		What cursors.c shares with the files that read for it.
 */
#ifndef CURSOR_H
#define CURSOR_H

#include "serve/cursors.h"
#include "serve/wakeups.h"

TAILQ_HEAD(ReaderList, Reader);

struct Cursor
{
	Watch watch; /* has the name and the position */
	Job job;

	/* Private. */
	struct ReaderList readers;
	bool woken; /* during its read */
	int pins;	/* it is kept while a page is handed out, even without readers */
};

/* The statement that reads from a position.  These are in stream_reads.c and feed_reads.c. */
extern Statement *choose_stream_read(Position position, bool is_behind);
extern Statement *choose_feed_read(Position position, bool is_behind);

/* A statement calls the first as it takes a cursor's job, and one of the others with its outcome. */
extern Cursor *cursor_begin_read(Job *job);
extern void cursor_deliver(Job *job, Page *page);
extern void cursor_fail(Job *job, const Failure *failure);

#endif /* CURSOR_H */
