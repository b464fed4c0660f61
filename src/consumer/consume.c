/*
 * consume.c
 *	  stream_consume, stream_seek and stream_drop_consumer.
 *
 * A consumer is a cursor that is kept in the database.  README.md has its
 * rules.
 */
#include "postgres.h"

#include "utils/snapmgr.h"

#include "acl/access.h"
#include "base/arguments.h"
#include "base/errors.h"
#include "caller/handover.h"
#include "consumer/checkpoints.h"
#include "consumer/consume.h"
#include "stream/logical_copy.h"
#include "stream/positions.h"
#include "stream/read.h"
#include "xact/transaction.h"

typedef enum ConsumeResult
{
	CONSUME_NOTHING,
	CONSUME_FOUND, /* entries, or an error that the attempt was not to raise */
	CONSUME_MOVED  /* the checkpoint has moved since the snapshot */
} ConsumeResult;

/*
 * Reads a stream from its checkpoint and, if the attempt delivers, moves the
 * checkpoint past the entries.
 *
 * The checkpoint is locked only once there is something to take, or no more
 * time.  So a caller that waits keeps nobody else from consuming, and has no
 * xid.
 */
static ConsumeResult
consume_from(ReadCall *call, int index, const Stream *stream, ReadAttempt *attempt)
{
	Checkpoint checkpoint = checkpoint_find(stream, call->consumer, attempt->snapshot);
	bool trimmed = checkpoint.seq < stream->trimmed_seq;
	RowLockResult locked = ROW_BUSY;
	EntryScan scan;
	bool found;

	entries_begin(&scan, attempt->snapshot, stream, Max(checkpoint.seq, stream->trimmed_seq), false);
	found = entries_next(&scan);
	if (attempt->deliver && (found || trimmed || (attempt->last && !checkpoint.exists)))
		locked = checkpoint_lock(&checkpoint, false);
	else if ((found || trimmed) && !checkpoint_is_taken(&checkpoint))
		locked = ROW_LOCKED;

	if (!found && !trimmed)
		attempt_found_nothing(attempt, index, scan.held_at);
	else if (locked == ROW_BUSY)
		attempt_found_locked(attempt, index);
	else if (locked == ROW_LOCKED && attempt->deliver)
	{
		if (trimmed)
			raise_trimmed(stream->name, checkpoint.seq, stream->trimmed_seq);
		if (found && logical_copy_crossed_gap(&scan, checkpoint.seq))
			logical_copy_raise_gap(stream->name, checkpoint.seq, scan.seq);
		checkpoint_move(&checkpoint, read_result_add_entries(&call->result, stream, &scan, MAX_RESULT_BYTES));

		/*
		 * If the client is gone, autocommit would acknowledge entries that
		 * nobody gets.
		 */
		caller_require_connection();
	}
	entries_end(&scan);

	if (locked == ROW_CHANGED)
		return CONSUME_MOVED;
	return locked == ROW_LOCKED ? CONSUME_FOUND : CONSUME_NOTHING;
}

/*
 * Finds the stream with this index in the call, and consumes from it if it
 * exists.
 */
static ConsumeResult
consume_stream(ReadCall *call, int index, ReadAttempt *attempt)
{
	const char *name = call->streams[index];
	int64 stream_id = call->cursors[index].stream_id;
	Relation checkpoints;
	ConsumeResult result;
	Stream stream;

	if (!catalog_find(name, attempt->snapshot, &stream, NULL) || !stream_id_matches(stream_id, stream.id))
	{
		if (stream_id == ANY_STREAM_ID)
			attempt_found_nothing(attempt, index, 0);
		if (stream_id == ANY_STREAM_ID || !catalog_is_gone(name, stream_id))
			return CONSUME_NOTHING;
		if (attempt->deliver)
			raise_gone(name, stream_id);
		return CONSUME_FOUND;
	}

	checkpoints = tables_open(TABLE_CHECKPOINTS, AccessShareLock);
	result = consume_from(call, index, &stream, attempt);
	table_close(checkpoints, AccessShareLock);
	return result;
}

/*
 * Consumes from one stream, again with a newer snapshot each time that another
 * transaction has moved the checkpoint.  A statement that must keep its
 * snapshot gets nothing then.
 */
