/*
 * launcher_request.h
 *	  Asking the postmaster for the launcher, or for another worker.
 */
#ifndef STREAMS_LAUNCHER_REQUEST_H
#define STREAMS_LAUNCHER_REQUEST_H

#include "nodes/pg_list.h"
#include "postmaster/bgworker.h"

extern void launcher_register(void);
extern BackgroundWorker launcher_describe_worker(const char *type, const char *function);
extern void launcher_report_no_slot(List *databases);
extern void launcher_report_shortage(List *databases);

#endif /* STREAMS_LAUNCHER_REQUEST_H */
