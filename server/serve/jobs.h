/*
 * jobs.h
 *		Work for the database, of which all that is queued shares one statement.
 */
#ifndef JOBS_H
#define JOBS_H

#include <sys/queue.h>

#include "serve/link.h"

typedef struct Job Job;
typedef struct Statement Statement;

/* A link, and the statements that have jobs queued for it.  All zeros is a lane that has not been used. */
typedef struct Lane
{
	Link link;

	/* Private. */
	TAILQ_HEAD(, Statement)
	waiting;
	struct event *dispatch;
	Statement *running;
	Job **batch;
	int batch_size;
} Lane;

/*
 * The lanes of requests.  A write that is large, or has met an open transaction,
 * takes the slow one.  wakeups.c has up to four more.
 */
extern Lane write_lane;
extern Lane slow_lane;
extern Lane lookup_lane;
extern Lane read_lane;

/* Why a job has no answer. */
typedef struct Failure
{
	const char *sqlstate;
	const char *message;
	bool passing;	/* it is the database's state, and not the job's fault */
	bool uncertain; /* the statement may have committed */
} Failure;

struct Statement
{
	const char *sql;
	Lane *lane;
	int max_jobs;

	/* Adds the parameters.  It may reorder the jobs' rows, which start as their places in the batch. */
	void (*bind)(Job **jobs, int count, Parameters *parameters);

	/* Whether a job must wait for the next batch, because it cannot share one with those given.  May be NULL. */
	bool (*excludes)(Job **jobs, int count, const Job *job);

	/* Gives a job the result, with job->row as its row or element.  The jobs come in the order of the batch. */
	void (*answer)(Job *job, const PGresult *result);
	void (*fail)(Job *job, const Failure *failure);

	/* Private. */
	TAILQ_HEAD(JobQueue, Job)
	queue;
	TAILQ_ENTRY(Statement)
	turn;
	int queued;
};

typedef enum JobState
{
	JOB_IDLE,
	JOB_DELAYED,
	JOB_QUEUED,
	JOB_RUNNING
} JobState;

/* A part of whatever has work for the database.  All zeros is an idle job. */
struct Job
{
	JobState state;
	bool patient; /* it outlasts an outage, so it must be safe to repeat */
	size_t size;  /* of its parameters, if they can be large */
	int row;
	int attempts; /* counted by job_retry() */
	Statement *statement;

	/* Private. */
	int max_batch;
	Job **place;
	TAILQ_ENTRY(Job)
	entry;
	struct event *timer;
};

/* None of these calls back before it returns.  A job is idle again when its callback runs. */
extern void job_submit(Job *job, Statement *statement);
extern void job_submit_first(Job *job, Statement *statement);
extern void job_submit_after(Job *job, Statement *statement, int64_t ms);
extern void job_retry(Job *job, Statement *statement);
extern void job_cancel(Job *job);

#endif /* JOBS_H */
