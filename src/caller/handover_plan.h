/*
 * handover_plan.h
 *	  Whether the rows of a call get through the plan above it.
 */
#ifndef STREAMS_HANDOVER_PLAN_H
#define STREAMS_HANDOVER_PLAN_H

#include "nodes/execnodes.h"

#include "base/common.h"

/* As a count of rows taken: the taker went on until there were no more. */
#define ALL_ROWS PG_INT64_MAX

/* A number of calls, and the rows that they returned. */
typedef struct CallTotals
{
	int64 calls;
	int64 rows;
} CallTotals;

/*
 * A place in a running plan that calls a set-returning function, once or many
 * times.
 */
typedef struct CallSite
{
	const char *function;
	PlanState *root;
	PlanState *node; /* the FunctionScan or ProjectSet */
	CallTotals totals;
	int64 most_rows; /* of one call */
	List *passes;	 /* a LimitPass for each Limit above the node */
	bool direct;	 /* its rows go straight to the statement's caller */
} CallSite;

extern bool call_site_find(CallSite *site, const char *function, PlanState *root, const ExprContext *context);
extern int64 call_site_room(const CallSite *site, uint64 row_limit);
extern void call_site_add_call(CallSite *site, int64 rows);
extern bool call_site_is_drained(const CallSite *site, int64 taken);

NORETURN extern void raise_rows_not_taken(const char *function);

#endif /* STREAMS_HANDOVER_PLAN_H */
