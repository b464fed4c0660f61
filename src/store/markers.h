/*
 * markers.h
 *	  Rows of stream_group_markers.
 */
#ifndef STREAMS_MARKERS_H
#define STREAMS_MARKERS_H

#include "shmem/floors.h"
#include "store/desk.h"

/*
 * The marker of a stream that waits for a dead letter to be written has this
 * added to its time.  Such markers then form a list of their own behind all
 * others, so claims get to healthy streams without passing them.
 */
#define LETTER_DELAY (INT64CONST(100000) * 365 * USECS_PER_DAY)

/* All other markers are below this, or due NEVER. */
#define FIRST_LETTER_MARKER (LETTER_DELAY / 2)

static inline bool
markers_awaits_letter(TimestampTz due_at)
{
	return due_at >= FIRST_LETTER_MARKER && due_at != NEVER;
}

typedef struct Marker
{
	int64 group_id;
	TimestampTz due_at;
	int64 stream_id;
	int64 after_seq; /* the group's work in the stream begins no later than behind this */
} Marker;

extern Marker markers_read(const Probe *probe);
extern Probe *markers_seek_due(Desk *desk, int64 group_id, TimestampTz first, TimestampTz last);
extern void markers_note_taken(int64 group_id, TimestampTz due_at);
extern void markers_insert(Desk *desk, const Marker *marker);
extern bool markers_ensure(Desk *desk, const Marker *marker);
extern bool markers_delete(Desk *desk, Probe *probe);
extern void markers_delete_at(Desk *desk, int64 group_id, int64 stream_id, TimestampTz due_at);
extern int64 markers_lowest_seq(Desk *desk, Sight sight, int64 group_id, int64 stream_id);

extern void markers_note_append(const char *stream, int64 stream_id, int64 first_seq, TimestampTz now);

#endif /* STREAMS_MARKERS_H */
