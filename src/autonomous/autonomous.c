/*
 * autonomous.c
 *	  stream_append_autonomous and stream_close_autonomous: the caller's side.
 *
 * The caller makes the checks of any append, hands the append to the database's
 * writer, and sleeps until the writer has committed.  Where the writer would
 * have to wait, the caller does so in its place, under its own timeouts and in
 * sight of the deadlock detector, and then asks again.  See the README.
 */
#include "postgres.h"

#include "access/toast_compression.h"
#include "access/xact.h"
#include "storage/ipc.h"
#include "storage/lmgr.h"
#include "tcop/utility.h"

#include "autonomous/watchdog.h"
#include "base/errors.h"
#include "base/settings.h"
#include "base/wait_events.h"
#include "stream/append.h"
#include "stream/changes.h"
#include "xact/transaction.h"

/* This is far longer than a database waits for its turn at a worker slot. */
#define NO_WRITER_TIMEOUT_MS 5000

/*
 * Nothing wakes us when the writer exits with our request still queued, or when
 * the caller that was to wake us is stopped.  So we also look this often.
 */
#define POLL_INTERVAL_MS 250

NORETURN static void
raise_own_wait(const char *stream, const char *detail)
{
	ereport(ERROR,
			errcode(ERRCODE_OBJECT_IN_USE),
			errmsg("autonomous write to stream \"%s\" would wait for the calling transaction", stream),
			errdetail("%s", detail),
			errhint("Commit first, or use stream_append or stream_close."));
}

NORETURN static void
raise_unknown(const char *stream, const char *detail)
{
	ereport(ERROR,
			errcode(ERRCODE_T_R_STATEMENT_COMPLETION_UNKNOWN),
			errmsg("could not confirm the autonomous write to stream \"%s\"", stream),
			errdetail("%s", detail),
			errhint("It is safe to repeat a close, or an append that has a key."));
}

/* Pack an append for the writer.  Returns the payload's segment, if it needs one. */
static dsm_segment *
fill_request(AutonomousRequest *request, const char *stream, const AppendRequest *append)
{
	const struct varlena *payload = (struct varlena *) DatumGetPointer(append->entries.values[0]);
	Size size = VARSIZE_ANY(payload);
	dsm_segment *segment = size > sizeof(request->payload.bytes) ? dsm_create(size, 0) : NULL;

	strlcpy(request->stream, stream, sizeof(request->stream));
	strlcpy(request->key, append->entries.key != NULL ? append->entries.key : "", sizeof(request->key));
	request->expected_seq = append->expected_seq;
	request->required_id = append->required_id;
	request->column = append->entries.column;
	request->if_open = append->if_open;
	request->role = GetUserId();
	request->synchronous_commit = synchronous_commit;
	request->toast_compression = default_toast_compression;
	request->default_ttl = streams_default_ttl;
	request->payload_size = size;
	request->segment = segment != NULL ? dsm_segment_handle(segment) : DSM_HANDLE_INVALID;
	memcpy(segment != NULL ? dsm_segment_address(segment) : request->payload.bytes, payload, size);
	return segment;
}

/*
 * Sleep until our request is answered, noting in *wait the last lock wait that
 * we see the writer in.  Raises an error if there has been no writer for too
 * long.
 */
static void
await_answer(const char *stream, AutonomousAnswer *answer, LockWait *wait)
{
	TimestampTz unserved_since = NEVER;

	while (!requests_collect(answer))
	{
		TimestampTz now = GetCurrentTimestamp();

		unserved_since = requests_are_served() ? NEVER : Min(unserved_since, now);
		if (unserved_since <= TimestampTzPlusMilliseconds(now, -NO_WRITER_TIMEOUT_MS) && requests_withdraw(true))
			ereport(ERROR,
					errcode(ERRCODE_CONFIGURATION_LIMIT_EXCEEDED),
					errmsg("could not start a worker for the autonomous write to stream \"%s\"", stream),
					errdetail("None came within %d seconds. Nothing was written.", NO_WRITER_TIMEOUT_MS / 1000),
					errhint("Raise max_worker_processes, or look for another cause in the server log."));
		watchdog_observe_writer(wait);
		wait_for_latch(TimestampTzPlusMilliseconds(now, POLL_INTERVAL_MS), WAIT_AUTONOMOUS_APPEND);
	}
}

static void
withdraw_request(int code, Datum arg)
{
	(void) requests_withdraw(false);
}

/*
 * Act on ANSWER_REFUSED: raise the error that stream_append would, or wait for
 * what the writer did not wait for.
 */
