/*
 * handover.c
 *	  Seeing to it that a statement takes every row that a call acknowledges or
 *	  claims.
 *
 * stream_consume moves its checkpoint, and stream_claim fills its claim, before
 * the statement has taken the first row.  If the statement then stopped early,
 * the other rows would be acknowledged unseen.  Such a function therefore runs
 * through handover_call(), which does two things.
 *
 * Before the call, it lowers max_entries to a LIMIT or an INTO that stands
 * directly over the call, so that there are no rows to cut off.
 *
 * After the call, its rows are a debt of the transaction.  Each time that the
 * executor returns, handover_plan.c works out whether they have all got through
 * the plan, which clears the debt.  A statement that ends in debt raises 0A000.
 * That error may be caught by a subtransaction that began after the call, and a
 * cursor that fails never ends in an orderly way.  So the last word is at
 * commit: a transaction with a debt that was not rolled back cannot commit.
 *
 * A function cannot find the plan that it is part of, so the hooks keep track of
 * the running query and the client's portal.  For caller.c they also note whether
 * the transaction has used a table.  They do nothing else for other statements.
 */
#include "postgres.h"

#include "access/xact.h"
#include "lib/ilist.h"
#include "nodes/nodeFuncs.h"
#include "tcop/pquery.h"
#include "utils/tuplestore.h"

#include "base/common.h"
#include "base/utility_hook.h"
#include "caller/handover.h"
#include "caller/handover_plan.h"

/*
 * The rows that one place in a statement has handed out.  The record lives in the
 * memory of that statement, and leaves the list of debts when that is freed.
 */
typedef struct Debt
{
	dlist_node link;
	MemoryContextCallback on_free;
	const char *function;
	SubTransactionId owed_since; /* the first call whose rows are not known to be taken, or invalid */
	int64 taken;				 /* rows that the statement's caller has had, or ALL_ROWS */

	/* While the rows are in the executor. */
	const QueryDesc *query;
	const FmgrInfo *call;
	CallSite site;
	Portal portal;	/* the active one when the query last ran */
	bool is_cursor; /* the query is that portal's own */

	/* Once they are in a portal's store instead: how many the client has to fetch. */
	uint64 stored;
} Debt;

static dlist_head debts = DLIST_STATIC_INIT(debts);

/* The earliest debt of this transaction whose statement is gone. */
static SubTransactionId lost_since = InvalidSubTransactionId;
static const char *lost_function;

static RunningQuery *running;

/* The client's portal while that runs an EXECUTE or a FETCH, and else NULL. */
static Portal utility_portal;

/* Has a statement of this transaction named a table? */
static bool used_table;

static ExecutorRun_hook_type previous_run_hook;
static ExecutorFinish_hook_type previous_finish_hook;

/*
 * Returns the innermost query that the executor is in.  It is always NULL
 * unless the library is preloaded.
 */
RunningQuery *
handover_running_query(void)
{
	return running;
}

/*
 * Has a query or LOCK of this transaction named a table, so that it may hold a
 * lock on one?
 */
bool
handover_transaction_used_table(void)
{
	return used_table;
}

static bool
is_owed(const Debt *debt)
{
	return debt->owed_since != InvalidSubTransactionId;
}

/*
 * The callback for the end of a debt's memory.  It also runs during abort, and
 * must not fail.
 */
static void
forget_debt(void *arg)
{
	Debt *debt = arg;

	dlist_delete(&debt->link);
	if (!is_owed(debt) || (debt->query == NULL && debt->portal->portalPos >= debt->stored))
		return;
	if (lost_since == InvalidSubTransactionId || debt->owed_since < lost_since)
	{
		lost_since = debt->owed_since;
		lost_function = debt->function;
	}
}

/*
 * Makes a record that owes nothing yet, and lasts as long as the memory
 * context.
 */
static Debt *
new_debt(MemoryContext context, const char *function)
{
	Debt *debt = MemoryContextAllocZero(context, sizeof(Debt));

	debt->function = function;
	debt->on_free = (MemoryContextCallback){.func = forget_debt, .arg = debt};
	MemoryContextRegisterResetCallback(context, &debt->on_free);
	dlist_push_head(&debts, &debt->link);
	return debt;
}

