/*
 * clock_steps.c
 *	  Noticing that the server's clock was set back.
 *
 * Groups order their work by the time of day.  After a step back, what was
 * ready before it looks as if it were not due yet.  So they read the clock
 * here, where it is compared with a recent reading.  The server's start counts
 * as a step, since the clock may have been set while it was down.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "port/atomics.h"

#include "base/common.h"
#include "group/clock_steps.h"
#include "shmem/segment.h"

/*
 * The shared reading is renewed no more often, so that it is rarely written.  A
 * smaller step may go unnoticed.
 */
#define RENEW_AFTER (USECS_PER_SEC / 4)

/* A past event whose time is further ahead than this is from before a step. */
#define MAX_SKEW USECS_PER_SEC

/* No lock is needed: a race can only count one step twice. */
typedef struct ClockSteps
{
	pg_atomic_uint64 reading;
	pg_atomic_uint64 count;
	pg_atomic_uint64 noticed_at; /* of the last step */
} ClockSteps;

static ClockSteps *steps = NULL;

Size
clock_steps_shmem_size(void)
{
	return sizeof(ClockSteps);
}

void
clock_steps_shmem_attach(void *area, bool initialize)
{
	steps = area;
	if (!initialize)
		return;
	pg_atomic_init_u64(&steps->reading, (uint64) GetCurrentTimestamp());
	pg_atomic_init_u64(&steps->count, 0);
	pg_atomic_init_u64(&steps->noticed_at, pg_atomic_read_u64(&steps->reading));
}

/*
 * Returns the time of day.  The shared reading is fetched first, so only a step
 * can put it ahead of ours.
 */
TimestampTz
clock_steps_now(void)
{
	TimestampTz earlier;
	TimestampTz now;

	if (!shmem_is_preloaded())
		return GetCurrentTimestamp();

	earlier = (TimestampTz) pg_atomic_read_u64(&steps->reading);
	pg_read_barrier();
	now = GetCurrentTimestamp();
	if (now < earlier)
	{
		pg_atomic_write_u64(&steps->noticed_at, (uint64) now);
		pg_atomic_fetch_add_u64(&steps->count, 1);
	}
	if (now < earlier || now - earlier > RENEW_AFTER)
		pg_atomic_write_u64(&steps->reading, (uint64) now);
	return now;
}

/* How many steps have been noticed since the server started. */
uint64
clock_steps_count(void)
{
	return pg_atomic_read_u64(&steps->count);
}

/*
 * Given the time of something that has happened, returns one to measure its age
 * from.  What lies ahead is at least as old as the last step.  On a standby it
 * may only mean that the primary's clock is faster.
 */
TimestampTz
clock_steps_past(TimestampTz moment, TimestampTz now)
{
	if (moment == NEVER || moment <= now + MAX_SKEW || !shmem_is_preloaded() || RecoveryInProgress())
		return moment;
	return (TimestampTz) pg_atomic_read_u64(&steps->noticed_at);
}
