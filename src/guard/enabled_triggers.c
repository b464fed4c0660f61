/*
 * enabled_triggers.c
 *	  Makes up for DISABLE and ENABLE TRIGGER on the guard triggers.
 *
 * Restores and test fixtures disable all triggers and enable them again.  That
 * forgets ENABLE ALWAYS, and would leave the guards blind to logical replication
 * and to any session that sets session_replication_role.  And while they are
 * disabled, they cannot pause retention for the restore.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/xact.h"
#include "catalog/namespace.h"

#include "base/common.h"
#include "guard/enabled_triggers.h"
#include "rel/table_checks.h"
#include "rel/tables.h"
#include "stream/retention_gate.h"

/* The table of an ALTER TABLE that has one of these three subcommands, or NULL. */
static const RangeVar *
table_altered_by(Node *statement, AlterTableType one, AlterTableType all, AlterTableType user)
{
	ListCell *cell;

	if (!IsA(statement, AlterTableStmt))
		return NULL;
	foreach(cell, ((AlterTableStmt *) statement)->cmds)
	{
		AlterTableType type = lfirst_node(AlterTableCmd, cell)->subtype;

		if (type == one || type == all || type == user)
			return ((AlterTableStmt *) statement)->relation;
	}
	return NULL;
}

/*
 * Asked before the statement, which can change the owner and what the name stands
 * for.  So can others until it has its lock, hence the check of ownership.
 */
static Oid
own_guarded_table(const RangeVar *name)
{
	Oid relid = name != NULL ? RangeVarGetRelid(name, NoLock, true) : InvalidOid;

	return OidIsValid(relid) && tables_identify(relid) != NUM_TABLES && compat_owns_table(relid) ? relid : InvalidOid;
}

static void
restore_guards(Oid relid)
{
	Relation table;

	CommandCounterIncrement();
	table = try_table_open(relid, ShareRowExclusiveLock);
	if (table == NULL)
		return;
	table_checks_fire_guards_always(table);
	table_close(table, NoLock);
}

void
enabled_triggers_utility(Node *command, UtilityCall *call)
{
	Oid enabled = own_guarded_table(table_altered_by(command, AT_EnableTrig, AT_EnableTrigAll, AT_EnableTrigUser));
	Oid disabled = own_guarded_table(table_altered_by(command, AT_DisableTrig, AT_DisableTrigAll, AT_DisableTrigUser));

	utility_continue(call);
	if (OidIsValid(enabled))
		restore_guards(enabled);
	if (OidIsValid(disabled) && retention_gate_note_restore() && tables_identify(disabled) == TABLE_CATALOG)
		retention_gate_close();
}
