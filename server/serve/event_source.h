/*
 * event_source.h
 *		What the responses of /v1/events have in common.
 */
#ifndef EVENT_SOURCE_H
#define EVENT_SOURCE_H

#include "serve/live.h"

extern const char *event_source_last_id(const Request *request);
extern void event_source_begin(Request *request);
extern void event_source_open(Request *request);
extern void event_source_end(Request *request);

/* For a Handler. */
extern void event_source_tick(Request *request);
extern void event_source_fail(Request *request, const Failure *failure);
extern void event_source_stop(Request *request);

#endif /* EVENT_SOURCE_H */
