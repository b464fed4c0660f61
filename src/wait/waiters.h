/*
 * waiters.h
 *	  Backends that wait for streams, and how the end of a transaction wakes them.
 */
#ifndef STREAMS_WAITERS_H
#define STREAMS_WAITERS_H

/*
 * A watch wants one of these, or else the seq of the open entry that holds its
 * waiter back.
 */
#define WANT_ANYTHING 0				 /* any commit or abort */
#define WANT_COMMITS (-1)			 /* any commit */
#define WANT_NO_ENTRIES PG_INT64_MAX /* only what concerns every watch */

/* What a transaction that has just ended did under one key. */
typedef struct Wake
{
	uint64 key;
	bool committed;
	bool everyone; /* concerns every watch, whatever it wants */
	int64 low_seq; /* the range of its entries */
	int64 high_seq;
} Wake;

extern Size waiters_shmem_size(void);
extern void waiters_shmem_attach(void *area, bool initialize);

extern uint64 waiters_key(const char *stream, const char *consumer);

/* For the waiter.  Its watches are numbered as the keys were. */
extern void waiters_register(const uint64 *keys, int count);
extern void waiters_unregister(void);
extern bool waiters_was_woken(void);
extern void waiters_take_changes(bool *changed);
extern void waiters_want(int watch, int64 wanted);
extern int waiters_pause(void);

/* After commit or abort. */
extern void waiters_wake(const Wake *wake);
extern void waiters_set_latches(void);

#endif /* STREAMS_WAITERS_H */
