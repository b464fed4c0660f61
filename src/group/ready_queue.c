/*
 * ready_queue.c
 *	  Rows of stream_group_markers.
 *
 * A group finds its work through these, and never looks at an idle stream.
 * A writer inserts its entry, and then a marker unless one stands.  Whoever
 * deletes a marker then looks for entries, open ones included.  So one of them
 * sees what the other did, and neither needs a lock.
 */
#include "postgres.h"

#include "group/clock_steps.h"
#include "group/group_changes.h"
#include "group/group_list.h"
#include "group/ready_cache.h"
#include "group/ready_queue.h"
#include "xact/cache_generation.h"

/* A marker too many is harmless, so the search for one ends at this many dead ones. */
#define MAX_DEAD_READY 8

ReadyItem
ready_queue_read(const CachedScan *probe)
{
	return (ReadyItem){
		.group_id = cached_int64(probe, READY_GROUP_ID),
		.due_at = cached_int64(probe, READY_DUE_AT),
		.stream_id = cached_int64(probe, READY_STREAM_ID),
		.after_seq = cached_int64(probe, READY_AFTER_SEQ),
	};
}

/* Those of one group and stream, up to or at a time. */
static CachedScan *
seek(ScanCache *scans, Visibility visibility, int64 group_id, int64 stream_id, StrategyNumber strategy, TimestampTz due_at)
{
	ScanKeyData keys[3];

	key_int64(&keys[0], 1, BTEqualStrategyNumber, stream_id);
	key_int64(&keys[1], 2, BTEqualStrategyNumber, group_id);
	key_int64(&keys[2], 3, strategy, due_at);
	return scan_cache_seek(scans, INDEX_READY_STREAM, visibility, 3, keys);
}

/* Starts a dirty scan of a group's markers in this range of times. */
CachedScan *
ready_queue_seek_due(ScanCache *scans, int64 group_id, TimestampTz first, TimestampTz last)
{
	ScanKeyData keys[3];

	key_int64(&keys[0], 1, BTEqualStrategyNumber, group_id);
	key_int64(&keys[1], 2, BTGreaterEqualStrategyNumber, first);
	key_int64(&keys[2], 2, BTLessEqualStrategyNumber, last);
	return scan_cache_seek(scans, INDEX_READY_DUE, SEE_DIRTY, 3, keys);
}

/* Our commit is to lower the floor of the marker's list to it. */
static void
note_added(int64 group_id, TimestampTz due_at)
{
	if (ready_queue_awaits_letter(due_at))
		group_changes_add(group_id, LIST_LETTERS, due_at - LETTER_DELAY);
	else
		group_changes_add(group_id, LIST_READY, due_at);
}

/* Others pass this marker from now on, so our abort is to lower the floor of its list to it. */
void
ready_queue_note_taken(int64 group_id, TimestampTz due_at)
{
	if (ready_queue_awaits_letter(due_at))
		group_changes_take(group_id, LIST_LETTERS, due_at - LETTER_DELAY);
	else
		group_changes_take(group_id, LIST_READY, due_at);
}

void
ready_queue_insert(ScanCache *scans, const ReadyItem *marker)
{
	Datum values[READY_COLUMNS] = {
		[READY_GROUP_ID] = Int64GetDatum(marker->group_id),
		[READY_DUE_AT] = TimestampTzGetDatum(marker->due_at),
		[READY_STREAM_ID] = Int64GetDatum(marker->stream_id),
		[READY_AFTER_SEQ] = Int64GetDatum(marker->after_seq),
	};
	const bool nulls[READY_COLUMNS] = {false};
	ItemPointerData tid;

	note_added(marker->group_id, marker->due_at);
	scan_cache_insert(scans, TABLE_READY, values, nulls, &tid);
}

/*
 * Finds a marker that will do in place of this one.  Another transaction's may
 * yet be rolled back, and one that is being deleted has been served.  Neither
 * counts.
 */
