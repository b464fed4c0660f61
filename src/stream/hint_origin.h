/*
 * hint_origin.h
 *	  Whether a hint from the tail cache still describes the tables.
 */
#ifndef STREAMS_HINT_ORIGIN_H
#define STREAMS_HINT_ORIGIN_H

#include "stream/tail_cache.h"

extern bool hint_origin_holds(const TailOrigin *origin, const TailOrigin *current);
extern bool hint_origin_is_current(const TailOrigin *origin);

#endif /* STREAMS_HINT_ORIGIN_H */
