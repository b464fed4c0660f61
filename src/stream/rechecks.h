/*
 * rechecks.h
 *	  Requests to retention, stored as rows of stream_rechecks.
 */
#ifndef STREAMS_RECHECKS_H
#define STREAMS_RECHECKS_H

/* What one row of stream_rechecks asks for. */
typedef struct Recheck
{
	int64 stream_id;
	bool restart_clocks; /* set touched_at to the present before the pass */
} Recheck;

extern Recheck rechecks_decode(int64 stored);

/* Requests for a retention pass. */
extern bool rechecks_request(int64 stream_id);
extern void rechecks_clear(int64 stream_id, bool may_keep_one);

/* Requests to restart a stream's clocks. */
extern void rechecks_request_restart(int64 stream_id);
extern bool rechecks_restart_is_requested(int64 stream_id);
extern void rechecks_clear_restart(int64 stream_id);

#endif /* STREAMS_RECHECKS_H */
