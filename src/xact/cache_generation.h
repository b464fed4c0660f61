/*
 * cache_generation.h
 *	  Transactions that change the extension's tables by SQL.
 */
#ifndef STREAMS_CACHE_GENERATION_H
#define STREAMS_CACHE_GENERATION_H

/* In place of a generation: such a transaction is open, so remember nothing. */
#define NO_GENERATION 0

extern void cache_generation_install_callback(void);
extern void cache_generation_suspend(void);
extern uint64 cache_generation(void);

#endif /* STREAMS_CACHE_GENERATION_H */
