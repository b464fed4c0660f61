/*
 * backfill.c
 *	  Marking the work in streams that were there before their group.
 *
 * It goes through the names under the prefix a step at a time: the first when
 * the group is created, and the rest by the retention worker, or by claims that
 * find too little.  It counts open streams and entries, whose writers may not
 * have known of the group.
 *
 * Such writers can come until the group's invalidation is sent, after its
 * commit.  So what the creating transaction does is provisional, and the first
 * step after it starts again.  A step can always be repeated.
 *
 * A transaction records how far it has got only as it commits.  Otherwise a claim
 * that stays open would hold the row, and every other would start from there.
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/builtins.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "base/names.h"
#include "group/backfill.h"
#include "group/group_changes.h"
#include "group/position.h"
#include "group/ready_queue.h"
#include "xact/transaction.h"

typedef struct Backfill
{
	bool provisional; /* it starts from the prefix, whatever the row says */
	const char *next; /* the first name still to do, or NULL */
	bool own;
	bool busy; /* another open transaction has written or locked it */
	ItemPointerData tid;
	TransactionId writer;
} Backfill;

/* How far this transaction has got with one group. */
typedef struct Advance
{
	int64 group_id;
	Backfill from;				   /* the row that it goes on from; its "next" is not kept */
	const char *next;			   /* the first name still to do, or NULL */
	bool recordable;			   /* it has covered all from the row's name on, after every writer knew of the group */
	SubTransactionId last_step_in; /* the highest in which it made a step */
} Advance;

/* In TopTransactionContext. */
static List *advances = NIL;

static Backfill
read_row(const Work *work, const RowScan *rows)
{
	Backfill enrolment = {
		.provisional = DatumGetBool(rows->values[BACKFILLS_PROVISIONAL]),
		.next = rows->nulls[BACKFILLS_NEXT_NAME] ? NULL : TextDatumGetCString(rows->values[BACKFILLS_NEXT_NAME]),
		.own = rows_is_own(rows),
		.busy = work->visibility == SEE_DIRTY && rows_is_locked(rows),
		.tid = rows->tid,
		.writer = rows_raw_xmin(rows),
	};

	if (enrolment.provisional)
		enrolment.next = work->group->prefix;
	return enrolment;
}

/* Returns false if nothing is left to do.  After a restart there can be several rows, and the least advanced counts. */
static bool
find(Work *work, Backfill *enrolment)
{
	ScanKeyData key;
	RowScan rows;

	/* Keeps the table open, for the sake of the tid. */
	(void) scan_cache_has_index(&work->scans, INDEX_BACKFILLS);

	enrolment->next = NULL;
	key_int64(&key, 1, BTEqualStrategyNumber, work->group->id);
	rows_begin(&rows, INDEX_BACKFILLS, work->visibility == SEE_DIRTY ? LATEST : work->scans.snapshot, 1, &key);
	while (rows_next(&rows, ForwardScanDirection))
	{
		Backfill row = read_row(work, &rows);

		if (row.next != NULL && (enrolment->next == NULL || strcmp(row.next, enrolment->next) < 0))
			*enrolment = row;
	}
	rows_end(&rows);
	return enrolment->next != NULL;
}

/* Does nothing if another transaction is in the way. */
static void
store(Work *work, Backfill *enrolment)
{
	Datum values[BACKFILLS_COLUMNS] = {
		[BACKFILLS_GROUP_ID] = Int64GetDatum(work->group->id),
		[BACKFILLS_PROVISIONAL] = BoolGetDatum(enrolment->provisional),
		[BACKFILLS_NEXT_NAME] = enrolment->next == NULL ? (Datum) 0 : CStringGetTextDatum(enrolment->next),
	};
	const bool nulls[BACKFILLS_COLUMNS] = {[BACKFILLS_NEXT_NAME] = enrolment->next == NULL};

	if (enrolment->next == NULL)
		(void) scan_cache_delete(&work->scans, TABLE_BACKFILLS, &enrolment->tid, false);
	else if (ItemPointerIsValid(&enrolment->tid))
		(void) scan_cache_update(&work->scans, TABLE_BACKFILLS, values, nulls, &enrolment->tid, false);
	else
		scan_cache_insert(&work->scans, TABLE_BACKFILLS, values, nulls, &enrolment->tid);
}

