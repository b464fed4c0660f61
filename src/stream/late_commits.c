/*
 * late_commits.c
 *	  Restarts a stream's clocks when a write to it commits long after it was made.
 *
 * ttl and idle_timeout run from the time of a write, since that of its commit
 * is stored nowhere.  After a long transaction they would run out before anyone
 * could read what it wrote.  So a transaction that commits late asks retention
 * to restart them.  It cannot set touched_at itself, as appends must not wait
 * for the catalog row.
 *
 * The request is a row of stream_rechecks with RESTART_OFFSET added to the
 * stream's id.  It commits together with the write.  So retention, which looks
 * for a request after it has found a clock run out, cannot see the write
 * without the request.
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/snapmgr.h"

#include "base/intervals.h"
#include "stream/changes.h"
#include "stream/late_commits.h"
#include "stream/rechecks.h"

/* Above any stream's id. */
#define RESTART_OFFSET (INT64CONST(1) << 62)

/*
 * A commit is late once this part of the shorter clock has passed, but not
 * sooner than the minimum.  Lower values would cost ordinary commits a row.
 */
#define GRACE_DIVISOR 10
#define MIN_GRACE_MS 100

/* How long after a write its commit is late; 0 if the stream has neither clock. */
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

/* For each write that the clocks run from: an append, a touch or the creation. */
void
late_commits_note_write(const char *stream, int64 stream_id, TimestampTz now, int32 grace_ms)
{
	if (grace_ms != 0)
		changes_note_deadline(stream, stream_id, TimestampTzPlusMilliseconds(now, grace_ms));
}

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
		late_commits_request_restart(*(int64 *) lfirst(cell));
	PopActiveSnapshot();
}

/* The id of the stream that a row of stream_rechecks is about, whichever kind of request it is. */
int64
late_commits_stream_of(int64 recheck)
{
	return recheck >= RESTART_OFFSET ? recheck - RESTART_OFFSET : recheck;
}

void
late_commits_request_restart(int64 stream_id)
{
	(void) rechecks_request(stream_id | RESTART_OFFSET);
}

bool
late_commits_restart_is_requested(int64 stream_id)
{
	return rechecks_exist(stream_id | RESTART_OFFSET);
}

void
late_commits_clear_restart(int64 stream_id)
{
	rechecks_clear(stream_id | RESTART_OFFSET);
}
