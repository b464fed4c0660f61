/*
 * markers.c
 *	  Rows of stream_group_markers.
 *
 * A group finds its work through these, and never looks at an idle stream.
 * A writer inserts its entry, and then a marker unless one stands.  Whoever
 * deletes a marker then looks for entries, open ones included.  So one of them
 * sees what the other did, and neither needs a lock.
 */
#include "postgres.h"

#include "commit/direct_changes.h"
#include "commit/group_changes.h"
#include "shmem/clock_steps.h"
#include "shmem/marker_cache.h"
#include "store/group_list.h"
#include "store/markers.h"

/* A marker too many is harmless, so the search for one ends at this many dead ones. */
#define MAX_DEAD_MARKERS 8

Marker
markers_read(const Probe *probe)
{
	return (Marker){
		.group_id = probe_int64(probe, MARKERS_GROUP_ID),
		.due_at = probe_int64(probe, MARKERS_DUE_AT),
		.stream_id = probe_int64(probe, MARKERS_STREAM_ID),
		.after_seq = probe_int64(probe, MARKERS_AFTER_SEQ),
	};
}

/* Those of one group and stream, up to or at a time. */
static Probe *
seek(Desk *desk, Sight sight, int64 group_id, int64 stream_id, StrategyNumber strategy, TimestampTz due_at)
{
	ScanKeyData keys[3];

	key_int64(&keys[0], 1, BTEqualStrategyNumber, stream_id);
	key_int64(&keys[1], 2, BTEqualStrategyNumber, group_id);
	key_int64(&keys[2], 3, strategy, due_at);
	return desk_seek(desk, INDEX_MARKERS_STREAM, sight, 3, keys);
}

/* Starts a dirty scan of a group's markers in this range of times. */
Probe *
markers_seek_due(Desk *desk, int64 group_id, TimestampTz first, TimestampTz last)
{
	ScanKeyData keys[3];

	key_int64(&keys[0], 1, BTEqualStrategyNumber, group_id);
	key_int64(&keys[1], 2, BTGreaterEqualStrategyNumber, first);
	key_int64(&keys[2], 2, BTLessEqualStrategyNumber, last);
	return desk_seek(desk, INDEX_MARKERS_DUE, SIGHT_DIRTY, 3, keys);
}

/* Our commit is to lower the floor of the marker's list to it. */
static void
note_added(int64 group_id, TimestampTz due_at)
{
	if (markers_awaits_letter(due_at))
		group_changes_add(group_id, LANE_LETTERS, due_at - LETTER_DELAY);
	else
		group_changes_add(group_id, LANE_MARKERS, due_at);
}

/* Others pass this marker from now on, so our abort is to lower the floor of its list to it. */
void
markers_note_taken(int64 group_id, TimestampTz due_at)
{
	if (markers_awaits_letter(due_at))
		group_changes_take(group_id, LANE_LETTERS, due_at - LETTER_DELAY);
	else
		group_changes_take(group_id, LANE_MARKERS, due_at);
}

void
markers_insert(Desk *desk, const Marker *marker)
{
	Datum values[MARKERS_COLUMNS] = {
		[MARKERS_GROUP_ID] = Int64GetDatum(marker->group_id),
		[MARKERS_DUE_AT] = TimestampTzGetDatum(marker->due_at),
		[MARKERS_STREAM_ID] = Int64GetDatum(marker->stream_id),
		[MARKERS_AFTER_SEQ] = Int64GetDatum(marker->after_seq),
	};
	const bool nulls[MARKERS_COLUMNS] = {false};
	ItemPointerData tid;

	note_added(marker->group_id, marker->due_at);
	desk_insert(desk, TABLE_MARKERS, values, nulls, &tid);
}

/*
 * Finds a marker that will do in place of this one.  Another transaction's may
 * yet be rolled back, and one that is being deleted has been served.  Neither
 * counts.
 */
