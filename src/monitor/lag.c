/*
 * lag.c
 *	  stream_lag and the rows of stream_groups.
 *
 * All of them show the caller's snapshot.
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

#define GROUP_SETTINGS_COLUMNS 4
#define GROUP_STATE_COLUMNS 8

typedef struct Totals
{
	int64 streams[NUM_STATES];
	int64 lag;
	int64 missed;
	TimestampTz oldest;
	TimestampTz ready_since;
} Totals;

static const char *const state_names[NUM_STATES] = {"idle", "ready", "working", "retrying", "parked", "blocked", "trimmed"};

/* When something happened, by the clock as it is now. */
static TimestampTz
past(TimestampTz moment)
{
	return clock_steps_past(moment, clock_steps_now());
}

/* Zero for NEVER. */
static Datum
time_since(TimestampTz moment)
{
	TimestampTz then = past(moment);
	TimestampTz now = GetCurrentTimestamp();

	return DirectFunctionCall2(timestamp_mi, TimestampTzGetDatum(now), TimestampTzGetDatum(Min(then, now)));
}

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

		if (access_watches(group->prefix))
			tuplestore_putvalues(result->setResult, result->setDesc, values, nulls);
	}
	return (Datum) 0;
}

static void
add_to_totals(const StreamGroup *group, const Stream *stream, const StreamLag *standing, void *arg)
{
	Totals *totals = arg;
	TimestampTz oldest = past(standing->oldest);
	TimestampTz ready_since = past(standing->ready_since);

	totals->streams[standing->state]++;
	totals->lag += standing->lag;
	totals->missed += standing->missed;
	totals->oldest = Min(totals->oldest, oldest);
	if (standing->state == LAG_STATE_READY)
		totals->ready_since = Min(totals->ready_since, ready_since);
}

static void
add_group_state(ReturnSetInfo *result, const StreamGroup *group)
{
	Totals totals = {.oldest = NEVER, .ready_since = NEVER};
	int64 counted = group_stats_of_unfinished(group, add_to_totals, &totals);
	bool nulls[GROUP_STATE_COLUMNS] = {false};
	Datum values[GROUP_STATE_COLUMNS] = {
		Int64GetDatum(totals.streams[LAG_STATE_READY]),
		Int64GetDatum(totals.streams[LAG_STATE_WORKING]),
		Int64GetDatum(totals.streams[LAG_STATE_RETRYING]),
		Int64GetDatum(totals.streams[LAG_STATE_PARKED]),
		Int64GetDatum(totals.lag),
		time_since(totals.oldest),
		time_since(Max(totals.ready_since, past(group->created_at))),
		Int64GetDatum(counted + totals.missed),
	};

	tuplestore_putvalues(result->setResult, result->setDesc, values, nulls);
}

SQL_FUNCTION(stream_get_group_state)
{
	const char *name = name_argument(fcinfo, 0, "group name");
	ReturnSetInfo *result = result_set_begin(fcinfo, GROUP_STATE_COLUMNS);
	const List *named = group_list_read(GetActiveSnapshot(), name);
	const StreamGroup *group = named == NIL ? NULL : linitial(named);

	if (group != NULL && access_watches(group->prefix))
		add_group_state(result, group);
	return (Datum) 0;
}

/* An error can quote a payload, so pg_monitor alone does not show it. */
static void
add_lag(ReturnSetInfo *result, const char *consumer, const char *kind, const char *stream, const StreamLag *standing)
{
	bool shows_error = standing->error != NULL &&
					   (access_allowed(PRIVILEGE_READ, stream) || access_allowed(PRIVILEGE_CONSUME, stream));
	bool nulls[LAG_COLUMNS] = {[LAG_LAST_ERROR] = !shows_error};
	Datum values[LAG_COLUMNS] = {
		[LAG_CONSUMER] = CStringGetTextDatum(consumer),
		[LAG_KIND] = CStringGetTextDatum(kind),
		[LAG_STREAM] = CStringGetTextDatum(stream),
		[LAG_CHECKPOINT] = Int64GetDatum(standing->checkpoint),
		[LAG_LAG] = Int64GetDatum(standing->lag),
		[LAG_LAG_TIME] = time_since(standing->oldest),
		[LAG_STATE] = CStringGetTextDatum(state_names[standing->state]),
		[LAG_ATTEMPTS] = Int64GetDatum(standing->attempts),
		[LAG_LAST_ERROR] = shows_error ? CStringGetTextDatum(standing->error) : (Datum) 0,
	};

	tuplestore_putvalues(result->setResult, result->setDesc, values, nulls);
}

static void
add_group_lag(const StreamGroup *group, const Stream *stream, const StreamLag *standing, void *result)
{
	add_lag(result, group->name, "group", stream->name, standing);
}

static void
add_unfinished(const StreamGroup *group, const Stream *stream, const StreamLag *standing, void *result)
{
	if (standing->state != LAG_STATE_IDLE && access_watches(stream->name))
		add_group_lag(group, stream, standing, result);
}

/* Has an open transaction moved it? */
static bool
is_being_consumed(const RowScan *rows)
{
	SnapshotData dirty;

	InitDirtySnapshot(dirty);
	return table_tuple_satisfies_snapshot(rows->table, rows->slot, &dirty) && TransactionIdIsValid(dirty.xmax);
}

/* The lag is that of stream_consumers, which counts what was trimmed. */
static void
add_checkpoint(ReturnSetInfo *result, const RowScan *rows)
{
	const char *consumer = TextDatumGetCString(rows->values[CHECKPOINTS_CONSUMER]);
	int64 seq = DatumGetInt64(rows->values[CHECKPOINTS_SEQ]);
	StreamLag standing;
	LastEntry last;
	Stream stream;

	if (!catalog_find_id(DatumGetInt64(rows->values[CHECKPOINTS_STREAM_ID]), GetActiveSnapshot(), &stream) ||
		stream.name == NULL || !access_watches(stream.name))
		return;

	standing = group_stats_behind(&stream, seq, GetActiveSnapshot());
	entries_last_visible(&stream, GetActiveSnapshot(), &last);
	standing.lag = Max(last.seq - seq, 0);
	if (seq < stream.trimmed_seq)
		standing.state = LAG_STATE_TRIMMED;
	else if (is_being_consumed(rows))
		standing.state = LAG_STATE_WORKING;
	add_lag(result, consumer, "consumer", stream.name, &standing);
}

/* Either of the last two may be NULL.  With a consumer alone, the index leaves out the others. */
static void
add_checkpoints(ReturnSetInfo *result, const char *consumer, const Stream *stream)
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

		add_checkpoint(result, &rows);
		MemoryContextSwitchTo(caller);
		MemoryContextReset(scratch);
	}
	rows_end(&rows);
	MemoryContextDelete(scratch);
}

SQL_FUNCTION(stream_lag)
{
	const char *consumer = PG_ARGISNULL(0) ? NULL : name_argument(fcinfo, 0, "consumer name");
	const char *name = PG_ARGISNULL(1) ? NULL : name_argument(fcinfo, 1, "stream name");
	ReturnSetInfo *result = result_set_begin(fcinfo, LAG_COLUMNS);
	ListCell *cell;
	Stream stream;

	if (name != NULL && (!access_watches(name) || !catalog_find(name, GetActiveSnapshot(), &stream, NULL)))
		return (Datum) 0;

	add_checkpoints(result, consumer, name != NULL ? &stream : NULL);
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
