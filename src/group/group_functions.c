/*
 * group_functions.c
 *	  The functions that change a group itself, and stream_seek_group.
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "acl/access.h"
#include "base/arguments.h"
#include "base/errors.h"
#include "group/backfill.h"
#include "group/claim_finish.h"
#include "group/group_changes.h"
#include "group/group_functions.h"
#include "group/letter_cycles.h"
#include "group/old_letters.h"
#include "group/position.h"
#include "group/reset_start.h"
#include "stream/retention_gate.h"
#include "stream/positions.h"
#include "xact/open_writers.h"
#include "xact/transaction.h"

/*
 * Raises an error unless the caller has the privilege on the group's whole
 * prefix.  The message does not give the prefix away.
 */
static void
require_over_group(Privilege privilege, const StreamGroup *group)
{
	if (!access_allowed(privilege, group->prefix))
		ereport(ERROR,
				errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("permission denied for group \"%s\"", group->name),
				errdetail("Role \"%s\" has no \"%s\" grant that covers the group's prefix.",
						  GetUserNameFromId(GetUserId(), false), access_privilege_name(privilege)),
				errhint("The database's owner can give one with stream_grant."));
}

void
groups_raise_unknown(const char *name)
{
	ereport(ERROR,
			errcode(ERRCODE_UNDEFINED_OBJECT),
			errmsg("group \"%s\" does not exist", name),
			errhint("Call stream_create_group first."));
}

static StreamGroup *
find_group(const char *name, Privilege privilege)
{
	StreamGroup *group = group_list_find(name);

	if (group == NULL)
		groups_raise_unknown(name);
	require_over_group(privilege, group);
	return group;
}

/*
 * Returns the group of that name, or raises an error if there is none or the
 * caller may not work on it.
 */
StreamGroup *
groups_find_to_consume(const char *name)
{
	return find_group(name, PRIVILEGE_CONSUME);
}

/* Raises an error unless the group covers the stream. */
void
groups_require_cover(const StreamGroup *group, const char *stream)
{
	if (!has_prefix(stream, group->prefix))
		ereport(ERROR,
				errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("group \"%s\" does not cover stream \"%s\"", group->name, stream),
				errdetail("Its prefix is \"%s\".", group->prefix));
}

/*
 * Applies max_attempts and dead_letters, the arguments from the nth on, to
 * *group.  NULL keeps a setting.
 */
static void
settings_arguments(FunctionCallInfo fcinfo, int n, StreamGroup *group)
{
	if (!PG_ARGISNULL(n))
		group->max_attempts = checked_number(PG_GETARG_INT64(n), 0, "max_attempts", NULL);
	if (group->max_attempts == 0 || (!PG_ARGISNULL(n + 1) && VARSIZE_ANY_EXHDR(PG_GETARG_TEXT_PP(n + 1)) == 0))
		group->dead_letters = NULL;
	if (PG_ARGISNULL(n + 1) || VARSIZE_ANY_EXHDR(PG_GETARG_TEXT_PP(n + 1)) == 0)
		return;

	group->dead_letters = name_argument(fcinfo, n + 1, "dead_letters");
	if (group->max_attempts == 0)
		ereport(ERROR,
				errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("dead_letters needs max_attempts"));

	/*
	 * It copies entries of the group's streams to the target, for as long as the
	 * caller may.  An owner's choice stands, whatever becomes of that role.
	 */
	require_over_group(PRIVILEGE_CONSUME, group);
	access_require(PRIVILEGE_APPEND, group->dead_letters);
	group->dead_letters_role = access_is_owner(GetUserId()) ? InvalidOid : GetUserId();
}

/*
 * Workers call this whenever they start, so finding that the group exists takes
 * no lock.
 */
