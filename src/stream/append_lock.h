/*
 * append_lock.h
 *	  The append lock and the id lock, which are never held until commit.
 */
#ifndef STREAMS_APPEND_LOCK_H
#define STREAMS_APPEND_LOCK_H

#include "storage/lock.h"

extern Size append_lock_shmem_size(void);
extern void append_lock_shmem_attach(void *area, bool initialize);

extern bool append_lock_acquire(LOCKTAG *tag, const char *name, bool queue);
extern bool append_lock_acquire_in_hurry(LOCKTAG *tag, const char *name);
extern bool append_lock_try(LOCKTAG *tag, const char *name);
extern void id_lock_acquire(LOCKTAG *tag);
extern bool id_lock_try(LOCKTAG *tag);
extern void id_lock_acquire_shared(LOCKTAG *tag);
extern void id_lock_release_shared(const LOCKTAG *tag);
extern void brief_lock_release(const LOCKTAG *tag);
extern bool append_lock_is_held(const char *name);
extern bool id_lock_is_held(void);

#endif /* STREAMS_APPEND_LOCK_H */
