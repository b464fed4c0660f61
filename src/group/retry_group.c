/*
 * retry_group.c
 *	  stream_retry_group.
 *
 * A stream that is parked or retrying has an item that is not due, in the ready
 * queue or in the redrive queue.  So the call costs what those streams do.  It
 * takes them in the order of their ids, so that two calls do not deadlock.
 */
#include "postgres.h"

#include "lib/qunique.h"
#include "utils/memutils.h"

#include "base/arguments.h"
#include "group/claim_finish.h"
#include "group/group_functions.h"
#include "group/redrives.h"
#include "stream/retention_gate.h"
#include "xact/transaction.h"

typedef struct StreamIds
{
	int64 *ids;
	Size count;
	Size capacity;
} StreamIds;

static int
compare_ids(const void *a, const void *b)
{
	int64 first = *(const int64 *) a;
	int64 second = *(const int64 *) b;

	return (first > second) - (first < second);
}

/*
 * Adds the streams that have a committed item in this queue which is not due.
 * "stream_id" may be ANY_STREAM_ID.
 */
static void
add_waiting(const GroupCall *call, int64 queue, int64 stream_id, StreamIds *streams)
{
	ScanKeyData keys[3];
	RowScan rows;
	int nkeys = 0;

	if (stream_id != ANY_STREAM_ID)
		key_int64(&keys[nkeys++], 1, BTEqualStrategyNumber, stream_id);
	key_int64(&keys[nkeys], nkeys + 1, BTEqualStrategyNumber, queue);
	key_int64(&keys[nkeys + 1], nkeys + 2, BTGreaterStrategyNumber, call->now);
	rows_begin(&rows, stream_id != ANY_STREAM_ID ? INDEX_READY_STREAM : INDEX_READY_DUE, LATEST, nkeys + 2, keys);
	while (rows_next(&rows, ForwardScanDirection))
	{
		if (streams->count == streams->capacity)
			streams->ids = repalloc_huge(streams->ids, (streams->capacity *= 2) * sizeof(int64));
		streams->ids[streams->count++] = DatumGetInt64(rows.values[READY_STREAM_ID]);
	}
	rows_end(&rows);
}

/*
 * Is the stream put off or parked?  One that a redrive has claimed can be so
 * underneath.
 */
static bool
is_waiting(const GroupCall *call, const Position *position)
{
	return position->due_at > call->now && position->state != POSITION_READY;
}

/*
 * Makes a stream ready at the entry that failed, and returns whether it was
 * waiting.  Entries that were trimmed meanwhile count as missed.
 */
static bool
retry_stream(GroupCall *call, int64 stream_id, const char *name)
{
	Position position;
	Stream stream;

	if (!group_call_find_stream(call, stream_id, SEE_DIRTY, &stream) || stream.name == NULL ||
		(name != NULL && strcmp(stream.name, name) != 0))
		return false;

	/* Writing the position of a stream that is being worked on would make its worker wait. */
	position_find_settled(call, stream_id, NULL, &position);
	if (!is_waiting(call, &position))
		return false;
	claim_finish_lock_position(call, stream_id, &position);
	if (!is_waiting(call, &position))
		return false;

	failures_clear_attempts(call, stream_id);
	position.suspect_seq = 0;
	if (position.state != POSITION_CLAIMED)
		return position_requeue(call, &position, call->now, true);

	/* The end of the redrive's claim queues the stream at the time of its item. */
	ready_queue_delete_at(&call->scans, call->group->id, stream_id, position.due_at);
	position.due_at = call->now;
	ready_queue_insert(&call->scans, &(ReadyItem){call->group->id, position.due_at, stream_id, position.seq});
	return position_store(call, &position, true);
}

/* Makes the stream's next redrive ready, and returns whether it was waiting. */
static bool
retry_redrive(GroupCall *call, int64 stream_id, const char *name)
{
	TransactionId pending;
	Redrive redrive;

	if (!redrives_first(call, stream_id, &redrive, &pending) || redrive.failure.due_at <= call->now ||
		(name != NULL && strcmp(redrive.stream, name) != 0) ||
		!redrives_lock(call, redrive.id, true, &redrive) || redrive.failure.due_at <= call->now)
		return false;
	redrives_clear_attempts(&redrive);
	redrives_store(call, &redrive);

	/* If another transaction is replacing the stream's item, that one's may not be due. */
	(void) redrives_requeue(call, stream_id);
	ready_queue_insert(&call->scans, &(ReadyItem){group_redrive_queue(call->group), call->now, stream_id, redrive.failure.seq - 1});
	return true;
}

/*
 * Returns the ids of the streams that may be waiting, in order.  A redrive's
 * stream may be gone, so the name cannot narrow the search for those.
 */
static StreamIds
find_candidates(const GroupCall *call, const char *name)
{
	StreamIds streams = {palloc(sizeof(int64)), 0, 1};
	Stream stream = {.id = ANY_STREAM_ID};

	if (name == NULL || catalog_find(name, LATEST, &stream, NULL))
		add_waiting(call, call->group->id, stream.id, &streams);
	add_waiting(call, group_redrive_queue(call->group), ANY_STREAM_ID, &streams);
	qsort(streams.ids, streams.count, sizeof(int64), compare_ids);
	streams.count = qunique(streams.ids, streams.count, sizeof(int64), compare_ids);
	return streams;
}

/* stream_retry_group(group_name, stream) */
SQL_FUNCTION(stream_retry_group)
{
	const char *name = PG_ARGISNULL(1) ? NULL : name_argument(fcinfo, 1, "stream name");
	const StreamGroup *group = groups_find_to_consume(name_argument(fcinfo, 0, "group name"));
	MemoryContext scratch = AllocSetContextCreate(CurrentMemoryContext, "streams retry", ALLOCSET_DEFAULT_SIZES);
	StreamIds streams;
	int64 count = 0;
	GroupCall call;

	if (name != NULL)
		groups_require_cover(group, name);
	transaction_begin_write("stream_retry_group()");
	retention_gate_note_write();

	group_call_begin(&call, group, LATEST);
	streams = find_candidates(&call, name);
	for (Size i = 0; i < streams.count; i++)
	{
		MemoryContext caller = MemoryContextSwitchTo(scratch);
		bool retried = retry_stream(&call, streams.ids[i], name);

		count += retry_redrive(&call, streams.ids[i], name) || retried ? 1 : 0;
		MemoryContextSwitchTo(caller);
		MemoryContextReset(scratch);
	}
	group_call_end(&call);
	MemoryContextDelete(scratch);
	PG_RETURN_INT64(count);
}