/*
 * Returns the record for this place in the running statement, made at its first
 * call.  Returns NULL for a call that is no part of that statement's plan, as
 * when EvalPlanQual evaluates a condition again.
 */
static Debt *
find_debt(FunctionCallInfo fcinfo, const char *function)
{
	const ReturnSetInfo *result = (ReturnSetInfo *) fcinfo->resultinfo;
	dlist_iter iter;
	Debt *debt;

	if (running == NULL || result == NULL || !IsA(result, ReturnSetInfo) ||
		result->econtext->ecxt_estate != running->query->estate)
		return NULL;

	dlist_foreach(iter, &debts)
	{
		debt = dlist_container(Debt, link, iter.cur);
		if (debt->query == running->query && debt->call == fcinfo->flinfo)
			return debt->site.node != NULL ? debt : NULL;
	}

	debt = new_debt(running->query->estate->es_query_cxt, function);
	debt->query = running->query;
	debt->call = fcinfo->flinfo;
	debt->portal = ActivePortal;
	return call_site_find(&debt->site, function, running->query->planstate, result->econtext) ? debt : NULL;
}

/* Is this the active portal's own query, as that of a cursor is? */
static bool
is_portal_query(const QueryDesc *query)
{
	return ActivePortal != NULL && ActivePortal->queryDesc == query;
}

/*
 * Returns the row count after which SPI will end the running query, as for a
 * SELECT INTO; or 0.
 */
static uint64
into_row_limit(void)
{
	return running->query->dest->mydest == DestSPI && !is_portal_query(running->query) ? running->count : 0;
}

/*
 * Calls "body", a set-returning function that fills a tuplestore, for the SQL
 * function "name", which must be a constant.  "limit_argument" is the position
 * of its bigint max_entries.  An invalid value there is left for body to refuse.
 */
Datum
handover_call(FunctionCallInfo fcinfo, const char *name, PGFunction body, int limit_argument)
{
	Debt *debt = find_debt(fcinfo, name);
	NullableDatum *limit = &fcinfo->args[limit_argument];
	int64 rows;

	if (debt == NULL)
		return body(fcinfo);

	if (!limit->isnull)
		limit->value = Int64GetDatum(Min(DatumGetInt64(limit->value), call_site_room(&debt->site, into_row_limit())));
	(void) body(fcinfo);

	rows = tuplestore_tuple_count(castNode(ReturnSetInfo, fcinfo->resultinfo)->setResult);
	call_site_add_call(&debt->site, rows);
	if (rows > 0 && !is_owed(debt))
		debt->owed_since = GetCurrentSubTransactionId();
	return (Datum) 0;
}

/*
 * Returns the portal in whose store the query's rows wait for the client, or
 * NULL.  Postgres runs a SELECT with a data-modifying WITH, an EXECUTE and a
 * FETCH to the end, and applies a driver's row limit only to that store.  The
 * last two run their query in a portal of its own, so the active one is not the
 * client's.
 */
static Portal
storing_portal(const QueryDesc *query)
{
	if (query->dest->mydest != DestTuplestore || query->operation != CMD_SELECT)
		return NULL;
	if (running == NULL && utility_portal != NULL)
		return utility_portal;
	if (ActivePortal != NULL && ActivePortal->strategy == PORTAL_ONE_MOD_WITH &&
		PortalGetPrimaryStmt(ActivePortal) == query->plannedstmt)
		return ActivePortal;
	return NULL;
}

/*
 * Makes the rows that the query has just put in a portal's store a debt of that
 * portal.
 */
static void
follow_into_store(const Debt *debt)
{
	Portal portal = storing_portal(debt->query);
	Debt *stored;

	/*
	 * With nothing taken, the rows can still have got through to a
	 * data-modifying WITH.
	 */
	if (portal == NULL || call_site_is_drained(&debt->site, 0))
		return;
	stored = new_debt(portal->portalContext, debt->function);
	stored->owed_since = debt->owed_since;
	stored->portal = portal;
	stored->stored = debt->query->estate->es_processed;
}

/*
 * Clears the debt if all its rows have got through the plan, and returns whether
 * it is clear.  The receiver of the query's last run must still exist.
 */
