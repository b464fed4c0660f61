/*
 * lag.c
 *	  How far consumers and groups are behind: stream_lag, and the rows of
 *	  stream_consumers and stream_groups.
 *
 * All of them show the caller's snapshot, and only what the caller may watch.
 */
#include "postgres.h"

#include "access/tableam.h"
#include "utils/builtins.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "acl/access.h"
#include "base/arguments.h"
#include "base/result_set.h"
#include "group/clock_steps.h"
#include "group/group_stats.h"
#include "stream/entries.h"

enum
{
	LAG_CONSUMER,
	LAG_KIND,
	LAG_STREAM,
	LAG_CHECKPOINT,
	LAG_LAG,
	LAG_LAG_TIME,
	LAG_STATE,
	LAG_ATTEMPTS,
	LAG_LAST_ERROR,
	LAG_COLUMNS
};

#define CONSUMERS_COLUMNS 4
#define GROUP_SETTINGS_COLUMNS 4
#define GROUP_STATE_COLUMNS 8

/* The sums over a group's streams. */
typedef struct GroupTotals
{
	int64 streams[NUM_STATES];
	int64 lag;
	int64 missed;
	TimestampTz oldest;
	TimestampTz ready_since;
} GroupTotals;

/* Adds the row for one checkpoint, which is so many entries behind. */
typedef void (*AddCheckpoint)(ReturnSetInfo *result, const RowScan *rows, const Stream *stream, int64 behind);

/*
 * Translates a stored time to the clock as it is now, which may have been set
 * back since.
 */
static TimestampTz
past(TimestampTz moment)
{
	return clock_steps_past(moment, clock_steps_now());
}

/* Returns the interval since a stored time, or zero for NEVER. */
static Datum
time_since(TimestampTz moment)
{
	TimestampTz then = past(moment);
	TimestampTz now = GetCurrentTimestamp();

	return DirectFunctionCall2(timestamp_mi, TimestampTzGetDatum(now), TimestampTzGetDatum(Min(then, now)));
}

/* The columns of the view stream_groups that hold settings. */
SQL_FUNCTION(stream_get_groups)
{
	ReturnSetInfo *result = result_set_begin(fcinfo, GROUP_SETTINGS_COLUMNS);
	ListCell *cell;

	foreach(cell, group_list_read(GetActiveSnapshot(), NULL))
	{
		const StreamGroup *group = lfirst(cell);
		bool nulls[GROUP_SETTINGS_COLUMNS] = {false, false, group->max_attempts == 0, group->dead_letters == NULL};
		Datum values[GROUP_SETTINGS_COLUMNS] = {
			CStringGetTextDatum(group->name),
			CStringGetTextDatum(group->prefix),
			Int64GetDatum(group->max_attempts),
			group->dead_letters == NULL ? (Datum) 0 : CStringGetTextDatum(group->dead_letters),
		};

		if (access_may_monitor(group->prefix))
			tuplestore_putvalues(result->setResult, result->setDesc, values, nulls);
	}
	return (Datum) 0;
}

static void
add_to_totals(const StreamGroup *group, const Stream *stream, const StreamLag *lag, void *arg)
{
	GroupTotals *totals = arg;
	TimestampTz oldest = past(lag->oldest);
	TimestampTz ready_since = past(lag->ready_since);

	totals->streams[lag->state]++;
	totals->lag += lag->lag;
	totals->missed += lag->missed;
	totals->oldest = Min(totals->oldest, oldest);
	if (lag->state == LAG_STATE_READY)
		totals->ready_since = Min(totals->ready_since, ready_since);
}

/* Returns from when on the group could have handed out work, or NEVER during a pause. */
static TimestampTz
working_since(const StreamGroup *group)
{
	TimestampTz since = Max(group->created_at, group->resumes_at);

	return group_is_paused(group, GetCurrentTimestamp()) ? NEVER : past(since);
}

