/*
 * consume.c
 *	  stream_consume, stream_seek and stream_drop_consumer.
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
#include "stream/seek.h"
#include "xact/transaction.h"

typedef enum Outcome
{
	NOTHING,
	SOMETHING, /* or, if it was not to deliver, an error */
	MOVED	   /* the checkpoint, since the snapshot */
} Outcome;

/*
 * Locks the checkpoint only once there is something to take, or no more time.
 * So a caller that waits keeps nobody else from consuming, and has no xid.
 */
static Outcome
consume_from(Cursors *call, int index, const Stream *stream, Look *look)
{
	Checkpoint checkpoint = checkpoint_find(stream, call->consumer, look->snapshot);
	bool trimmed = checkpoint.seq < stream->trimmed_seq;
	RowLockResult locked = ROW_BUSY;
	EntryScan scan;
	bool found;

	entries_begin(&scan, look->snapshot, stream, Max(checkpoint.seq, stream->trimmed_seq), false);
	found = entries_next(&scan);
	if (look->deliver && (found || trimmed || (look->last && !checkpoint.exists)))
		locked = checkpoint_lock(&checkpoint, false);
	else if ((found || trimmed) && !checkpoint_is_taken(&checkpoint))
		locked = ROW_LOCKED;

	if (!found && !trimmed)
		look_found_nothing(look, index, scan.held_at);
	else if (locked == ROW_BUSY)
		look_found_taken(look, index);
	else if (locked == ROW_LOCKED && look->deliver)
	{
		if (trimmed)
			raise_trimmed(stream->name, checkpoint.seq, stream->trimmed_seq);
		if (found && logical_copy_crossed_gap(&scan, checkpoint.seq))
			logical_copy_raise_gap(stream->name, checkpoint.seq, scan.seq);
		checkpoint_move(&checkpoint, read_result_add_entries(&call->result, stream, &scan, MAX_RESULT_BYTES));

		/* In autocommit, that would acknowledge what nobody will get. */
		caller_require_connection();
	}
	entries_end(&scan);

	if (locked == ROW_CHANGED)
		return MOVED;
	return locked == ROW_LOCKED ? SOMETHING : NOTHING;
}

static Outcome
consume_stream(Cursors *call, int index, Look *look)
{
	const char *name = call->streams[index];
	int64 stream_id = call->cursors[index].stream_id;
	Relation checkpoints;
	Outcome outcome;
	Stream stream;

	if (!catalog_find(name, look->snapshot, &stream, NULL) || !stream_id_matches(stream_id, stream.id))
	{
		if (stream_id == ANY_STREAM_ID)
			look_found_nothing(look, index, 0);
		if (stream_id == ANY_STREAM_ID || !catalog_is_gone(name, stream_id))
			return NOTHING;
		if (look->deliver)
			raise_gone(name, stream_id);
		return SOMETHING;
	}

	checkpoints = tables_open(TABLE_CHECKPOINTS, AccessShareLock);
	outcome = consume_from(call, index, &stream, look);
	table_close(checkpoints, AccessShareLock);
	return outcome;
}

/* A statement that must keep its snapshot has lost to another consumer. */
static bool
consume_latest(Cursors *call, int index, Look *look)
{
	Snapshot first = look->snapshot;
	Outcome outcome;

	access_require(PRIVILEGE_CONSUME, call->streams[index]);
	outcome = consume_stream(call, index, look);
	while (outcome == MOVED && look->may_renew)
	{
		look->snapshot = rows_register_current();
		outcome = consume_stream(call, index, look);
		UnregisterSnapshot(look->snapshot);
	}
	look->snapshot = first;
	return outcome == SOMETHING;
}

/* A LookFunction on Cursors that name a consumer. */
bool
consume_look(void *arg, Look *look)
{
	Cursors *call = arg;
	MemoryContext scratch = AllocSetContextCreate(CurrentMemoryContext, "streams consume", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(scratch);
	bool found = false;

	for (int i = 0; i < call->count; i++)
	{
		/* The last look stores a checkpoint that does not exist yet. */
		bool ready = (look_includes(look, i) || (look->deliver && look->last)) && consume_latest(call, i, look);

		CHECK_FOR_INTERRUPTS();
		if (call->ready != NULL)
			call->ready[i] = ready;
		found |= ready;
		MemoryContextReset(scratch);
	}
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(scratch);
	return found;
}

static Datum
consume(PG_FUNCTION_ARGS)
{
	const char *consumer = name_argument(fcinfo, 0, "consumer name");
	const char *stream = name_argument(fcinfo, 1, "stream name");
	Cursor cursor = {.after = NO_SEQ, .stream_id = stream_id_argument(fcinfo, 4, stream)};
	Interval wait = interval_argument(fcinfo, 3, "wait", stream);
	Cursors call = {.count = 1, .streams = &stream, .cursors = &cursor, .consumer = consumer};
	Waiting waiting = {&stream, 1, consumer, interval_microseconds(&wait), consume_look, &call};

	read_result_begin(&call.result, fcinfo, limit_argument(fcinfo, 2, stream));
	transaction_begin_attempt("stream_consume()");
	wait_in_function(&waiting, fcinfo);
	return (Datum) 0;
}

SQL_FUNCTION(stream_consume)
{
	return handover_call(fcinfo, "stream_consume", consume, 2);
}

static Checkpoint
current_checkpoint(const Stream *stream, const char *consumer)
{
	Snapshot snapshot = rows_register_current();
	Checkpoint checkpoint = checkpoint_find(stream, consumer, snapshot);

	UnregisterSnapshot(snapshot);
	return checkpoint;
}

/* Checks the consumer and the stream, and returns the stream's name. */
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
