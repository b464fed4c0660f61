/*
 * seek.c
 *	  Where stream_seek and stream_seek_group may go.
 */
#include "postgres.h"

#include "utils/snapmgr.h"

#include "base/errors.h"
#include "stream/entries.h"
#include "stream/seek.h"

/* Finds the stream as it is now, and where "after", which may be NO_SEQ, is in it.  That may be before trimmed entries. */
int64
seek_find_position(const char *name, int64 after, Stream *stream)
{
	Snapshot snapshot = rows_register_latest();
	LastEntry last;

	if (!catalog_find(name, snapshot, stream, NULL))
		raise_gone(name, ANY_STREAM_ID);
	entries_last_visible(stream, snapshot, &last);
	UnregisterSnapshot(snapshot);

	if (after == NO_SEQ)
		return stream->trimmed_seq;
	if (after > last.seq)
		raise_past_end(name, after, last.seq);
	return after;
}
