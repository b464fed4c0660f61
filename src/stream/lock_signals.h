/*
 * lock_signals.h
 *	  Where those who wait for an append lock hear of its release.
 */
#ifndef STREAMS_LOCK_SIGNALS_H
#define STREAMS_LOCK_SIGNALS_H

#include "storage/condition_variable.h"
#include "storage/lock.h"

extern Size lock_signals_shmem_size(void);
extern void lock_signals_shmem_attach(void *area, bool initialize);

extern ConditionVariable *lock_signals_for(const LOCKTAG *tag);
extern void lock_signals_send(const LOCKTAG *tag);

#endif /* STREAMS_LOCK_SIGNALS_H */
