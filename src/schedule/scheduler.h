/*
 * scheduler.h
 *	  The writer's turns at the scheduled entries that are due.
 */
#ifndef STREAMS_SCHEDULER_H
#define STREAMS_SCHEDULER_H

#include "datatype/timestamp.h"

extern TimestampTz scheduler_take_turn(bool *may_yield);

#endif /* STREAMS_SCHEDULER_H */
