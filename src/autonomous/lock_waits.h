/*
 * lock_waits.h
 *	  Whether another process that asks for a lock would be waiting for us.
 */
#ifndef STREAMS_LOCK_WAITS_H
#define STREAMS_LOCK_WAITS_H

#include "storage/lock.h"

extern bool lock_waits_for_us(const LOCKTAG *tag, LOCKMODE mode);

#endif /* STREAMS_LOCK_WAITS_H */
