/*
 * position.h
 *	  Rows of stream_group_positions: how far a group is in a stream, and its
 *	  state there.
 */
#ifndef STREAMS_POSITION_H
#define STREAMS_POSITION_H

#include "utils/uuid.h"

#include "group/group_call.h"

/* For Position.due_at, while the stream has no item of its own in the ready queue. */
#define NOT_QUEUED DT_NOBEGIN

/* README.md draws how a stream moves between these.  The letters are stored. */
typedef enum PositionState
{
	POSITION_IDLE = 'i',		/* it was finished when last seen; a writer may since have queued it */
	POSITION_READY = 'r',		/* it has entries left, and waits for its turn */
	POSITION_CLAIMED = 'c',		/* a claim holds it */
	POSITION_DELAYED = 'd',		/* it was put off until "due_at", by a failure or a release */
	POSITION_LETTER_OWED = 'l', /* its next entry is given up, and the dead letter is not written yet */
	POSITION_PARKED = 'p'		/* its next entry is given up, and it waits for a seek */
} PositionState;

/* A group's position in one stream.  A stream that has no row is idle. */
typedef struct Position
{
	/* The columns. */
	int64 stream_id;
	PositionState state;
	int64 seq;			/* the last that is finished */
	int64 suspect_seq;	/* entries up to this one were in a claim that expired */
	bool failing;		/* the stream has rows in stream_group_failures */
	pg_uuid_t claim;	/* with POSITION_CLAIMED */
	TimestampTz due_at; /* of its own item in the ready queue, or NOT_QUEUED */

	/*
	 * The row version.  If another open transaction is updating the row, this
	 * is the version that it has written.
	 */
	bool exists;
	TransactionId changer; /* that open transaction, if any */
	pg_uuid_t leaving;	   /* the claim in the version that "changer" replaces, or zeroes */
	TransactionId writer;  /* who wrote this version, whether it is open or not */
	ItemPointerData tid;

	const char *stream_name; /* NULL, unless the caller has set it to speed up the search for entries */
	TimestampTz left_due_at; /* "due_at" before position_leave() */
} Position;

extern void position_set_due(Position *position, TimestampTz due_at, TimestampTz now);
extern Position position_read(const CachedScan *scan);
extern void position_find(GroupCall *call, int64 stream_id, Position *position);
extern void position_find_again(GroupCall *call, int64 stream_id, Position *position);
extern void position_find_settled(GroupCall *call, int64 stream_id, const pg_uuid_t *claim, Position *position);
extern void position_set_first(GroupCall *call, const Stream *stream, Position *position);
extern bool position_is_in(const Position *position, const pg_uuid_t *claim);
extern bool position_may_be_in(const Position *position, const pg_uuid_t *claim);
extern bool position_store(GroupCall *call, Position *position, bool wait);

extern TimestampTz position_advance(GroupCall *call, const Stream *stream, Position *position, TimestampTz ready_at);
extern bool position_leave(GroupCall *call, Position *position, bool wait);
extern void position_dequeue(GroupCall *call, const Position *position);
extern void position_enqueue(GroupCall *call, Position *position, TimestampTz ready_at);
extern bool position_requeue(GroupCall *call, Position *position, TimestampTz ready_at, bool wait);

#endif /* STREAMS_POSITION_H */
