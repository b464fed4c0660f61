/*
 * http.h
 *		The driver for a server of the Durable Streams protocol.
 */
#ifndef HTTP_H
#define HTTP_H

#include "driver.h"

extern const Driver http_driver;

#endif /* HTTP_H */
