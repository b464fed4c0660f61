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

#include "base/common.h"
#include "guard/repack.h"
#include "rel/tables.h"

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

void
repack_utility(Node *command, UtilityCall *call)
{
	const List *options = NIL;
	const RangeVar *name = compat_repacked_table(command, &options);

	if (name != NULL && is_concurrent(options))
		refuse_if_ours(name);
	utility_continue(call);
}
