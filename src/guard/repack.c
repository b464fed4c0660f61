/*
 * repack.c
 *	  Refuses REPACK (CONCURRENTLY) of the extension's tables.
 *
 * That command is not MVCC-safe.  It writes every row anew under its own
 * transaction id and leaves out the dead versions, so a snapshot taken before it
 * commits finds the table empty.  Any statement that waited for the command's
 * final lock has such a snapshot.  A reader would be told that its stream is
 * gone, and a consumer that it has no checkpoint.
 *
 * Plain REPACK keeps all row versions as they are, like VACUUM FULL, and is safe.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "commands/defrem.h"
#include "tcop/utility.h"

#include "base/common.h"
#include "guard/repack.h"
#include "rel/tables.h"

static ProcessUtility_hook_type previous_hook = NULL;

/* As in the command itself, the last mention of the option counts. */
static bool
is_concurrent(const List *options)
{
	bool concurrent = false;
	ListCell *cell;

	foreach(cell, options)
		if (strcmp(lfirst_node(DefElem, cell)->defname, "concurrently") == 0)
			concurrent = defGetBoolean(lfirst(cell));
	return concurrent;
}

static void
refuse_if_ours(const RangeVar *name)
{
	Oid relid = RangeVarGetRelid(name, NoLock, true);

	if (OidIsValid(relid) && tables_identify(relid) != NUM_TABLES)
		ereport(ERROR,
				errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("cannot repack table \"%s\" of extension \"streams\" concurrently", name->relname),
				errdetail("Statements that began before the command ended would find the table empty."),
				errhint("REPACK without CONCURRENTLY, VACUUM FULL and REINDEX CONCURRENTLY are safe."));
}

static void
run_command(PlannedStmt *pstmt, const char *query_string, bool read_only_tree, ProcessUtilityContext context,
			ParamListInfo params, QueryEnvironment *query_env, DestReceiver *dest, QueryCompletion *qc)
{
	ProcessUtility_hook_type next = previous_hook != NULL ? previous_hook : standard_ProcessUtility;
	const List *options = NIL;
	const RangeVar *name = compat_repacked_table(pstmt->utilityStmt, &options);

	if (name != NULL && is_concurrent(options))
		refuse_if_ours(name);
	next(pstmt, query_string, read_only_tree, context, params, query_env, dest, qc);
}

void
repack_install_hook(void)
{
	if (!HAVE_CONCURRENT_REPACK)
		return;
	previous_hook = ProcessUtility_hook;
	ProcessUtility_hook = run_command;
}
