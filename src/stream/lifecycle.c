/*
 * lifecycle.c
 *	  stream_create, stream_configure, stream_touch, the trims and stream_delete.
 *
 * These work on the latest state of a stream, at any isolation level.
 */
#include "postgres.h"

#include "acl/access.h"
#include "base/arguments.h"
#include "base/errors.h"
#include "stream/features.h"
#include "stream/late_commits.h"
#include "stream/lifecycle.h"
#include "stream/stream_settings.h"
#include "stream/tail.h"
#include "stream/trim.h"
#include "xact/transaction.h"

/*
 * Check the stream's name, which is the first argument, and the grant, and
 * begin the write.  Returns the name.
 */
static const char *
begin_call(FunctionCallInfo fcinfo, Privilege privilege, const char *function)
{
	const char *name = name_argument(fcinfo, 0, "stream name");

	access_require(privilege, name);
	transaction_begin_write(function);
	return name;
}

SQL_FUNCTION(stream_create)
{
	const char *name = begin_call(fcinfo, PRIVILEGE_APPEND, "stream_create()");
	GivenSettings given = settings_arguments(fcinfo, name);
	Tail tail;

	tail_begin(&tail, name, ANY_STREAM_ID);
	tail.given = given;
	tail.default_ttl = (Interval){0};
	if (tail_lock(&tail, TAIL_CREATE))
		tail_unlock(&tail);
	tail_end(&tail);
	PG_RETURN_BOOL(tail.created);
}

/*
 * Make the stream due, so that retention applies the new settings after the
 * commit.
 */
SQL_FUNCTION(stream_configure)
{
	const char *name = begin_call(fcinfo, PRIVILEGE_MANAGE, "stream_configure()");
	GivenSettings given = settings_arguments(fcinfo, name);
	Stream stream;

	if (!catalog_lock(name, ANY_STREAM_ID, &stream))
		raise_gone(name, ANY_STREAM_ID);

	settings_overwrite(&stream.settings, &given);

	/* Changing due_at in each of many calls would cost entries in every index. */
	if (!stream.own || stream.due_at > GetCurrentTimestamp())
		stream.due_at = GetCurrentTimestamp();
	catalog_update(&stream);
	PG_RETURN_VOID();
}

/*
 * Release the append lock, and raise ST001 unless the stream is open or still
 * may be.
 */
static void
unlock_and_require_open(Tail *tail)
{
	tail_unlock(tail);
	if (tail->last.kind == ENTRY_END && !TransactionIdIsValid(tail->last.writer))
		raise_closed(tail->name, tail->last.seq, tail->last.end_status);
}

/*
 * A close in progress is waited out before the catalog row is locked, since the
 * closer may want that row next.  One that begins later comes after the touch.
 * Retention skips a locked row, so it cannot expire the stream meanwhile.
 */
SQL_FUNCTION(stream_touch)
{
	const char *name = begin_call(fcinfo, PRIVILEGE_APPEND, "stream_touch()");
	Stream stream;
	Tail tail;

	tail_begin(&tail, name, stream_id_argument(fcinfo, 1, name));
	for (;;)
	{
		if (!tail_lock(&tail, TAIL_CREATE))
			raise_gone(name, tail.required_id);
		if (tail.last.kind == ENTRY_END && TransactionIdIsValid(tail.last.writer))
		{
			tail_unlock_and_wait(&tail, tail.last.writer);
			continue;
		}
		unlock_and_require_open(&tail);
		if (catalog_lock(name, tail.stream_id, &stream))
			break;
	}

	/* Whoever had the row before us may have closed the stream. */
	if (tail_lock(&tail, 0))
		unlock_and_require_open(&tail);
	tail_end(&tail);

	stream.touched_at = GetCurrentTimestamp();
	late_commits_note_write(name, stream.id, stream.touched_at, late_commits_grace_ms(&stream.settings));
	catalog_update(&stream);
	PG_RETURN_VOID();
}

/*
 * Trim, and return the number of entries removed.  The caller has locked the
 * catalog row.
 */
static int64
trim_before(Stream *stream, int64 before_seq)
{
	Trim trim = {.before_seq = before_seq, .budget = PG_INT64_MAX};

	features_removing(stream);
	trim_entries(stream, &trim);
	if (trim.removed > 0)
		catalog_update(stream);
	return trim.removed;
}

SQL_FUNCTION(stream_trim)
{
	const char *name = begin_call(fcinfo, PRIVILEGE_MANAGE, "stream_trim()");
	int64 before_seq;
	Stream stream;

	require_argument(fcinfo, 1, "before_seq");
	before_seq = seq_argument(fcinfo, 1, "before_seq", name);
	PG_RETURN_INT64(catalog_lock(name, ANY_STREAM_ID, &stream) ? trim_before(&stream, before_seq) : 0);
}

/*
 * Trim what every consumer, feed consumer and group has finished, or nothing if there are
 * none.
 */
SQL_FUNCTION(stream_trim_finished)
{
	const char *name = begin_call(fcinfo, PRIVILEGE_MANAGE, "stream_trim_finished()");
	int64 finished;
	Stream stream;

	if (!catalog_lock(name, ANY_STREAM_ID, &stream))
		PG_RETURN_INT64(0);
	finished = features_finished_seq(&stream);
	PG_RETURN_INT64(finished == PG_INT64_MAX ? 0 : trim_before(&stream, finished + 1));
}

/*
 * Append a tombstone and free the name.  Removing the entries here would take
 * long, and miss those that are still open.  Retention sweeps them, with the
 * checkpoints.  The caller has locked the catalog row.
 */
void
lifecycle_delete(Stream *stream)
{
	Tail tail;

	features_removing(stream);
	tail_begin(&tail, stream->name, stream->id);
	if (!tail_lock(&tail, 0))
		elog(ERROR, "stream \"%s\" vanished while locked", stream->name);
	tail_append_tombstone(&tail);
	tail_unlock(&tail);
	tail_end(&tail);

	catalog_mark_deleted(stream);
}

SQL_FUNCTION(stream_delete)
{
	const char *name = begin_call(fcinfo, PRIVILEGE_MANAGE, "stream_delete()");
	Stream stream;

	if (!catalog_lock(name, ANY_STREAM_ID, &stream))
		PG_RETURN_BOOL(false);
	lifecycle_delete(&stream);
	PG_RETURN_BOOL(true);
}
