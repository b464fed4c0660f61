/*
 * schedule_functions.c
 *	  stream_schedule and stream_unschedule.
 *
 * Both work on the latest state, at any isolation level, and under the stream's
 * append lock.  That lock orders them with each other, with a close or a delete,
 * with retention's look at the clocks, and with the writer.  As for an append,
 * where the answer depends on an open transaction, we unlock, wait, and start
 * again.
 */
#include "postgres.h"

#include "access/xact.h"

#include "acl/access.h"
#include "base/arguments.h"
#include "base/errors.h"
#include "schedule/due_times.h"
#include "schedule/scheduled_rows.h"
#include "stream/append.h"
#include "stream/rechecks.h"
#include "xact/transaction.h"

static TimestampTz
due_at_argument(FunctionCallInfo fcinfo, int n, const char *stream)
{
	require_argument(fcinfo, n, "due_at");
	if (TIMESTAMP_NOT_FINITE(PG_GETARG_TIMESTAMPTZ(n)))
		ereport(ERROR,
				errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg_invalid("due_at", stream),
				errdetail("The time is not finite."));
	return PG_GETARG_TIMESTAMPTZ(n);
}

/*
 * Take the append lock, and find the tail.  A close in progress is waited out.
 * Returns false, without the lock, if there is no such stream.
 */
static bool
lock_settled_tail(Tail *tail, int options)
{
	while (tail_lock(tail, options))
	{
		if (tail->last.kind != ENTRY_END || !TransactionIdIsValid(tail->last.writer))
			return true;
		tail_unlock_and_wait(tail, tail->last.writer);
	}
	return false;
}

/* Release the append lock, and wait for the transaction that is in the way of a key. */
static void
unlock_and_wait_for_key(Tail *tail, KeyRemoval *removal)
{
	tail_unlock_and_wait(tail, removal->inserter);
	if (ItemPointerIsValid(&removal->busy))
		(void) rows_lock(TABLE_SCHEDULED, &removal->busy, true);
}

/*
 * Tell retention that a scheduled entry is gone, for which it may have put off
 * the stream's clocks.  The caller holds the append lock.
 */
static void
tell_retention(const Tail *tail)
{
	if (tail_has_clocks(tail))
		(void) rechecks_request(tail->stream_id);
}

/*
 * Take the append lock of a stream that is open, creating the stream if need
 * be, and remove its scheduled entry with this key, which may be NULL.
 */
static KeyRemoval
lock_and_free_key(Tail *tail, RowWriter *writer, const char *key)
{
	for (;;)
	{
		KeyRemoval removal = {0};

		if (!lock_settled_tail(tail, TAIL_CREATE))
			raise_gone(tail->name, ANY_STREAM_ID);
		if (tail->last.kind == ENTRY_END)
		{
			tail_unlock(tail);
			raise_closed(tail->name, tail->last.seq, tail->last.end_status);
		}
		if (key == NULL)
			return removal;

		removal = scheduled_remove_key(writer, tail, key);
		if (!ItemPointerIsValid(&removal.busy) && !TransactionIdIsValid(removal.inserter))
			return removal;
		unlock_and_wait_for_key(tail, &removal);
	}
}

/* stream_schedule(stream, data, due_at, key), for data of this type. */
static Datum
schedule_one(FunctionCallInfo fcinfo, Oid type)
{
	AppendArguments args = {
		.stream = nullable_argument(fcinfo, 0),
		.payload = nullable_argument(fcinfo, 1),
		.key = nullable_argument(fcinfo, 3),
		.type = type,
	};
	AppendRequest append;
	KeyRemoval replaced;
	const char *stream;
	TimestampTz due_at;
	RowWriter writer;
	Tail tail;

	(void) append_check(&args, true, &stream, &append);
	due_at = due_at_argument(fcinfo, 2, stream);
	transaction_begin_write("stream_schedule()");
	due_times_note(due_at);

	/* Compressing and getting a transaction id can be slow, so both come before the lock. */
	tail_begin(&tail, stream, ANY_STREAM_ID);
	row_writer_open(&writer, TABLE_SCHEDULED);
	append.entries.values = insert_compress(tail.batch.table, &append.entries);
	(void) GetCurrentTransactionId();

	replaced = lock_and_free_key(&tail, &writer, append.entries.key);
	scheduled_insert(&writer, &tail, &append.entries, due_at);
	if (replaced.removed && due_at < replaced.due_at)
		tell_retention(&tail);
	tail_keep_hint(&tail);
	tail_unlock(&tail);

	row_writer_close(&writer);
	tail_end(&tail);
	PG_RETURN_VOID();
}

/* This also serves json, which is stored as text is. */
SQL_FUNCTION(stream_schedule_text)
{
	return schedule_one(fcinfo, TEXTOID);
}

SQL_FUNCTION(stream_schedule_jsonb)
{
	return schedule_one(fcinfo, JSONBOID);
}

SQL_FUNCTION(stream_schedule_bytea)
{
	return schedule_one(fcinfo, BYTEAOID);
}

/*
 * Remove the entry with this key, and return whether one was pending.  A row
 * that another transaction holds is waited for, since that one may be the
 * writer's, and may yet roll back.  An entry that an open transaction has
 * scheduled under a free key is not pending yet.
 */
static bool
unschedule(Tail *tail, RowWriter *writer, const char *key)
{
	while (lock_settled_tail(tail, 0))
	{
		KeyRemoval removal = scheduled_remove_key(writer, tail, key);

		if (!ItemPointerIsValid(&removal.busy))
		{
			if (removal.removed)
				tell_retention(tail);
			tail_unlock(tail);
			return removal.removed && tail->last.kind != ENTRY_END;
		}
		unlock_and_wait_for_key(tail, &removal);
	}
	return false;
}

/* stream_unschedule(stream, key) */
SQL_FUNCTION(stream_unschedule)
{
	const char *stream = name_argument(fcinfo, 0, "stream name");
	const char *key = name_argument(fcinfo, 1, "key");
	RowWriter writer;
	bool was_pending;
	Tail tail;

	access_require(PRIVILEGE_APPEND, stream);
	transaction_begin_write("stream_unschedule()");
	tail_begin(&tail, stream, ANY_STREAM_ID);
	row_writer_open(&writer, TABLE_SCHEDULED);
	was_pending = unschedule(&tail, &writer, key);
	row_writer_close(&writer);
	tail_end(&tail);
	PG_RETURN_BOOL(was_pending);
}
