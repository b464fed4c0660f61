/*
 * history_worker.c
 *	  The worker that numbers long histories, and then exits.
 *
 * It is wanted by the commit that creates a feed, and by maintenance whenever that
 * finds a feed still building, as after a start.  It is not retention's job,
 * because a new worker has to read all the links so far, and retention gives way to
 * other databases many times a second.
 */
#include "postgres.h"

#include "pgstat.h"
#include "storage/ipc.h"
#include "utils/memutils.h"

#include "feed/feed_changes.h"
#include "feed/history.h"
#include "feed/history_worker.h"
#include "stream/retention_gate.h"
#include "xact/transaction.h"

/* One transaction takes some 100 ms, for which a command that needs the database waits. */
#define LINKS_PER_TRANSACTION 10000

typedef struct HistoryWorker
{
	MemoryContext plan_context;
	int64 feed_id; /* the feed that is being numbered, or 0 */
	History *history;
	int64 last_taken;		/* the feeds are taken in the order of their ids, each once */
	TimestampTz busy_until; /* by then, we have numbered for as long as the plan took */
	bool done;				/* nothing is left that this worker can do */
} HistoryWorker;

static void
want_another(DatabaseSlot *slot)
{
	AssertRegistryExclusive();
	slot->feeds.history_since = GetCurrentTimestamp();
}

/* Exits if a command such as DROP DATABASE needs us gone, which cannot wait for a long plan. */
static void
give_way_to_commands(void)
{
	bool barred;

	worker_handle_interrupts();
	registry_lock(LW_EXCLUSIVE);
	barred = registry_bars_workers(MyDatabaseId);
	if (barred)
		want_another(registry_find(MyDatabaseId));
	registry_unlock();
	if (barred)
		proc_exit(0);
}

/*
 * Finds the next feed that is building, and returns false if there is none.  One
 * whose row another transaction holds, as a drop does, is left for later.
 */
static bool
find_next_feed(HistoryWorker *worker, Feed *feed)
{
	bool found = false;
	ScanKeyData key;
	RowScan rows;

	key_int64(&key, 1, BTGreaterStrategyNumber, worker->last_taken);
	rows_begin(&rows, INDEX_FEEDS, LATEST, 1, &key);
	while (!found && rows_next(&rows, ForwardScanDirection))
	{
		feed_catalog_read_row(&rows, feed);
		worker->last_taken = feed->id;
		found = feed->building && !rows_is_locked(&rows);
		if (feed->building && !found)
			transaction_schedule_retention(GetCurrentTimestamp());
	}
	rows_end(&rows);
	return found;
}

static void
take_next_feed(HistoryWorker *worker)
{
	TimestampTz started = GetCurrentTimestamp();
	MemoryContext caller;
	Feed feed;

	worker->done = !find_next_feed(worker, &feed);
	if (worker->done)
		return;
	worker->feed_id = feed.id;
	MemoryContextReset(worker->plan_context);
	caller = MemoryContextSwitchTo(worker->plan_context);
	worker->history = history_plan(&feed, PG_INT64_MAX, give_way_to_commands);
	MemoryContextSwitchTo(caller);
	worker->busy_until = 2 * GetCurrentTimestamp() - started;
}

/*
 * Opens the history to readers, and has it swept.  If the feed's row is locked,
 * maintenance will want another worker.
 */
static void
finish_feed(HistoryWorker *worker)
{
	Feed feed;

	transaction_schedule_retention(GetCurrentTimestamp());
	if (feed_catalog_lock(worker->feed_id, false, &feed))
	{
		feed_changes_note_built();
		feed.building = false;
		feed_catalog_store(&feed);
	}
	worker->feed_id = 0;
}

static void
number_some(HistoryWorker *worker)
{
	Feed feed;

	transaction_begin_attempt("numbering a feed's history");
	if (worker->feed_id == 0 || !feed_catalog_find_id(worker->feed_id, LATEST, &feed) || !feed.building)
		take_next_feed(worker);
	if (!worker->done && history_number(worker->history, LINKS_PER_TRANSACTION))
		finish_feed(worker);
}

/* Like retention, this stands still during a restore and on a subscriber. */
static void
run_transaction(void *arg)
{
	HistoryWorker *worker = arg;
	MemoryContext caller = CurrentMemoryContext;

	worker_begin_transaction();
	MemoryContextSwitchTo(TopTransactionContext);
	if (retention_gate_allows_work() && tables_have(TABLE_FEEDS))
		number_some(worker);
	else
		worker->done = true;
	MemoryContextSwitchTo(caller);
	worker_commit_transaction();
}

/*
 * A feed whose numbering fails holds up no other, and a later worker tries it
 * again.  Returns false if there was an error.
 */
static bool
number_all(HistoryWorker *worker)
{
	bool succeeded = true;

	do
	{
		give_way_to_commands();
		if (!worker_try(run_transaction, worker))
		{
			succeeded = false;
			worker->done |= worker->feed_id == 0;
			worker->feed_id = 0;
		}
		(void) pgstat_report_stat(false);

		/* If we gave way as soon as we were asked, workers might do little else than plan. */
	} while (!worker->done && (GetCurrentTimestamp() < worker->busy_until || !worker_should_yield()));
	return succeeded;
}

void
streams_history_main(Datum dbid)
{
	DatabaseSlot *slot = worker_start(WORKER_HISTORY, DatumGetObjectId(dbid));
	HistoryWorker worker = {.plan_context = AllocSetContextCreate(TopMemoryContext, "streams history", ALLOCSET_DEFAULT_SIZES)};

	/* This comes before our first snapshot, so a later commit wants another worker. */
	registry_lock(LW_EXCLUSIVE);
	slot->feeds.history_since = 0;
	registry_unlock();

	if (!number_all(&worker))
		proc_exit(1);

	registry_lock(LW_EXCLUSIVE);
	slot->workers[WORKER_HISTORY].failures = 0;
	if (!worker.done)
		want_another(slot);
	registry_unlock();
	proc_exit(0);
}

static TimestampTz
wanted_since(const DatabaseSlot *slot)
{
	return slot->feeds.history_since != 0 ? slot->feeds.history_since : NEVER;
}

const WorkerDefinition history_worker = {
	.type = "streams feed history",
	.function = "streams_history_main",
	.wanted_since = wanted_since,
	.turn_ms = 1000,
	.after_failure = want_another,
};
