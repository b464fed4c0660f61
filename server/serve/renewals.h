/*
 * renewals.h
 *		Restarting the sliding TTL of streams that are read.
 */
#ifndef RENEWALS_H
#define RENEWALS_H

#include "serve/request.h"

extern int64_t renew_for_reader(const Request *request);
extern bool renewals_are_pending(void);

#endif /* RENEWALS_H */
