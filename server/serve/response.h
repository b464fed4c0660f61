/*
 * response.h
 *		Building and sending a response.
 */
#ifndef RESPONSE_H
#define RESPONSE_H

#include "serve/request.h"

#define TOO_MANY_CONNECTIONS "The server has too many connections."

/* One response is built at a time: its status, any headers, and then one of the three ends. */
extern void response_begin(Request *request, int status);
extern void response_header(const char *name, const char *value);
extern void response_number(const char *name, int64_t value);
extern void response_offset(Position position);
extern void response_tag(const char *tag);

extern void response_send(Request *request, const char *content_type, Chunk *body);
extern void response_explain(Request *request, const char *format, ...) attribute_printf(2, 3);
extern void response_open_events(Request *request);

/* Each of these is a whole response. */
extern void response_refuse(Request *request, int status, const char *format, ...) attribute_printf(3, 4);
extern void response_refuse_missing(Request *request);
extern void response_refuse_late(Request *request);
extern void response_refuse_for(Request *request, const Failure *failure);

extern void log_failure(const Failure *failure);
extern void request_fail(Request *request, const Failure *failure);
extern void request_fail_with(Request *request, const char *sqlstate);
extern void request_job_failed(Job *job, const Failure *failure);

#endif /* RESPONSE_H */
