/*
 * chores.h
 *	  What retention does for groups, and what it asks of them.
 */
#ifndef STREAMS_CHORES_H
#define STREAMS_CHORES_H

#include "store/checkpoints.h"

extern bool chores_run_some(void);
extern Lag chores_lag(const Stream *stream, int64 last_seq);
extern int64 chores_lowest_position(const Stream *stream);
extern bool chores_sweep_stream(const Stream *stream);

#endif /* STREAMS_CHORES_H */
