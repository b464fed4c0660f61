/*
 * tables.c
 *	  Finds and opens the extension's tables, and checks their shape.
 *
 * The rest of the library reads and writes rows without the executor, trusting
 * column positions and types.  So each table is checked when first opened and
 * again after every invalidation: one that was altered gives an error, never
 * a crash.  Nothing here depends on search_path.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/table.h"
#include "catalog/dependency.h"
#include "catalog/pg_am.h"
#include "catalog/pg_collation.h"
#include "catalog/pg_extension.h"
#include "catalog/pg_index.h"
#include "catalog/pg_opclass.h"
#include "commands/extension.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"

#include "base/common.h"
#include "rel/table_checks.h"
#include "rel/tables.h"

typedef struct TableShape
{
	const char *name;
	int columns;
	int required; /* this many leading columns are NOT NULL */
	const Oid *types;
	SchemaVersion since;
	int added; /* this many trailing columns are missing until the update to 0.3.0 */
} TableShape;

typedef struct IndexShape
{
	const char *name;
	TableId table;
	bool partial; /* it holds just the rows in which none of its columns is NULL */
	int nkeys;
	int keys[3];
	bool added;	   /* it comes with the table's added columns */
	bool replaced; /* it goes when they come */
	bool deleted;  /* it holds just the catalog rows without a name, with its jsonb as text, and comes with 0.3.0 */
} IndexShape;

static const Oid catalog_types[CATALOG_COLUMNS] = {
	INT8OID, TIMESTAMPTZOID, TIMESTAMPTZOID, INT8OID, INT8OID, INT8OID, TIMESTAMPTZOID,
	INT8OID, INTERVALOID, INTERVALOID, INTERVALOID, TEXTOID, JSONBOID};
static const Oid entries_types[ENTRIES_COLUMNS] = {
	INT8OID, INT8OID, TIMESTAMPTZOID, INT4OID, TEXTOID, BYTEAOID, TEXTOID, TEXTOID};
static const Oid checkpoints_types[CHECKPOINTS_COLUMNS] = {INT8OID, INT8OID, TEXTOID};
static const Oid rechecks_types[RECHECKS_COLUMNS] = {INT8OID};
static const Oid grants_types[GRANTS_COLUMNS] = {REGROLEOID, TEXTOID, TEXTOID};
static const Oid scheduled_types[SCHEDULED_COLUMNS] = {INT8OID, TIMESTAMPTZOID, TIMESTAMPTZOID, TEXTOID, TEXTOID, BYTEAOID};
static const Oid prefixes_types[PREFIXES_COLUMNS] = {TEXTOID, INTERVALOID, INT8OID, INTERVALOID, INTERVALOID};
static const Oid properties_types[PROPERTIES_COLUMNS] = {INT8OID, TEXTOID, TIMESTAMPTZOID, TIMESTAMPTZOID};
static const Oid producers_types[PRODUCERS_COLUMNS] = {INT8OID, INT8OID, INT8OID, INT8OID, BOOLOID, TEXTOID, BYTEAOID};
static const Oid groups_types[GROUPS_COLUMNS] = {
	INT8OID, TIMESTAMPTZOID, TIMESTAMPTZOID, TEXTOID, TEXTOID, INT8OID, TEXTOID, REGROLEOID, INT8OID, TIMESTAMPTZOID, TIMESTAMPTZOID};
static const Oid feeds_types[FEEDS_COLUMNS] = {
	INT8OID, INT8OID, INT8OID, INT8OID, INT8OID, INT8OID, INT8OID, INTERVALOID, BOOLOID, TEXTOID, TIMESTAMPTZOID};
static const Oid links_types[LINKS_COLUMNS] = {
	INT8OID, INT8OID, INT8OID, INT8OID, TIMESTAMPTZOID, TIDOID, BOOLOID, TEXTOID, TEXTOID, INT8OID, INT8OID};
