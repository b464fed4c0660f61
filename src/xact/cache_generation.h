/*
 * cache_generation.h
 *	  Invalidates caches when plain SQL changes the extension's tables.
 */
#ifndef STREAMS_CACHE_GENERATION_H
#define STREAMS_CACHE_GENERATION_H

#include "access/xact.h"

/* In place of a generation: a direct change is open, so cache nothing. */
#define NO_GENERATION 0

extern void cache_generation_pre_prepare(void);
extern void cache_generation_at_end(XactEvent event);
extern void cache_generation_suspend(void);
extern uint64 cache_generation(void);

#endif /* STREAMS_CACHE_GENERATION_H */