static void
add_group_state(ReturnSetInfo *result, const StreamGroup *group)
{
	GroupTotals totals = {.oldest = NEVER, .ready_since = NEVER};
	int64 counted = group_stats_of_unfinished(group, add_to_totals, &totals);
	bool nulls[GROUP_STATE_COLUMNS] = {false};
	Datum values[GROUP_STATE_COLUMNS] = {
		Int64GetDatum(totals.streams[LAG_STATE_READY]),
		Int64GetDatum(totals.streams[LAG_STATE_WORKING]),
		Int64GetDatum(totals.streams[LAG_STATE_RETRYING]),
		Int64GetDatum(totals.streams[LAG_STATE_PARKED]),
		Int64GetDatum(totals.lag),
		time_since(totals.oldest),
		time_since(Max(totals.ready_since, working_since(group))),
		Int64GetDatum(counted + totals.missed),
	};

	tuplestore_putvalues(result->setResult, result->setDesc, values, nulls);
}

/* The columns of the view stream_groups that add up one group's streams. */
SQL_FUNCTION(stream_get_group_state)
{
	const char *name = name_argument(fcinfo, 0, "group name");
	ReturnSetInfo *result = result_set_begin(fcinfo, GROUP_STATE_COLUMNS);
	const List *named = group_list_read(GetActiveSnapshot(), name);
	const StreamGroup *group = named == NIL ? NULL : linitial(named);

	if (group != NULL && access_may_monitor(group->prefix))
		add_group_state(result, group);
	return (Datum) 0;
}

/*
 * Adds a row of stream_lag.  An error can quote a payload, so pg_monitor alone
 * does not show it.
 */
static void
add_lag(ReturnSetInfo *result, const char *consumer, const char *kind, const char *stream, const StreamLag *lag)
{
	bool shows_error = lag->error != NULL &&
					   (access_allowed(PRIVILEGE_READ, stream) || access_allowed(PRIVILEGE_CONSUME, stream));
	bool nulls[LAG_COLUMNS] = {[LAG_LAST_ERROR] = !shows_error};
	Datum values[LAG_COLUMNS] = {
		[LAG_CONSUMER] = CStringGetTextDatum(consumer),
		[LAG_KIND] = CStringGetTextDatum(kind),
		[LAG_STREAM] = CStringGetTextDatum(stream),
		[LAG_CHECKPOINT] = Int64GetDatum(lag->checkpoint),
		[LAG_LAG] = Int64GetDatum(lag->lag),
		[LAG_LAG_TIME] = time_since(lag->oldest),
		[LAG_STATE] = CStringGetTextDatum(lag_state_names[lag->state]),
		[LAG_ATTEMPTS] = Int64GetDatum(lag->attempts),
		[LAG_LAST_ERROR] = shows_error ? CStringGetTextDatum(lag->error) : (Datum) 0,
	};

	tuplestore_putvalues(result->setResult, result->setDesc, values, nulls);
}

static void
add_group_lag(const StreamGroup *group, const Stream *stream, const StreamLag *lag, void *result)
{
	add_lag(result, group->name, "group", stream->name, lag);
}

static void
add_unfinished(const StreamGroup *group, const Stream *stream, const StreamLag *lag, void *result)
{
	if (lag->state != LAG_STATE_IDLE && access_may_monitor(stream->name))
		add_group_lag(group, stream, lag, result);
}

/* Has an open transaction moved the scan's current checkpoint? */
static bool
is_being_consumed(const RowScan *rows)
{
	SnapshotData dirty;

	InitDirtySnapshot(dirty);
	return table_tuple_satisfies_snapshot(rows->table, rows->slot, &dirty) && TransactionIdIsValid(dirty.xmax);
}

/* The AddCheckpoint of stream_lag. */
static void
add_consumer_lag(ReturnSetInfo *result, const RowScan *rows, const Stream *stream, int64 behind)
{
	int64 seq = DatumGetInt64(rows->values[CHECKPOINTS_SEQ]);
	StreamLag lag = group_stats_behind(stream, seq, GetActiveSnapshot());

	lag.lag = behind;
	if (seq < stream->trimmed_seq)
		lag.state = LAG_STATE_TRIMMED;
	else if (is_being_consumed(rows))
		lag.state = LAG_STATE_WORKING;
	add_lag(result, TextDatumGetCString(rows->values[CHECKPOINTS_CONSUMER]), "consumer", stream->name, &lag);
}

