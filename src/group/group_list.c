/*
 * group_list.c
 *	  Rows of stream_group_catalog, and each backend's copy of them.
 *
 * Every append asks which groups cover its stream, so a backend keeps all
 * groups, sorted by prefix, by name and by id.  A change invalidates the table
 * in the relation cache, and each backend then reads it again.
 */
#include "postgres.h"

#include "access/xact.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/inval.h"
#include "utils/memutils.h"

#include "base/names.h"
#include "base/prefix_tree.h"
#include "group/group_changes.h"
#include "group/group_list.h"

/* pg_locks.objsubid of the lock under which the table is changed. */
#define LIST_LOCK_CLASS 0x5359

static MemoryContext cache_context = NULL;
static PrefixNode *known = NULL; /* of StreamGroup */
static const StreamGroup **by_name = NULL;
static const StreamGroup **by_id = NULL;
static int num_known = 0;
static uint64 known_version = PG_UINT64_MAX;

static char *
text_column(const RowScan *rows, int column)
{
	return rows->nulls[column] ? NULL : TextDatumGetCString(rows->values[column]);
}

/* Returns a copy of the row that a scan of the table is at. */
StreamGroup *
group_list_read_row(const RowScan *rows)
{
	StreamGroup *group = palloc(sizeof(StreamGroup));

	*group = (StreamGroup){
		.id = DatumGetInt64(rows->values[GROUPS_ID]),
		.created_at = DatumGetTimestampTz(rows->values[GROUPS_CREATED_AT]),
		.since = DatumGetTimestampTz(rows->values[GROUPS_SINCE]),
		.prefix = text_column(rows, GROUPS_PREFIX),
		.name = text_column(rows, GROUPS_NAME),
		.max_attempts = rows->nulls[GROUPS_MAX_ATTEMPTS] ? 0 : DatumGetInt64(rows->values[GROUPS_MAX_ATTEMPTS]),
		.dead_letters = text_column(rows, GROUPS_DEAD_LETTERS),
		.tid = rows->tid,
	};
	if (rows_has_value(rows, GROUPS_DEAD_LETTERS_ROLE))
		group->dead_letters_role = DatumGetObjectId(rows->values[GROUPS_DEAD_LETTERS_ROLE]);
	group->lineage = rows_has_value(rows, GROUPS_LINEAGE) ? DatumGetInt64(rows->values[GROUPS_LINEAGE]) : group->id;
	group->has_old_letters = group->dead_letters != NULL && !rows_has_value(rows, GROUPS_LINEAGE);
	group->paused_at = rows_has_value(rows, GROUPS_PAUSED_AT) ? DatumGetTimestampTz(rows->values[GROUPS_PAUSED_AT]) : DT_NOBEGIN;
	group->resumes_at = rows_has_value(rows, GROUPS_RESUMES_AT) ? DatumGetTimestampTz(rows->values[GROUPS_RESUMES_AT]) : DT_NOBEGIN;
	return group;
}

/*
 * Starts a scan for the group of this name or, if that is NULL, for all that
 * have not been dropped.
 */
static void
begin_by_name(RowScan *rows, Snapshot snapshot, const char *name)
{
	ScanKeyData key;

	key_text(&key, 1, name != NULL ? BTEqualStrategyNumber : BTGreaterEqualStrategyNumber, name != NULL ? name : "");
	rows_begin(rows, INDEX_GROUPS_NAME, snapshot, 1, &key);
}

/*
 * Returns the group of this name or, if that is NULL, all groups in the order
 * of their names.
 */
List *
group_list_read(Snapshot snapshot, const char *name)
{
	List *groups = NIL;
	RowScan rows;

	begin_by_name(&rows, snapshot, name);
	while (rows_next(&rows, ForwardScanDirection))
		groups = lappend(groups, group_list_read_row(&rows));
	rows_end(&rows);
	return groups;
}

static int
compare_prefixes(const ListCell *a, const ListCell *b)
{
	return strcmp(((const StreamGroup *) lfirst(a))->prefix, ((const StreamGroup *) lfirst(b))->prefix);
}

static int
compare_names(const void *a, const void *b)
{
	return strcmp((*(const StreamGroup *const *) a)->name, (*(const StreamGroup *const *) b)->name);
}

static int
compare_ids(const void *a, const void *b)
{
	int64 first = (*(const StreamGroup *const *) a)->id;
	int64 second = (*(const StreamGroup *const *) b)->id;

	return (first > second) - (first < second);
}

