/*
 * clock_steps.h
 *	  Noticing that the server's clock was set back.
 */
#ifndef STREAMS_CLOCK_STEPS_H
#define STREAMS_CLOCK_STEPS_H

#include "datatype/timestamp.h"

extern Size clock_steps_shmem_size(void);
extern void clock_steps_shmem_attach(void *area, bool initialize);

extern TimestampTz clock_steps_now(void);
extern uint64 clock_steps_count(void);
extern TimestampTz clock_steps_past(TimestampTz moment, TimestampTz now);

#endif /* STREAMS_CLOCK_STEPS_H */
