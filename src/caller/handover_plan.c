/*
 * handover_plan.c
 *	  Whether the rows of a call get through the plan above it.
 *
 * Three things stop a plan early: its caller, a Limit, and an EXISTS.  Each has
 * taken a known number of rows.  We go down from there to the call, and work out
 * at each node how many rows of its input those stand for at least.  For a sort
 * that is as many again, for an aggregate's only row it is all of them, and for
 * most nodes we cannot tell.  Nothing was cut off if the count that arrives at the
 * call is no less than what it returned.  So in doubt, rows count as lost.
 *
 * Rows that a condition rejects are the caller's choice, and a join's condition is
 * one too.  A join leaves input unread only if that could not change its result,
 * so a join that has run to its end has dealt with all rows of both sides.
 *
 * This only reads the state of the nodes.  Asking one for another row would be
 * exact, but would run the user's expressions once more than the statement says.
 */
#include "postgres.h"

#include "executor/executor.h"
#include "nodes/nodeFuncs.h"
#include "utils/tuplestore.h"

#include "caller/handover_plan.h"

/* A Limit counts anew after each rescan, as in a LATERAL subquery.  This is its current pass. */
typedef struct LimitPass
{
	const CallSite *site;
	LimitState *limit;
	bool direct;	   /* the site's rows come straight to it */
	CallTotals before; /* the site's, when the pass began */
	bool open;		   /* the site has been called in it, and end_pass() is registered */
} LimitPass;

/* What has been taken of a node's output, and what that has to account for. */
typedef struct Demand
{
	const CallSite *site;
	CallTotals owed;
	int64 taken;	   /* or ALL_ROWS */
	bool read_ahead;   /* a node above may have taken more, and be holding it */
	PlanState *parent; /* while its children are visited */
} Demand;

/* The state of the search for a call site. */
typedef struct Search
{
	CallSite *site;
	const ExprContext *context;
	const PlanState *reached; /* on the way back up */
} Search;

static bool gets_through(PlanState *node, Demand demand);

void
raise_rows_not_taken(const char *function)
{
	ereport(ERROR,
			errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			errmsg("cannot stop before the last row of %s", function),
			errdetail("Rows that a LIMIT, OFFSET, EXISTS, INTO, cursor or row limit leaves out would be acknowledged unseen."),
			errhint("Set the number of rows with max_entries, and take all that are returned."));
}

/* Does the node return each row of its input as it gets it, or not at all? */
static bool
passes_rows_on(const PlanState *node)
{
	return IsA(node, LimitState) || IsA(node, SubqueryScanState) || IsA(node, ResultState);
}

/* Returns the subquery of an expression or a WITH whose plan "child" is, or NULL if it is an input of "parent". */
static const SubPlan *
find_subplan(const PlanState *parent, const PlanState *child)
{
	const List *lists[] = {parent->initPlan, parent->subPlan};
	ListCell *cell;

	for (size_t i = 0; i < lengthof(lists); i++)
		foreach(cell, lists[i])
			if (lfirst_node(SubPlanState, cell)->planstate == child)
				return lfirst_node(SubPlanState, cell)->subplan;
	return NULL;
}

/* Notes a node on the way from the call site up to the root, given the one before it. */
static void
note_ancestor(CallSite *site, PlanState *node, const PlanState *child)
{
	bool is_input = find_subplan(node, child) == NULL;

	site->direct &= is_input && passes_rows_on(node);
	if (is_input && IsA(node, LimitState))
	{
		LimitPass *pass = palloc(sizeof(LimitPass));

		*pass = (LimitPass){.site = site, .limit = (LimitState *) node, .direct = site->direct};
		site->passes = lappend(site->passes, pass);
	}
}

/* A planstate walker that returns true if the call site is at or below the node. */
static bool
search_below(PlanState *node, void *arg)
{
	Search *search = arg;

	if (node->ps_ExprContext == search->context)
		search->site->node = node;
	else if (planstate_tree_walker(node, search_below, search))
		note_ancestor(search->site, node, search->reached);
	else
		return false;
	search->reached = node;
	return true;
}

