/*
 * feed_lag.h
 *	  What feed consumers keep from retention, and what their moves set free.
 */
#ifndef STREAMS_FEED_LAG_H
#define STREAMS_FEED_LAG_H

#include "stream/features.h"

extern Lag feed_lag_of_stream(const struct Stream *stream, int64 last_seq);
extern List *feed_lag_held_by(const struct Stream *stream, int64 last_seq);
extern int64 feed_lag_finished_seq(const struct Stream *stream);
extern void feed_lag_release(int64 feed_id, const char *prefix, int64 from, int64 to);
extern int64 feed_lag_release_streams(const char *prefix);

#endif /* STREAMS_FEED_LAG_H */