static const Oid feed_checkpoints_types[FEED_CHECKPOINTS_COLUMNS] = {INT8OID, INT8OID, TEXTOID, TEXTOID};
static const Oid enrolments_types[BACKFILLS_COLUMNS] = {INT8OID, BOOLOID, TEXTOID};
static const Oid ready_queue_types[READY_COLUMNS] = {INT8OID, TIMESTAMPTZOID, INT8OID, INT8OID};
static const Oid positions_types[POSITIONS_COLUMNS] = {INT8OID, INT8OID, INT8OID, INT8OID, BOOLOID, UUIDOID, TIMESTAMPTZOID, CHAROID};
static const Oid failures_types[FAILURES_COLUMNS] = {INT8OID, INT8OID, INT8OID, INT8OID, TIMESTAMPTZOID, BOOLOID, BOOLOID, TEXTOID};
static const Oid claims_types[CLAIMS_COLUMNS] = {UUIDOID, INT8OID, INT8ARRAYOID, TEXTARRAYOID, TIMESTAMPTZOID, TIMESTAMPTZOID, INT8OID, TEXTOID};
static const Oid leases_types[LEASES_COLUMNS] = {INT8OID, TIMESTAMPTZOID, UUIDOID};
static const Oid letters_types[LETTERS_COLUMNS] = {INT8OID, INT8OID, INT8OID, INT8OID, INT8OID, TIMESTAMPTZOID, TEXTOID, INT8OID};
static const Oid redrives_types[REDRIVES_COLUMNS] = {
	INT8OID, INT8OID, INT8OID, INT8OID, TIMESTAMPTZOID, TIMESTAMPTZOID, INT8OID, INT8OID, TIMESTAMPTZOID,
	BOOLOID, BOOLOID, TEXTOID, TEXTOID, TEXTOID, BYTEAOID, TEXTOID};
static const Oid misses_types[MISSES_COLUMNS] = {INT8OID, INT8OID};

static const TableShape table_shapes[NUM_TABLES] = {
	[TABLE_CATALOG] = {"stream_catalog", CATALOG_COLUMNS, 6, catalog_types, SCHEMA_0_1},
	[TABLE_ENTRIES] = {"stream_entries", ENTRIES_COLUMNS, 3, entries_types, SCHEMA_0_1},
	[TABLE_CHECKPOINTS] = {"stream_checkpoints", CHECKPOINTS_COLUMNS, 3, checkpoints_types, SCHEMA_0_1},
	[TABLE_RECHECKS] = {"stream_rechecks", RECHECKS_COLUMNS, 1, rechecks_types, SCHEMA_0_1},
	[TABLE_GRANTS] = {"stream_grants", GRANTS_COLUMNS, 3, grants_types, SCHEMA_0_1},
	[TABLE_PREFIXES] = {"stream_prefixes", PREFIXES_COLUMNS, 1, prefixes_types, SCHEMA_0_2},
	[TABLE_SCHEDULED] = {"stream_scheduled_entries", SCHEDULED_COLUMNS, 3, scheduled_types, SCHEMA_0_3},
	[TABLE_PROPERTIES] = {"stream_properties", PROPERTIES_COLUMNS, 2, properties_types, SCHEMA_0_3},
	[TABLE_PRODUCERS] = {"stream_producers", PRODUCERS_COLUMNS, 6, producers_types, SCHEMA_0_3},
	[TABLE_GROUPS] = {"stream_group_catalog", GROUPS_COLUMNS, 4, groups_types, SCHEMA_0_2, .added = 4},
	[TABLE_BACKFILLS] = {"stream_group_enrolments", BACKFILLS_COLUMNS, 2, enrolments_types, SCHEMA_0_2},
	[TABLE_READY] = {"stream_group_markers", READY_COLUMNS, 4, ready_queue_types, SCHEMA_0_2},
	[TABLE_POSITIONS] = {"stream_group_positions", POSITIONS_COLUMNS, 5, positions_types, SCHEMA_0_2, .added = 1},
	[TABLE_FAILURES] = {"stream_group_failures", FAILURES_COLUMNS, 7, failures_types, SCHEMA_0_2},
	[TABLE_CLAIMS] = {"stream_group_claims", CLAIMS_COLUMNS, 2, claims_types, SCHEMA_0_2, .added = 4},
	[TABLE_LEASES] = {"stream_group_leases", LEASES_COLUMNS, 3, leases_types, SCHEMA_0_2},
	[TABLE_LETTERS] = {"stream_group_letters", LETTERS_COLUMNS, 7, letters_types, SCHEMA_0_3},
	[TABLE_REDRIVES] = {"stream_group_redrives", REDRIVES_COLUMNS, 12, redrives_types, SCHEMA_0_3},
	[TABLE_MISSES] = {"stream_group_misses", MISSES_COLUMNS, 2, misses_types, SCHEMA_0_2},
	[TABLE_FEEDS] = {"stream_feed_catalog", FEEDS_COLUMNS, 10, feeds_types, SCHEMA_0_3},
	[TABLE_LINKS] = {"stream_feed_links", LINKS_COLUMNS, 8, links_types, SCHEMA_0_3},
	[TABLE_FEED_CHECKPOINTS] = {"stream_feed_checkpoints", FEED_CHECKPOINTS_COLUMNS, 4, feed_checkpoints_types, SCHEMA_0_3},
};