static void
handle_refusal(const char *stream, const AppendRequest *append, const AutonomousAnswer *answer)
{
	Refusal refusal = {.sqlstate = answer->sqlstate, .seq = answer->seq, .end_status = answer->end_status};
	Stream found;
	LOCKTAG tag;

	/* To the writer, a stream_id that we have not committed is one that is gone. */
	if (refusal.sqlstate == ERRCODE_STREAM_GONE && catalog_find(stream, LATEST, &found, NULL) && found.own &&
		found.id == append->required_id)
		raise_own_wait(stream, "It has created the stream.");
	if (refusal.sqlstate != ERRCODE_LOCK_NOT_AVAILABLE)
		appender_raise(stream, append, &refusal);

	if (TransactionIdIsCurrentTransactionId(answer->blocker))
		raise_own_wait(stream, "It has created, closed or deleted the stream, or appended an entry on which the outcome depends.");
	if (TransactionIdIsValid(answer->blocker))
	{
		XactLockTableWait(answer->blocker, NULL, NULL, XLTW_None);
		return;
	}

	/* Without a blocker, the holder of the append lock is stuck. */
	if (append_lock_is_held(stream))
		raise_own_wait(stream, "It is in the middle of writing to the stream.");
	(void) append_lock_acquire(&tag, stream, true);
	brief_lock_release(&tag);
}

/* Act on ANSWER_LOCKED: wait until the lock that the writer gave up on is free. */
static void
wait_for_lock(const char *stream, const LockWait *wait)
{
	if (watchdog_lock_waits_for_us(wait))
		raise_own_wait(stream, "It holds a lock that the write needs, or that a command ahead of the write waits for.");
	(void) LockAcquire(&wait->tag, wait->mode, false, false);
	LockRelease(&wait->tag, wait->mode, false);
}

/* Act on ANSWER_FAILED: raise the writer's error as our own. */
NORETURN static void
raise_failure(const char *stream, const PackedError *error)
{
	/* The writer does not find an extension that we have yet to commit. */
	if (error->sqlstate == ERRCODE_UNDEFINED_OBJECT)
	{
		Relation table = tables_open(TABLE_ENTRIES, AccessShareLock);

		if (table->rd_createSubid != InvalidSubTransactionId)
			raise_own_wait(stream, "It has created the extension.");
		table_close(table, AccessShareLock);
	}
	packed_error_raise(error);
}

/*
 * Send a request to the writer once.  Returns false if the request should be
 * sent again, after waiting for whatever stood in its way.
 */
static bool
ask_writer(const AutonomousRequest *request, const AppendRequest *append, AutonomousAnswer *answer)
{
	const char *stream = request->stream;
	LockWait wait = {0};

	PG_ENSURE_ERROR_CLEANUP(withdraw_request, (Datum) 0);
	{
		requests_submit(request);
		await_answer(stream, answer, &wait);
	}
	PG_END_ENSURE_ERROR_CLEANUP(withdraw_request, (Datum) 0);

	switch (answer->kind)
	{
		case ANSWER_ACCEPTED:
			return true;
		case ANSWER_REFUSED:
			handle_refusal(stream, append, answer);
			return false;
		case ANSWER_LOCKED:
			/* If we got no CPU in time to see that wait, the next attempt shows it again. */
			if (wait.start == answer->wait_start)
				wait_for_lock(stream, &wait);
			return false;
		case ANSWER_FAILED:
			raise_failure(stream, &answer->error);
		case ANSWER_UNCONFIRMED:
			raise_unknown(stream, "It has committed locally, but the worker was interrupted, and a synchronous standby may lack it.");
		case ANSWER_LOST:
			raise_unknown(stream, "The worker exited. The entry may or may not exist.");
	}
	pg_unreachable();
}

/*
 * Have the writer commit an append or close that has been checked.  Returns its
 * seq.
 */
static Datum
write_autonomously(const char *function, const char *stream, const AppendRequest *append)
{
	dsm_segment *segment;
	AutonomousRequest request;
	AutonomousAnswer answer;

	PreventCommandIfReadOnly(function);
	transaction_join_queue(function);
	if (requests_am_writer())
		raise_own_wait(stream, "It is that of the worker which makes autonomous writes.");

	segment = fill_request(&request, stream, append);
	do
		CHECK_FOR_INTERRUPTS();
	while (!ask_writer(&request, append, &answer));
	if (segment != NULL)
		dsm_detach(segment);

	if (changes_have_appended(stream))
		ereport(WARNING,
				errcode(ERRCODE_WARNING),
				errmsg("readers of stream \"%s\" will not get this entry until the calling transaction ends", stream),
				errdetail("The transaction has appended to the stream, and readers stop before an entry that is not committed."),
				errhint("Use stream_append_autonomous for the earlier entries too."));
	PG_RETURN_INT64(answer.seq);
}

static Datum
append_autonomously(FunctionCallInfo fcinfo, Oid type)
{
	AppendRequest append;
	const char *stream = append_arguments(fcinfo, type, &append);

	return write_autonomously("stream_append_autonomous()", stream, &append);
}

/* This also serves json, which is stored as text is. */
SQL_FUNCTION(stream_append_autonomous_text)
{
	return append_autonomously(fcinfo, TEXTOID);
}

SQL_FUNCTION(stream_append_autonomous_jsonb)
{
	return append_autonomously(fcinfo, JSONBOID);
}

SQL_FUNCTION(stream_append_autonomous_bytea)
{
	return append_autonomously(fcinfo, BYTEAOID);
}

SQL_FUNCTION(stream_close_autonomous)
{
	AppendRequest append;
	const char *stream = close_arguments(fcinfo, &append);

	return write_autonomously("stream_close_autonomous()", stream, &append);
}
