/*
 * notifier.c
 *	  The worker that sends a database's notifications, one batch per tick.
 *
 * Only the notifier takes NOTIFY's cluster-wide lock.  Its transactions write
 * no rows, so it does not hold that lock through a WAL flush.  While the queue
 * is empty, it sleeps without a transaction, and soon exits.
 *
 * A committed wake-up needs nothing but its name.  The tables are read only to
 * see whether a rollback released an entry, and to name the streams that were
 * queued by id.  Those look-ups have a transaction of their own and a short
 * lock_timeout, so that a locked or broken table holds up nothing else.
 */
#include "postgres.h"

#include "pgstat.h"
#include "storage/ipc.h"
#include "utils/builtins.h"
#include "utils/fmgrprotos.h"
#include "utils/guc.h"
#include "utils/memutils.h"
#include "utils/pg_rusage.h"
#include "utils/snapmgr.h"

#include "base/settings.h"
#include "base/wait_events.h"
#include "launcher/worker.h"
#include "notify/listened_channels.h"
#include "notify/message.h"
#include "notify/notifier.h"
#include "notify/queue.h"
#include "notify/shared_channel.h"
#include "rel/rows.h"

/* A longer idle time saves process starts, but keeps a worker slot taken. */
#define IDLE_EXIT_MS 3000

/*
 * A transaction that does not fit leaves its notifications in the NOTIFY queue,
 * and listeners skip them only when a commit wakes them.  Retrying at the same
 * size could fill the queue with those for good.  So a retry sends one message,
 * and the size doubles from there, up to an eighth of the smallest queue.
 */
#define MAX_TRANSACTION_BYTES (64 * 1024)
#define NOTIFY_ENTRY_OVERHEAD 20

/*
 * Every listener is woken for every NOTIFY transaction.  So when sending is
 * expensive, the tick stretches to this many times the CPU that it took, up to a
 * limit.  Elapsed time would also count the wait for a CPU on a busy machine.
 */
#define TICK_PER_COST 16
#define MAX_STRETCHED_TICK_MS 50

/* The pause after a failed NOTIFY transaction doubles between these bounds. */
#define FIRST_RETRY_MS 10
#define MAX_RETRY_MS 1000

/* A longer wait for a locked table would delay the wake-ups by name. */
#define LOOKUP_LOCK_TIMEOUT "100ms"

/* The input and the results of look_up(). */
typedef struct NameLookup
{
	const NotifyBatch *batch;
	List *streams;	/* names to announce */
	IdRange unsent; /* what remains of the overflow range */
} NameLookup;

static RollbackCheck rollback_released = NULL;

/* The progress of sending one batch. */
typedef struct Delivery
{
	List *messages;
	int first_wakeup; /* the messages before this one are those of stream_notify */
	int sent;
	int transactions;
	int max_bytes; /* of the next transaction */
} Delivery;

/*
 * Add the names of at most "limit" streams in a range of ids to the look-up,
 * and return the rest of the range.
 */
static IdRange
look_up_range(NameLookup *lookup, IdRange range, int limit)
{
	IdRange rest = {0};
	ScanKeyData keys[2];
	RowScan rows;
	int count = 0;

	key_int64(&keys[0], 1, BTGreaterEqualStrategyNumber, range.low);
	key_int64(&keys[1], 1, BTLessEqualStrategyNumber, range.high);
	rows_begin(&rows, INDEX_CATALOG_ID, GetActiveSnapshot(), 2, keys);
	while (rows_next(&rows, ForwardScanDirection))
	{
		if (count++ == limit)
		{
			rest = (IdRange){DatumGetInt64(rows.values[CATALOG_ID]), range.high};
			break;
		}
		if (!rows.nulls[CATALOG_NAME])
			lookup->streams = lappend(lookup->streams, TextDatumGetCString(rows.values[CATALOG_NAME]));
	}
	rows_end(&rows);
	return rest;
}

/*
 * Find which rollbacks to announce, and the names for the batch's ids.  An
 * entry that follows a rolled-back one, but is still open, is left for its own
 * commit to announce.
 */