static const IndexShape index_shapes[NUM_INDEXES] = {
	[INDEX_CATALOG_ID] = {"stream_catalog_pkey", TABLE_CATALOG, false, 1, {CATALOG_ID}},
	[INDEX_CATALOG_NAME] = {"stream_catalog_name", TABLE_CATALOG, false, 1, {CATALOG_NAME}},
	[INDEX_CATALOG_DUE] = {"stream_catalog_due", TABLE_CATALOG, true, 1, {CATALOG_DUE_AT}},
	[INDEX_CATALOG_DELETED] = {"stream_catalog_deleted", TABLE_CATALOG, true, 1, {CATALOG_METADATA}, .deleted = true},
	[INDEX_ENTRIES_SEQ] = {"stream_entries_pkey", TABLE_ENTRIES, false, 2, {ENTRIES_STREAM_ID, ENTRIES_SEQ}},
	[INDEX_ENTRIES_KEY] = {"stream_entries_key", TABLE_ENTRIES, true, 2, {ENTRIES_STREAM_ID, ENTRIES_KEY}},
	[INDEX_CHECKPOINTS] = {"stream_checkpoints_pkey", TABLE_CHECKPOINTS, false, 2, {CHECKPOINTS_STREAM_ID, CHECKPOINTS_CONSUMER}},
	[INDEX_RECHECKS] = {"stream_rechecks_stream", TABLE_RECHECKS, false, 1, {RECHECKS_STREAM_ID}},
	[INDEX_GRANTS] = {"stream_grants_pkey", TABLE_GRANTS, false, 3, {GRANTS_ROLE, GRANTS_PRIVILEGE, GRANTS_PREFIX}},
	[INDEX_PREFIXES] = {"stream_prefixes_pkey", TABLE_PREFIXES, false, 1, {PREFIXES_PREFIX}},
	[INDEX_SCHEDULED_STREAM] = {"stream_scheduled_entries_pkey", TABLE_SCHEDULED, false, 3, {SCHEDULED_STREAM_ID, SCHEDULED_DUE_AT, SCHEDULED_SCHEDULED_AT}},
	[INDEX_SCHEDULED_DUE] = {"stream_scheduled_entries_due", TABLE_SCHEDULED, false, 3, {SCHEDULED_DUE_AT, SCHEDULED_STREAM_ID, SCHEDULED_SCHEDULED_AT}},
	[INDEX_SCHEDULED_KEY] = {"stream_scheduled_entries_key", TABLE_SCHEDULED, true, 2, {SCHEDULED_STREAM_ID, SCHEDULED_KEY}},
	[INDEX_PROPERTIES] = {"stream_properties_pkey", TABLE_PROPERTIES, false, 1, {PROPERTIES_STREAM_ID}},
	[INDEX_PRODUCERS] = {"stream_producers_pkey", TABLE_PRODUCERS, false, 2, {PRODUCERS_STREAM_ID, PRODUCERS_PRODUCER}},
	[INDEX_GROUPS] = {"stream_group_catalog_pkey", TABLE_GROUPS, false, 1, {GROUPS_ID}},
	[INDEX_GROUPS_NAME] = {"stream_group_catalog_name", TABLE_GROUPS, false, 1, {GROUPS_NAME}},
	[INDEX_BACKFILLS] = {"stream_group_enrolments_group", TABLE_BACKFILLS, false, 1, {BACKFILLS_GROUP_ID}},
	[INDEX_READY_DUE] = {"stream_group_markers_due", TABLE_READY, false, 2, {READY_GROUP_ID, READY_DUE_AT}},
	[INDEX_READY_STREAM] = {"stream_group_markers_stream", TABLE_READY, false, 3, {READY_STREAM_ID, READY_GROUP_ID, READY_DUE_AT}},
	[INDEX_POSITIONS] = {"stream_group_positions_pkey", TABLE_POSITIONS, false, 2, {POSITIONS_GROUP_ID, POSITIONS_STREAM_ID}, .added = true},
	[INDEX_POSITIONS_AT_0_2] = {"stream_group_positions_pkey", TABLE_POSITIONS, false, 2, {POSITIONS_STREAM_ID, POSITIONS_GROUP_ID}, .replaced = true},
	[INDEX_FAILURES] = {"stream_group_failures_pkey", TABLE_FAILURES, false, 3, {FAILURES_STREAM_ID, FAILURES_GROUP_ID, FAILURES_SEQ}},
	[INDEX_CLAIMS] = {"stream_group_claims_pkey", TABLE_CLAIMS, false, 1, {CLAIMS_CLAIM}},
	[INDEX_CLAIMS_DUE] = {"stream_group_claims_due", TABLE_CLAIMS, false, 2, {CLAIMS_GROUP_ID, CLAIMS_DEADLINE}, .added = true},
	[INDEX_LEASES_DUE] = {"stream_group_leases_due", TABLE_LEASES, false, 2, {LEASES_GROUP_ID, LEASES_DEADLINE}},
	[INDEX_LEASES_CLAIM] = {"stream_group_leases_claim", TABLE_LEASES, false, 1, {LEASES_CLAIM}},
	[INDEX_LETTERS] = {"stream_group_letters_pkey", TABLE_LETTERS, false, 3, {LETTERS_LETTER_STREAM_ID, LETTERS_LETTER_SEQ, LETTERS_DEPTH}},
	[INDEX_LETTERS_SOURCE] = {"stream_group_letters_source", TABLE_LETTERS, false, 2, {LETTERS_STREAM, LETTERS_SEQ}},
	[INDEX_LETTERS_UNREDRIVEN] = {"stream_group_letters_unredriven", TABLE_LETTERS, true, 3, {LETTERS_LINEAGE, LETTERS_LETTER_STREAM_ID, LETTERS_LETTER_SEQ}},
	[INDEX_REDRIVES] = {"stream_group_redrives_pkey", TABLE_REDRIVES, false, 1, {REDRIVES_ID}},
	[INDEX_REDRIVES_STREAM] = {"stream_group_redrives_stream", TABLE_REDRIVES, false, 3, {REDRIVES_LINEAGE, REDRIVES_STREAM_ID, REDRIVES_SEQ}},
	[INDEX_MISSES] = {"stream_group_misses_group", TABLE_MISSES, false, 1, {MISSES_GROUP_ID}},
	[INDEX_FEEDS] = {"stream_feed_catalog_pkey", TABLE_FEEDS, false, 1, {FEEDS_ID}},
	[INDEX_FEEDS_PREFIX] = {"stream_feed_catalog_prefix", TABLE_FEEDS, false, 1, {FEEDS_PREFIX}},
	[INDEX_FEEDS_SWEEP] = {"stream_feed_catalog_sweep", TABLE_FEEDS, false, 1, {FEEDS_SWEEP_AT}},
	[INDEX_LINKS] = {"stream_feed_links_pkey", TABLE_LINKS, false, 2, {LINKS_FEED_ID, LINKS_FEED_SEQ}},
	[INDEX_LINKS_PART] = {"stream_feed_links_part", TABLE_LINKS, true, 2, {LINKS_PART, LINKS_FEED_SEQ}},
	[INDEX_FEED_CHECKPOINTS] = {"stream_feed_checkpoints_pkey", TABLE_FEED_CHECKPOINTS, false, 3, {FEED_CHECKPOINTS_FEED_ID, FEED_CHECKPOINTS_PREFIX, FEED_CHECKPOINTS_CONSUMER}},
};

