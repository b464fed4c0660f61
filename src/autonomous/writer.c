/*
 * writer.c
 *	  The worker that commits a database's autonomous appends.
 *
 * It takes all requests that are waiting, appends them in one transaction, and
 * answers when that has ended.  Those that came meanwhile are the next batch.
 * Large payloads go in batches of their own, so that they delay others little.
 * It never waits for another transaction: it tells the caller what to wait for.
 * While there are no requests it sleeps without a transaction, and soon exits.
 */
#include "postgres.h"

#include "access/xact.h"
#include "pgstat.h"
#include "storage/ipc.h"
#include "utils/memutils.h"

#include "autonomous/autonomous_batch.h"
#include "autonomous/requests.h"
#include "autonomous/watchdog.h"
#include "base/wait_events.h"
#include "launcher/worker.h"

/* As for the notifier. */
#define IDLE_EXIT_MS 3000

/*
 * Those whom we wake take our CPU, and their next requests join the next batch.
 * That is good while a commit is cheap.  If it is slow, the disk should not stand
 * idle meanwhile, so we leave the waking to the callers.
 */
#define SLOW_COMMIT_US 1000

static void
answer_all(const List *errands, const Answer *answer)
{
	ListCell *cell;

	foreach(cell, errands)
		((Errand *) lfirst(cell))->answer = *answer;
	requests_answer(errands, false);
}

/*
 * Commits as many as it can together, and returns those that must be tried
 * alone.  An error is an answer only then: it may have come from another's
 * entry, which has not committed.
 */
static List *
serve_together(List *errands)
{
	List *suspects = NIL;
	Errand *culprit;
	Answer failure;

	while (!autonomous_batch_try(errands, &culprit, &failure))
	{
		List *affected = culprit != NULL ? list_make1(culprit) : errands;

		if (failure.outcome == OUTCOME_LOCKED || (list_length(errands) == 1 && suspects == NIL))
			answer_all(affected, &failure);
		else
			suspects = list_concat(suspects, affected);

		errands = culprit != NULL ? list_delete_ptr(errands, culprit) : NIL;
		if (errands == NIL)
			return suspects;
	}
	requests_answer(errands, autonomous_batch_last_commit_us() >= SLOW_COMMIT_US);
	return suspects;
}

static void
serve(Errand *batch, int count)
{
	List *errands = NIL;
	List *suspects;
	ListCell *cell;

	for (int i = 0; i < count; i++)
		errands = lappend(errands, &batch[i]);
	suspects = serve_together(errands);
	foreach(cell, suspects)
		(void) serve_together(list_make1(lfirst(cell)));
}

/*
 * A FATAL error leaves the watchdog running, and it looks at memory that is about
 * to go.  We roll back before we answer, or the callers' next entries would find
 * ours still open.
 */
static void
end_service(int code, Datum arg)
{
	watchdog_stop();
	AbortOutOfAnyTransaction();
	requests_end_service();
}

void
streams_writer_main(Datum dbid)
{
	TimestampTz idle_since;
	MemoryContext scratch;
	Errand *batch;

	(void) worker_start(WORKER_WRITER, DatumGetObjectId(dbid));
	batch = MemoryContextAlloc(TopMemoryContext, MAX_ERRANDS * sizeof(Errand));
	scratch = AllocSetContextCreate(TopMemoryContext, "streams errands", ALLOCSET_DEFAULT_SIZES);
	autonomous_batch_set_up();
	before_shmem_exit(end_service, (Datum) 0);
	requests_begin_service();

	MemoryContextSwitchTo(scratch);
	idle_since = GetCurrentTimestamp();
	do
	{
		int count;

		worker_handle_interrupts();
		count = requests_take(batch);
		if (count > 0)
		{
			serve(batch, count);
			MemoryContextReset(scratch);
			(void) pgstat_report_stat(false);
			idle_since = GetCurrentTimestamp();
		}
		else if (TimestampDifferenceExceeds(idle_since, GetCurrentTimestamp(), IDLE_EXIT_MS))
			break;
		else if (!worker_should_yield())
			wait_for_latch(TimestampTzPlusMilliseconds(idle_since, IDLE_EXIT_MS), WAIT_WRITER_IDLE);
	} while (!worker_should_yield());
	proc_exit(0);
}

static TimestampTz
wanted_since(const DatabaseSlot *slot)
{
	return slot->requests.length > 0 ? slot->requests_since : NEVER;
}

const WorkerDefinition writer_worker = {
	.type = "streams writer",
	.function = "streams_writer_main",
	.wanted_since = wanted_since,
	.turn_ms = 50,
};