/* Reads all groups into the backend's copy. */
static void
load(void)
{
	MemoryContext caller;
	List *groups;
	ListCell *cell;

	if (cache_context == NULL)
		cache_context = AllocSetContextCreate(TopMemoryContext, "streams groups", ALLOCSET_SMALL_SIZES);
	MemoryContextReset(cache_context);
	caller = MemoryContextSwitchTo(cache_context);

	groups = group_list_read(LATEST, NULL);
	by_name = palloc(list_length(groups) * sizeof(StreamGroup *));
	by_id = palloc(list_length(groups) * sizeof(StreamGroup *));
	foreach(cell, groups)
		by_name[foreach_current_index(cell)] = by_id[foreach_current_index(cell)] = lfirst(cell);
	qsort(by_id, list_length(groups), sizeof(StreamGroup *), compare_ids);

	list_sort(groups, compare_prefixes);
	known = palloc(list_length(groups) * sizeof(PrefixNode));
	foreach(cell, groups)
	{
		const StreamGroup *group = lfirst(cell);

		prefix_tree_add(known, num_known++, group->prefix, group);
	}
	MemoryContextSwitchTo(caller);
}

/*
 * Brings the copy up to date with every change whose invalidation has been
 * sent.  The version of stream_catalog counts too, since it changes when the
 * extension is updated or replaced.
 */
static void
refresh(void)
{
	AcceptInvalidationMessages();
	for (;;)
	{
		uint64 version = tables_version(TABLE_GROUPS) + tables_version(TABLE_CATALOG);

		if (version == known_version)
			return;
		CHECK_FOR_INTERRUPTS();
		known_version = PG_UINT64_MAX;
		num_known = 0;
		if (tables_have(TABLE_GROUPS))
			load();
		known_version = version;
	}
}

static const char *
copy_text(char **next, const char *value)
{
	Size size = strlen(value) + 1;

	*next += size;
	return memcpy(*next - size, value, size);
}

/* Copies a group into one allocation, which an append can free again cheaply. */
static StreamGroup *
copy_group(const StreamGroup *group)
{
	const char *dead_letters = group->dead_letters == NULL ? "" : group->dead_letters;
	StreamGroup *copy = palloc(sizeof(StreamGroup) + strlen(group->prefix) + strlen(group->name) + strlen(dead_letters) + 3);
	char *next = (char *) (copy + 1);

	*copy = *group;
	copy->prefix = copy_text(&next, group->prefix);
	copy->name = copy_text(&next, group->name);
	copy->dead_letters = group->dead_letters == NULL ? NULL : copy_text(&next, dead_letters);
	return copy;
}

static StreamGroup *
search(const StreamGroup *key, const StreamGroup **sorted, int (*compare)(const void *, const void *))
{
	const StreamGroup **found = num_known == 0 ? NULL : bsearch(&key, sorted, num_known, sizeof(StreamGroup *), compare);

	return found == NULL ? NULL : copy_group(*found);
}

StreamGroup *
group_list_find(const char *name)
{
	refresh();
	return search(&(StreamGroup){.name = name}, by_name, compare_names);
}

StreamGroup *
group_list_find_id(int64 id)
{
	refresh();
	return search(&(StreamGroup){.id = id}, by_id, compare_ids);
}

StreamGroup *
group_list_find_lineage(int64 lineage)
{
	refresh();
	for (int i = 0; i < num_known; i++)
		if (by_id[i]->lineage == lineage)
			return copy_group(by_id[i]);
	return NULL;
}

/* Returns the groups whose prefix the name has. */
List *
group_list_covering(const char *stream)
{
	List *groups = NIL;

	refresh();
	for (const PrefixNode *node = prefix_tree_find(known, num_known, stream); node != NULL; node = node->enclosing)
		groups = lappend(groups, copy_group(node->item));
	return groups;
}

List *
group_list_all(void)
{
	List *groups = NIL;

	refresh();
	for (int i = 0; i < num_known; i++)
		groups = lappend(groups, copy_group(known[i].item));
	return groups;
}

bool
group_list_has_old_letters(void)
{
	refresh();
	for (int i = 0; i < num_known; i++)
		if (by_id[i]->has_old_letters)
			return true;
	return false;
}

static LOCKTAG
list_lock(void)
{
	LOCKTAG tag;

	SET_LOCKTAG_ADVISORY(tag, MyDatabaseId, 0, 0, LIST_LOCK_CLASS);
	return tag;
}

/*
 * Takes the list's lock, once no other open transaction has created or changed
 * a group of this name.  Returns that group, or NULL. With "lock_row", its row
 * is locked for a change.
 *
 * The list's lock is held over one change, and never while waiting for a
 * transaction.  So a change that stays open holds up only changes to its own
 * group.
 */