/*
 * An invalidation only advances "version".  The OIDs stay usable for whoever
 * has the table open, since its lock keeps the indexes from being dropped.
 */
typedef struct KnownTable
{
	Oid relid;
	Oid file_number;
	TableChecks checks;
	bool other_indexes;
	uint64 version;
	bool checked; /* the check passed at this version */
} KnownTable;

static KnownTable known_tables[NUM_TABLES];
static Oid known_indexes[NUM_INDEXES];
static SchemaVersion known_schema; /* as of the check of the catalog table */

static void
invalidate_table(TableId id)
{
	known_tables[id].version++;
	known_tables[id].checked = false;
}

static void
on_relcache_invalidation(Datum arg, Oid relid)
{
	for (TableId id = 0; id < NUM_TABLES; id++)
		if (!OidIsValid(relid) || relid == known_tables[id].relid)
			invalidate_table(id);

	for (IndexId id = 0; id < NUM_INDEXES; id++)
		if (relid == known_indexes[id])
			invalidate_table(index_shapes[id].table);
}

NORETURN static void
raise_altered(const char *relation, const char *detail)
{
	ereport(ERROR,
			errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("relation \"%s\" of extension \"streams\" was altered", relation),
			errdetail("%s", detail),
			errhint("Restore the definition that the extension's install script gives it."));
}

