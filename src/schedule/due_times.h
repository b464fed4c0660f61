/*
 * due_times.h
 *	  What shared memory knows of when scheduled entries are due.
 */
#ifndef STREAMS_DUE_TIMES_H
#define STREAMS_DUE_TIMES_H

#include "access/xact.h"

#include "shmem/databases.h"

extern Size due_times_shmem_size(void);
extern void due_times_shmem_attach(void *area, bool initialize);

/* For the transactions that schedule entries. */
extern void due_times_note(TimestampTz due_at);
extern void due_times_pre_commit(void);
extern void due_times_at_end(XactEvent event);

/* For the workers. */
extern void due_times_discover(void);
extern DueTimes due_times_read(void);
extern DueRanges due_times_take_added(void);
extern DueRanges due_times_arriving(void);
extern void due_times_advance(DueRanges left);
extern void due_times_forget(void);

#endif /* STREAMS_DUE_TIMES_H */
