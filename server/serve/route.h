/*
 * route.h
 *		From a request's head to its handler.
 */
#ifndef ROUTE_H
#define ROUTE_H

#include "serve/request.h"

extern void route_request(Request *request);

#endif /* ROUTE_H */