/* The first name that may have work and no marker, or NULL. */
const char *
backfill_remainder(Work *work)
{
	Backfill enrolment;

	return find(work, &enrolment) ? enrolment.next : NULL;
}

/*
 * Reads the current version of the row into *stream, or else a later one.  One
 * that is not committed yet counts.  Returns false if the stream is deleted.
 */
static bool
read_stream(Work *work, const RowScan *rows, Stream *stream)
{
	HeapTupleHeader header = rows_header(rows);

	catalog_read_row(rows, stream);
	if (work->visibility == SEE_DIRTY && (header->t_infomask & (HEAP_XMAX_INVALID | HEAP_UPDATED)) != HEAP_XMAX_INVALID)
		(void) work_find_stream(work, stream->id, SEE_DIRTY, stream);
	return stream->name != NULL;
}

/*
 * Visits the group's streams by name, up to "limit" of them.  Returns the name
 * to go on from, or NULL at the end.  A dirty scan could miss a row that is
 * being updated, so but for the views this goes through all versions.
 */
const char *
backfill_walk(Work *work, const char *from, int64 limit, StreamVisitor visitor, void *arg)
{
	MemoryContext caller = CurrentMemoryContext;
	MemoryContext scratch = AllocSetContextCreate(caller, "streams enrolment", ALLOCSET_DEFAULT_SIZES);
	int64 last_id = ANY_STREAM_ID;
	const char *next = NULL;
	StringInfoData last_name;
	ScanKeyData key;
	RowScan rows;

	initStringInfo(&last_name);
	key_text(&key, 1, BTGreaterEqualStrategyNumber, from);
	if (work->visibility == SEE_DIRTY)
		rows_begin_unvacuumed(&rows, INDEX_CATALOG_NAME, 1, &key);
	else
		rows_begin(&rows, INDEX_CATALOG_NAME, work->scans.snapshot, 1, &key);

	while (next == NULL && rows_next(&rows, ForwardScanDirection))
	{
		char *name = TextDatumGetCString(rows.values[CATALOG_NAME]);
		Stream stream;

		if (!has_prefix(name, work->group->prefix))
			break;
		if (limit <= 0 && strcmp(name, last_name.data) != 0)
			next = pstrdup(name);
		else if (DatumGetInt64(rows.values[CATALOG_ID]) != last_id)
		{
			last_id = DatumGetInt64(rows.values[CATALOG_ID]);
			MemoryContextSwitchTo(scratch);
			limit = !read_stream(work, &rows, &stream) || visitor(work, &stream, arg) ? limit - 1 : 0;
			MemoryContextSwitchTo(caller);
			MemoryContextReset(scratch);
		}
		resetStringInfo(&last_name);
		appendStringInfoString(&last_name, name);
		pfree(name);
	}
	rows_end(&rows);
	MemoryContextDelete(scratch);
	return next;
}

/* Counts *wanted down if it adds a marker.  That keeps the stream's place in line. */
static bool
enrol(Work *work, const Stream *stream, void *wanted)
{
	NextEntry next = {.created_at = work->now};
	Position progress;
	ReadyItem marker;

	position_find(work, stream->id, &progress);
	if (progress.exists && !TransactionIdIsValid(progress.changer))
	{
		if (progress.due_at != IDLE)
			return true;
	}
	else
		progress.seq = work_first_position(work, stream);

	if (!work_next_entry(work, stream->id, stream->name, progress.seq, &next) && stream->trimmed_seq <= progress.seq)
		return true;
	marker = (ReadyItem){work->group->id, Min(next.created_at, work->now), stream->id, progress.seq};
	return !ready_queue_ensure(&work->scans, &marker) || --*(int64 *) wanted > 0;
}

static bool
is_same_row(Backfill *a, Backfill *b)
{
	return ItemPointerEquals(&a->tid, &b->tid) && a->writer == b->writer;
}

/*
 * Returns this transaction's advance, brought into line with the row.  If another
 * has recorded less than we have done, we go on all the same.  But the enrolment
 * may have been started again in between, so we can then record nothing.
 */
