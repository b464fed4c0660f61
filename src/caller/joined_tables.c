/*
 * joined_tables.c
 *	  Whether a call's rows can meet those of tables, and under which snapshot.
 *
 * An entry usually commits together with rows in the user's tables.  A statement
 * that got an entry newer than its snapshot would not find those rows, so its join
 * would drop the entry, which is acknowledged all the same.  A call therefore
 * returns only what the snapshot of those tables shows.
 *
 * The tables may be read by the calling statement, by a STABLE function in it, or by
 * a statement further out to which a function of the user's passes the rows.
 */
#include "postgres.h"

#include "access/transam.h"
#include "access/xact.h"
#include "catalog/pg_class.h"
#include "catalog/pg_proc.h"
#include "nodes/nodeFuncs.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"

#include "caller/handover.h"
#include "caller/joined_tables.h"

/* Is this the target of an INSERT at the top of the plan? */
static bool
is_insert_target(const Plan *plan, Index position)
{
	const ModifyTable *modify = (const ModifyTable *) plan;

	return plan != NULL && IsA(plan, ModifyTable) && modify->operation == CMD_INSERT &&
		   (modify->nominalRelation == position || modify->exclRelRTI == position);
}

/* Is the relation at this place in the range table the target of an INSERT? */
static bool
is_only_inserted_into(const PlannedStmt *statement, Index position)
{
	ListCell *cell;

	foreach(cell, statement->subplans)
		if (is_insert_target(lfirst(cell), position))
			return true;
	return is_insert_target(statement->planTree, position);
}

/* Does the query read a table? */
static bool
scans_tables(const EState *estate)
{
	ListCell *cell;

	foreach(cell, estate->es_range_table)
	{
		const RangeTblEntry *entry = lfirst(cell);

		if (entry->rtekind == RTE_RELATION && entry->relkind != RELKIND_VIEW &&
			!is_only_inserted_into(estate->es_plannedstmt, foreach_current_index(cell) + 1))
			return true;
	}
	return false;
}

/*
 * Is this a STABLE function of the user's?  A VOLATILE function takes snapshots
 * of its own, and an IMMUTABLE one reads no table.
 */
static bool
may_read_with_callers_snapshot(Oid function, void *context)
{
	return function >= FirstNormalObjectId && func_volatile(function) == PROVOLATILE_STABLE;
}

static bool
expression_has_stable_function(Node *node, void *context)
{
	return node != NULL && (check_functions_in_node(node, may_read_with_callers_snapshot, NULL) ||
							expression_tree_walker(node, expression_has_stable_function, NULL));
}

/* A planstate walker over the expressions that can be given a column of an entry. */
static bool
plan_has_stable_function(PlanState *state, void *context)
{
	Plan *plan = state->plan;
	List *expressions = list_make2(plan->targetlist, plan->qual);

	if (IsA(plan, NestLoop) || IsA(plan, MergeJoin) || IsA(plan, HashJoin))
		expressions = lappend(expressions, ((Join *) plan)->joinqual);
	if (IsA(plan, HashJoin))
		expressions = lappend(expressions, ((HashJoin *) plan)->hashclauses);
	else if (IsA(plan, Result))
		expressions = lappend(expressions, ((Result *) plan)->resconstantqual);
	else if (IsA(plan, ModifyTable))
		expressions = lappend(expressions, ((ModifyTable *) plan)->returningLists);
	else if (IsA(plan, FunctionScan) && state->ps_ExprContext != context)
		expressions = lappend(expressions, ((FunctionScan *) plan)->functions);

	return expression_has_stable_function((Node *) expressions, NULL) ||
		   planstate_tree_walker(state, plan_has_stable_function, context);
}

/*
 * Does the query call a STABLE function of the user's?  The function scan that has
 * the expression context "skipped", which may be NULL, does not count.  A plan lists
 * the functions of users and extensions that it depends on, so one that has only
 * the call that leads to us need not be searched.
 */