static const CachedScan *
find_standing(ScanCache *scans, const ReadyItem *marker)
{
	CachedScan *probe = seek(scans, SEE_DIRTY, marker->group_id, marker->stream_id, BTLessEqualStrategyNumber, NEVER);
	int64 dead_left = MAX_DEAD_READY;

	while (cached_next_recent(probe, &dead_left))
		if (cached_is_settled(probe) && cached_int64(probe, READY_AFTER_SEQ) <= marker->after_seq)
			return probe;
	return NULL;
}

/* Inserts the marker, and returns true, unless one stands. */
bool
ready_queue_ensure(ScanCache *scans, const ReadyItem *marker)
{
	if (find_standing(scans, marker) != NULL)
		return false;
	ready_queue_insert(scans, marker);
	return true;
}

static bool
delete_current(ScanCache *scans, CachedScan *probe, bool wait)
{
	bool deleted;

	ready_queue_note_taken(cached_int64(probe, READY_GROUP_ID), cached_int64(probe, READY_DUE_AT));
	deleted = scan_cache_delete(scans, TABLE_READY, &probe->rows.tid, wait);
	ready_cache_forget(cached_int64(probe, READY_GROUP_ID), cached_int64(probe, READY_STREAM_ID));
	return deleted;
}

/* Deletes the current row, unless another transaction is at it. */
bool
ready_queue_delete(ScanCache *scans, CachedScan *probe)
{
	return cached_is_settled(probe) && delete_current(scans, probe, false);
}

/*
 * One that is due and locked is left for a later claim to find.  One that is not
 * due would keep writers from marking the stream, and only a user can lock it.
 */
void
ready_queue_delete_at(ScanCache *scans, int64 group_id, int64 stream_id, TimestampTz due_at)
{
	CachedScan *probe = seek(scans, SEE_DIRTY, group_id, stream_id, BTEqualStrategyNumber, due_at);

	while (cached_next(probe, ForwardScanDirection))
	{
		if (ready_queue_delete(scans, probe) || !cached_still_stands(probe))
			continue;
		if (due_at > GetCurrentTimestamp())
			(void) delete_current(scans, probe, true);
		else
			note_added(group_id, due_at);
	}
}

/* PG_INT64_MAX if the stream has no marker. */
int64
ready_queue_lowest_seq(ScanCache *scans, Visibility visibility, int64 group_id, int64 stream_id)
{
	CachedScan *probe = seek(scans, visibility, group_id, stream_id, BTLessEqualStrategyNumber, NEVER);
	int64 lowest = PG_INT64_MAX;

	while (cached_next(probe, ForwardScanDirection))
		lowest = Min(lowest, cached_int64(probe, READY_AFTER_SEQ));
	return lowest;
}

static void
mark_for_append(const ReadyItem *marker)
{
	ReadyKey key = {marker->group_id, marker->stream_id, cache_generation(), tables_stamp(TABLE_READY)};
	const CachedScan *standing;
	uint64 ticket;
	ScanCache scans;

	group_changes_alert(marker->group_id);
	if (ready_cache_has(&key, &ticket))
		return;

	scan_cache_begin(&scans, LATEST);
	standing = find_standing(&scans, marker);
	if (standing == NULL)
	{
		/* A step back from the marker's time must be noticed. */
		(void) clock_steps_now();
		ready_queue_insert(&scans, marker);
	}
	else if (!rows_is_own(&standing->rows))
		ready_cache_add(&key, ticket);
	scan_cache_clear(&scans);
}

/*
 * Must come after the entries are inserted.  A group that we do not know of by
 * then has yet to begin its enrolment, which will find them.
 */
void
ready_queue_note_append(const char *stream, int64 stream_id, int64 first_seq, TimestampTz now)
{
	List *groups = group_list_covering(stream);
	ListCell *cell;

	foreach(cell, groups)
		mark_for_append(&(ReadyItem){((const StreamGroup *) lfirst(cell))->id, now, stream_id, first_seq - 1});
	list_free_deep(groups);
}