/*
 * Copies the fixed part of the system catalog row with this OID. Returns false
 * if there is none.
 */
static bool
fetch_by_oid(Oid catalog, Oid index, Oid oid, Snapshot snapshot, void *form, Size size)
{
	Relation table = table_open(catalog, AccessShareLock);
	ScanKeyData key;
	SysScanDesc scan;
	HeapTuple tuple;

	ScanKeyInit(&key, 1, BTEqualStrategyNumber, F_OIDEQ, ObjectIdGetDatum(oid));
	scan = systable_beginscan(table, index, true, snapshot, 1, &key);
	tuple = systable_getnext(scan);
	if (tuple != NULL)
		memcpy(form, GETSTRUCT(tuple), size);
	systable_endscan(scan);
	table_close(table, AccessShareLock);
	return tuple != NULL;
}

/* Is the extension installed in this database? */
bool
tables_exist(void)
{
	return OidIsValid(get_extension_oid(EXTENSION_NAME, true));
}

static SchemaVersion
read_schema_version(void)
{
	Relation table = table_open(ExtensionRelationId, AccessShareLock);
	SchemaVersion schema = SCHEMA_0_3;
	ScanKeyData key;
	SysScanDesc scan;
	HeapTuple tuple;
	bool isnull;

	ScanKeyInit(&key, Anum_pg_extension_extname, BTEqualStrategyNumber, F_NAMEEQ, CStringGetDatum(EXTENSION_NAME));
	scan = systable_beginscan(table, ExtensionNameIndexId, true, NULL, 1, &key);
	tuple = systable_getnext(scan);
	if (tuple != NULL)
	{
		const char *version = TextDatumGetCString(heap_getattr(tuple, Anum_pg_extension_extversion, RelationGetDescr(table), &isnull));

		if (strcmp(version, "0.1.0") == 0)
			schema = SCHEMA_0_1;
		else if (strcmp(version, "0.2.0") == 0)
			schema = SCHEMA_0_2;
	}
	systable_endscan(scan);
	table_close(table, AccessShareLock);
	return schema;
}

