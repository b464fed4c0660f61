/*
 * watchdog.h
 *	  Keeps the writer from being held up for the sake of one caller.
 */
#ifndef STREAMS_WATCHDOG_H
#define STREAMS_WATCHDOG_H

#include "storage/lock.h"

/* "is_pointless" is called in a signal handler. */
extern void watchdog_install(bool (*is_pointless)(void));
extern void watchdog_start(void);
extern void watchdog_stop(void);
extern bool watchdog_met_lock(LOCKTAG *tag, LOCKMODE *mode);

#endif /* STREAMS_WATCHDOG_H */