/* Fills in the site of a function that was called in this context.  Returns false if the plan has none. */
bool
call_site_find(CallSite *site, const char *function, PlanState *root, const ExprContext *context)
{
	MemoryContext caller = MemoryContextSwitchTo(root->state->es_query_cxt);
	Search search = {site, context};
	bool found;

	*site = (CallSite){.function = function, .root = root, .direct = true};
	found = search_below(root, &search);
	MemoryContextSwitchTo(caller);
	return found;
}

/*
 * Returns how many rows the Limits directly over the site will still take, at
 * least 1.  "row_limit" is one for the whole statement, or 0.
 */
int64
call_site_room(const CallSite *site, uint64 row_limit)
{
	int64 room = ALL_ROWS;
	ListCell *cell;

	if (row_limit > 0 && site->direct)
		room = (int64) (row_limit - site->root->state->es_processed);
	foreach(cell, site->passes)
	{
		const LimitPass *pass = lfirst(cell);

		if (pass->direct && !pass->limit->noCount && pass->limit->offset == 0)
			room = Min(room, pass->limit->count - pass->limit->position);
	}
	return Max(room, 1);
}

/* Returns the totals of the calls in the Limit's current pass, or in its last one that had any. */
static CallTotals
totals_of_pass(const CallSite *site, const LimitState *limit)
{
	ListCell *cell;

	foreach(cell, site->passes)
	{
		const LimitPass *pass = lfirst(cell);

		if (pass->limit == limit)
			return (CallTotals){site->totals.calls - pass->before.calls, site->totals.rows - pass->before.rows};
	}
	return site->totals;
}

/* Could the Limit itself have skipped or cut off rows of the site? */
static bool
limit_drops_rows(const CallSite *site, LimitState *limit)
{
	Demand demand = {site, totals_of_pass(site, limit), limit->position};

	if (demand.owed.rows == 0 || limit->position == 0)
		return false;
	if (limit->offset > 0)
		demand.taken = 0;
	else if (limit->noCount || limit->position < limit->count || limit->lstate == LIMIT_SUBPLANEOF)
		return false;
	return !gets_through(outerPlanState(limit), demand);
}

/* The callback of a Limit's expression context, which runs just before a rescan resets the Limit. */
static void
end_pass(Datum arg)
{
	LimitPass *pass = (LimitPass *) DatumGetPointer(arg);

	pass->open = false;
	if (!pass->limit->ps.state->es_finished && limit_drops_rows(pass->site, pass->limit))
		raise_rows_not_taken(pass->site->function);
}

/* Counts a call that has returned so many rows. */
void
call_site_add_call(CallSite *site, int64 rows)
{
	ListCell *cell;

	foreach(cell, site->passes)
	{
		LimitPass *pass = lfirst(cell);

		if (pass->open)
			continue;
		pass->open = true;
		pass->before = site->totals;
		RegisterExprContextCallback(pass->limit->ps.ps_ExprContext, end_pass, PointerGetDatum(pass));
	}
	site->totals.calls++;
	site->totals.rows += rows;
	site->most_rows = Max(site->most_rows, rows);
}

/* Do the rows taken of an aggregate include every group that the site's rows went into? */
static bool
all_groups_are_taken(const AggState *agg, const Demand *demand)
{
	if (((const Agg *) agg->ss.ps.plan)->groupingSets != NIL)
		return false;
	if (agg->aggstrategy == AGG_PLAIN)
		return demand->taken >= demand->owed.calls;
	if (demand->owed.calls > 1 || demand->taken == 0)
		return false;
	if (agg->aggstrategy == AGG_SORTED)
		return agg->agg_done && !demand->read_ahead;
	return !agg->hash_ever_spilled && (uint64) demand->taken >= agg->hash_ngroups_current;
}

