/*
 * position.h
 *	  Rows of stream_group_positions: how far a group is in a stream, and what comes next.
 */
#ifndef STREAMS_POSITION_H
#define STREAMS_POSITION_H

#include "utils/uuid.h"

#include "group/work.h"

/* For Position.due_at. */
#define IDLE DT_NOBEGIN

typedef struct Position
{
	int64 stream_id;
	const char *stream_name; /* NULL, unless the caller has set it to speed up the search for entries */
	int64 seq;
	int64 suspect_seq;
	bool failing; /* the stream has rows in stream_group_failures */
	bool claimed;
	pg_uuid_t claim;
	TimestampTz due_at; /* that of its own marker, or IDLE */
	bool put_off;		/* due_at was still to come when it was set */

	bool exists;
	TransactionId changer; /* another open transaction has the row; the rest is from a version that it wrote, if any */
	pg_uuid_t leaving;	   /* the claim in the version that it replaces, or zeroes */
	TransactionId writer;  /* of this version, whether it is open or not */
	ItemPointerData tid;

	TimestampTz left_marker; /* "due_at" before position_leave() */
} Position;

extern Position position_read(const CachedScan *probe);
extern void position_find(Work *work, int64 stream_id, Position *progress);
extern void position_find_again(Work *work, int64 stream_id, Position *progress);
extern void position_find_settled(Work *work, int64 stream_id, const pg_uuid_t *claim, Position *progress);
extern void position_set_first(Work *work, const Stream *stream, Position *progress);
extern bool position_is_in(const Position *progress, const pg_uuid_t *claim);
extern bool position_may_be_in(const Position *progress, const pg_uuid_t *claim);
extern bool position_store(Work *work, Position *progress, bool wait);

extern TimestampTz position_advance(Work *work, const Stream *stream, Position *progress, TimestampTz ready_at);
extern bool position_leave(Work *work, Position *progress, bool wait);
extern void position_unmark(Work *work, const Position *progress);
extern void position_line_up(Work *work, Position *progress, TimestampTz ready_at);
extern bool position_requeue(Work *work, Position *progress, TimestampTz ready_at, bool wait);

#endif /* STREAMS_POSITION_H */