static Advance *
advance_from(const Work *work, Backfill *row)
{
	MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);
	Advance *advance = NULL;
	ListCell *cell;

	foreach(cell, advances)
		if (((Advance *) lfirst(cell))->group_id == work->group->id)
			advance = lfirst(cell);

	if (advance != NULL && !is_same_row(&advance->from, row) && !row->provisional &&
		(advance->next == NULL || strcmp(advance->next, row->next) > 0))
		advance->recordable = false;
	else if (advance == NULL || !is_same_row(&advance->from, row))
	{
		if (advance == NULL)
			advances = lappend(advances, advance = palloc(sizeof(Advance)));
		*advance = (Advance){work->group->id, *row, pstrdup(row->next)};
		advance->recordable = !row->busy && (!row->provisional || (!row->own && group_changes_are_announced(work->group->id, false)));
	}
	MemoryContextSwitchTo(caller);
	return advance;
}

/* Goes on until "wanted" markers are added, or for one step's worth of streams. */
BackfillStep
backfill_step(Work *work, int64 wanted)
{
	Advance *advance;
	const char *next;
	Backfill row;

	if (!find(work, &row))
		return BACKFILL_OVER;
	advance = advance_from(work, &row);
	if (advance->next == NULL)
		return BACKFILL_OVER;

	advance->last_step_in = Max(advance->last_step_in, GetCurrentSubTransactionId());
	next = backfill_walk(work, advance->next, BACKFILL_STEP, enrol, &wanted);
	advance->next = next == NULL ? NULL : MemoryContextStrdup(TopTransactionContext, next);
	return advance->recordable ? BACKFILL_RECORDED : BACKFILL_UNRECORDED;
}

/* Writes the advance to its row, unless that has changed meanwhile. */
static void
record(Advance *advance)
{
	const StreamGroup *group = tables_exist() ? group_list_find_id(advance->group_id) : NULL;
	Backfill row;
	Work work;

	if (group == NULL)
		return;
	work_begin(&work, group, LATEST);
	if (find(&work, &row) && is_same_row(&advance->from, &row))
	{
		row.provisional = false;
		row.next = advance->next;
		store(&work, &row);
	}
	work_end(&work);
}

void
backfill_pre_commit(void)
{
	List *ended = advances;
	ListCell *cell;

	advances = NIL;
	if (ended == NIL)
		return;

	PushActiveSnapshot(GetLatestSnapshot());
	foreach(cell, ended)
		if (((Advance *) lfirst(cell))->recordable)
			record(lfirst(cell));
	PopActiveSnapshot();
}

/* The markers that an advance has added may have been rolled back. */
void
backfill_at_subabort(SubTransactionId subxact)
{
	ListCell *cell;

	foreach(cell, advances)
		if (((Advance *) lfirst(cell))->last_step_in >= subxact)
			advances = foreach_delete_current(advances, cell);
}

void
backfill_at_end(XactEvent event)
{
	advances = NIL;
}

/* Starts it, or starts it again. */
void
backfill_begin(Work *work)
{
	CachedScan *probe = scan_cache_seek_id(&work->scans, INDEX_BACKFILLS, SEE_DIRTY, work->group->id);
	Backfill enrolment = {.provisional = true, .next = work->group->prefix};

	while (cached_next(probe, ForwardScanDirection))
		if (cached_is_settled(probe))
			(void) scan_cache_delete(&work->scans, TABLE_BACKFILLS, &probe->rows.tid, false);
	store(work, &enrolment);
	group_changes_alert(work->group->id);
	transaction_schedule_retention(work->now);
}

/* Comes before a trim or a delete, so that a group that has not got there yet knows what it has missed. */
void
backfill_add_stream(const Stream *stream)
{
	List *groups = group_list_covering(stream->name);
	ListCell *cell;

	foreach(cell, groups)
	{
		int64 wanted = 1;
		const char *remainder;
		Work work;

		work_begin(&work, lfirst(cell), LATEST);
		remainder = backfill_remainder(&work);
		if (remainder != NULL && strcmp(stream->name, remainder) >= 0)
			(void) enrol(&work, stream, &wanted);
		work_end(&work);
	}
}
