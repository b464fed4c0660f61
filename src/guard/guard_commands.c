/*
 * guard_commands.c
 *	  Utility commands that would get around the guard triggers.
 *
 * A utility handler refuses the two ways of repacking a table that lose or
 * hide rows, and makes up for DISABLE and ENABLE TRIGGER, which restores and
 * test fixtures run on all tables.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/xact.h"
#include "catalog/namespace.h"
#include "commands/defrem.h"
#include "commands/trigger.h"

#include "base/common.h"
#include "guard/guard_commands.h"
#include "rel/table_checks.h"
#include "rel/tables.h"
#include "stream/retention_gate.h"

/* Return the OID of the table, if it is one of the extension's.  This takes no lock. */
static Oid
find_our_table(const RangeVar *name)
{
	Oid relid = RangeVarGetRelid(name, NoLock, true);

	return OidIsValid(relid) && tables_identify(relid) != NUM_TABLES ? relid : InvalidOid;
}

/*
 * Refuse the trigger with which pg_repack begins.  pg_repack would put a copy
 * in the table's place that lacks what the functions wrote meanwhile.  Should
 * the trigger get there anyway, table_checks.c makes the functions refuse to
 * write.
 */
static void
refuse_pg_repack(const CreateTrigStmt *statement)
{
	if (table_checks_is_repack_trigger(statement->trigname) && OidIsValid(find_our_table(statement->relation)))
		ereport(ERROR,
				errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("cannot repack table \"%s\" of extension \"streams\"", statement->relation->relname),
				errdetail("The extension's functions fire no triggers, so their changes would be lost."),
				errhint("Run pg_repack with --exclude-extension=streams. VACUUM FULL and REINDEX CONCURRENTLY are safe."));
}

/*
 * Refuse REPACK (CONCURRENTLY), which is not MVCC-safe.
 *
 * That command writes every row anew under its own transaction id and leaves
 * out the dead versions, so a snapshot taken before it commits finds the table
 * empty.  Any statement that waited for the command's final lock has such a
 * snapshot.  A reader would be told that its stream is gone, and a consumer
 * that it has no checkpoint.  Plain REPACK keeps all row versions, like VACUUM
 * FULL, and is safe.
 */
static void
refuse_concurrent_repack(const Node *statement)
{
	const List *options = NIL;
	const RangeVar *name = compat_repacked_table(statement, &options);
	bool concurrent = false;
	ListCell *cell;

	/* As in the command itself, the last mention of the option counts. */
	foreach(cell, options)
		if (strcmp(lfirst_node(DefElem, cell)->defname, "concurrently") == 0)
			concurrent = defGetBoolean(lfirst(cell));
	if (name != NULL && concurrent && OidIsValid(find_our_table(name)))
		ereport(ERROR,
				errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("cannot repack table \"%s\" of extension \"streams\" concurrently", name->relname),
				errdetail("Statements that began before the command ended would find the table empty."),
				errhint("REPACK without CONCURRENTLY, VACUUM FULL and REINDEX CONCURRENTLY are safe."));
}

/*
 * If the statement is an ALTER TABLE of one of our tables with any of these
 * three subcommands, return the table's OID.
 *
 * The caller asks before the statement runs, since the statement can change the
 * owner and what the name stands for.  Other sessions can do so too until the
 * statement has its lock.  So Postgres may check ownership of another table
 * than we found, and we check it ourselves.
 */
static Oid
table_altered_by(const Node *statement, AlterTableType one, AlterTableType all, AlterTableType user)
{
	const AlterTableStmt *alter = (const AlterTableStmt *) statement;
	ListCell *cell;

	if (!IsA(statement, AlterTableStmt))
		return InvalidOid;
	foreach(cell, alter->cmds)
	{
		AlterTableType type = lfirst_node(AlterTableCmd, cell)->subtype;

		if (type == one || type == all || type == user)
		{
			Oid relid = find_our_table(alter->relation);

			return OidIsValid(relid) && compat_owns_table(relid) ? relid : InvalidOid;
		}
	}
	return InvalidOid;
}

/*
 * Do ENABLE ALWAYS TRIGGER for each of the table's guards that is merely
 * enabled, with that command's lock.  ENABLE TRIGGER forgets ALWAYS, and would
 * leave the guards blind to logical replication and to any session that sets
 * session_replication_role.
 */
static void
enable_guards_always(Oid relid)
{
	TriggerDesc *triggers;
	Relation table;

	CommandCounterIncrement();
	table = try_table_open(relid, ShareRowExclusiveLock);
	if (table == NULL)
		return;

	/* We work from a copy, as an invalidation frees the relation's own. */
	triggers = CopyTriggerDesc(table->trigdesc);
	for (int i = 0; triggers != NULL && i < triggers->numtriggers; i++)
	{
		const Trigger *trigger = &triggers->triggers[i];

		if (table_checks_is_guard_trigger(trigger->tgname) && trigger->tgenabled == TRIGGER_FIRES_ON_ORIGIN)
			compat_enable_trigger(table, trigger->tgname, TRIGGER_FIRES_ALWAYS, ShareRowExclusiveLock);
	}
	table_close(table, NoLock);
}

void
guard_commands_utility(Node *statement, UtilityCall *call)
{
	Oid enabled = table_altered_by(statement, AT_EnableTrig, AT_EnableTrigAll, AT_EnableTrigUser);
	Oid disabled = table_altered_by(statement, AT_DisableTrig, AT_DisableTrigAll, AT_DisableTrigUser);
	bool changes_setting = IsA(statement, VariableSetStmt);

	if (IsA(statement, CreateTrigStmt))
		refuse_pg_repack((const CreateTrigStmt *) statement);
	refuse_concurrent_repack(statement);

	utility_continue(call);

	if (OidIsValid(enabled))
		enable_guards_always(enabled);

	/* Disabled guards will not see the restore's rows, so act for them now. */
	if (OidIsValid(disabled) && retention_gate_begin_restore() && tables_identify(disabled) == TABLE_CATALOG)
		retention_gate_close();
	if (changes_setting)
		retention_gate_check_restore_ended();
}
