/*
 * retention_batch.h
 *	  The retention worker's transactions, and streams that fail or stay locked.
 */
#ifndef STREAMS_RETENTION_BATCH_H
#define STREAMS_RETENTION_BATCH_H

/* What batches have found.  They set these flags, and never clear one. */
typedef struct RetentionResult
{
	bool progress;	  /* some stream was not skipped */
	bool unfinished;  /* some stream is due again at once */
	bool gate_closed; /* retention must not run in this database now */
	bool failed;	  /* there was an error that is no stream's fault */
} RetentionResult;

extern int retention_batch_run(const int64 *ids, int count, RetentionResult *result);
extern bool retention_batch_maintain_features(void);
extern bool retention_batch_any_contended(void);
extern void retention_batch_serve_contended(bool other_work, RetentionResult *result);

#endif /* STREAMS_RETENTION_BATCH_H */