static void
look_up(void *arg)
{
	NameLookup *lookup = arg;
	ListCell *cell;

	worker_begin_transaction();
	(void) set_config_option("lock_timeout", LOOKUP_LOCK_TIMEOUT, PGC_SUSET, PGC_S_SESSION,
							 GUC_ACTION_LOCAL, true, 0, false);

	if (tables_exist())
	{
		foreach(cell, lookup->batch->wakeups)
		{
			Wakeup *wakeup = lfirst(cell);

			if (wakeup->aborted_seq != COMMITTED && rollback_released(wakeup->stream_id, wakeup->aborted_seq))
				lookup->streams = lappend(lookup->streams, wakeup->name);
		}
		foreach(cell, lookup->batch->ids)
			(void) look_up_range(lookup, *(IdRange *) lfirst(cell), PG_INT32_MAX);
		if (lookup->batch->overflow.low != 0)
			lookup->unsent = look_up_range(lookup, lookup->batch->overflow, MAX_LOOKUPS_PER_TICK);
	}
	worker_commit_transaction();
}

/*
 * Add the Messages that announce a batch's streams to a list, and return in *unsent
 * what they leave of the overflow range.  If the tables cannot be read, rollbacks
 * are announced unchecked, the ids and the range wait, and *complete is false.
 */
static List *
announce_batch(List *messages, const NotifyBatch *batch, IdRange *unsent, bool *complete)
{
	NameLookup lookup = {.batch = batch};
	List *committed = NIL;
	List *aborted = NIL;
	ListCell *cell;

	foreach(cell, batch->wakeups)
	{
		Wakeup *wakeup = lfirst(cell);

		if (wakeup->aborted_seq == COMMITTED)
			committed = lappend(committed, wakeup->name);
		else
			aborted = lappend(aborted, wakeup->name);
	}

	*complete = (aborted == NIL && batch->ids == NIL && batch->overflow.low == 0) || worker_try(look_up, &lookup);
	*unsent = *complete ? lookup.unsent : batch->overflow;
	return messages_announce(messages, list_concat(committed, *complete ? lookup.streams : aborted), streams_shared_channel);
}

/* Must a wake-up be sent on this channel?  A stream's own needs a listener. */
static bool
is_wanted(const char *channel)
{
	return listened_channels_may_have(channel) || strcmp(channel, streams_shared_channel) == 0;
}

/* Send the next messages, up to max_bytes of them, in one transaction. */
static void
send_transaction(void *arg)
{
	Delivery *delivery = arg;
	int next = delivery->sent;
	int bytes = 0;

	worker_begin_transaction();

	/*
	 * Postgres frees what listeners have read only after a successful NOTIFY,
	 * or in this function.
	 */
	if (delivery->max_bytes < MAX_TRANSACTION_BYTES)
		(void) DirectFunctionCall1(pg_notification_queue_usage, (Datum) 0);

	while (next < list_length(delivery->messages) && bytes < delivery->max_bytes)
	{
		const Message *message = list_nth(delivery->messages, next);

		if (next++ >= delivery->first_wakeup && !is_wanted(message->bytes))
			continue;
		message_send(message);
		bytes += message->size + NOTIFY_ENTRY_OVERHEAD;
	}
	worker_commit_transaction();

	delivery->sent = next;
	delivery->transactions++;
	delivery->max_bytes = Min(2 * Max(bytes, 1), MAX_TRANSACTION_BYTES);
}

/* Sleep until the deadline, or until this worker is asked to exit. */
static void
sleep_until(TimestampTz deadline)
{
	TimestampTz started = GetCurrentTimestamp();

	for (TimestampTz now = started; now < deadline; now = GetCurrentTimestamp())
	{
		int64 left = deadline - now;

		/* Do not sleep through a step back of the clock. */
		if (now < started || worker_should_yield())
			return;

		if (left < 1000)
		{
			wait_briefly((long) left, WAIT_NOTIFIER_TICK);
			return;
		}
		wait_for_latch(deadline - left % 1000, WAIT_NOTIFIER_TICK);
		worker_handle_interrupts();
	}
}

/*
 * Send all messages, and retry after errors.  If this worker is asked to exit
 * meanwhile, the next notifier starts the batch over.
 */
