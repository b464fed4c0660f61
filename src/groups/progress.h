/*
 * progress.h
 *	  Rows of stream_group_positions: how far a group is in a stream, and what comes next.
 */
#ifndef STREAMS_PROGRESS_H
#define STREAMS_PROGRESS_H

#include "utils/uuid.h"

#include "groups/work.h"

/* For Progress.due_at. */
#define IDLE DT_NOBEGIN

typedef struct Progress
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

	TimestampTz left_marker; /* "due_at" before progress_leave() */
} Progress;

extern Progress progress_read(const Probe *probe);
extern void progress_find(Work *work, int64 stream_id, Progress *progress);
extern void progress_find_again(Work *work, int64 stream_id, Progress *progress);
extern void progress_find_settled(Work *work, int64 stream_id, const pg_uuid_t *claim, Progress *progress);
extern void progress_set_first(Work *work, const Stream *stream, Progress *progress);
extern bool progress_is_in(const Progress *progress, const pg_uuid_t *claim);
extern bool progress_may_be_in(const Progress *progress, const pg_uuid_t *claim);
extern bool progress_store(Work *work, Progress *progress, bool wait);

extern TimestampTz progress_advance(Work *work, const Stream *stream, Progress *progress, TimestampTz ready_at);
extern bool progress_leave(Work *work, Progress *progress, bool wait);
extern void progress_unmark(Work *work, const Progress *progress);
extern void progress_line_up(Work *work, Progress *progress, TimestampTz ready_at);
extern bool progress_requeue(Work *work, Progress *progress, TimestampTz ready_at, bool wait);

#endif /* STREAMS_PROGRESS_H */