/* Returns the OID of the extension's table or sequence of this name. */
Oid
tables_find_member(const char *name)
{
	Oid extension = get_extension_oid(EXTENSION_NAME, false);
	FormData_pg_extension form;
	Oid relid = InvalidOid;

	if (fetch_by_oid(ExtensionRelationId, ExtensionOidIndexId, extension, NULL,
					 &form, offsetof(FormData_pg_extension, extrelocatable)))
		relid = get_relname_relid(name, form.extnamespace);

	if (OidIsValid(relid) && getExtensionOfObject(RelationRelationId, relid) == extension)
		return relid;

	/* If the whole extension has just been dropped, say that instead. */
	InvalidateCatalogSnapshot();
	(void) get_extension_oid(EXTENSION_NAME, false);
	raise_altered(name, "It is missing from the extension's schema.");
}

/*
 * Raises an error unless the table has the columns that we expect, at this
 * version or an earlier one.
 */
static void
check_columns(Relation table, const TableShape *shape)
{
	TupleDesc desc = RelationGetDescr(table);
	bool same = desc->natts == shape->columns || desc->natts == shape->columns - shape->added;

	if (table->rd_rel->relkind != RELKIND_RELATION || table->rd_rel->relam != HEAP_TABLE_AM_OID)
		raise_altered(shape->name, "It is not a heap table.");

	for (int i = 0; same && i < desc->natts; i++)
	{
		const FormData_pg_attribute *column = TupleDescAttr(desc, i);

		same = column->atttypid == shape->types[i] && column->attnotnull == (i < shape->required);
	}
	if (!same)
		raise_altered(shape->name, "Its columns are not the expected ones.");
}

static bool
index_has_shape(HeapTuple tuple, TupleDesc desc, const IndexShape *shape)
{
	const FormData_pg_index *form = (Form_pg_index) GETSTRUCT(tuple);
	bool isnull;
	Datum collation_vector = heap_getattr(tuple, Anum_pg_index_indcollation, desc, &isnull);
	Datum option_vector = heap_getattr(tuple, Anum_pg_index_indoption, desc, &isnull);
	Datum class_vector = heap_getattr(tuple, Anum_pg_index_indclass, desc, &isnull);
	const oidvector *classes = (oidvector *) DatumGetPointer(class_vector);
	const oidvector *collations = (oidvector *) DatumGetPointer(collation_vector);
	const int2vector *options = (int2vector *) DatumGetPointer(option_vector);

	if (!form->indisvalid || form->indnatts != shape->nkeys || form->indnkeyatts != shape->nkeys ||
		heap_attisnull(tuple, Anum_pg_index_indpred, desc) == shape->partial)
		return false;

	/* An expression has no column number, and must be of the type that we insert. */
	if (shape->deleted && classes->values[0] != TEXT_BTREE_OPS_OID)
		return false;

	for (int i = 0; i < shape->nkeys; i++)
		if (form->indkey.values[i] != (shape->deleted ? InvalidAttrNumber : shape->keys[i] + 1) || options->values[i] != 0 ||
			(OidIsValid(collations->values[i]) && collations->values[i] != C_COLLATION_OID))
			return false;
	return true;
}

/*
 * Returns the OID of the table's index of that name and shape, or raises an
 * error.
 *
 * REINDEX CONCURRENTLY swaps the names and the validity of two indexes without
 * locking us out.  One snapshot sees both before the swap or both after it,
 * whereas the system caches might show half of each.
 */
