/*
 * reused_names.c
 *	  Looking up a name that many streams have had.
 *
 * The index of names keeps an entry for each of those streams until vacuum may
 * remove it, which an old snapshot or the deleting transaction itself prevents.
 * Walking them all for each look-up would make deleting and creating one name
 * quadratic.
 *
 * Every stream is created under its name's append lock, which leaves its id in
 * the tail cache.  So a hint that is read after a snapshot was taken names the
 * last stream of that name that the snapshot can show, or a later one.  If the
 * snapshot shows that stream's creation, it also shows that all earlier ones are
 * deleted, and that one row decides.
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/snapmgr.h"

#include "shmem/segment.h"
#include "stream/hint_origin.h"
#include "stream/reused_names.h"

/* Moves an unvacuumed scan of one stream's row versions to the one that has the name in this snapshot. */
static RowSearch
find_named_version(RowScan *rows, Snapshot snapshot)
{
	bool created = false;

	while (rows_next(rows, BackwardScanDirection))
	{
		RowFate fate = rows_fate(rows, snapshot);

		if (fate == FATE_VISIBLE)
			return rows->nulls[CATALOG_NAME] ? SEARCH_NO_ROW : SEARCH_FOUND;
		created |= fate == FATE_OTHER && !rows_is_from_update(rows);
	}

	/* A row that was inserted before the snapshot and is not visible has been swept. */
	return created ? SEARCH_NO_ROW : SEARCH_GAVE_UP;
}

/*
 * Finds the catalog row with this name through the tail cache, with LATEST or an
 * MVCC snapshot.  Gives up if the cache cannot tell, or if the look-up has to take
 * predicate locks.  Whatever the result, the caller calls rows_end().
 */
RowSearch
reused_names_find(RowScan *rows, const char *name, Snapshot snapshot)
{
	Snapshot applied = snapshot == LATEST ? rows_register_latest() : snapshot;
	RowSearch result = SEARCH_GAVE_UP;
	TailHint hint = {0};
	ScanKeyData key;
	bool usable;

	usable = (snapshot == LATEST || !IsolationIsSerializable()) && shmem_is_preloaded() && tail_cache_peek(name, &hint);
	key_int64(&key, 1, BTEqualStrategyNumber, hint.stream_id);
	rows_begin_unvacuumed(rows, INDEX_CATALOG_ID, 1, &key);
	if (usable && hint_origin_is_current(&hint.origin))
		result = find_named_version(rows, applied);

	if (snapshot == LATEST)
		UnregisterSnapshot(applied);
	return result;
}
