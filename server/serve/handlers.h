/*
 * handlers.h
 *		What answers each kind of request.
 */
#ifndef HANDLERS_H
#define HANDLERS_H

#include "serve/request.h"

/* writes.c */
extern const Handler create_handler;
extern const Handler append_handler;
extern const Handler delete_handler;

/* reads.c */
extern const Handler head_handler;
extern const Handler read_handler;

/* stream_events.c and feed_events.c */
extern const Handler stream_events_handler;
extern const Handler feed_events_handler;

/* health.c */
extern const Handler health_handler;
extern const Handler metrics_handler;

#endif /* HANDLERS_H */