static const Probe *
find_standing(Desk *desk, const Marker *marker)
{
	Probe *probe = seek(desk, SIGHT_DIRTY, marker->group_id, marker->stream_id, BTLessEqualStrategyNumber, NEVER);
	int patience = MAX_DEAD_MARKERS;

	while (probe_next_recent(probe, &patience))
		if (probe_is_settled(probe) && probe_int64(probe, MARKERS_AFTER_SEQ) <= marker->after_seq)
			return probe;
	return NULL;
}

/* Inserts the marker, and returns true, unless one stands. */
bool
markers_ensure(Desk *desk, const Marker *marker)
{
	if (find_standing(desk, marker) != NULL)
		return false;
	markers_insert(desk, marker);
	return true;
}

static bool
delete_current(Desk *desk, Probe *probe, bool wait)
{
	bool deleted;

	markers_note_taken(probe_int64(probe, MARKERS_GROUP_ID), probe_int64(probe, MARKERS_DUE_AT));
	deleted = desk_delete(desk, TABLE_MARKERS, &probe->rows.tid, wait);
	marker_cache_forget(probe_int64(probe, MARKERS_GROUP_ID), probe_int64(probe, MARKERS_STREAM_ID));
	return deleted;
}

/* Deletes the current row, unless another transaction is at it. */
bool
markers_delete(Desk *desk, Probe *probe)
{
	return probe_is_settled(probe) && delete_current(desk, probe, false);
}

/*
 * One that is due and locked is left for a later claim to find.  One that is not
 * due would keep writers from marking the stream, and only a user can lock it.
 */
void
markers_delete_at(Desk *desk, int64 group_id, int64 stream_id, TimestampTz due_at)
{
	Probe *probe = seek(desk, SIGHT_DIRTY, group_id, stream_id, BTEqualStrategyNumber, due_at);

	while (probe_next(probe, ForwardScanDirection))
	{
		if (markers_delete(desk, probe) || !probe_still_stands(probe))
			continue;
		if (due_at > GetCurrentTimestamp())
			(void) delete_current(desk, probe, true);
		else
			note_added(group_id, due_at);
	}
}

/* PG_INT64_MAX if the stream has no marker. */
int64
markers_lowest_seq(Desk *desk, Sight sight, int64 group_id, int64 stream_id)
{
	Probe *probe = seek(desk, sight, group_id, stream_id, BTLessEqualStrategyNumber, NEVER);
	int64 lowest = PG_INT64_MAX;

	while (probe_next(probe, ForwardScanDirection))
		lowest = Min(lowest, probe_int64(probe, MARKERS_AFTER_SEQ));
	return lowest;
}

static void
mark_for_append(const Marker *marker)
{
	MarkerKey key = {marker->group_id, marker->stream_id, direct_changes_epoch(), tables_stamp(TABLE_MARKERS)};
	const Probe *standing;
	uint64 ticket;
	Desk desk;

	group_changes_alert(marker->group_id);
	if (marker_cache_has(&key, &ticket))
		return;

	desk_begin(&desk, LATEST);
	standing = find_standing(&desk, marker);
	if (standing == NULL)
	{
		/* A step back from the marker's time must be noticed. */
		(void) clock_steps_now();
		markers_insert(&desk, marker);
	}
	else if (!rows_is_own(&standing->rows))
		marker_cache_add(&key, ticket);
	desk_clear(&desk);
}

/*
 * Must come after the entries are inserted.  A group that we do not know of by
 * then has yet to begin its enrolment, which will find them.
 */
void
markers_note_append(const char *stream, int64 stream_id, int64 first_seq, TimestampTz now)
{
	List *groups = group_list_covering(stream);
	ListCell *cell;

	foreach(cell, groups)
		mark_for_append(&(Marker){((const StreamGroup *) lfirst(cell))->id, now, stream_id, first_seq - 1});
	list_free_deep(groups);
}
