/*
 * pending_messages.c
 *	  stream_notify, and its messages until their transaction ends.
 *
 * Unlike a wake-up, a message has no row behind it, so it cannot be replaced
 * by something coarser when room is short.  The transaction therefore reserves
 * shared memory just before commit.  If it gets none, it sends its messages by
 * plain NOTIFY.
 */
#include "postgres.h"

#include "access/xact.h"
#include "commands/async.h"
#include "tcop/utility.h"
#include "utils/builtins.h"
#include "utils/memutils.h"

#include "base/wait_events.h"
#include "notify/message_pool.h"
#include "notify/pending_messages.h"
#include "notify/queue.h"
#include "notify/shared_channel.h"
#include "shmem/databases.h"
#include "xact/transaction.h"

/*
 * How long a commit waits for room before it falls back to plain NOTIFY, which
 * takes a cluster-wide lock.  A working notifier makes room within a few
 * ticks.
 */
#define MAX_WAIT_FOR_ROOM_MS 100

/* A notifier that is this far behind is stuck, and not worth waiting for. */
#define STUCK_AFTER_MS 1000

/* Repeats are folded at this length, and whenever the list has doubled. */
#define FIRST_FOLD_AT 1024

/* The messages in the order of the calls, in TopTransactionContext. */
static List *messages = NIL;
static int64 fold_at = FIRST_FOLD_AT;

static bool sealed = false; /* pending_messages_pre_commit() has run */
static Chain reserved;		/* the chunks that it filled */

/*
 * Return where the messages of a subtransaction and its committed children
 * begin.  Subtransaction ids only rise, so those are the last in the list.
 */
static int
first_message_of(SubTransactionId subxact)
{
	int first = list_length(messages);

	while (first > 0 && ((Message *) list_nth(messages, first - 1))->subxact >= subxact)
		first--;
	return first;
}

/* Have a message sent if the current subtransaction commits. */
static void
add_message(const char *channel, const char *payload)
{
	MemoryContext caller;
	Message *message;

	/* Another extension's pre-commit callback can get here after ours. */
	if (sealed)
	{
		queue_count_overflow(databases_my_slot());
		Async_Notify(channel, payload);
		return;
	}

	caller = MemoryContextSwitchTo(TopTransactionContext);
	message = message_make(channel, payload);
	message->subxact = GetCurrentSubTransactionId();
	messages = lappend(messages, message);
	MemoryContextSwitchTo(caller);

	/* A message from outside this subtransaction must survive its rollback. */
	if (list_length(messages) >= fold_at)
	{
		messages = messages_fold(messages, first_message_of(GetCurrentSubTransactionId()));
		fold_at = Max(FIRST_FOLD_AT, (int64) list_length(messages) * 2);
	}
}

/*
 * Raise pg_notify's errors now, because the notifier would raise them too
 * late.
 */
static void
check_message(const char *channel, const char *payload)
{
	if (channel[0] == '\0')
		ereport(ERROR,
				errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("channel name cannot be empty"));
	if (strlen(channel) >= NAMEDATALEN)
		ereport(ERROR,
				errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("channel name too long"),
				errdetail("It has %zu bytes, and the limit is %d.", strlen(channel), NAMEDATALEN - 1));
	if (strlen(payload) > MAX_NOTIFY_PAYLOAD)
		ereport(ERROR,
				errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("payload string too long"),
				errdetail("It has %zu bytes, and the limit is %d.", strlen(payload), MAX_NOTIFY_PAYLOAD),
				errhint("Use stream_append for larger payloads."));
}

SQL_FUNCTION(stream_notify)
{
	const char *channel = PG_ARGISNULL(0) ? "" : TextDatumGetCString(PG_GETARG_DATUM(0));
	const char *payload = PG_ARGISNULL(1) ? "" : TextDatumGetCString(PG_GETARG_DATUM(1));

	check_message(channel, payload);
	PreventCommandDuringRecovery("stream_notify()");
	transaction_join_queue("stream_notify()");
	add_message(channel, payload);
	PG_RETURN_VOID();
}

/* Announce the named streams by messages, in place of wake-ups. */
void
pending_messages_announce(const List *streams)
{
	List *announcements = messages_announce(NIL, streams, shared_channel_of_database());
	ListCell *cell;

	foreach(cell, announcements)
	{
		const Message *message = lfirst(cell);

		add_message(message->bytes, message_payload(message));
	}
}

void
pending_messages_pre_prepare(void)
{
	if (messages != NIL)
		transaction_refuse_prepare();
}

static bool
notifier_is_stuck(TimestampTz now)
{
	const DatabaseSlot *slot = databases_my_slot();
	TimestampTz since;

	registry_lock(LW_SHARED);
	since = queue_pending_since(slot);
	registry_unlock();
	return since != 0 && TimestampDifferenceExceeds(since, now, STUCK_AFTER_MS);
}

/*
 * Copy the messages to shared memory, and wait a little for room if that can
 * help.  Return false if there is none.
 */
static bool
reserve(Size bytes)
{
	TimestampTz started = 0;

	if (!message_pool_can_hold(bytes))
		return false;

	while (!message_pool_store(messages, bytes, &reserved))
	{
		TimestampTz now = GetCurrentTimestamp();

		if (started == 0)
			started = now;
		if (TimestampDifferenceExceeds(started, now, MAX_WAIT_FOR_ROOM_MS) || notifier_is_stuck(now))
			return false;
		wait_for_latch(TimestampTzPlusMilliseconds(now, 1), WAIT_MESSAGE_SPACE);
	}
	return true;
}

/*
 * Put the messages where the commit only has to link them to the queue.  This
 * runs before Postgres's own PreCommit_Notify(), so plain NOTIFY still works.
 */
void
pending_messages_pre_commit(void)
{
	Size bytes = 0;
	ListCell *cell;

	sealed = true;
	if (messages == NIL)
		return;

	messages = messages_fold(messages, 0);
	foreach(cell, messages)
		bytes += ((Message *) lfirst(cell))->size;
	if (reserve(bytes))
		return;

	queue_count_overflow(databases_my_slot());
	foreach(cell, messages)
	{
		CHECK_FOR_INTERRUPTS();
		message_send(lfirst(cell));
	}
}

/* Queue the reserved chunks after a commit, or free them after an abort. */
void
pending_messages_at_end(XactEvent event)
{
	if (reserved.length > 0 && event != XACT_EVENT_ABORT)
		queue_add_messages(databases_my_slot(), &reserved, list_length(messages));
	else if (reserved.length > 0)
	{
		registry_lock(LW_EXCLUSIVE);
		message_pool_release(&reserved);
		registry_unlock();
	}
	messages = NIL;
	fold_at = FIRST_FOLD_AT;
	sealed = false;
}

void
pending_messages_at_subabort(SubTransactionId subxact)
{
	int first = first_message_of(subxact);

	while (list_length(messages) > first)
	{
		pfree(llast(messages));
		messages = list_delete_last(messages);
	}
}
