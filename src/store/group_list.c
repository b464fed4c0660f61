/*
 * group_list.c
 *	  Rows of stream_group_catalog, and each backend's copy of them.
 *
 * Every append asks which groups cover it, so a backend keeps them all, sorted
 * by prefix.  A change invalidates the table in the relation cache.
 */
#include "postgres.h"

#include "access/xact.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/inval.h"
#include "utils/memutils.h"

#include "base/names.h"
#include "store/group_list.h"

typedef struct KnownGroup
{
	const StreamGroup *group;
	int enclosing; /* the nearest one before it whose prefix is one of its own, or -1 */
} KnownGroup;

static MemoryContext cache_context = NULL;
static KnownGroup *known = NULL;
static int num_known = 0;
static uint64 known_version = PG_UINT64_MAX;

static char *
text_column(const RowScan *rows, int column)
{
	return rows->nulls[column] ? NULL : TextDatumGetCString(rows->values[column]);
}

/* Dropped groups included. */
List *
group_list_read(Snapshot snapshot)
{
	List *groups = NIL;
	RowScan rows;

	rows_begin(&rows, INDEX_GROUPS, snapshot, 0, NULL);
	while (rows_next(&rows, ForwardScanDirection))
	{
		StreamGroup *group = palloc(sizeof(StreamGroup));

		*group = (StreamGroup){
			.id = DatumGetInt64(rows.values[GROUPS_ID]),
			.created_at = DatumGetTimestampTz(rows.values[GROUPS_CREATED_AT]),
			.since = DatumGetTimestampTz(rows.values[GROUPS_SINCE]),
			.prefix = text_column(&rows, GROUPS_PREFIX),
			.name = text_column(&rows, GROUPS_NAME),
			.max_attempts = rows.nulls[GROUPS_MAX_ATTEMPTS] ? 0 : DatumGetInt64(rows.values[GROUPS_MAX_ATTEMPTS]),
			.dead_letters = text_column(&rows, GROUPS_DEAD_LETTERS),
			.tid = rows.tid,
		};
		groups = lappend(groups, group);
	}
	rows_end(&rows);
	return groups;
}

static int
compare_prefixes(const ListCell *a, const ListCell *b)
{
	return strcmp(((const StreamGroup *) lfirst(a))->prefix, ((const StreamGroup *) lfirst(b))->prefix);
}

/* From the group at "place" outward, the first that covers the name, or -1. */
static int
first_covering(int place, const char *name)
{
	while (place >= 0 && !has_prefix(name, known[place].group->prefix))
		place = known[place].enclosing;
	return place;
}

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

	groups = group_list_read(LATEST);
	list_sort(groups, compare_prefixes);
	known = palloc(list_length(groups) * sizeof(KnownGroup));
	foreach(cell, groups)
	{
		const StreamGroup *group = lfirst(cell);

		if (group->name == NULL)
			continue;
		known[num_known] = (KnownGroup){group, first_covering(num_known - 1, group->prefix)};
		num_known++;
	}
	MemoryContextSwitchTo(caller);
}

/*
 * Afterwards the copy shows every change whose invalidation had been sent.  The
 * catalog's version is there for the extension's being updated or replaced.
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

/* In one piece, which an append frees again. */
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

StreamGroup *
group_list_find(const char *name)
{
	refresh();
	for (int i = 0; i < num_known; i++)
		if (strcmp(known[i].group->name, name) == 0)
			return copy_group(known[i].group);
	return NULL;
}

StreamGroup *
group_list_find_id(int64 id)
{
	refresh();
	for (int i = 0; i < num_known; i++)
		if (known[i].group->id == id)
			return copy_group(known[i].group);
	return NULL;
}

/* Any prefix of the name is also one of the last prefix that sorts before it. */
List *
group_list_covering(const char *stream)
{
	List *groups = NIL;
	int low = 0;
	int high;

	refresh();
	for (high = num_known; low < high;)
	{
		int middle = low + (high - low) / 2;

		if (strcmp(known[middle].group->prefix, stream) <= 0)
			low = middle + 1;
		else
			high = middle;
	}
	for (int place = first_covering(low - 1, stream); place >= 0; place = known[place].enclosing)
		groups = lappend(groups, copy_group(known[place].group));
	return groups;
}

List *
group_list_all(void)
{
	List *groups = NIL;

	refresh();
	for (int i = 0; i < num_known; i++)
		groups = lappend(groups, copy_group(known[i].group));
	return groups;
}

/* One change at a time, until commit.  Appends and claims are not held up. */
void
group_list_lock(void)
{
	table_close(tables_open(TABLE_GROUPS, ShareRowExclusiveLock), NoLock);
}

/* If so, every change that has committed has also sent its invalidation. */
bool
group_list_is_at_rest(void)
{
	Relation table = tables_open(TABLE_GROUPS, AccessShareLock);
	bool at_rest = ConditionalLockRelation(table, RowExclusiveLock);

	if (at_rest)
		UnlockRelation(table, RowExclusiveLock);
	table_close(table, AccessShareLock);
	return at_rest;
}

/* Inserts it, if it has no tid.  The caller has been through group_list_lock(). */
void
group_list_store(StreamGroup *group)
{
	Relation table = tables_open(TABLE_GROUPS, RowExclusiveLock);
	Datum values[GROUPS_COLUMNS] = {
		[GROUPS_ID] = Int64GetDatum(group->id),
		[GROUPS_CREATED_AT] = TimestampTzGetDatum(group->created_at),
		[GROUPS_SINCE] = TimestampTzGetDatum(group->since),
		[GROUPS_PREFIX] = CStringGetTextDatum(group->prefix),
		[GROUPS_NAME] = group->name == NULL ? (Datum) 0 : CStringGetTextDatum(group->name),
		[GROUPS_MAX_ATTEMPTS] = Int64GetDatum(group->max_attempts),
		[GROUPS_DEAD_LETTERS] = group->dead_letters == NULL ? (Datum) 0 : CStringGetTextDatum(group->dead_letters),
	};
	const bool nulls[GROUPS_COLUMNS] = {
		[GROUPS_NAME] = group->name == NULL,
		[GROUPS_MAX_ATTEMPTS] = group->max_attempts == 0,
		[GROUPS_DEAD_LETTERS] = group->dead_letters == NULL,
		[GROUPS_DEAD_LETTERS_ROLE] = true,
	};

	if (ItemPointerIsValid(&group->tid))
		rows_update(TABLE_GROUPS, values, nulls, &group->tid);
	else
		rows_insert(TABLE_GROUPS, values, nulls, &group->tid);
	CacheInvalidateRelcache(table);
	table_close(table, NoLock);
	CommandCounterIncrement();
}
