/*
 * table_checks.c
 *	  What users and their tools may have done to a table besides altering its shape.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/table.h"
#include "catalog/indexing.h"
#include "catalog/pg_trigger.h"
#include "commands/trigger.h"
#include "utils/fmgroids.h"
#include "utils/inval.h"
#include "utils/syscache.h"

#include "base/common.h"
#include "base/names.h"
#include "rel/table_checks.h"

#define GUARD_PREFIX "stream_guard"
#define GUARDS_PER_TABLE 3

/* pg_repack copies a table, and learns of later changes by this trigger alone. */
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

static void
inspect_triggers(Relation table, TableChecks *additions)
{
	Relation triggers = table_open(TriggerRelationId, AccessShareLock);
	SysScanDesc scan = scan_triggers_of(triggers, table);
	int guards = 0;
	HeapTuple tuple;

	while ((tuple = systable_getnext(scan)) != NULL)
	{
		const FormData_pg_trigger *form = (Form_pg_trigger) GETSTRUCT(tuple);

		if (table_checks_is_repack_trigger(NameStr(form->tgname)))
			additions->obstacle = "pg_repack is copying it, and would lose the change.";
		if (!has_prefix(NameStr(form->tgname), GUARD_PREFIX))
			continue;
		guards += form->tgenabled == TRIGGER_FIRES_ALWAYS;
		additions->guard_stamp = hash_combine(additions->guard_stamp, HeapTupleHeaderGetRawXmin(tuple->t_data));
	}
	systable_endscan(scan);
	table_close(triggers, AccessShareLock);
	additions->guarded = guards >= GUARDS_PER_TABLE;
}

/* ENABLE ALWAYS for the guards that are merely enabled.  The caller has that command's lock. */
void
table_checks_fire_guards_always(Relation table)
{
	Relation triggers = table_open(TriggerRelationId, RowExclusiveLock);
	SysScanDesc scan = scan_triggers_of(triggers, table);
	HeapTuple tuple;

	while ((tuple = systable_getnext(scan)) != NULL)
	{
		HeapTuple copy = heap_copytuple(tuple);
		Form_pg_trigger form = (Form_pg_trigger) GETSTRUCT(copy);

		if (has_prefix(NameStr(form->tgname), GUARD_PREFIX) && form->tgenabled == TRIGGER_FIRES_ON_ORIGIN)
		{
			form->tgenabled = TRIGGER_FIRES_ALWAYS;
			CatalogTupleUpdate(triggers, &copy->t_self, copy);
			CacheInvalidateRelcache(table);
		}
		heap_freetuple(copy);
	}
	systable_endscan(scan);
	table_close(triggers, RowExclusiveLock);
}

/* Such an index only flags conflicts.  A trigger, which we do not fire, refuses them. */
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

/* "catalog_is_logged" matters only if this table is not. */
TableChecks
table_checks_run(Relation table, bool catalog_is_logged)
{
	TableChecks additions = {0};

	inspect_triggers(table, &additions);
	if (has_deferrable_index(table))
		additions.obstacle = "It has a deferrable constraint, which the functions cannot enforce.";
	if (catalog_is_logged && !RelationIsPermanent(table))
		additions.obstacle = "It is unlogged and stream_catalog is not, so a crash would leave them at odds.";
	return additions;
}
