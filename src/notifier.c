/*
 * notifier.c
 *	  The worker that sends a database's notifications, one batch per tick.
 *
 * It is the only one to take NOTIFY's cluster-wide lock.  Its transactions
 * write no rows, so it does not hold that lock through a WAL flush either.
 * While the queue is empty it sleeps without a transaction, and soon exits.
 */
#include "postgres.h"

#include "pgstat.h"
#include "storage/ipc.h"
#include "utils/fmgrprotos.h"
#include "utils/memutils.h"

#include "message.h"
#include "outbox.h"
#include "worker.h"

/*
 * Longer saves process starts.  But where no hook stops us, DROP DATABASE
 * waits five seconds for us to leave.
 */
#define IDLE_EXIT_MS 3000

/* Half of the smallest NOTIFY queue that a server can have, so it always fits. */
#define MAX_TRANSACTION_BYTES (256 * 1024)
#define NOTIFY_ENTRY_OVERHEAD 20

/*
 * Every listener is woken for every NOTIFY transaction.  So when sending is
 * expensive, the tick stretches to this many times what it took, up to a limit.
 */
#define TICK_PER_COST 8
#define MAX_STRETCHED_TICK_MS 50

#define FIRST_RETRY_MS 10
#define MAX_RETRY_MS 1000

typedef struct Delivery
{
	List *outbox; /* of Message */
	int sent;
	int transactions;
	bool retrying;
} Delivery;

static void
send_transaction(void *arg)
{
	Delivery *delivery = arg;
	int next = delivery->sent;
	int bytes = 0;

	worker_begin_transaction();

	/* Only a successful NOTIFY, or this, frees what listeners have read. */
	if (delivery->retrying)
		(void) DirectFunctionCall1(pg_notification_queue_usage, (Datum) 0);

	while (next < list_length(delivery->outbox) && bytes < MAX_TRANSACTION_BYTES)
	{
		const Message *message = list_nth(delivery->outbox, next++);

		message_send(message);
		bytes += message->size + NOTIFY_ENTRY_OVERHEAD;
	}
	worker_commit_transaction();

	delivery->sent = next;
	delivery->transactions++;
}

static void
sleep_until(TimestampTz deadline)
{
	for (;;)
	{
		int64 left = deadline - GetCurrentTimestamp();

		if (left <= 0 || worker_should_yield())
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

/* Retries until all is sent.  On leaving early, the next notifier starts over. */
static void
deliver(Delivery *delivery)
{
	int delay = FIRST_RETRY_MS;

	while (delivery->sent < list_length(delivery->outbox))
	{
		worker_handle_interrupts();
		delivery->retrying = !worker_try(send_transaction, delivery);
		if (!delivery->retrying)
			continue;

		sleep_until(TimestampTzPlusMilliseconds(GetCurrentTimestamp(), delay));
		delay = Min(delay * 2, MAX_RETRY_MS);
		if (worker_should_yield())
			proc_exit(1);
	}
}

/* Sends a batch, and returns the earliest time for the next. */
static TimestampTz
tick(DatabaseSlot *slot, const Batch *batch)
{
	TimestampTz started = GetCurrentTimestamp();
	Delivery delivery = {0};
	IdRange unsent;
	bool complete;
	int64 stretched;

	delivery.outbox = outbox_fill(batch, &unsent, &complete);
	deliver(&delivery);
	queue_finish(slot, unsent, delivery.transactions, delivery.sent);

	stretched = Min((GetCurrentTimestamp() - started) * TICK_PER_COST, MAX_STRETCHED_TICK_MS * INT64CONST(1000));
	if (!complete)
		return TimestampTzPlusMilliseconds(GetCurrentTimestamp(), MAX_STRETCHED_TICK_MS);
	return started + Max(stretched, streams_tick * INT64CONST(1000));
}

void
streams_notifier_main(Datum dbid)
{
	DatabaseSlot *slot = worker_start(WORKER_NOTIFIER, DatumGetObjectId(dbid));
	MemoryContext scratch = AllocSetContextCreate(TopMemoryContext, "streams tick", ALLOCSET_DEFAULT_SIZES);
	TimestampTz idle_since = GetCurrentTimestamp();

	MemoryContextSwitchTo(scratch);
	for (;;)
	{
		Batch batch;

		worker_handle_interrupts();
		MemoryContextReset(scratch);

		if (queue_take(slot, &batch))
		{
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
