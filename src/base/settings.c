/*
 * settings.c
 *	  The library's settings, and reading those that are stored for a database.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/table.h"
#include "catalog/pg_db_role_setting.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/guc.h"

#include "base/common.h"
#include "base/intervals.h"
#include "base/settings.h"

int streams_tick = 1;
int streams_maintenance_interval = 10000;
Interval streams_default_ttl;
int streams_max_entry_size = 16 * 1024 * 1024;

static char *default_ttl_text = NULL;

static bool
check_default_ttl(char **value, void **extra, GucSource source)
{
	Interval ttl;

	if (interval_parse(*value, &ttl) && interval_is_usable(&ttl))
		return true;

	GUC_check_errdetail("The value must be an interval between zero and %d years.", MAX_INTERVAL_YEARS);
	return false;
}

static void
assign_default_ttl(const char *value, void *extra)
{
	Interval ttl;

	if (interval_parse(value, &ttl))
		streams_default_ttl = ttl;
}

/*
 * Define the settings.  This reserves the prefix, so a module that defines a
 * setting of its own must do so first.
 */
void
settings_define(void)
{
	DefineCustomIntVariable("streams.tick",
							"Least time between two NOTIFY transactions of a database.",
							NULL, &streams_tick, 1, 0, 10000,
							PGC_SUSET, GUC_UNIT_MS, NULL, NULL, NULL);

	DefineCustomIntVariable("streams.maintenance_interval",
							"Time within which retention settings are enforced.",
							NULL, &streams_maintenance_interval, 10000, 10, INT_MAX,
							PGC_SIGHUP, GUC_UNIT_MS, NULL, NULL, NULL);

	DefineCustomStringVariable("streams.default_ttl",
							   "The ttl of streams that are created by writing to them.",
							   "An interval; zero means none.",
							   &default_ttl_text, "0",
							   PGC_USERSET, 0, check_default_ttl, assign_default_ttl, NULL);

	/* The upper limit lets the largest bytea be dumped, at two bytes for one. */
	DefineCustomIntVariable("streams.max_entry_size",
							"Largest payload of one entry.",
							NULL, &streams_max_entry_size, 16 * 1024 * 1024, 1, 500 * 1024 * 1024,
							PGC_SUSET, GUC_UNIT_BYTE, NULL, NULL, NULL);

	MarkGUCPrefixReserved(EXTENSION_NAME);
}

/* Return a setting's value from an array of "name=value", or NULL. */
static char *
find_assignment(Datum assignments, const char *name)
{
	ArrayIterator iterator = array_create_iterator(DatumGetArrayTypeP(assignments), 0, NULL);
	size_t length = strlen(name);
	char *value = NULL;
	Datum assignment;
	bool isnull;

	while (array_iterate(iterator, &assignment, &isnull) && !isnull)
	{
		char *line = TextDatumGetCString(assignment);

		if (pg_strncasecmp(line, name, length) == 0 && line[length] == '=')
			value = line + length + 1;
	}
	array_free_iterator(iterator);
	return value;
}

/*
 * Returns the value that ALTER DATABASE or ALTER ROLE has stored for exactly
 * this database and role, or NULL.  InvalidOid stands for the row that applies
 * to all databases, or to all roles.
 */
char *
settings_stored_value(Oid database, Oid role, const char *name)
{
	Relation table = table_open(DbRoleSettingRelationId, AccessShareLock);
	char *value = NULL;
	ScanKeyData keys[2];
	SysScanDesc scan;
	HeapTuple tuple;

	ScanKeyInit(&keys[0], Anum_pg_db_role_setting_setdatabase, BTEqualStrategyNumber, F_OIDEQ, ObjectIdGetDatum(database));
	ScanKeyInit(&keys[1], Anum_pg_db_role_setting_setrole, BTEqualStrategyNumber, F_OIDEQ, ObjectIdGetDatum(role));
	scan = systable_beginscan(table, DbRoleSettingDatidRolidIndexId, true, NULL, lengthof(keys), keys);
	tuple = systable_getnext(scan);
	if (tuple != NULL)
	{
		bool isnull;
		Datum assignments = heap_getattr(tuple, Anum_pg_db_role_setting_setconfig, RelationGetDescr(table), &isnull);

		if (!isnull)
			value = find_assignment(assignments, name);
	}
	systable_endscan(scan);
	table_close(table, AccessShareLock);
	return value;
}
