/*
 * capture_creator.c
 *	  Capture triggers that someone creates on another role's table.
 *
 * stream_capture appends on the grant of the table's owner, and the TRIGGER
 * privilege must not lend that grant out.  So anyone else who creates a capture
 * trigger needs a grant of their own, for as long as the trigger fires.
 * Postgres does not keep who created a trigger, so a utility handler adds
 * the argument "creator=ROLE" to the statement.  Dumps and new partitions copy
 * it with the other arguments.
 *
 * That handler looks up names before the statement has locked anything, and does
 * not see the triggers that Postgres clones for partitions.  So it is not what
 * enforces the rule.  An object access hook checks each trigger as it is stored.
 */
#include "postgres.h"

#include "access/genam.h"
#include "catalog/dependency.h"
#include "catalog/namespace.h"
#include "catalog/objectaccess.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_trigger.h"
#include "commands/extension.h"
#include "parser/parse_func.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"

#include "acl/access.h"
#include "base/common.h"
#include "capture/capture_creator.h"
#include "capture/capture_options.h"

static object_access_hook_type previous_hook = NULL;

/*
 * Is the function of a trigger with arguments stream_capture?  The extension's
 * only other trigger function, stream_guard, takes no arguments.
 */
static bool
is_stream_capture(Oid function)
{
	Oid extension = get_extension_oid(EXTENSION_NAME, true);

	return OidIsValid(extension) && getExtensionOfObject(ProcedureRelationId, function) == extension;
}

static char *
creator_argument(void)
{
	return psprintf(CREATOR_OPTION "%s", GetUserNameFromId(GetUserId(), false));
}

/*
 * Will the statement put a capture trigger on a table or partition that the
 * current user does not own?  Before 0.3.0 the answer is always no, since the
 * libraries that such a database can go back to do not know the argument.
 */
static bool
needs_creator(const CreateTrigStmt *statement)
{
	Oid relid = statement->args != NIL ? RangeVarGetRelid(statement->relation, NoLock, true) : InvalidOid;
	List *tables = list_make1_oid(relid);
	ListCell *cell;

	if (!OidIsValid(relid) || !is_stream_capture(LookupFuncName(statement->funcname, 0, NULL, true)))
		return false;
	if (statement->row && get_rel_relkind(relid) == RELKIND_PARTITIONED_TABLE)
		tables = find_all_inheritors(relid, NoLock, NULL);
	foreach(cell, tables)
		if (!compat_owns_table(lfirst_oid(cell)))
			return tables_schema_version() >= SCHEMA_0_3;
	return false;
}

/* Add the current user to the arguments of a CREATE TRIGGER that needs it. */
void
capture_creator_utility(Node *command, UtilityCall *call)
{
	if (IsA(command, CreateTrigStmt) && needs_creator((CreateTrigStmt *) command))
	{
		CreateTrigStmt *statement = (CreateTrigStmt *) utility_copy_command(call);

		if (list_length(statement->args) >= PG_INT16_MAX)
			ereport(ERROR,
					errcode(ERRCODE_TOO_MANY_ARGUMENTS),
					errmsg("too many arguments for stream_capture"));
		statement->args = lappend(statement->args, makeString(creator_argument()));
	}
	utility_continue(call);
}

/*
 * Refuse a new capture trigger on another role's table, unless the current user
 * has a grant for its stream and is named as its creator.  A grant that covers
 * the first argument also covers every name that the option "by" makes of it.
 */
static void
check_new_trigger(HeapTuple tuple, TupleDesc desc)
{
	const FormData_pg_trigger *form = (Form_pg_trigger) GETSTRUCT(tuple);
	const char *argument;
	bool isnull;

	if (form->tgnargs <= 0 || !is_stream_capture(form->tgfoid) || compat_owns_table(form->tgrelid))
		return;

	/* Each argument ends with a zero byte. */
	argument = VARDATA(DatumGetByteaP(heap_getattr(tuple, Anum_pg_trigger_tgargs, desc, &isnull)));
	access_require(PRIVILEGE_APPEND, argument);
	for (int i = 1; i < form->tgnargs; i++)
		argument += strlen(argument) + 1;

	if (tables_schema_version() >= SCHEMA_0_3 && (form->tgnargs == 1 || strcmp(argument, creator_argument()) != 0))
		ereport(ERROR,
				errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("permission denied to put capture trigger \"%s\" on table \"%s\"",
					   NameStr(form->tgname), get_rel_name(form->tgrelid)),
				errdetail("The table has another owner, and the trigger does not name you as its creator."),
				errhint("Create the trigger after attaching the partition, or have the table's owner run the command."));
}

static void
on_object_access(ObjectAccessType access, Oid class, Oid object, int part, void *arg)
{
	Relation triggers;
	ScanKeyData key;
	SysScanDesc scan;
	HeapTuple tuple;

	if (previous_hook != NULL)
		previous_hook(access, class, object, part, arg);
	if (access != OAT_POST_CREATE || class != TriggerRelationId)
		return;

	/* Only SnapshotSelf shows a row that the current command has written. */
	triggers = table_open(TriggerRelationId, AccessShareLock);
	ScanKeyInit(&key, Anum_pg_trigger_oid, BTEqualStrategyNumber, F_OIDEQ, ObjectIdGetDatum(object));
	scan = systable_beginscan(triggers, TriggerOidIndexId, true, SnapshotSelf, 1, &key);
	tuple = heap_copytuple(systable_getnext(scan));
	systable_endscan(scan);
	if (tuple != NULL)
		check_new_trigger(tuple, RelationGetDescr(triggers));
	table_close(triggers, AccessShareLock);
}

void
capture_creator_install_hook(void)
{
	previous_hook = object_access_hook;
	object_access_hook = on_object_access;
}