static bool
calls_stable_function(const QueryDesc *query, ExprContext *skipped)
{
	return list_length(query->plannedstmt->invalItems) > 1 && plan_has_stable_function(query->planstate, skipped);
}

/* Does the query have a function in FROM? */
static bool
scans_function(const EState *estate)
{
	ListCell *cell;

	foreach(cell, estate->es_range_table)
		if (lfirst_node(RangeTblEntry, cell)->rtekind == RTE_FUNCTION)
			return true;
	return false;
}

/*
 * Is the query part of the statement around it?  That of a STABLE function is, since
 * it shares the snapshot.  So is one whose rows are the result of a function in FROM.
 * Any other query of a VOLATILE function is a statement of its own, and may well be
 * in a loop that waits for something newer.
 */
static bool
is_part_of_outer(const RunningQuery *run)
{
	CommandDest destination = run->query->dest->mydest;

	if (run->outer == NULL)
		return false;
	return run->query->snapshot == run->outer->query->snapshot ||
		   ((destination == DestTuplestore || destination == DestSQLFunction) && scans_function(run->outer->query->estate));
}

/*
 * Returns the outermost query that the running one is part of and that reads
 * tables, or NULL.
 */
static RunningQuery *
outer_reader(void)
{
	RunningQuery *reader = NULL;

	for (const RunningQuery *run = handover_running_query(); run != NULL && is_part_of_outer(run); run = run->outer)
		if (scans_tables(run->outer->query->estate) || calls_stable_function(run->outer->query, NULL))
			reader = run->outer;
	return reader;
}

/* Can the rows of this call of a set-returning function meet those of a table? */
bool
joined_tables_exist(FunctionCallInfo fcinfo)
{
	ExprContext *context = castNode(ReturnSetInfo, fcinfo->resultinfo)->econtext;
	const EState *estate = context->ecxt_estate;
	const RunningQuery *run = handover_running_query();

	if (estate == NULL || estate->es_plannedstmt == NULL)
		return false;
	if (scans_tables(estate))
		return true;
	return run != NULL && run->query->estate == estate &&
		   (calls_stable_function(run->query, context) || outer_reader() != NULL);
}

/*
 * Pushes the snapshot under which the call's rows can meet those of tables, or
 * else that of the calling statement.  It is advanced to show all that the
 * transaction has written so far.  The caller pops it.
 */
void
joined_tables_push_snapshot(void)
{
	const RunningQuery *reader = outer_reader();

	CommandCounterIncrement();
	PushCopiedSnapshot(reader != NULL ? reader->query->snapshot : GetActiveSnapshot());
	UpdateActiveSnapshotCommandId();
}

/*
 * Notes that a wait was ended by an entry that the snapshot of
 * joined_tables_push_snapshot() does not show.  "key" identifies the streams.
 *
 * The caller is expected to try again in a new statement.  A loop in a function
 * cannot do that if the snapshot belongs to a query outside the function: each
 * further wait would end at once with no rows, for ever.  So the second such
 * wait under one outer query raises 0A000.
 */
void
joined_tables_note_stale_wait(int key)
{
	RunningQuery *reader = outer_reader();
	RunningQuery *owner = reader != NULL ? reader : handover_running_query();
	MemoryContext caller;

	while (owner != NULL && owner->outer != NULL && owner->query->snapshot == owner->outer->query->snapshot)
		owner = owner->outer;
	if (owner == handover_running_query() || owner == NULL)
		return;

	if (list_member_int(owner->stale_waits, key))
		ereport(ERROR,
				errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("cannot wait again for entries that the outer statement cannot see"),
				errdetail("The function's rows can be joined to tables under that statement's snapshot, which is older than the entries."),
				errhint("Join inside a VOLATILE function, or in the next statement."));

	caller = MemoryContextSwitchTo(owner->query->estate->es_query_cxt);
	owner->stale_waits = lappend_int(owner->stale_waits, key);
	MemoryContextSwitchTo(caller);
}