/* Does every row of a join come from a row of this input? */
static bool
join_rows_come_from(const JoinState *join, const PlanState *input)
{
	if (join->jointype == JOIN_INNER || join->jointype == JOIN_SEMI)
		return true;
	if (join->jointype == JOIN_LEFT || join->jointype == JOIN_ANTI)
		return input == outerPlanState(join);
	return join->jointype == JOIN_RIGHT && input == innerPlanState(join);
}

/* Returns how many rows of an input the rows taken of its parent stand for at least. */
static int64
taken_of_input(const PlanState *input, const Demand *demand)
{
	const PlanState *parent = demand->parent;

	if (demand->taken == ALL_ROWS)
		return ALL_ROWS;

	switch (nodeTag(parent))
	{
		case T_ModifyTableState:
			return ((const ModifyTableState *) parent)->mt_done ? ALL_ROWS : demand->taken;
		case T_AggState:
			if (all_groups_are_taken((const AggState *) parent, demand))
				return ALL_ROWS;
			return ((const Agg *) parent->plan)->groupingSets == NIL ? demand->taken : 0;
		case T_NestLoopState:
		case T_MergeJoinState:
		case T_HashJoinState:
			return join_rows_come_from((const JoinState *) parent, input) ? Min(demand->taken, 1) : 0;
		case T_ProjectSetState:
			return ((const ProjectSetState *) parent)->pending_srf_tuples ? 0 : Min(demand->taken, 1);
		case T_GroupState:
		case T_HashState:
		case T_IncrementalSortState:
		case T_LimitState:
		case T_LockRowsState:
		case T_MaterialState:
		case T_ResultState:
		case T_SortState:
		case T_SubqueryScanState:
		case T_UniqueState:
		case T_WindowAggState:
			return demand->taken;
		default:
			return 0;
	}
}

/* A planstate walker that returns true if the site is below this child, and its rows get through. */
static bool
gets_through_child(PlanState *child, void *arg)
{
	Demand demand = *(const Demand *) arg;
	const SubPlan *subplan = find_subplan(demand.parent, child);

	if (subplan == NULL)
	{
		if (IsA(demand.parent, LimitState) && limit_drops_rows(demand.site, (LimitState *) demand.parent))
			return false;
		demand.taken = taken_of_input(child, &demand);
		demand.read_ahead |= !passes_rows_on(demand.parent);
	}
	else if (subplan->subLinkType == CTE_SUBLINK)
	{
		/* The rows of any other WITH query count where it is scanned. */
		if (!IsA(child, ModifyTableState))
			return false;
		demand.taken = 0;
	}
	else if (demand.taken < demand.owed.calls)
		return false;
	else if (subplan->subLinkType == EXISTS_SUBLINK)
	{
		/* It takes one row each time, which must be that call's only one. */
		demand.taken = 1;
		demand.owed = (CallTotals){1, demand.site->most_rows};
		demand.read_ahead = false;
	}
	else
		demand.taken = ALL_ROWS;
	return gets_through(child, demand);
}

/* A scan that was never asked for a row has taken none, even if the plan around it has run to its end. */
static bool
cte_scan_has_run(const CteScanState *scan)
{
	if (!TupIsNull(scan->ss.ss_ScanTupleSlot))
		return true;

	/* Each scan selects its own read pointer before it reads. */
	tuplestore_select_read_pointer(scan->leader->cte_table, scan->readptr);
	return tuplestore_ateof(scan->leader->cte_table);
}

/* Is the site at or below the node, with all its rows accounted for on at least one way up? */
static bool
gets_through(PlanState *node, Demand demand)
{
	check_stack_depth();
	CHECK_FOR_INTERRUPTS();
	if (node == demand.site->node)
		return demand.taken >= demand.owed.rows;
	if (IsA(node, CteScanState) && cte_scan_has_run((CteScanState *) node) &&
		gets_through(((CteScanState *) node)->cteplanstate, demand))
		return true;

	demand.parent = node;
	return planstate_tree_walker(node, gets_through_child, &demand);
}

/* Have all rows of the site got through, now that the statement's caller has taken so many? */
bool
call_site_is_drained(const CallSite *site, int64 taken)
{
	return gets_through(site->root, (Demand){site, site->totals, taken});
}
