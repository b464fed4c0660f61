/*
 * ready_queue.c
 *	  The ready queue: rows of stream_group_markers, which tell a group where
 *	  it has work.
 *
 * A group finds its work through these items, and so never looks at an idle
 * stream.  No stream with unfinished work may be without one.
 *
 * That takes no lock.  A writer inserts its entry, and then adds an item unless
 * one exists.  Whoever deletes an item then looks for entries, open ones
 * included, and adds another if it finds any.  Each does its write before its
 * read, so at least one of them sees the other.
 */
#include "postgres.h"

#include "group/clock_steps.h"
#include "group/group_changes.h"
#include "group/group_list.h"
#include "group/ready_cache.h"
#include "group/ready_queue.h"
#include "xact/cache_generation.h"

/*
 * A writer's search for an item ends at this many dead ones, since an item too
 * many is harmless.
 */
#define MAX_DEAD_ITEMS 8

/* Returns the item that a scan of the table is at. */
ReadyItem
ready_queue_read(const CachedScan *scan)
{
	return (ReadyItem){
		.group_id = cached_int64(scan, READY_GROUP_ID),
		.due_at = cached_int64(scan, READY_DUE_AT),
		.stream_id = cached_int64(scan, READY_STREAM_ID),
		.after_seq = cached_int64(scan, READY_AFTER_SEQ),
	};
}

/* Starts a scan for the items of one group and stream, up to or at a time. */
static CachedScan *
seek(ScanCache *scans, Visibility visibility, int64 group_id, int64 stream_id, StrategyNumber strategy, TimestampTz due_at)
{
	ScanKeyData keys[3];

	key_int64(&keys[0], 1, BTEqualStrategyNumber, stream_id);
	key_int64(&keys[1], 2, BTEqualStrategyNumber, group_id);
	key_int64(&keys[2], 3, strategy, due_at);
	return scan_cache_seek(scans, INDEX_READY_STREAM, visibility, 3, keys);
}

/* Starts a dirty scan of a group's items in this range of times. */
CachedScan *
ready_queue_seek_due(ScanCache *scans, int64 group_id, TimestampTz first, TimestampTz last)
{
	ScanKeyData keys[3];

	key_int64(&keys[0], 1, BTEqualStrategyNumber, group_id);
	key_int64(&keys[1], 2, BTGreaterEqualStrategyNumber, first);
	key_int64(&keys[2], 2, BTLessEqualStrategyNumber, last);
	return scan_cache_seek(scans, INDEX_READY_DUE, SEE_DIRTY, 3, keys);
}

/* Has our commit lower the low-water mark of the item's list to this item. */
static void
note_added(int64 group_id, TimestampTz due_at)
{
	if (ready_queue_awaits_letter(due_at))
		group_changes_add(group_id, LIST_LETTERS, due_at - LETTER_DELAY);
	else
		group_changes_add(group_id, LIST_READY, due_at);
}

/*
 * Has our abort lower the low-water mark of the item's list to this item, which
 * others pass from now on.
 */
void
ready_queue_note_taken(int64 group_id, TimestampTz due_at)
{
	if (ready_queue_awaits_letter(due_at))
		group_changes_take(group_id, LIST_LETTERS, due_at - LETTER_DELAY);
	else
		group_changes_take(group_id, LIST_READY, due_at);
}

void
ready_queue_insert(ScanCache *scans, const ReadyItem *item)
{
	Datum values[READY_COLUMNS] = {
		[READY_GROUP_ID] = Int64GetDatum(item->group_id),
		[READY_DUE_AT] = TimestampTzGetDatum(item->due_at),
		[READY_STREAM_ID] = Int64GetDatum(item->stream_id),
		[READY_AFTER_SEQ] = Int64GetDatum(item->after_seq),
	};
	const bool nulls[READY_COLUMNS] = {false};
	ItemPointerData tid;

	note_added(item->group_id, item->due_at);
	scan_cache_insert(scans, TABLE_READY, values, nulls, &tid);
}

/*
 * Finds an item that will do in place of this one.  Another transaction's may
 * yet be rolled back, and one that is being deleted has been served, so neither
 * counts.
 */
static const CachedScan *
find_settled_item(ScanCache *scans, const ReadyItem *item)
{
	CachedScan *scan = seek(scans, SEE_DIRTY, item->group_id, item->stream_id, BTLessEqualStrategyNumber, NEVER);
	int64 dead_left = MAX_DEAD_ITEMS;

	while (cached_next_recent(scan, &dead_left))
		if (cached_is_settled(scan) && cached_int64(scan, READY_AFTER_SEQ) <= item->after_seq)
			return scan;
	return NULL;
}

