/*
 * lookup.h
 *		Finding out about a request's stream.
 */
#ifndef LOOKUP_H
#define LOOKUP_H

#include "serve/request.h"

extern void lookup_stream(Request *request, Access access, int64_t known_id, void (*then)(Request *request));
extern bool lookup_recall(Request *request);
extern void lookup_remember(const Request *request);
extern void lookup_forget(const char *name);

#endif /* LOOKUP_H */
