/*
 * new_triggers.c
 *	  Checks each trigger as it is created.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/xact.h"
#include "catalog/dependency.h"
#include "catalog/indexing.h"
#include "catalog/objectaccess.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_trigger.h"
#include "commands/extension.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/inval.h"
#include "utils/snapmgr.h"

#include "acl/access.h"
#include "base/common.h"
#include "capture/capture_options.h"
#include "capture/new_triggers.h"
#include "guard/guard.h"

static object_access_hook_type previous_hook = NULL;

/* Asked of triggers with arguments, which stream_guard does not take. */
static bool
is_stream_capture(Oid function)
{
	Oid extension = get_extension_oid(EXTENSION_NAME, true);

	return OidIsValid(extension) && getExtensionOfObject(ProcedureRelationId, function) == extension;
}

/* Appends the argument that names the current user to a trigger that this command has just stored. */
static void
record_creator(Relation triggers, HeapTuple tuple, const bytea *arguments)
{
	const FormData_pg_trigger *form = (Form_pg_trigger) GETSTRUCT(tuple);
	int columns[] = {Anum_pg_trigger_tgnargs, Anum_pg_trigger_tgargs};
	bool nulls[lengthof(columns)] = {false};
	Datum values[lengthof(columns)];
	StringInfoData all;

	/* Each argument ends with a zero byte. */
	initStringInfo(&all);
	appendBinaryStringInfo(&all, VARDATA_ANY(arguments), (int) VARSIZE_ANY_EXHDR(arguments));
	appendStringInfo(&all, CREATOR_OPTION "%s", GetUserNameFromId(GetUserId(), false));
	if (form->tgnargs == PG_INT16_MAX)
		ereport(ERROR,
				errcode(ERRCODE_TOO_MANY_ARGUMENTS),
				errmsg("too many arguments for stream_capture"));
	values[0] = Int16GetDatum(form->tgnargs + 1);
	values[1] = PointerGetDatum(cstring_to_text_with_len(all.data, all.len + 1));

	/* A command cannot update a row that it has written itself. */
	CommandCounterIncrement();
	CatalogTupleUpdate(triggers, &tuple->t_self,
					   heap_modify_tuple_by_cols(tuple, RelationGetDescr(triggers), lengthof(columns), columns, values, nulls));
	CacheInvalidateRelcacheByRelid(form->tgrelid);
}

/*
 * The TRIGGER privilege on a table must not lend out its owner's grants.  So
 * anyone else who creates a capture trigger needs a grant of their own.  One
 * that covers the first argument also covers every name that "by" makes of it.
 *
 * They need it for as long as the trigger fires.  Postgres does not keep who
 * created a trigger, so that goes into its arguments, which dumps and new
 * partitions copy.
 */
static void
check_capture_grant(Relation triggers, HeapTuple tuple)
{
	const FormData_pg_trigger *form = (Form_pg_trigger) GETSTRUCT(tuple);
	const bytea *arguments;
	bool isnull;

	if (form->tgnargs == 0 || !is_stream_capture(form->tgfoid) || compat_owns_table(form->tgrelid))
		return;

	arguments = DatumGetByteaPP(heap_getattr(tuple, Anum_pg_trigger_tgargs, RelationGetDescr(triggers), &isnull));
	access_require(PRIVILEGE_APPEND, VARDATA_ANY(arguments));
	if (tables_schema_version() >= SCHEMA_0_3)
		record_creator(triggers, tuple, arguments);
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

	triggers = table_open(TriggerRelationId, RowExclusiveLock);
	ScanKeyInit(&key, Anum_pg_trigger_oid, BTEqualStrategyNumber, F_OIDEQ, ObjectIdGetDatum(object));
	scan = systable_beginscan(triggers, TriggerOidIndexId, true, SnapshotSelf, 1, &key);
	tuple = heap_copytuple(systable_getnext(scan));
	systable_endscan(scan);
	if (tuple != NULL)
	{
		guard_check_new_trigger((Form_pg_trigger) GETSTRUCT(tuple));
		check_capture_grant(triggers, tuple);
	}
	table_close(triggers, RowExclusiveLock);
}

void
new_triggers_install_hook(void)
{
	previous_hook = object_access_hook;
	object_access_hook = on_object_access;
}
