/*
 * requests.h
 *	  Autonomous appends on their way to a database's writer, and its answers.
 */
#ifndef STREAMS_REQUESTS_H
#define STREAMS_REQUESTS_H

#include "nodes/pg_list.h"
#include "storage/dsm.h"
#include "storage/lock.h"

#include "base/names.h"
#include "base/packed_error.h"
#include "launcher/worker.h"

/* Every backend has room for this much.  A larger payload costs a dynamic segment. */
#define MAX_INLINE_PAYLOAD 4096

/* Of one batch.  Bounds the writer's memory, at 9 kB each; by then the flush is a small part of the cost. */
#define MAX_ERRANDS 512

/* The caller has checked the arguments and the grant. */
typedef struct Request
{
	char stream[MAX_NAME_LENGTH + 1];
	char key[MAX_NAME_LENGTH + 1]; /* empty if there is none */
	int64 expected_seq;
	int64 required_id;
	int column;
	bool if_open;

	/* The caller's. */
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
} Request;

typedef enum Outcome
{
	OUTCOME_ACCEPTED,
	OUTCOME_REFUSED,	 /* by the rules of appending, which includes having to wait */
	OUTCOME_LOCKED,		 /* not appended: the writer met a lock */
	OUTCOME_FAILED,		 /* not appended: the writer met an error */
	OUTCOME_UNCONFIRMED, /* committed, but the wait for a standby may have been cut short */
	OUTCOME_LOST		 /* the writer exited, before or after its commit */
} Outcome;

typedef struct Answer
{
	Outcome outcome;
	int64 seq;

	/* If refused, with "seq": the fields of a Refusal. */
	int sqlstate;
	TransactionId blocker;
	char end_status[MAX_NAME_LENGTH + 1];

	/* If locked. */
	LOCKTAG lock;
	LOCKMODE mode;

	PackedError error; /* if failed; must be last */
} Answer;

/* The writer's own copy of a request. */
typedef struct Errand
{
	int caller;
	Request request;
	Answer answer;
} Errand;

extern Size requests_shmem_size(void);
extern void requests_shmem_attach(void *area, bool initialize);

/* For a caller.  After submitting it must collect or withdraw, also on error and exit. */
extern void requests_submit(const Request *request);
extern bool requests_collect(Answer *answer);
extern bool requests_withdraw_if_queued(void);
extern void requests_withdraw(void);
extern bool requests_are_served(void);

/* For the writer.  It answers all that it took before it takes more. */
extern void requests_begin_service(void);
extern int requests_take(Errand errands[MAX_ERRANDS]);
extern bool requests_is_withdrawn(const Errand *errand);
extern void requests_answer(const List *errands, bool relayed);
extern void requests_end_service(void);
extern bool requests_am_writer(void);

extern const WorkerDefinition writer_worker;
extern PGDLLEXPORT void streams_writer_main(Datum dbid);

#endif /* STREAMS_REQUESTS_H */