SQL_FUNCTION(stream_create_group)
{
	StreamGroup group = {.name = name_argument(fcinfo, 0, "group name"), .prefix = prefix_argument(fcinfo, 1)};
	GroupCall call;

	require_argument(fcinfo, 2, "from_start");
	require_over_group(PRIVILEGE_MANAGE, &group);
	settings_arguments(fcinfo, 3, &group);
	transaction_begin_write("stream_create_group()");
	if (group_list_find(group.name) != NULL)
		PG_RETURN_BOOL(false);

	retention_gate_note_write();
	group.id = group.lineage = group_list_random_id();
	group.paused_at = group.resumes_at = DT_NOBEGIN;
	do
	{
		const StreamGroup *existing = group_list_lock(group.name, false);

		if (existing != NULL)
		{
			/* The caller's next claim must find it too. */
			group_list_unlock();
			(void) group_changes_are_announced(existing->id, true);
			PG_RETURN_BOOL(false);
		}
	} while (!letter_cycles_rule_out(&group));

	group.created_at = GetCurrentTimestamp();
	group.since = PG_GETARG_BOOL(2) ? DT_NOBEGIN : open_writers_oldest();
	group_list_store(&group);

	group_call_begin(&call, &group, LATEST);
	backfill_begin(&call);
	(void) backfill_step(&call, BACKFILL_STEP);
	group_call_end(&call);
	PG_RETURN_BOOL(true);
}

/*
 * Takes the list's lock, only for a caller who may change the group.  Returns
 * NULL, without it, if there is none.
 */
static StreamGroup *
begin_group_change(FunctionCallInfo fcinfo, const char *function)
{
	const char *name = name_argument(fcinfo, 0, "group name");
	StreamGroup *group;

	transaction_begin_write(function);
	group = group_list_find(name);
	if (group == NULL)
		return NULL;
	require_over_group(PRIVILEGE_MANAGE, group);
	old_letters_record(true);

	group = group_list_lock(name, true);
	if (group == NULL)
		group_list_unlock();
	else
		require_over_group(PRIVILEGE_MANAGE, group);
	return group;
}

SQL_FUNCTION(stream_configure_group)
{
	StreamGroup *group;

	do
	{
		group = begin_group_change(fcinfo, "stream_configure_group()");
		if (group == NULL)
			PG_RETURN_BOOL(false);
		settings_arguments(fcinfo, 1, group);
	} while (!letter_cycles_rule_out(group));
	group_list_store(group);
	PG_RETURN_BOOL(true);
}

/*
 * This only frees the name.  The retention worker removes the group's rows,
 * some of which may be in use.
 */
SQL_FUNCTION(stream_drop_group)
{
	StreamGroup *group = begin_group_change(fcinfo, "stream_drop_group()");

	if (group == NULL)
		PG_RETURN_BOOL(false);
	group->name = NULL;
	group_list_store(group);
	retention_gate_note_write();
	transaction_schedule_retention(GetCurrentTimestamp());
	PG_RETURN_BOOL(true);
}

/*
 * Takes the list's lock and locks the row of a group that must exist, for a
 * caller with that privilege.
 */
static StreamGroup *
lock_group(const char *name, Privilege privilege)
{
	StreamGroup *group;

	(void) find_group(name, privilege);
	retention_gate_note_write();
	old_letters_record(true);
	group = group_list_lock(name, true);
	if (group == NULL)
		groups_raise_unknown(name);
	require_over_group(privilege, group);
	return group;
}

/*
 * A pause is kept in the group's row, of which every backend has a copy, so it
 * costs a claim no look-up.  One that would change nothing is not written, since
 * each write makes all backends read the groups again.
 */
SQL_FUNCTION(stream_pause_group)
{
	const char *name = name_argument(fcinfo, 0, "group name");
	Interval pause_for = PG_ARGISNULL(1) ? (Interval){0} : interval_argument(fcinfo, 1, "pause_for", NULL);
	StreamGroup *group;
	TimestampTz until;
	TimestampTz now;

	transaction_begin_write("stream_pause_group()");
	group = lock_group(name, PRIVILEGE_CONSUME);
	now = GetCurrentTimestamp();
	until = PG_ARGISNULL(1) ? NEVER : now + interval_microseconds(&pause_for);
	if (until <= (group_is_paused(group, now) ? group->resumes_at : now))
	{
		group_list_unlock();
		PG_RETURN_VOID();
	}

	if (!group_is_paused(group, now))
		group->paused_at = now;
	group->resumes_at = until;
	group_list_store(group);
	PG_RETURN_VOID();
}

