/*
 * jobs.c
 *		Work for the database, of which all that is queued shares one statement.
 *
 * A lane runs one statement at a time.  Jobs that come meanwhile queue up, and
 * go together as soon as it is free.  So batches grow with the load, and no timer
 * delays a job that is alone.
 *
 * If a statement raises an error that can be one job's fault, it has changed
 * nothing, and its jobs run again in halves until that job is alone.  If its
 * connection is lost, nobody knows what it has changed, and only patient jobs
 * run again.
 */
#include "serve/jobs.h"

#include <assert.h>

#include "database.h"
#include "serve/polling.h"

/* A batch takes no further job once it has so many bytes. */
#define MAX_BATCH_BYTES (1 << 20)

/* Up to so many writes go together, even if the batch before had far fewer. */
#define MIN_EVEN_BATCH 64

/* Retries come after 1 ms, and then at twice the distance, up to this. */
#define MAX_RETRY_MS 128

/* A connection that refuses writes is replaced at most this often. */
#define READ_ONLY_RECHECK_MS 1000

Lane write_lane;
Lane slow_lane;
Lane lookup_lane;
Lane read_lane;

static const Failure database_away = {"08006", "The database is away.", .passing = true};
static const Failure connection_lost = {"08007", "The connection to the database was lost.", .passing = true, .uncertain = true};

/* The errors that no single job causes, by their SQLSTATE or its class. */
static const char *const passing_states[] = {"08", "3F000", "40", "42883", "53", "55P03", "57", "58"};

static void
take_from_queue(Job *job)
{
	Statement *statement = job->statement;

	TAILQ_REMOVE(&statement->queue, job, entry);
	job->state = JOB_IDLE;
	if (--statement->queued == 0)
		TAILQ_REMOVE(&statement->lane->waiting, statement, turn);
}

/*
 * Clients that each wait for their last write fall into two batches, and the
 * database works on one while we answer the other.  Each side idles least if the
 * two are equal, so a batch takes no more than half of the writes in both.  With
 * 512 clients that is worth a tenth of the rate.
 */
static int
batch_limit(const Lane *lane, const Statement *statement)
{
	int half = (statement->queued + lane->batch_size + 1) / 2;

	return lane == &write_lane ? Min(statement->max_jobs, Max(half, MIN_EVEN_BATCH)) : statement->max_jobs;
}

/* Move the jobs at the front of a statement's queue into the lane's batch. */
static void
collect_batch(Lane *lane, Statement *statement)
{
	int limit = batch_limit(lane, statement);
	size_t bytes = 0;
	int count = 0;

	lane->batch = xmalloc(limit * sizeof(Job *));
	for (Job *job; bytes < MAX_BATCH_BYTES && (job = TAILQ_FIRST(&statement->queue)) != NULL; count++)
	{
		limit = Min(limit, job->max_batch);
		if (count >= limit || (statement->excludes != NULL && statement->excludes(lane->batch, count, job)))
			break;
		take_from_queue(job);
		job->state = JOB_RUNNING;
		job->row = count;
		job->place = &lane->batch[count];
		*job->place = job;
		bytes += job->size;
	}
	lane->batch_size = count;
	lane->running = statement;
}

/* Start the next statement, if there is one and the lane is free.  The statements take turns. */
static void
dispatch(Lane *lane)
{
	Statement *statement = TAILQ_FIRST(&lane->waiting);

	if (statement != NULL && lane->link.state == LINK_CLOSED)
		link_connect(&lane->link);
	if (statement == NULL || lane->link.state != LINK_IDLE)
		return;

	TAILQ_REMOVE(&lane->waiting, statement, turn);
	TAILQ_INSERT_TAIL(&lane->waiting, statement, turn);
	collect_batch(lane, statement);
	if (statement->bind != NULL)
		statement->bind(lane->batch, lane->batch_size, &lane->link.parameters);
	link_send(&lane->link, statement->sql);
	if (lane == &write_lane)
		polling_note_sent(lane->batch_size);
}

static void
on_dispatch(evutil_socket_t socket, short what, void *lane)
{
	dispatch(lane);
}

static void
on_ready(Link *link)
{
	dispatch(container_of(link, Lane, link));
}

/* Fail the jobs of a batch, whose places are NULL where a job has been cancelled. */
static void
fail_jobs(Job **jobs, int count, const Failure *failure)
{
	for (int i = 0; i < count; i++)
	{
		Job *job = jobs[i];

		if (job == NULL)
			continue;
		job->state = JOB_IDLE;
		if (job->patient && failure->passing)
			job_submit_after(job, job->statement, MAX_RETRY_MS);
		else
			job->statement->fail(job, failure);
	}
}

/* Fail the queued jobs that are not patient.  They are collected first, since a callback can change the queues. */
static void
on_unreachable(Link *link)
{
	Lane *lane = container_of(link, Lane, link);
	Statement *statement;
	Job **jobs;
	Job *job;
	int count = 0;

	TAILQ_FOREACH(statement, &lane->waiting, turn)
	TAILQ_FOREACH(job, &statement->queue, entry)
	count++;
	jobs = xmalloc(count * sizeof(Job *));
	count = 0;
	TAILQ_FOREACH(statement, &lane->waiting, turn)
	TAILQ_FOREACH(job, &statement->queue, entry)
	if (!job->patient)
		jobs[count++] = job;

	for (int i = 0; i < count; i++)
	{
		take_from_queue(jobs[i]);
		jobs[i]->state = JOB_RUNNING;
		jobs[i]->place = &jobs[i];
	}
	fail_jobs(jobs, count, &database_away);
	free(jobs);
}