StreamGroup *
group_list_lock(const char *name, bool lock_row)
{
	LOCKTAG tag = list_lock();

	table_close(tables_open(TABLE_GROUPS, RowExclusiveLock), NoLock);
	for (;;)
	{
		StreamGroup *group = NULL;
		RowScan rows;

		CHECK_FOR_INTERRUPTS();
		(void) LockAcquire(&tag, ExclusiveLock, false, false);
		begin_by_name(&rows, LATEST, name);
		if (rows_next(&rows, ForwardScanDirection))
			group = group_list_read_row(&rows);
		rows_end(&rows);
		if (group == NULL && !TransactionIdIsValid(rows.pending))
			return NULL;
		if (group != NULL && ((!lock_row && !rows.being_replaced) || rows_lock(TABLE_GROUPS, &group->tid, false) == ROW_LOCKED))
			return group;

		group_list_unlock();
		if (group != NULL)
			(void) rows_lock(TABLE_GROUPS, &group->tid, true);
		else
			XactLockTableWait(rows.pending, NULL, NULL, XLTW_None);
	}
}

/* An error releases the lock too. */
void
group_list_unlock(void)
{
	LOCKTAG tag = list_lock();

	LockRelease(&tag, ExclusiveLock, false);
}

/* Updates the group's row, or inserts one if it has no TID. */
static void
write_row(StreamGroup *group)
{
	Datum values[GROUPS_COLUMNS] = {
		[GROUPS_ID] = Int64GetDatum(group->id),
		[GROUPS_CREATED_AT] = TimestampTzGetDatum(group->created_at),
		[GROUPS_SINCE] = TimestampTzGetDatum(group->since),
		[GROUPS_PREFIX] = CStringGetTextDatum(group->prefix),
		[GROUPS_NAME] = group->name == NULL ? (Datum) 0 : CStringGetTextDatum(group->name),
		[GROUPS_MAX_ATTEMPTS] = Int64GetDatum(group->max_attempts),
		[GROUPS_DEAD_LETTERS] = group->dead_letters == NULL ? (Datum) 0 : CStringGetTextDatum(group->dead_letters),
		[GROUPS_DEAD_LETTERS_ROLE] = ObjectIdGetDatum(group->dead_letters_role),
		[GROUPS_LINEAGE] = Int64GetDatum(group->lineage),
		[GROUPS_PAUSED_AT] = TimestampTzGetDatum(group->paused_at),
		[GROUPS_RESUMES_AT] = TimestampTzGetDatum(group->resumes_at),
	};
	const bool nulls[GROUPS_COLUMNS] = {
		[GROUPS_NAME] = group->name == NULL,
		[GROUPS_MAX_ATTEMPTS] = group->max_attempts == 0,
		[GROUPS_DEAD_LETTERS] = group->dead_letters == NULL,
		[GROUPS_DEAD_LETTERS_ROLE] = group->dead_letters == NULL || !OidIsValid(group->dead_letters_role),
		[GROUPS_PAUSED_AT] = group->paused_at == DT_NOBEGIN,
		[GROUPS_RESUMES_AT] = group->resumes_at == DT_NOBEGIN,
	};

	if (ItemPointerIsValid(&group->tid))
		rows_update(TABLE_GROUPS, values, nulls, &group->tid);
	else
		rows_insert(TABLE_GROUPS, values, nulls, &group->tid);
	group_changes_define(group->id);
}

/*
 * Updates the group's row, or inserts one if it has no TID. The caller holds
 * the list's lock, which this releases.
 */
void
group_list_store(StreamGroup *group)
{
	Relation table = tables_open(TABLE_GROUPS, RowExclusiveLock);

	write_row(group);
	group_list_unlock();
	CacheInvalidateRelcache(table);
	table_close(table, NoLock);
	CommandCounterIncrement();
}

/*
 * As group_list_store(), for a group that takes over the name and the lineage of
 * another, which this drops.
 */
void
group_list_replace(StreamGroup *dropped, StreamGroup *successor)
{
	dropped->name = NULL;
	dropped->lineage = NO_LINEAGE;
	write_row(dropped);
	ItemPointerSetInvalid(&successor->tid);
	group_list_store(successor);
}

/* Returns an id for a group or a redrive, which is positive and far below PG_INT64_MAX. */
int64
group_list_random_id(void)
{
	uint64 bits;

	if (!pg_strong_random(&bits, sizeof(bits)))
		ereport(ERROR,
				errcode(ERRCODE_INTERNAL_ERROR),
				errmsg("could not generate a random id"));
	return (int64) (bits >> 2) + 1;
}
