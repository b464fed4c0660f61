/*
 * cursors.h
 *		Reading for all readers, of which those at one position share each read.
 */
#ifndef CURSORS_H
#define CURSORS_H

#include "serve/page.h"

typedef struct Cursor Cursor;
typedef struct Reader Reader;

/* A part of a request's state.  It reads the stream or prefix in request->name. */
struct Reader
{
	Request *request;
	Position position;

	/*
	 * Gets the next page, which may be empty.  By then the position is behind the
	 * page, and the reader has left its cursor.  An error goes to request_fail().
	 */
	void (*deliver)(Reader *reader, Page *page);

	/* Private. */
	Cursor *cursor;
	bool skips_read; /* the cursor's read in progress is too old for it */
	TAILQ_ENTRY(Reader)
	entry;
};

typedef enum Freshness
{
	READ_ON_NEWS, /* the reader has all that there was a moment ago */
	READ_NOW	  /* it wants a read that starts after this call */
} Freshness;

extern void reader_follow(Reader *reader, Freshness freshness);
extern void reader_leave(Reader *reader);

#endif /* CURSORS_H */