static Oid
find_index(Oid relid, const IndexShape *shape)
{
	Relation indexes = table_open(IndexRelationId, AccessShareLock);
	Snapshot snapshot = RegisterSnapshot(GetCatalogSnapshot(IndexRelationId));
	Oid found = InvalidOid;
	ScanKeyData key;
	SysScanDesc scan;
	HeapTuple tuple;

	ScanKeyInit(&key, Anum_pg_index_indrelid, BTEqualStrategyNumber, F_OIDEQ, ObjectIdGetDatum(relid));
	scan = systable_beginscan(indexes, IndexIndrelidIndexId, true, snapshot, 1, &key);
	while ((tuple = systable_getnext(scan)) != NULL)
	{
		Oid candidate = ((Form_pg_index) GETSTRUCT(tuple))->indexrelid;
		FormData_pg_class form;

		if (index_has_shape(tuple, RelationGetDescr(indexes), shape) &&
			fetch_by_oid(RelationRelationId, ClassOidIndexId, candidate, snapshot, &form, CLASS_TUPLE_SIZE) &&
			form.relam == BTREE_AM_OID && strcmp(NameStr(form.relname), shape->name) == 0)
			found = candidate;
	}
	systable_endscan(scan);
	UnregisterSnapshot(snapshot);
	table_close(indexes, AccessShareLock);

	if (!OidIsValid(found))
		raise_altered(shape->name, "The index is missing, invalid or defined differently.");
	return found;
}

static bool
catalog_is_logged(void)
{
	return get_rel_persistence(tables_find_member(table_shapes[TABLE_CATALOG].name)) == RELPERSISTENCE_PERMANENT;
}

static bool
has_other_indexes(TableId id, Relation table)
{
	List *indexes = RelationGetIndexList(table);
	int others = list_length(indexes);

	for (IndexId index = 0; index < NUM_INDEXES; index++)
		if (index_shapes[index].table == id && list_member_oid(indexes, known_indexes[index]))
			others--;
	list_free(indexes);
	return others > 0;
}

/*
 * Looks the table and its indexes up anew, and checks them.  An invalidation
 * that arrives meanwhile voids the check.
 */
static void
check_table(TableId id, LOCKMODE mode)
{
	static bool callback_registered = false;
	KnownTable *known = &known_tables[id];
	uint64 version;
	Relation table;

	if (!callback_registered)
	{
		CacheRegisterRelcacheCallback(on_relcache_invalidation, (Datum) 0);
		callback_registered = true;
	}

	known->relid = tables_find_member(table_shapes[id].name);
	version = known->version;
	table = try_table_open(known->relid, mode);
	if (table == NULL)
		return;

	if (id == TABLE_CATALOG)
	{
		/*
		 * No catalog snapshot from before an update: pg_extension sends no
		 * invalidations.
		 */
		InvalidateCatalogSnapshot();
		known_schema = read_schema_version();
	}

	check_columns(table, &table_shapes[id]);
	for (IndexId index = 0; index < NUM_INDEXES; index++)
	{
		const IndexShape *shape = &index_shapes[index];
		bool updated = RelationGetNumberOfAttributes(table) == table_shapes[id].columns;
		bool absent = (updated ? shape->replaced : shape->added) || (shape->deleted && known_schema < SCHEMA_0_3);

		if (shape->table == id)
			known_indexes[index] = absent ? InvalidOid : find_index(known->relid, shape);
	}

	known->checks = table_checks_run(table, !RelationIsPermanent(table) && catalog_is_logged());
	known->other_indexes = has_other_indexes(id, table);
	known->file_number = compat_file_number(table);
	table_close(table, mode);
	known->checked = known->version == version;
}

/*
 * Opens the table, after checking it if it has been invalidated since the last
 * time.
 */
static Relation
open_checked(TableId id, LOCKMODE mode)
{
	KnownTable *known = &known_tables[id];

	for (;;)
	{
		if (known->checked)
		{
			/* Taking the lock delivers the invalidations that matter. */
			LockRelationOid(known->relid, mode);
			if (known->checked)
				return table_open(known->relid, NoLock);
			UnlockRelationOid(known->relid, mode);
		}

		CHECK_FOR_INTERRUPTS();
		check_table(id, mode);
	}
}

/*
 * Opens one of the extension's tables.  For a write, raises an error if a user
 * has made that unsafe.
 *
 * Whoever means to change a table locks stream_entries first, in a mode that
 * only EXCLUSIVE conflicts with.  An update script thus needs that one lock to
 * keep writers out, and the version of the tables stays as it is for a writer.
 */
Relation
tables_open(TableId id, LOCKMODE mode)
{
	if (mode > AccessShareLock && id != TABLE_ENTRIES)
		table_close(open_checked(TABLE_ENTRIES, RowShareLock), NoLock);
	return tables_open_after_entries(id, mode);
}

