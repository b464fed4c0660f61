/*
 * requests.h
 *	  Autonomous appends on their way to a database's writer, and its answers.
 */
#ifndef STREAMS_REQUESTS_H
#define STREAMS_REQUESTS_H

#include "nodes/pg_list.h"
#include "storage/dsm.h"
#include "storage/proc.h"

#include "autonomous/packed_error.h"
#include "base/names.h"
#include "launcher/worker.h"

/*
 * Every backend has room in shared memory for a payload of this size.  A larger
 * payload costs a dynamic segment.
 */
#define MAX_INLINE_PAYLOAD 4096

/*
 * This bounds the writer's memory, at 9 kB a request.  In a batch of this size
 * the WAL flush is already a small part of the cost.
 */
#define MAX_BATCH_REQUESTS 512

/* An AppendRequest without pointers.  The caller has checked it, and the grant. */
typedef struct AutonomousRequest
{
	char stream[MAX_NAME_LENGTH + 1];
	char key[MAX_NAME_LENGTH + 1]; /* empty if there is none */
	int64 expected_seq;
	int64 required_id;
	int column;
	bool if_open;

	/* The caller's role and settings. */
	Oid role;
	int synchronous_commit;
	int toast_compression;
	Interval default_ttl;

	Size payload_size;
	dsm_handle segment; /* holds the payload, or is DSM_HANDLE_INVALID */
	union
	{
		int32 alignment;
		char bytes[VARHDRSZ + MAX_INLINE_PAYLOAD];
	} payload; /* a varlena; must be last */
} AutonomousRequest;

typedef enum AnswerKind
{
	ANSWER_ACCEPTED,
	ANSWER_REFUSED,		/* by the rules in appender.c, or for having to wait */
	ANSWER_LOCKED,		/* not appended: the watchdog cancelled a lock wait */
	ANSWER_FAILED,		/* not appended: the writer met an error */
	ANSWER_UNCONFIRMED, /* committed, but a synchronous standby may lack it */
	ANSWER_LOST			/* the writer exited, before or after its commit */
} AnswerKind;

typedef struct AutonomousAnswer
{
	AnswerKind kind;
	int64 seq;

	/* For ANSWER_REFUSED, these and "seq" are the fields of a Refusal. */
	int sqlstate;
	TransactionId blocker;
	char end_status[MAX_NAME_LENGTH + 1];

	TimestampTz wait_start; /* for ANSWER_LOCKED: when the cancelled wait began */
	PackedError error;		/* for ANSWER_FAILED; must be last */
} AutonomousAnswer;

/* The writer's private copy of a request.  A batch is a List of these. */
typedef struct TakenRequest
{
	int caller; /* a proc number */
	AutonomousRequest request;
	AutonomousAnswer answer;
} TakenRequest;

extern Size requests_shmem_size(void);
extern void requests_shmem_attach(void *area, bool initialize);

/* For a caller. */
extern void requests_submit(const AutonomousRequest *request);
extern bool requests_collect(AutonomousAnswer *answer);
extern bool requests_withdraw(bool only_if_queued);
extern bool requests_are_served(void);
extern PGPROC *requests_taken_by(void);

/* For the writer. */
extern void requests_begin_service(void);
extern List *requests_take(TakenRequest space[MAX_BATCH_REQUESTS]);
extern bool requests_is_withdrawn(const TakenRequest *taken);
extern void requests_wake_caller(int caller);
extern void requests_answer(const List *batch, bool relayed);
extern void requests_end_service(void);
extern bool requests_am_writer(void);

/*
 * Does a share of the writer's work that goes by the clock, and returns when to
 * be called again.  It sets whether the writer may give up its worker slot now.
 */
typedef TimestampTz (*TimedWork)(bool *may_yield);

extern void writer_define(TimedWork work);
extern PGDLLEXPORT void streams_writer_main(Datum dbid);

#endif /* STREAMS_REQUESTS_H */
