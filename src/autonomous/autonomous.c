/*
 * autonomous.c
 *	  stream_append_autonomous and stream_close_autonomous.
 *
 * The caller makes the usual checks, hands the append to the database's writer
 * (autonomous/requests.c, autonomous/writer.c), and sleeps until that has committed.
 * Where the writer would have to wait, the caller does so in its place, under
 * its own timeouts and in visibility of the deadlock detector, and then asks again.
 */
#include "postgres.h"

#include "access/toast_compression.h"
#include "access/xact.h"
#include "storage/ipc.h"
#include "storage/lmgr.h"
#include "tcop/utility.h"
#include "utils/memutils.h"

#include "autonomous/lock_waits.h"
#include "autonomous/requests.h"
#include "base/errors.h"
#include "base/settings.h"
#include "base/wait_events.h"
#include "stream/append.h"
#include "stream/changes.h"
#include "xact/transaction.h"

/* Far longer than a database waits for its turn at a worker slot. */
#define NO_WRITER_TIMEOUT_MS 5000

/* Nothing wakes us when the writer exits, or the caller that was to wake us is stopped. */
#define LOOK_AGAIN_MS 250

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
raise_no_writer(const char *stream)
{
	ereport(ERROR,
			errcode(ERRCODE_CONFIGURATION_LIMIT_EXCEEDED),
			errmsg("could not start a worker for the autonomous write to stream \"%s\"", stream),
			errdetail("None came within %d seconds. Nothing was written.", NO_WRITER_TIMEOUT_MS / 1000),
			errhint("Raise max_worker_processes, or look for another cause in the server log."));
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

/* Returns the segment that holds the payload, if it needs one. */
static dsm_segment *
fill_request(Request *request, const char *stream, const AppendRequest *append)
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

/* Returns false, with the request withdrawn, if there has been no writer for too long. */
static bool
await_answer(Answer *answer)
{
	TimestampTz unserved_since = NEVER;

	while (!requests_collect(answer))
	{
		TimestampTz now = GetCurrentTimestamp();

		unserved_since = requests_are_served() ? NEVER : Min(unserved_since, now);
		if (unserved_since <= TimestampTzPlusMilliseconds(now, -NO_WRITER_TIMEOUT_MS) && requests_withdraw_if_queued())
			return false;
		wait_for_latch(TimestampTzPlusMilliseconds(now, LOOK_AGAIN_MS), WAIT_AUTONOMOUS_APPEND);
	}
	return true;
}

static void
withdraw(int code, Datum arg)
{
	requests_withdraw();
}

static void
ask_writer(const Request *request, Answer *answer)
{
	PG_ENSURE_ERROR_CLEANUP(withdraw, (Datum) 0);
	{
		requests_submit(request);
		if (!await_answer(answer))
			raise_no_writer(request->stream);
	}
	PG_END_ENSURE_ERROR_CLEANUP(withdraw, (Datum) 0);
}

/* A lock can change hands any number of times while we try, so nothing is left allocated. */
static void
wait_for_lock(const char *stream, const LOCKTAG *tag, LOCKMODE mode)
{
	MemoryContext scratch = AllocSetContextCreate(CurrentMemoryContext, "streams locks", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(scratch);

	if (lock_waits_for_us(tag, mode))
		raise_own_wait(stream, "It holds a lock that the write needs, or that a command ahead of the write waits for.");
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(scratch);

	(void) LockAcquire(tag, mode, false, false);
	LockRelease(tag, mode, false);
}

/* Without a blocker, the holder of the append lock is stuck. */
static void
wait_for_blocker(const char *stream, TransactionId blocker)
{
	LOCKTAG tag;

	if (TransactionIdIsCurrentTransactionId(blocker))
		raise_own_wait(stream, "It has created, closed or deleted the stream, or appended an entry on which the outcome depends.");
	if (TransactionIdIsValid(blocker))
	{
		XactLockTableWait(blocker, NULL, NULL, XLTW_None);
		return;
	}

	if (append_lock_is_held(stream))
		raise_own_wait(stream, "It is in the middle of writing to the stream.");
	(void) append_lock_acquire(&tag, stream, true);
	brief_lock_release(&tag);
}

/* To the writer, a stream_id that is not committed is one that is gone. */
static void
check_not_own_stream(const char *stream, int64 stream_id)
{
	Stream found;

	if (catalog_find(stream, LATEST, &found, NULL) && found.own && found.id == stream_id)
		raise_own_wait(stream, "It has created the stream.");
}

static void
wait_or_raise_refusal(const char *stream, const AppendRequest *append, const Answer *answer)
{
	Refusal refusal = {.sqlstate = answer->sqlstate, .seq = answer->seq, .end_status = answer->end_status};

	if (refusal.sqlstate == ERRCODE_STREAM_GONE)
		check_not_own_stream(stream, append->required_id);
	if (refusal.sqlstate != ERRCODE_LOCK_NOT_AVAILABLE)
		appender_raise(stream, append, &refusal);
	wait_for_blocker(stream, answer->blocker);
}

/* The writer does not find an extension that is not committed. */
NORETURN static void
raise_failure(const char *stream, const PackedError *error)
{
	if (error->sqlstate == ERRCODE_UNDEFINED_OBJECT)
	{
		Relation table = tables_open(TABLE_ENTRIES, AccessShareLock);

		if (table->rd_createSubid != InvalidSubTransactionId)
			raise_own_wait(stream, "It has created the extension.");
		table_close(table, AccessShareLock);
	}
	packed_error_raise(error);
}

/* Returns false if it has waited for what stood in the way, and we should ask again. */
static bool
is_accepted(const char *stream, const AppendRequest *append, const Answer *answer)
{
	switch (answer->outcome)
	{
		case OUTCOME_ACCEPTED:
			return true;
		case OUTCOME_REFUSED:
			wait_or_raise_refusal(stream, append, answer);
			return false;
		case OUTCOME_LOCKED:
			wait_for_lock(stream, &answer->lock, answer->mode);
			return false;
		case OUTCOME_FAILED:
			raise_failure(stream, &answer->error);
		case OUTCOME_UNCONFIRMED:
			raise_unknown(stream, "It has committed locally, but the worker was interrupted, and a synchronous standby may lack it.");
		case OUTCOME_LOST:
			raise_unknown(stream, "The worker exited. The entry may or may not exist.");
	}
	pg_unreachable();
}

static void
warn_of_open_entry(const char *stream)
{
	ereport(WARNING,
			errcode(ERRCODE_WARNING),
			errmsg("readers of stream \"%s\" will not get this entry until the calling transaction ends", stream),
			errdetail("The transaction has appended to the stream, and readers stop before an entry that is not committed."),
			errhint("Use stream_append_autonomous for the earlier entries too."));
}

static Datum
write_autonomously(const char *function, const char *stream, const AppendRequest *append)
{
	dsm_segment *segment;
	Request request;
	Answer answer;

	PreventCommandIfReadOnly(function);
	transaction_join_queue(function);
	if (requests_am_writer())
		raise_own_wait(stream, "It is that of the worker which makes autonomous writes.");

	segment = fill_request(&request, stream, append);
	do
	{
		CHECK_FOR_INTERRUPTS();
		ask_writer(&request, &answer);
	} while (!is_accepted(stream, append, &answer));
	if (segment != NULL)
		dsm_detach(segment);

	if (changes_have_appended(stream))
		warn_of_open_entry(stream);
	PG_RETURN_INT64(answer.seq);
}

static Datum
append_autonomously(FunctionCallInfo fcinfo, Oid type)
{
	AppendRequest append;
	const char *stream = append_arguments(fcinfo, type, &append);

	return write_autonomously("stream_append_autonomous()", stream, &append);
}

/* Also serves json. */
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
