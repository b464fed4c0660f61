/*
 * set_aside.h
 *	  The streams whose due entries the writer could not append.
 */
#ifndef STREAMS_SET_ASIDE_H
#define STREAMS_SET_ASIDE_H

#include "datatype/timestamp.h"
#include "lib/pairingheap.h"
#include "nodes/pg_list.h"

/* A place in the order of one stream's scheduled entries. */
typedef struct StreamPlace
{
	TimestampTz due_at;
	TimestampTz scheduled_at;
} StreamPlace;

/* Returns "place", or the place before all entries that are due at this time if that is earlier. */
static inline StreamPlace
place_before(StreamPlace place, TimestampTz due_at)
{
	return due_at <= place.due_at ? (StreamPlace){due_at, DT_NOBEGIN} : place;
}

typedef struct SetAside
{
	int64 stream_id;
	StreamPlace from; /* none of its entries that the writer has passed comes earlier */
	TimestampTz since;
	TimestampTz retry_at;
	bool put_off; /* since set_aside_ready() last returned it */
	bool failed;  /* its last try ended in an error */
	pairingheap_node node;
} SetAside;

extern SetAside *set_aside_find(int64 stream_id);
extern SetAside *set_aside_put_off(int64 stream_id, TimestampTz from, TimestampTz tried_since);
extern List *set_aside_ready(TimestampTz now, int limit);
extern TimestampTz set_aside_next_retry(void);
extern void set_aside_remove(SetAside *stream);
extern void set_aside_clear(void);

#endif /* STREAMS_SET_ASIDE_H */