/* Inserts the item and returns true, unless one exists that will do. */
bool
ready_queue_ensure(ScanCache *scans, const ReadyItem *item)
{
	if (find_settled_item(scans, item) != NULL)
		return false;
	ready_queue_insert(scans, item);
	return true;
}

/*
 * Deletes the item that the scan is at, and makes writers look at the table
 * again.
 */
static bool
delete_current(ScanCache *scans, CachedScan *scan, bool wait)
{
	bool deleted;

	ready_queue_note_taken(cached_int64(scan, READY_GROUP_ID), cached_int64(scan, READY_DUE_AT));
	deleted = scan_cache_delete(scans, TABLE_READY, &scan->rows.tid, wait);
	ready_cache_forget(cached_int64(scan, READY_GROUP_ID), cached_int64(scan, READY_STREAM_ID));
	return deleted;
}

/*
 * Deletes the item that the scan is at.  Returns false, without waiting, if
 * another transaction has written or locked it.
 */
bool
ready_queue_delete(ScanCache *scans, CachedScan *scan)
{
	return cached_is_settled(scan) && delete_current(scans, scan, false);
}

/*
 * Deletes a stream's items that are due at this time.
 *
 * Only a user's SELECT FOR UPDATE can have locked one.  If it is due, it is
 * left for a later claim to find.  If not, we wait for the lock, because
 * writers would rely on an item that no claim reaches.
 */
void
ready_queue_delete_at(ScanCache *scans, int64 group_id, int64 stream_id, TimestampTz due_at)
{
	CachedScan *scan = seek(scans, SEE_DIRTY, group_id, stream_id, BTEqualStrategyNumber, due_at);

	while (cached_next(scan, ForwardScanDirection))
	{
		if (ready_queue_delete(scans, scan) || !cached_still_stands(scan))
			continue;
		if (due_at > GetCurrentTimestamp())
			(void) delete_current(scans, scan, true);
		else
			note_added(group_id, due_at);
	}
}

/*
 * Deletes those of a stream's items that no other transaction is using.  Returns
 * their lowest "after_seq", or PG_INT64_MAX if there were none.
 */
int64
ready_queue_delete_free(ScanCache *scans, int64 group_id, int64 stream_id)
{
	CachedScan *scan = seek(scans, SEE_DIRTY, group_id, stream_id, BTLessEqualStrategyNumber, NEVER);
	int64 lowest = PG_INT64_MAX;

	while (cached_next(scan, ForwardScanDirection))
		if (ready_queue_delete(scans, scan))
			lowest = Min(lowest, cached_int64(scan, READY_AFTER_SEQ));
	return lowest;
}

/*
 * Returns the lowest "after_seq" of the stream's items, or PG_INT64_MAX if it
 * has none.
 */
int64
ready_queue_lowest_seq(ScanCache *scans, Visibility visibility, int64 group_id, int64 stream_id)
{
	CachedScan *scan = seek(scans, visibility, group_id, stream_id, BTLessEqualStrategyNumber, NEVER);
	int64 lowest = PG_INT64_MAX;

	while (cached_next(scan, ForwardScanDirection))
		lowest = Min(lowest, cached_int64(scan, READY_AFTER_SEQ));
	return lowest;
}

/*
 * Sees to it that one group has an item for a stream that we have just appended
 * to.
 */
static void
queue_for_append(const ReadyItem *item)
{
	ReadyKey key = {item->group_id, item->stream_id, cache_generation(), tables_stamp(TABLE_READY)};
	const CachedScan *existing;
	uint64 ticket;
	ScanCache scans;

	group_changes_alert(item->group_id);
	if (ready_cache_has(&key, &ticket))
		return;

	scan_cache_begin(&scans, LATEST);
	existing = find_settled_item(&scans, item);
	if (existing == NULL)
	{
		/*
		 * Record a reading of the clock, so that a step back from this item's
		 * time is noticed.
		 */
		(void) clock_steps_now();
		ready_queue_insert(&scans, item);
	}
	else if (!rows_is_own(&existing->rows))
		ready_cache_add(&key, ticket);
	scan_cache_clear(&scans);
}

/*
 * The callback for appends, which must come after the entries are inserted.  If
 * we do not know of a group by now, its backfill has yet to start, and will
 * find our entries.
 */
void
ready_queue_note_append(const InsertedEntries *entries, int count)
{
	for (const InsertedEntries *each = entries; each < entries + count; each++)
	{
		List *groups = group_list_covering(each->stream);
		ListCell *cell;

		foreach(cell, groups)
			queue_for_append(&(ReadyItem){((const StreamGroup *) lfirst(cell))->id, each->created_at, each->stream_id, each->first_seq - 1});
		list_free_deep(groups);
	}
}
