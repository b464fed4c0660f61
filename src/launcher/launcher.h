/*
 * launcher.h
 *	  The process that starts the other workers.
 */
#ifndef STREAMS_LAUNCHER_H
#define STREAMS_LAUNCHER_H

#include "base/common.h"

extern void launcher_register(void);
extern PGDLLEXPORT void streams_launcher_main(Datum arg);

#endif /* STREAMS_LAUNCHER_H */
