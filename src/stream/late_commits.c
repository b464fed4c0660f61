/*
 * late_commits.c
 *	  Restarts a stream's clocks when a write to it commits long after it was made.
 *
 * ttl and idle_timeout run from the time of a write, since the time of its
 * commit is stored nowhere.  After a long transaction they would run out before
 * anyone could read what it wrote.  So a transaction that commits late asks
 * retention to restart them.  It cannot set touched_at itself, as appends must
 * not wait for the catalog row.
 *
 * The request (rechecks.c) commits together with the write.  So retention,
 * which looks for a request after it has found a clock run out, cannot see the
 * write without the request.
 */
#include "postgres.h"

#include "utils/snapmgr.h"

#include "base/intervals.h"
#include "stream/changes.h"
#include "stream/late_commits.h"
#include "stream/rechecks.h"

/*
 * A commit is late once this part of the shorter clock has passed, but not
 * sooner than the minimum.  Lower values would cost ordinary commits a row.
 */
#define GRACE_DIVISOR 10
#define MIN_GRACE_MS 100

/*
 * Return how long after a write its commit is late, or 0 if the stream has
 * neither ttl nor idle_timeout.
 */
int32
late_commits_grace_ms(const StreamSettings *settings)
{
	int64 ttl = interval_microseconds(&settings->ttl);
	int64 idle = interval_microseconds(&settings->idle_timeout);
	int64 shorter = ttl == 0 || (idle != 0 && idle < ttl) ? idle : ttl;

	if (shorter == 0)
		return 0;
	return (int32) Min(Max(shorter / 1000 / GRACE_DIVISOR, MIN_GRACE_MS), PG_INT32_MAX);
}

/*
 * Remember a write from which the stream's clocks run: an append, a touch or
 * the creation.  "grace_ms" comes from late_commits_grace_ms().
 */
void
late_commits_note_write(const char *stream, int64 stream_id, TimestampTz now, int32 grace_ms)
{
	if (grace_ms != 0)
		changes_note_deadline(stream, stream_id, TimestampTzPlusMilliseconds(now, grace_ms));
}

/* Just before commit, request a restart for each stream written too long ago. */
void
late_commits_pre_commit(void)
{
	List *late = changes_past_deadline();
	ListCell *cell;

	/* The transaction may have gone on to drop the extension. */
	if (late == NIL || !tables_exist())
		return;

	/* The expressions of an index that a user has added can need a snapshot. */
	PushActiveSnapshot(GetTransactionSnapshot());
	foreach(cell, late)
		rechecks_request_restart(*(int64 *) lfirst(cell));
	PopActiveSnapshot();
}
