/*
 * access.h
 *		Who may make a request.
 */
#ifndef ACCESS_H
#define ACCESS_H

#include "serve/request.h"

extern const char *access_allowed_origin(const char *origin);

/* Each of these answers the request if it returns false.  They are called in this order. */
extern bool access_check_host(Request *request);
extern bool access_check_caller(Request *request, Access access);
extern bool access_check_name(Request *request, Access access, bool is_prefix);
extern bool access_check_expiry(Request *request);

#endif /* ACCESS_H */