/* Only the server's own ERROR proves a rollback.  A pooler reports a lost connection in class 08. */
static Failure
failure_of(const PGresult *result)
{
	const char *severity = PQresultErrorField(result, PG_DIAG_SEVERITY_NONLOCALIZED);
	Failure failure = {PQresultErrorField(result, PG_DIAG_SQLSTATE), PQresultErrorField(result, PG_DIAG_MESSAGE_PRIMARY)};

	if (severity == NULL || strcmp(severity, "ERROR") != 0 || failure.sqlstate == NULL || failure.message == NULL ||
		result_has_state(result, "08") || result_has_state(result, "40003"))
		return connection_lost;
	failure.message = result_error(NULL, result);
	for (size_t i = 0; i < lengthof(passing_states); i++)
		failure.passing |= result_has_state(result, passing_states[i]);
	return failure;
}

static void
handle_error(Lane *lane, Job **jobs, int count, const PGresult *result)
{
	Failure failure = failure_of(result);

	/*
	 * The extension may have moved or gone, and a new connection looks for it again.
	 * Of several hosts we may have got a standby while the primary was down.
	 */
	if (result_has_state(result, "3F000") || result_has_state(result, "42883") ||
		(result_has_state(result, "25006") && monotonic_ms() - lane->link.connected_at >= READ_ONLY_RECHECK_MS))
		link_close(&lane->link);

	if (count == 1 || failure.passing || result_has_state(result, "25006"))
	{
		fail_jobs(jobs, count, &failure);
		return;
	}
	for (int i = count - 1; i >= 0; i--)
	{
		if (jobs[i] == NULL)
			continue;
		jobs[i]->state = JOB_IDLE;
		job_submit_first(jobs[i], jobs[i]->statement);
		jobs[i]->max_batch = (count + 1) / 2;
	}
}

static void
on_finished(Link *link, const PGresult *result)
{
	Lane *lane = container_of(link, Lane, link);
	const Statement *statement = lane->running;
	Job **jobs = lane->batch;
	int count = lane->batch_size;

	lane->batch = NULL;
	if (lane == &write_lane)
		polling_note_finished();
	if (!result_ok(result))
	{
		handle_error(lane, jobs, count, result);
		event_active(lane->dispatch, 0, 0);
		free(jobs);
		return;
	}

	/* The database works on the next batch while we answer this one. */
	dispatch(lane);
	for (int i = 0; i < count; i++)
	{
		if (jobs[i] == NULL)
			continue;
		jobs[i]->state = JOB_IDLE;
		statement->answer(jobs[i], result);
	}
	free(jobs);
}

/* Do all that queueing a job takes, but for putting it in its place. */
static void
prepare_queue(Job *job, Statement *statement)
{
	Lane *lane = statement->lane;

	assert(job->state == JOB_IDLE);
	if (lane->dispatch == NULL)
	{
		TAILQ_INIT(&lane->waiting);
		lane->dispatch = checked(event_new(event_loop, -1, 0, on_dispatch, lane));
		lane->link.ready = on_ready;
		lane->link.unreachable = on_unreachable;
		lane->link.finished = on_finished;
	}
	if (statement->queued++ == 0)
	{
		TAILQ_INIT(&statement->queue);
		TAILQ_INSERT_TAIL(&lane->waiting, statement, turn);
	}
	job->statement = statement;
	job->state = JOB_QUEUED;
	job->max_batch = statement->max_jobs;

	/* This runs after the events that are active now, whose jobs therefore join ours. */
	if (lane->link.state == LINK_IDLE || lane->link.state == LINK_CLOSED)
		event_active(lane->dispatch, 0, 0);
}

void
job_submit(Job *job, Statement *statement)
{
	prepare_queue(job, statement);
	TAILQ_INSERT_TAIL(&statement->queue, job, entry);
}

void
job_submit_first(Job *job, Statement *statement)
{
	prepare_queue(job, statement);
	TAILQ_INSERT_HEAD(&statement->queue, job, entry);
}

static void
on_delay_over(evutil_socket_t socket, short what, void *argument)
{
	Job *job = argument;

	job_cancel(job);
	job_submit(job, job->statement);
}

void
job_submit_after(Job *job, Statement *statement, int64_t ms)
{
	assert(job->state == JOB_IDLE);
	job->statement = statement;
	job->state = JOB_DELAYED;
	job->timer = checked(evtimer_new(event_loop, on_delay_over, job));
	timer_start(job->timer, ms);
}

/* Submit a job again after a pause, which grows with its attempts. */
void
job_retry(Job *job, Statement *statement)
{
	job_submit_after(job, statement, Min(1 << Min(job->attempts, 16), MAX_RETRY_MS));
	job->attempts++;
}

/* Make a job idle, whatever its state.  A statement that has it goes on. */
void
job_cancel(Job *job)
{
	if (job->state == JOB_DELAYED)
		event_free(job->timer);
	else if (job->state == JOB_QUEUED)
		take_from_queue(job);
	else if (job->state == JOB_RUNNING)
		*job->place = NULL;
	job->state = JOB_IDLE;
}
