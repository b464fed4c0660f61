/*
 * handover_plan.c
 *	  Checks that a statement has used every row of a function that
 *	  acknowledges what it returns, such as stream_consume.
 *
 * Three things stop a plan early: its caller, a Limit, and an EXISTS.  Each has
 * taken a known number of rows.  We descend from there to the call, and work
 * out at each node how many rows of its input those stand for at least.  For a
 * sort that is the same number, for an aggregate's only row it is all of them,
 * and for most nodes we cannot tell.  Nothing was cut off if the count that
 * arrives at the call is no less than what the call returned.  In doubt, rows
 * count as lost.
 *
 * Rows that a condition rejects are the caller's choice, and a join's condition
 * is one too.  A join leaves input unread only if that could not change its
 * result, so a join that has run to its end has dealt with all rows of both
 * sides.
 *
 * This file only reads the state of the nodes.  Asking one for another row
 * would be exact, but would run the user's expressions once more than the
 * statement says.
 */
#include "postgres.h"

#include "executor/executor.h"
#include "nodes/nodeFuncs.h"
#include "utils/tuplestore.h"

#include "caller/handover_plan.h"

/*
 * A Limit counts anew after each rescan, as in a LATERAL subquery.  This is its
 * current pass.
 */
typedef struct LimitPass
{
	const CallSite *site;
	LimitState *limit;
	bool direct;	   /* the site's rows come straight to it */
	CallTotals before; /* the site's, when the pass began */
	bool open;		   /* the site has been called in it, and end_pass() is registered */
} LimitPass;

/* How the rows fare on one path from the call site up.  Flags, to be ORed. */
#define PATH_WHOLE 0x01	  /* all rows arrive, as rows */
#define PATH_SUMMARY 0x02 /* all go into an aggregate, a condition or a value */
#define PATH_CUT 0x04	  /* some may have been left out */

/* What a path leads through, from the most telling to the least. */
typedef enum PathKind
{
	VIA_INPUTS,	  /* nothing but the inputs of nodes */
	VIA_SUBQUERY, /* a subquery in an expression */
	VIA_EXISTS,	  /* an EXISTS, which passes on no value */
	NUM_PATH_KINDS
} PathKind;

/* What has been taken of a node's output, and what that has to account for. */
typedef struct Demand
{
	const CallSite *site;
	CallTotals owed;		/* the site's calls, and their rows, all of which must be taken */
	int64 taken;			/* or ALL_ROWS */
	int path;				/* the PATH_ flag that the nodes above allow at best */
	PathKind kind;			/* of the path so far */
	int *paths;				/* by kind, the flags of the paths that reach the site */
	bool read_ahead;		/* a node above may have taken more, and be holding it */
	Bitmapset *loop_params; /* parameters that a node above sets anew for each row */
	PlanState *parent;		/* while its children are visited */
} Demand;

/* The state of the search for a call site. */
typedef struct SiteSearch
{
	CallSite *site;
	const ExprContext *context;
	const PlanState *reached; /* on the way back up */
} SiteSearch;

static void follow_demand(PlanState *node, Demand demand);

/* Raises 0A000 for a statement that has left out rows of this SQL function. */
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

/*
 * Returns the subquery of an expression or a WITH whose plan "child" is, or
 * NULL if it is an input of "parent".
 */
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

/*
 * Notes a node on the way from the call site up to the root, given the one
 * before it.
 */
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
	SiteSearch *search = arg;

	if (node->ps_ExprContext == search->context)
		search->site->node = node;
	else if (planstate_tree_walker(node, search_below, search))
		note_ancestor(search->site, node, search->reached);
	else
		return false;
	search->reached = node;
	return true;
}

/*
 * Fills in the site of a function that was called in this context.  Returns
 * false if the plan has none.
 */
