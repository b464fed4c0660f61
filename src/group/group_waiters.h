/*
 * group_waiters.h
 *	  Backends that wait for a group to have work.
 */
#ifndef STREAMS_GROUP_WAITERS_H
#define STREAMS_GROUP_WAITERS_H

#include "datatype/timestamp.h"

/* In place of the time at which work is due.  A paused group's waiter wants only the first. */
#define WAKE_GROUP_CHANGED DT_NOBEGIN
#define WAKE_WORK_READY (DT_NOBEGIN + 1)

extern Size group_waiters_shmem_size(void);
extern void group_waiters_shmem_attach(void *area, bool initialize);

extern void group_waiters_join(int64 group_id, int64 redrive_queue);
extern void group_waiters_leave(bool to_claim);
extern bool group_waiters_am_first(void);
extern void group_waiters_rearm(void);
extern void group_waiters_want(TimestampTz due_by);
extern bool group_waiters_was_woken(void);
extern void group_waiters_wake(int64 group_id, TimestampTz due);

#endif /* STREAMS_GROUP_WAITERS_H */
