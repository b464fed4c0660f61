/*
 * intervals.h
 *	  The rules for waits, ages and timeouts.
 */
#ifndef STREAMS_INTERVALS_H
#define STREAMS_INTERVALS_H

#include "datatype/timestamp.h"

/*
 * The longest interval that is accepted.  Adding it to the present cannot
 * overflow a timestamp.
 */
#define MAX_INTERVAL_YEARS 1000

extern int64 interval_microseconds(const Interval *interval);
extern TimestampTz interval_after(TimestampTz moment, const Interval *interval);
extern bool interval_is_usable(const Interval *interval);
extern bool interval_parse(const char *input, Interval *result);

#endif /* STREAMS_INTERVALS_H */