bool
call_site_find(CallSite *site, const char *function, PlanState *root, const ExprContext *context)
{
	MemoryContext caller = MemoryContextSwitchTo(root->state->es_query_cxt);
	SiteSearch search = {site, context};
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

/*
 * Returns the record of a Limit that stands above the site, or NULL for any
 * other Limit, including one that gets the rows from a scan of a WITH query.
 */
static const LimitPass *
find_pass(const CallSite *site, const LimitState *limit)
{
	ListCell *cell;

	foreach(cell, site->passes)
		if (((const LimitPass *) lfirst(cell))->limit == limit)
			return lfirst(cell);
	return NULL;
}

/*
 * Do "taken" rows of a node account for the "owed" rows of the site below it?
 *
 * There are several paths to a site in a WITH query that is scanned more than
 * once.  One path that passes on every row is enough.  A summary is not, if
 * another path is cut short: a count of five beside the first two rows has
 * handled only two.  But a subquery that picks one value, such as the claim's
 * id, takes nothing away from an aggregate over all rows.  So the most telling
 * kind of path decides.
 */
static bool
gets_through(PlanState *node, const CallSite *site, CallTotals owed, int64 taken)
{
	int paths[NUM_PATH_KINDS] = {0};

	follow_demand(node, (Demand){.site = site, .owed = owed, .taken = taken, .path = PATH_WHOLE, .paths = paths});
	for (int kind = 0; kind < NUM_PATH_KINDS; kind++)
		if (paths[kind] != 0)
			return (paths[kind] & PATH_WHOLE) != 0 || paths[kind] == PATH_SUMMARY;
	return false;
}

/*
 * Could the Limit itself have skipped or cut off rows of the site?  That refers
 * to its current pass, or to the last one in which the site was called.
 */
static bool
limit_drops_rows(const CallSite *site, LimitState *limit)
{
	const LimitPass *pass = find_pass(site, limit);
	CallTotals owed = site->totals;

	if (pass != NULL)
		owed = (CallTotals){owed.calls - pass->before.calls, owed.rows - pass->before.rows};
	if (owed.rows == 0 || limit->position == 0)
		return false;
	if (limit->offset == 0 && (limit->noCount || limit->position < limit->count || limit->lstate == LIMIT_SUBPLANEOF))
		return false;
	return !gets_through(outerPlanState(limit), site, owed, limit->offset > 0 ? 0 : limit->position);
}

/*
 * May the Limit have cut rows off in an earlier pass that end_pass() did not
 * see?  The site's calls arm that callback, but a scan of a WITH query repeats
 * its rows without a call.  If the Limit depends on a parameter that changes,
 * its last pass says nothing about the others.
 */
static bool
limit_has_unseen_passes(const LimitState *limit, const Demand *demand)
{
	return (!limit->noCount || limit->offset > 0) && find_pass(demand->site, limit) == NULL &&
		   bms_overlap(limit->ps.plan->extParam, demand->loop_params);
}

/*
 * The callback of a Limit's expression context, which runs just before a rescan
 * resets the Limit.
 */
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

/*
 * Do the rows taken of an aggregate include every group that the site's rows
 * went into?
 */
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

/*
 * Returns how many rows of one input the rows taken of a join stand for at
 * least.  They can all come from one row, unless the planner has proved that an
 * outer row has one match at most.  They can come from none if the join fills
 * this side with nulls.
 */
static int64
taken_of_join_input(const JoinState *join, const PlanState *input, int64 taken)
{
	JoinType type = join->jointype;

	if (input != outerPlanState(join))
		return type == JOIN_INNER || type == JOIN_SEMI || type == JOIN_RIGHT ? Min(taken, 1) : 0;
	if (type != JOIN_INNER && type != JOIN_SEMI && type != JOIN_LEFT && type != JOIN_ANTI)
		return 0;
	return join->single_match || type == JOIN_ANTI ? taken : Min(taken, 1);
}

/*
 * Returns how many rows of an input the rows taken of its parent stand for at
 * least.
 */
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
			return taken_of_join_input((const JoinState *) parent, input, demand->taken);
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

/* Does the node merge its input rows, or use them only as a condition? */
static bool
summarizes_input(const PlanState *node)
{
	if (IsA(node, NestLoopState) || IsA(node, MergeJoinState) || IsA(node, HashJoinState))
	{
		JoinType type = ((const JoinState *) node)->jointype;

		return type != JOIN_INNER && type != JOIN_LEFT && type != JOIN_RIGHT && type != JOIN_FULL;
	}
	return IsA(node, AggState) || IsA(node, GroupState) || IsA(node, UniqueState) || IsA(node, SetOpState);
}

/* Turns the demand on a node into the demand on one of its inputs. */
static void
demand_of_input(Demand *demand, const PlanState *input)
{
	PlanState *parent = demand->parent;
	ListCell *cell;

	if (IsA(parent, LimitState) &&
		(limit_has_unseen_passes((LimitState *) parent, demand) || limit_drops_rows(demand->site, (LimitState *) parent)))
		demand->path = PATH_CUT;
	else if (summarizes_input(parent) && demand->path == PATH_WHOLE)
		demand->path = PATH_SUMMARY;

	if (IsA(parent, NestLoopState) && input == innerPlanState(parent))
		foreach(cell, ((NestLoop *) parent->plan)->nestParams)
			demand->loop_params = bms_add_member(bms_copy(demand->loop_params), lfirst_node(NestLoopParam, cell)->paramno);
	demand->taken = taken_of_input(input, demand);
	demand->read_ahead |= !passes_rows_on(parent);
}

/* Turns the demand on a node into the demand on a subquery in its expressions. */
static void
demand_of_subquery(Demand *demand, const SubPlan *subplan)
{
	ListCell *cell;

	demand->path = demand->path == PATH_CUT || demand->taken < demand->owed.calls ? PATH_CUT : PATH_SUMMARY;
	demand->kind = Max(demand->kind, subplan->subLinkType == EXISTS_SUBLINK ? VIA_EXISTS : VIA_SUBQUERY);
	demand->taken = ALL_ROWS;
	if (subplan->subLinkType == EXISTS_SUBLINK)
	{
		/* EXISTS takes one row each time, which must be that call's only one. */
		demand->taken = 1;
		demand->owed = (CallTotals){1, demand->site->most_rows};
		demand->read_ahead = false;
	}
	foreach(cell, subplan->parParam)
		demand->loop_params = bms_add_member(bms_copy(demand->loop_params), lfirst_int(cell));
}

/* A planstate walker that follows the demand on a node into one of its children. */
static bool
follow_into_child(PlanState *child, void *arg)
{
	Demand demand = *(const Demand *) arg;
	const SubPlan *subplan = find_subplan(demand.parent, child);

	if (subplan == NULL)
		demand_of_input(&demand, child);
	else if (subplan->subLinkType != CTE_SUBLINK)
		demand_of_subquery(&demand, subplan);
	else if (IsA(child, ModifyTableState))
		demand.taken = 0;
	else
		return false; /* the rows of such a WITH query count where it is scanned */
	follow_demand(child, demand);
	return false;
}

/*
 * A scan that was never asked for a row has taken none, even if the plan around
 * it has run to its end.
 */
static bool
cte_scan_has_run(const CteScanState *scan)
{
	if (!TupIsNull(scan->ss.ss_ScanTupleSlot))
		return true;

	/* Each scan selects its own read pointer before it reads. */
	tuplestore_select_read_pointer(scan->leader->cte_table, scan->readptr);
	return tuplestore_ateof(scan->leader->cte_table);
}

/*
 * Do the rows taken of the site's own node cover those that its calls returned?
 *
 * A select list with several set-returning functions pads the shorter results
 * with nulls, and those rows must not count.  The padding is known to come last
 * only after a single call, and if nothing above has reordered the rows.
 */
static bool
site_is_covered(const PlanState *node, const Demand *demand)
{
	int functions = 0;

	if (IsA(node, ProjectSetState))
		for (int i = 0; i < ((const ProjectSetState *) node)->nelems; i++)
			functions += IsA(((const ProjectSetState *) node)->elems[i], SetExprState) ? 1 : 0;
	if (functions > 1 && (demand->owed.calls > 1 || demand->read_ahead))
		return demand->taken == ALL_ROWS;
	return demand->taken >= demand->owed.rows;
}

/* Adds to demand.paths how the rows fare on each path from the site to this node. */
static void
follow_demand(PlanState *node, Demand demand)
{
	check_stack_depth();
	CHECK_FOR_INTERRUPTS();
	if (node == demand.site->node)
	{
		demand.paths[demand.kind] |= site_is_covered(node, &demand) ? demand.path : PATH_CUT;
		return;
	}
	if (IsA(node, CteScanState) && cte_scan_has_run((CteScanState *) node))
		follow_demand(((CteScanState *) node)->cteplanstate, demand);

	/* Rows that went into a write are handled, whatever becomes of its RETURNING. */
	if (IsA(node, ModifyTableState) && ((ModifyTableState *) node)->mt_done &&
		gets_through(outerPlanState(node), demand.site, demand.owed, ALL_ROWS))
	{
		demand.paths[VIA_INPUTS] |= PATH_WHOLE;
		return;
	}

	demand.parent = node;
	(void) planstate_tree_walker(node, follow_into_child, &demand);
}

/*
 * Have all rows of the site got through, now that the statement's caller has
 * taken so many?
 */
bool
call_site_is_drained(const CallSite *site, int64 taken)
{
	return gets_through(site->root, site, site->totals, taken);
}