static void
deliver(Delivery *delivery)
{
	int delay = FIRST_RETRY_MS;

	while (delivery->sent < list_length(delivery->messages))
	{
		worker_handle_interrupts();
		if (worker_try(send_transaction, delivery))
		{
			delay = FIRST_RETRY_MS;
			continue;
		}

		delivery->max_bytes = 1;
		sleep_until(TimestampTzPlusMilliseconds(GetCurrentTimestamp(), delay));
		delay = Min(delay * 2, MAX_RETRY_MS);
		if (worker_should_yield())
			proc_exit(1);
	}
}

/* The CPU time that this process has used. */
static int64
cpu_microseconds(void)
{
	struct rusage usage;

	getrusage(RUSAGE_SELF, &usage);
	return (int64) (usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) * USECS_PER_SEC + usage.ru_utime.tv_usec + usage.ru_stime.tv_usec;
}

/* Send a batch, and return the earliest time for the next. */
static TimestampTz
tick(DatabaseSlot *slot, const NotifyBatch *batch)
{
	TimestampTz started = GetCurrentTimestamp();
	int64 cpu_before = cpu_microseconds();
	Delivery delivery = {.max_bytes = MAX_TRANSACTION_BYTES};
	TimestampTz finished;
	IdRange unsent;
	bool complete;
	int64 stretched;

	delivery.messages = messages_fold(batch->messages, 0);
	delivery.first_wakeup = list_length(delivery.messages);
	delivery.messages = announce_batch(delivery.messages, batch, &unsent, &complete);
	if (batch->all_prefixes && streams_shared_channel[0] != '\0')
		delivery.messages = lappend(delivery.messages, message_make(streams_shared_channel, ""));
	deliver(&delivery);
	queue_finish(slot, complete, unsent, delivery.transactions, delivery.sent);

	finished = GetCurrentTimestamp();
	if (!complete)
		return TimestampTzPlusMilliseconds(finished, MAX_STRETCHED_TICK_MS);
	stretched = (cpu_microseconds() - cpu_before) * TICK_PER_COST;
	stretched = Min(stretched, MAX_STRETCHED_TICK_MS * INT64CONST(1000));
	return Min(started, finished) + Max(stretched, streams_tick * INT64CONST(1000));
}

void
streams_notifier_main(Datum dbid)
{
	DatabaseSlot *slot = worker_start(WORKER_NOTIFIER, DatumGetObjectId(dbid));
	MemoryContext scratch = AllocSetContextCreate(TopMemoryContext, "streams tick", ALLOCSET_DEFAULT_SIZES);
	TimestampTz idle_since = GetCurrentTimestamp();

	/* Waiting for NOTIFY's lock is this worker's job, however long it takes. */
	SetConfigOption("lock_timeout", "0", PGC_SUSET, PGC_S_OVERRIDE);

	MemoryContextSwitchTo(scratch);
	for (;;)
	{
		NotifyBatch batch;

		worker_handle_interrupts();
		MemoryContextReset(scratch);

		if (queue_take(slot, &batch))
		{
			/*
			 * The next notifier connects with the new settings, and sends the
			 * batch.
			 */
			if (worker_settings_are_stale())
				break;
			sleep_until(tick(slot, &batch));
			idle_since = GetCurrentTimestamp();
		}
		else if (TimestampDifferenceExceeds(idle_since, GetCurrentTimestamp(), IDLE_EXIT_MS))
			break;
		else if (!worker_should_yield())
			wait_for_latch(TimestampTzPlusMilliseconds(idle_since, IDLE_EXIT_MS), WAIT_NOTIFIER_IDLE);

		(void) pgstat_report_stat(false);
		if (worker_should_yield())
			break;
	}
	proc_exit(0);
}

static TimestampTz
wanted_since(const DatabaseSlot *slot)
{
	return queue_pending_since(slot) != 0 ? queue_pending_since(slot) : NEVER;
}

/* Describe the notifier to the launcher, while the library is being loaded. */
void
notifier_define(RollbackCheck check)
{
	const WorkerDefinition definition = {
		.type = "streams notifier",
		.function = "streams_notifier_main",
		.wanted_since = wanted_since,
		.turn_ms = 20,
	};

	rollback_released = check;
	worker_define(WORKER_NOTIFIER, &definition);
	databases_on_free(queue_discard);
}
