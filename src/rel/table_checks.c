/*
 * table_checks.c
 *	  Checks of what users and their tools may have done to a table besides
 *	  altering its shape.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/table.h"
#include "catalog/pg_trigger.h"
#include "commands/trigger.h"
#include "utils/fmgroids.h"
#include "utils/syscache.h"

#include "base/common.h"
#include "base/names.h"
#include "rel/table_checks.h"

#define GUARDS_PER_TABLE 3

bool
table_checks_is_guard_trigger(const char *name)
{
	return has_prefix(name, "stream_guard");
}

/*
 * Is this the trigger of pg_repack?  That tool copies a table, and learns of
 * later changes by its trigger alone, which our functions do not fire.
 */
bool
table_checks_is_repack_trigger(const char *name)
{
	return strcmp(name, "repack_trigger") == 0;
}

static SysScanDesc
scan_triggers_of(Relation triggers, Relation table)
{
	ScanKeyData key;

	ScanKeyInit(&key, Anum_pg_trigger_tgrelid, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(RelationGetRelid(table)));
	return systable_beginscan(triggers, TriggerRelidNameIndexId, true, NULL, 1, &key);
}

/*
 * Notes whether the guard triggers are all there and enabled, and whether
 * pg_repack is at work.
 */
static void
inspect_triggers(Relation table, TableChecks *checks)
{
	Relation triggers = table_open(TriggerRelationId, AccessShareLock);
	SysScanDesc scan = scan_triggers_of(triggers, table);
	int guards = 0;
	HeapTuple tuple;

	while ((tuple = systable_getnext(scan)) != NULL)
	{
		const FormData_pg_trigger *form = (Form_pg_trigger) GETSTRUCT(tuple);

		if (table_checks_is_repack_trigger(NameStr(form->tgname)))
			checks->obstacle = "pg_repack is copying it, and would lose the change.";
		if (!table_checks_is_guard_trigger(NameStr(form->tgname)))
			continue;
		guards += form->tgenabled == TRIGGER_FIRES_ALWAYS;
		checks->guard_stamp = hash_combine(checks->guard_stamp, HeapTupleHeaderGetRawXmin(tuple->t_data));
	}
	systable_endscan(scan);
	table_close(triggers, AccessShareLock);
	checks->guarded = guards >= GUARDS_PER_TABLE;
}

/*
 * Does the table have a deferrable constraint?  Its index only flags conflicts.
 * A trigger refuses them, and our functions fire none.
 */
static bool
has_deferrable_index(Relation table)
{
	List *indexes = RelationGetIndexList(table);
	bool found = false;
	ListCell *cell;

	foreach(cell, indexes)
	{
		HeapTuple tuple = SearchSysCache1(INDEXRELID, ObjectIdGetDatum(lfirst_oid(cell)));

		if (!HeapTupleIsValid(tuple))
			continue;
		found |= !((Form_pg_index) GETSTRUCT(tuple))->indimmediate;
		ReleaseSysCache(tuple);
	}
	list_free(indexes);
	return found;
}

/*
 * Checks a table.  "catalog_is_logged" matters only if this table is unlogged.
 */
TableChecks
table_checks_run(Relation table, bool catalog_is_logged)
{
	TableChecks checks = {0};

	inspect_triggers(table, &checks);
	if (has_deferrable_index(table))
		checks.obstacle = "It has a deferrable constraint, which the functions cannot enforce.";
	if (catalog_is_logged && !RelationIsPermanent(table))
		checks.obstacle = "It is unlogged and stream_catalog is not, so a crash would leave them at odds.";
	return checks;
}