SQL_FUNCTION(stream_resume_group)
{
	const char *name = name_argument(fcinfo, 0, "group name");
	StreamGroup *group;
	TimestampTz now;

	transaction_begin_write("stream_resume_group()");
	group = lock_group(name, PRIVILEGE_CONSUME);
	now = GetCurrentTimestamp();
	if (!group_is_paused(group, now))
	{
		group_list_unlock();
		PG_RETURN_BOOL(false);
	}

	group->paused_at = DT_NOBEGIN;
	group->resumes_at = now;
	group_list_store(group);
	PG_RETURN_BOOL(true);
}

/*
 * A reset drops the group, and creates one that starts from the moment, with the
 * same name, settings and pause.  Positions, failures and claims go by the id,
 * so they are void at once, and are swept like any dropped group's.
 */
SQL_FUNCTION(stream_reset_group)
{
	const char *name = name_argument(fcinfo, 0, "group name");
	StreamGroup *dropped;
	StreamGroup successor;
	TimestampTz since;
	List *open_entries;
	GroupCall call;

	require_argument(fcinfo, 1, "moment");
	transaction_begin_write("stream_reset_group()");
	(void) find_group(name, PRIVILEGE_MANAGE);
	since = PG_GETARG_TIMESTAMPTZ(1);
	open_entries = reset_start_find(&since);

	dropped = lock_group(name, PRIVILEGE_MANAGE);
	successor = *dropped;
	successor.id = group_list_random_id();
	successor.created_at = GetCurrentTimestamp();
	successor.since = since;
	group_list_replace(dropped, &successor);

	group_call_begin(&call, &successor, LATEST);
	reset_start_queue(&call, open_entries);
	backfill_begin(&call);
	(void) backfill_step(&call, BACKFILL_STEP);
	if (since != DT_NOBEGIN)
		reset_start_queue_recent(&call);
	group_call_end(&call);
	PG_RETURN_VOID();
}

/*
 * Checks a seek to a place whose next entries were trimmed.  The group's own
 * position is allowed, which is how a parked stream is resumed: those entries
 * are lost to the group anyway, and count as missed.
 */
static void
check_trimmed_seek(GroupCall *call, const Stream *stream, int64 after)
{
	Position position;

	position_find_settled(call, stream->id, NULL, &position);
	if (!position.exists || position.seq != after)
		ereport(ERROR,
				errcode(ERRCODE_CURSOR_TRIMMED),
				errmsg("entries of stream \"%s\" after the cursor were trimmed", stream->name),
				errdetail("The cursor is at seq %lld, and entries through seq %lld are gone.",
						  (long long) after, (long long) stream->trimmed_seq),
				errhint("To go on from the oldest entry kept, pass after => NULL to stream_seek_group."));
}

SQL_FUNCTION(stream_seek_group)
{
	const char *group_name = name_argument(fcinfo, 0, "group name");
	const char *name = name_argument(fcinfo, 1, "stream name");
	int64 after = seq_argument(fcinfo, 2, "cursor", name);
	const StreamGroup *group = groups_find_to_consume(group_name);
	int64 seq;
	Stream stream;
	GroupCall call;

	groups_require_cover(group, name);
	transaction_begin_write("stream_seek_group()");
	retention_gate_note_write();

	seq = seek_find_position(name, after, &stream);
	group_call_begin(&call, group, LATEST);
	if (seq < stream.trimmed_seq)
	{
		check_trimmed_seek(&call, &stream, seq);
		seq = stream.trimmed_seq;
	}
	claim_finish_seek(&call, &stream, seq);
	group_call_end(&call);
	PG_RETURN_INT64(seq);
}