/* The AddCheckpoint of stream_consumers. */
static void
add_consumer(ReturnSetInfo *result, const RowScan *rows, const Stream *stream, int64 behind)
{
	bool nulls[CONSUMERS_COLUMNS] = {false};
	Datum values[CONSUMERS_COLUMNS] = {
		rows->values[CHECKPOINTS_CONSUMER],
		CStringGetTextDatum(stream->name),
		rows->values[CHECKPOINTS_SEQ],
		Int64GetDatum(behind),
	};

	tuplestore_putvalues(result->setResult, result->setDesc, values, nulls);
}

/*
 * Calls "add" for the checkpoints of one consumer, or on one stream; NULL
 * stands for all.  The lag includes entries that were trimmed.
 */
static void
add_checkpoints(ReturnSetInfo *result, AddCheckpoint add, const char *consumer, const Stream *stream)
{
	MemoryContext scratch = AllocSetContextCreate(CurrentMemoryContext, "streams list", ALLOCSET_DEFAULT_SIZES);
	ScanKeyData keys[2];
	RowScan rows;
	int nkeys = 0;

	if (stream != NULL)
		key_int64(&keys[nkeys++], 1, BTEqualStrategyNumber, stream->id);
	if (consumer != NULL)
		key_text(&keys[nkeys++], 2, BTEqualStrategyNumber, consumer);
	rows_begin(&rows, INDEX_CHECKPOINTS, GetActiveSnapshot(), nkeys, keys);
	while (rows_next(&rows, ForwardScanDirection))
	{
		MemoryContext caller = MemoryContextSwitchTo(scratch);
		LastEntry last;
		Stream found;

		if (catalog_find_id(DatumGetInt64(rows.values[CHECKPOINTS_STREAM_ID]), GetActiveSnapshot(), &found) &&
			found.name != NULL && access_may_monitor(found.name))
		{
			entries_last_visible(&found, GetActiveSnapshot(), &last);
			add(result, &rows, &found, Max(last.seq - DatumGetInt64(rows.values[CHECKPOINTS_SEQ]), 0));
		}
		MemoryContextSwitchTo(caller);
		MemoryContextReset(scratch);
	}
	rows_end(&rows);
	MemoryContextDelete(scratch);
}

/* The rows of the view stream_consumers. */
SQL_FUNCTION(stream_get_consumers)
{
	add_checkpoints(result_set_begin(fcinfo, CONSUMERS_COLUMNS), add_consumer, NULL, NULL);
	return (Datum) 0;
}

/* stream_lag(consumer, stream) */
SQL_FUNCTION(stream_lag)
{
	const char *consumer = PG_ARGISNULL(0) ? NULL : name_argument(fcinfo, 0, "consumer name");
	const char *name = PG_ARGISNULL(1) ? NULL : name_argument(fcinfo, 1, "stream name");
	ReturnSetInfo *result = result_set_begin(fcinfo, LAG_COLUMNS);
	ListCell *cell;
	Stream stream;

	if (name != NULL && (!access_may_monitor(name) || !catalog_find(name, GetActiveSnapshot(), &stream, NULL)))
		return (Datum) 0;

	add_checkpoints(result, add_consumer_lag, consumer, name != NULL ? &stream : NULL);
	foreach(cell, group_list_read(GetActiveSnapshot(), consumer))
	{
		const StreamGroup *group = lfirst(cell);

		if (name == NULL)
			(void) group_stats_of_unfinished(group, add_unfinished, result);
		else if (has_prefix(name, group->prefix))
			group_stats_in_stream(group, &stream, add_group_lag, result);
	}
	return (Datum) 0;
}