/* Is tables_open() for a writer that has stream_entries open already. */
Relation
tables_open_after_entries(TableId id, LOCKMODE mode)
{
	Relation table = open_checked(id, mode);

	if (mode >= RowExclusiveLock && known_tables[id].checks.obstacle != NULL)
		raise_altered(table_shapes[id].name, known_tables[id].checks.obstacle);
	return table;
}

static void
ensure_checked(TableId id)
{
	if (!known_tables[id].checked)
		table_close(open_checked(id, AccessShareLock), AccessShareLock);
}

/*
 * Returns the database's version of the extension, as of the last invalidations
 * accepted.
 */
SchemaVersion
tables_schema_version(void)
{
	ensure_checked(TABLE_CATALOG);
	return known_schema;
}

/*
 * Does the table exist at the database's version?  A function that is older
 * than a table must ask before it opens it.
 */
bool
tables_have(TableId id)
{
	return table_shapes[id].since <= tables_schema_version();
}

/* Does this version of the table have the index?  The caller has its table open. */
bool
tables_have_index(IndexId id)
{
	return OidIsValid(known_indexes[id]);
}

/* Opens one of the extension's indexes.  The caller has its table open. */
Relation
tables_open_index(IndexId id, LOCKMODE mode)
{
	return index_open(known_indexes[id], mode);
}

/* A table's indexes have consecutive ids, from this one on. */
IndexId
tables_first_index(TableId id)
{
	IndexId index = 0;

	while (index_shapes[index].table != id)
		index++;
	return index;
}

TableId
tables_table_of(IndexId id)
{
	return index_shapes[id].table;
}

/* Picks the index's columns from a row.  Returns false if the index leaves the row out. */
bool
tables_index_key(IndexId id, const Datum *row, const bool *row_nulls, Datum *values, bool *nulls)
{
	const IndexShape *shape = &index_shapes[id];
	bool complete = !shape->deleted || row_nulls[CATALOG_NAME];

	for (int i = 0; i < shape->nkeys; i++)
	{
		values[i] = row[shape->keys[i]];
		nulls[i] = row_nulls[shape->keys[i]];
		complete &= !nulls[i];
	}
	if (shape->deleted && complete)
		values[0] = CStringGetTextDatum(DatumGetCString(DirectFunctionCall1(jsonb_out, values[0])));
	return complete || !shape->partial;
}

/*
 * May a user have added an index to the table, or is one being rebuilt
 * concurrently?  The caller has the table open.
 */
bool
tables_has_other_indexes(TableId id)
{
	return !known_tables[id].checked || known_tables[id].other_indexes;
}

/*
 * Returns a number that changes with TRUNCATE, and whenever rows may have
 * changed without the guard triggers seeing it.  It is 0 for as long as they
 * still may.  Caches of rows carry it.
 */
uint64
tables_stamp(TableId id)
{
	const KnownTable *known = &known_tables[id];

	ensure_checked(id);
	if (!known->checks.guarded && tables_schema_version() != SCHEMA_0_1)
		return 0;
	return (uint64) known->file_number << 32 | known->checks.guard_stamp;
}

/* Tells which of the extension's tables this is, or returns NUM_TABLES. */
TableId
tables_identify(Oid relid)
{
	const char *name;

	for (TableId id = 0; id < NUM_TABLES; id++)
		if (known_tables[id].checked && known_tables[id].relid == relid)
			return id;

	name = get_rel_name(relid);
	for (TableId id = 0; name != NULL && id < NUM_TABLES; id++)
		if (strcmp(name, table_shapes[id].name) == 0 && tables_exist() &&
			getExtensionOfObject(RelationRelationId, relid) == get_extension_oid(EXTENSION_NAME, false))
			return id;
	return NUM_TABLES;
}

/*
 * Returns a number that changes whenever the table is invalidated, once this
 * backend has opened it.
 */
uint64
tables_version(TableId id)
{
	return known_tables[id].version;
}
