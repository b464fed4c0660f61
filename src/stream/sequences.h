/*
 * sequences.h
 *	  The sequences of stream ids, of the retention gate and of feeds.
 */
#ifndef STREAMS_SEQUENCES_H
#define STREAMS_SEQUENCES_H

#include "utils/relcache.h"

extern int64 sequences_last_id(void);
extern int64 sequences_highest_id(void);
extern int64 sequences_id_in_use(void);
extern Relation sequences_open_ids(void);
extern int64 sequences_next_id(Relation ids, int64 in_use);
extern void sequences_record_ids(void);
extern void sequences_skip_id(int64 id);

extern int64 sequences_activation(void);
extern void sequences_set_activation(int64 value);

extern int64 sequences_feed_bound(void);
extern void sequences_set_feed_bound(int64 value);
extern int64 sequences_feed_restore(void);
extern void sequences_set_feed_restore(int64 value);

#endif /* STREAMS_SEQUENCES_H */
