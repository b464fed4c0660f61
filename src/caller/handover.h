/*
 * handover.h
 *	  Seeing to it that a statement takes every row that a call acknowledges or claims.
 */
#ifndef STREAMS_HANDOVER_H
#define STREAMS_HANDOVER_H

#include "access/xact.h"
#include "executor/execdesc.h"
#include "fmgr.h"

/* A query that the executor is in. */
typedef struct RunningQuery
{
	const QueryDesc *query;
	uint64 count;				/* of rows that this run is to return, or 0 for all */
	struct RunningQuery *outer; /* the one whose function runs it, or NULL */
	List *stale_waits;			/* see joined_tables_note_stale_wait() */
} RunningQuery;

extern Datum handover_call(FunctionCallInfo fcinfo, const char *name, PGFunction body, int limit_argument);
extern RunningQuery *handover_running_query(void);
extern bool handover_transaction_used_table(void);
extern void handover_install_hooks(void);
extern void handover_pre_commit(void);
extern void handover_at_end(XactEvent event);
extern void handover_at_subabort(SubTransactionId aborted);

#endif /* STREAMS_HANDOVER_H */