static bool
settle(Debt *debt)
{
	if (!is_owed(debt))
		return true;
	follow_into_store(debt);
	if (!call_site_is_drained(&debt->site, debt->taken))
		return false;
	debt->owed_since = InvalidSubTransactionId;
	return true;
}

/*
 * Does this run of a cursor pass over rows, or put them where nobody can tell
 * whether they will be fetched?  MOVE and an absolute FETCH send them nowhere.  A
 * commit stores the rest of a cursor WITH HOLD.  It does the same for the pinned
 * cursor of a procedure's FOR loop, which has thereby taken them.
 */
static bool
cursor_drops_rows(const QueryDesc *query, const PortalData *cursor)
{
	return query->estate->es_processed > 0 &&
		   (query->dest->mydest == DestNone || (cursor->holdStore != NULL && !cursor->portalPinned));
}

/* A planstate walker that returns true if the plan calls a set-returning function. */
static bool
calls_set_function(PlanState *node, void *context)
{
	if (IsA(node, ProjectSetState) ||
		(IsA(node, FunctionScanState) && expression_returns_set((Node *) ((FunctionScan *) node->plan)->functions)))
		return true;
	return planstate_tree_walker(node, calls_set_function, context);
}

/*
 * Is the query that has just run the result of a SQL function that returns a
 * single row?  Such a function runs a query with a data-modifying WITH to the
 * end, and drops all rows but the first.  Postgres does not tell which function
 * is running, but it cannot be a set-returning one if the query around it calls
 * none.
 */
static bool
feeds_scalar_function(const QueryDesc *query)
{
	return query->dest->mydest == DestSQLFunction &&
		   (running == NULL || !calls_set_function(running->query->planstate, NULL));
}

/*
 * Returns how many rows the caller has had after a forward run, given how many
 * it had before.
 */
static int64
count_taken(const Debt *debt, uint64 count)
{
	uint64 processed = debt->query->estate->es_processed;
	int64 before = debt->is_cursor ? (int64) debt->portal->portalPos : debt->taken;

	/*
	 * A FOR loop in a function fetches many rows at once, and may be left after the
	 * first.  The others count when it fetches again, as it does even at the end.
	 */
	if (debt->is_cursor && debt->portal->portalPinned && count > 1 && processed > 1)
		return before + 1;
	if (count == 0 && processed > 1 && feeds_scalar_function(debt->query))
		return 1;
	if (count == 0 || processed < count)
		return ALL_ROWS;
	return before + (int64) processed;
}

/*
 * Updates a debt each time that the executor returns from its query.  Raises
 * 0A000 if the query has run to its end with rows still owed.
 */
static void
note_run(Debt *debt, ScanDirection direction, uint64 count)
{
	debt->portal = ActivePortal;
	debt->is_cursor = is_portal_query(debt->query);

	if (ScanDirectionIsForward(direction))
	{
		debt->taken = count_taken(debt, count);
		if (is_owed(debt) && debt->is_cursor && cursor_drops_rows(debt->query, debt->portal))
			raise_rows_not_taken(debt->function);
	}
	else if (debt->is_cursor && debt->portal->atEnd)
		debt->taken = ALL_ROWS;

	/* A data-modifying WITH takes its rows only when the query is finished. */
	if (debt->query->estate->es_auxmodifytables == NIL && !settle(debt) && debt->taken == ALL_ROWS)
		raise_rows_not_taken(debt->function);
}

/*
 * Raises 0A000 if a query that will run no more leaves rows owed.
 *
 * Where an error now would hit the wrong command, it is left to the commit: the
 * protocol drops a portal on behalf of the next message, which may be a
 * ROLLBACK, and a SQL function that was left half-way is finished in the
 * clean-up of its caller's portal.
 */
static void
note_finish(Debt *debt)
{
	if (debt->query->estate->es_auxmodifytables != NIL)
		(void) settle(debt);
	if (!is_owed(debt) || (debt->is_cursor ? ActivePortal == NULL : ActivePortal != debt->portal))
		return;

	/*
	 * The cursor has given up its query, and outlives the error if it is older
	 * than the subtransaction.
	 */
	if (debt->is_cursor)
		MarkPortalFailed(debt->portal);
	raise_rows_not_taken(debt->function);
}