static bool
consume_latest(ReadCall *call, int index, ReadAttempt *attempt)
{
	Snapshot first = attempt->snapshot;
	ConsumeResult result;

	/* The last attempt stores a checkpoint that does not exist yet, even if nothing has changed. */
	if (!attempt_includes(attempt, index) && !(attempt->deliver && attempt->last))
		return false;

	access_require(PRIVILEGE_CONSUME, call->streams[index]);
	result = consume_stream(call, index, attempt);
	while (result == CONSUME_MOVED && attempt->may_renew)
	{
		attempt->snapshot = rows_register_current();
		result = consume_stream(call, index, attempt);
		UnregisterSnapshot(attempt->snapshot);
	}
	attempt->snapshot = first;
	return result == CONSUME_FOUND;
}

/* The AttemptFunction for a ReadCall that names a consumer. */
static bool
attempt_consume(void *call, ReadAttempt *attempt)
{
	return read_each_stream(call, attempt, consume_latest);
}

/* The body of stream_consume, for handover_call(). */
static Datum
consume(PG_FUNCTION_ARGS)
{
	const char *consumer = name_argument(fcinfo, 0, "consumer name");
	const char *stream = name_argument(fcinfo, 1, "stream name");
	ReadCursor cursor = {.after = NO_SEQ, .stream_id = stream_id_argument(fcinfo, 4, stream)};
	Interval wait = interval_argument(fcinfo, 3, "wait", stream);
	ReadCall call = {.count = 1, .streams = &stream, .cursors = &cursor, .consumer = consumer};
	WaitRequest request = {&stream, 1, consumer, interval_microseconds(&wait), attempt_consume, &call};

	read_result_begin(&call.result, fcinfo, limit_argument(fcinfo, 2, stream));
	transaction_begin_attempt("stream_consume()");
	wait_in_function(&request, fcinfo);
	return (Datum) 0;
}

/* stream_consume(consumer, stream, max_entries, wait, stream_id) */
SQL_FUNCTION(stream_consume)
{
	return handover_call(fcinfo, "stream_consume", consume, 2);
}

/*
 * Finds a checkpoint with a new snapshot, or above READ COMMITTED with the
 * transaction's.
 */
static Checkpoint
current_checkpoint(const Stream *stream, const char *consumer)
{
	Snapshot snapshot = rows_register_current();
	Checkpoint checkpoint = checkpoint_find(stream, consumer, snapshot);

	UnregisterSnapshot(snapshot);
	return checkpoint;
}

/*
 * Parses the consumer and the stream, checks the caller's grant, and locks the
 * table.  Returns the stream's name.
 */
static const char *
begin_checkpoint_change(FunctionCallInfo fcinfo, const char *function, const char **consumer)
{
	const char *stream;

	*consumer = name_argument(fcinfo, 0, "consumer name");
	stream = name_argument(fcinfo, 1, "stream name");
	access_require(PRIVILEGE_CONSUME, stream);
	transaction_begin_write(function);
	table_close(tables_open(TABLE_CHECKPOINTS, RowExclusiveLock), NoLock);
	return stream;
}

/* stream_seek(consumer, stream, after) */
SQL_FUNCTION(stream_seek)
{
	const char *consumer;
	const char *name = begin_checkpoint_change(fcinfo, "stream_seek()", &consumer);
	int64 after = seq_argument(fcinfo, 2, "cursor", name);
	Checkpoint checkpoint;
	Stream stream;
	int64 position;

	do
	{
		position = seek_find_position(name, after, &stream);
		if (position < stream.trimmed_seq)
			raise_trimmed(name, position, stream.trimmed_seq);
		checkpoint = current_checkpoint(&stream, consumer);
	} while (checkpoint_lock(&checkpoint, true) != ROW_LOCKED);

	checkpoint_move(&checkpoint, position);
	PG_RETURN_VOID();
}

/* stream_drop_consumer(consumer, stream) */
SQL_FUNCTION(stream_drop_consumer)
{
	const char *consumer;
	const char *name = begin_checkpoint_change(fcinfo, "stream_drop_consumer()", &consumer);
	Checkpoint checkpoint;
	Stream stream;

	do
	{
		if (!catalog_find(name, LATEST, &stream, NULL))
			PG_RETURN_BOOL(false);
		checkpoint = current_checkpoint(&stream, consumer);
		if (!checkpoint.exists)
			PG_RETURN_BOOL(false);
	} while (checkpoint_lock(&checkpoint, true) != ROW_LOCKED);

	checkpoint_delete(&checkpoint);
	PG_RETURN_BOOL(true);
}

const Feature consumer_feature = {
	.sweep = checkpoints_sweep,
	.lag = checkpoints_lag,
	.held_by = checkpoints_held_by,
	.finished_seq = checkpoints_finished_seq,
	.highest_stream_id = checkpoints_highest_stream_id,
	.consume = attempt_consume,
};
