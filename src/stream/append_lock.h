/*
 * append_lock.h
 *	  Locks that are held for microseconds, never until commit.
 */
#ifndef STREAMS_APPEND_LOCK_H
#define STREAMS_APPEND_LOCK_H

#include "storage/lock.h"

extern bool append_lock_acquire(LOCKTAG *tag, const char *name, bool queue);
extern void id_lock_acquire(LOCKTAG *tag);
extern void brief_lock_release(const LOCKTAG *tag);
extern bool append_lock_is_held(const char *name);
extern bool id_lock_is_held(void);

#endif /* STREAMS_APPEND_LOCK_H */