/* Does the query lock a table or view? */
static bool
names_table(const PlannedStmt *statement)
{
	ListCell *cell;

	foreach(cell, statement->rtable)
		if (lfirst_node(RangeTblEntry, cell)->rtekind == RTE_RELATION)
			return true;
	return false;
}

/* The ExecutorRun hook. */
static void
on_executor_run(QueryDesc *query, ScanDirection direction, uint64 count COMPAT_EXECUTE_ONCE_PARAMETER)
{
	RunningQuery run = {query, count, running};
	dlist_iter iter;

	if (query->plannedstmt->relationOids != NIL && !used_table)
		used_table = names_table(query->plannedstmt);
	running = &run;
	PG_TRY();
	{
		previous_run_hook(query, direction, count COMPAT_EXECUTE_ONCE_ARGUMENT);
	}
	PG_FINALLY();
	{
		running = run.outer;
	}
	PG_END_TRY();

	dlist_foreach(iter, &debts)
		if (dlist_container(Debt, link, iter.cur)->query == query)
			note_run(dlist_container(Debt, link, iter.cur), direction, count);
}

/*
 * Runs the data-modifying WITH queries that nothing has read to the end, which
 * can make calls too.
 */
static void
finish_modifying(QueryDesc *query)
{
	RunningQuery run = {query, 0, running};

	running = &run;
	PG_TRY();
	{
		previous_finish_hook(query);
	}
	PG_FINALLY();
	{
		running = run.outer;
	}
	PG_END_TRY();
}

/* The ExecutorFinish hook. */
static void
on_executor_finish(QueryDesc *query)
{
	dlist_iter iter;

	if (query->estate->es_auxmodifytables != NIL)
		finish_modifying(query);
	else
		previous_finish_hook(query);

	dlist_foreach(iter, &debts)
		if (dlist_container(Debt, link, iter.cur)->query == query)
			note_finish(dlist_container(Debt, link, iter.cur));
}

/*
 * A UtilityHandler that notes a LOCK, and the portal that stores the rows of an
 * EXECUTE or a FETCH.
 */
static void
on_utility(Node *command, UtilityCall *call)
{
	Portal outer = utility_portal;

	used_table |= IsA(command, LockStmt);
	if (!(IsA(command, ExecuteStmt) || IsA(command, FetchStmt)) || ActivePortal == NULL ||
		ActivePortal->strategy != PORTAL_UTIL_SELECT || PortalGetPrimaryStmt(ActivePortal)->utilityStmt != command)
	{
		utility_continue(call);
		return;
	}

	utility_portal = ActivePortal;
	PG_TRY();
	{
		utility_continue(call);
	}
	PG_FINALLY();
	{
		utility_portal = outer;
	}
	PG_END_TRY();
}

/*
 * Cancels the debts of calls that are rolled back.  Those of a subtransaction's
 * children have higher ids.
 */
void
handover_at_subabort(SubTransactionId aborted)
{
	dlist_iter iter;

	dlist_foreach(iter, &debts)
	{
		Debt *debt = dlist_container(Debt, link, iter.cur);

		if (debt->owed_since >= aborted)
			debt->owed_since = InvalidSubTransactionId;
	}
	if (lost_since >= aborted)
		lost_since = InvalidSubTransactionId;
}

/*
 * Refuses to commit or prepare a transaction that is in debt.  Postgres has
 * dropped or stored every open cursor by then.
 */
void
handover_pre_commit(void)
{
	if (lost_since != InvalidSubTransactionId)
		raise_rows_not_taken(lost_function);
}

void
handover_at_end(XactEvent event)
{
	used_table = false;
	if (event == XACT_EVENT_ABORT)
		handover_at_subabort(TopSubTransactionId);
}

void
handover_install_hooks(void)
{
	previous_run_hook = ExecutorRun_hook != NULL ? ExecutorRun_hook : standard_ExecutorRun;
	previous_finish_hook = ExecutorFinish_hook != NULL ? ExecutorFinish_hook : standard_ExecutorFinish;
	ExecutorRun_hook = on_executor_run;
	ExecutorFinish_hook = on_executor_finish;
	utility_add_handler(on_utility);
}
