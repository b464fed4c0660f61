/*
 * utility_hook.c
 *	  The library's one ProcessUtility hook.
 *
 * Handlers run in the order in which streams.c adds them.  None relies on what
 * another does.
 */
#include "postgres.h"

#include "tcop/utility.h"

#include "base/utility_hook.h"

#define MAX_HANDLERS 8

/* The arguments of ProcessUtility(), and how far the command has come. */
struct UtilityCall
{
	PlannedStmt *pstmt;
	const char *query_string;
	bool read_only_tree;
	ProcessUtilityContext context;
	ParamListInfo params;
	QueryEnvironment *query_env;
	DestReceiver *dest;
	QueryCompletion *qc;
	int next_handler;
};

static UtilityHandler handlers[MAX_HANDLERS];
static int num_handlers = 0;
static ProcessUtility_hook_type previous_hook = NULL;

/*
 * Return a copy of the command that a handler may change, and run the copy in
 * its place.  The original can belong to a cached plan.
 */
Node *
utility_copy_command(UtilityCall *call)
{
	/* From 19 on, the macro copyObject() needs the compiler that built the server. */
	call->pstmt = copyObjectImpl(call->pstmt);
	return call->pstmt->utilityStmt;
}

/* Run the remaining handlers, and then the command itself. */
void
utility_continue(UtilityCall *call)
{
	if (call->next_handler < num_handlers)
		handlers[call->next_handler++](call->pstmt->utilityStmt, call);
	else
		previous_hook(call->pstmt, call->query_string, call->read_only_tree, call->context,
					  call->params, call->query_env, call->dest, call->qc);
}

static void
process_utility(PlannedStmt *pstmt, const char *query_string, bool read_only_tree, ProcessUtilityContext context,
				ParamListInfo params, QueryEnvironment *query_env, DestReceiver *dest, QueryCompletion *qc)
{
	UtilityCall call = {pstmt, query_string, read_only_tree, context, params, query_env, dest, qc, 0};

	utility_continue(&call);
}

/* Add a handler, while the library is loaded.  The first installs the hook. */
void
utility_add_handler(UtilityHandler handler)
{
	if (num_handlers == MAX_HANDLERS)
		elog(ERROR, "too many utility handlers");
	if (num_handlers == 0)
	{
		previous_hook = ProcessUtility_hook != NULL ? ProcessUtility_hook : standard_ProcessUtility;
		ProcessUtility_hook = process_utility;
	}
	handlers[num_handlers++] = handler;
}
