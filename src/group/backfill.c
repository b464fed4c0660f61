/*
 * backfill.c
 *	  Backfill: queueing the work in streams that were there before their
 *	  group.
 *
 * A row of stream_group_enrolments says how far that has got.  The backfill
 * goes through the names under the group's prefix a step at a time: the first
 * when the group is created, and the rest in the retention worker, or in claims
 * that find too little.  It counts open streams and entries, whose writers may
 * not have known of the group.
 *
 * Such writers can come until the group's invalidation is sent, just after its
 * commit.  So what the creating transaction does is provisional, and the first
 * step after it starts again from the prefix.  A step can always be repeated.
 *
 * A transaction records how far it has got only as it commits.  Otherwise a
 * claim that stays open would hold the row, and every other claim would start
 * again from there.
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

/* A row of stream_group_enrolments. */
typedef struct BackfillRow
{
	bool provisional; /* it starts from the prefix, whatever the row says */
	const char *next; /* the first name still to do, or NULL */
	bool own;
	bool busy; /* another open transaction has written or locked it */
	ItemPointerData tid;
	TransactionId writer;
} BackfillRow;

/* How far this transaction has got with one group. */
typedef struct BackfillProgress
{
	int64 group_id;
	BackfillRow from;			   /* the row that it goes on from; its "next" is not kept */
	const char *next;			   /* the first name still to do, or NULL */
	bool recordable;			   /* it has covered all from the row's name on, after every writer knew of the group */
	SubTransactionId last_step_in; /* the highest in which it made a step */
} BackfillProgress;

/* In TopTransactionContext. */
static List *in_progress = NIL;

static BackfillRow
read_row(const GroupCall *call, const RowScan *rows)
{
	BackfillRow backfill = {
		.provisional = DatumGetBool(rows->values[BACKFILLS_PROVISIONAL]),
		.next = rows->nulls[BACKFILLS_NEXT_NAME] ? NULL : TextDatumGetCString(rows->values[BACKFILLS_NEXT_NAME]),
		.own = rows_is_own(rows),
		.busy = call->visibility == SEE_DIRTY && rows_is_locked(rows),
		.tid = rows->tid,
		.writer = rows_raw_xmin(rows),
	};

	if (backfill.provisional)
		backfill.next = call->group->prefix;
	return backfill;
}

/*
 * Returns false if the group's backfill is finished.  After a restart there can
 * be several rows, and the least advanced one counts.
 */
static bool
find_row(GroupCall *call, BackfillRow *backfill)
{
	ScanKeyData key;
	RowScan rows;

	/* This keeps the table open, so that the TID of the row stays good. */
	(void) scan_cache_has_index(&call->scans, INDEX_BACKFILLS);

	backfill->next = NULL;
	key_int64(&key, 1, BTEqualStrategyNumber, call->group->id);
	rows_begin(&rows, INDEX_BACKFILLS, call->visibility == SEE_DIRTY ? LATEST : call->scans.snapshot, 1, &key);
	while (rows_next(&rows, ForwardScanDirection))
	{
		BackfillRow row = read_row(call, &rows);

		if (row.next != NULL && (backfill->next == NULL || strcmp(row.next, backfill->next) < 0))
			*backfill = row;
	}
	rows_end(&rows);
	return backfill->next != NULL;
}

/*
 * Inserts, updates or, at the end, deletes the row.  Does nothing if another
 * transaction is in the way.
 */
static void
store_row(GroupCall *call, BackfillRow *backfill)
{
	Datum values[BACKFILLS_COLUMNS] = {
		[BACKFILLS_GROUP_ID] = Int64GetDatum(call->group->id),
		[BACKFILLS_PROVISIONAL] = BoolGetDatum(backfill->provisional),
		[BACKFILLS_NEXT_NAME] = backfill->next == NULL ? (Datum) 0 : CStringGetTextDatum(backfill->next),
	};
	const bool nulls[BACKFILLS_COLUMNS] = {[BACKFILLS_NEXT_NAME] = backfill->next == NULL};

	if (backfill->next == NULL)
		(void) scan_cache_delete(&call->scans, TABLE_BACKFILLS, &backfill->tid, false);
	else if (ItemPointerIsValid(&backfill->tid))
		(void) scan_cache_update(&call->scans, TABLE_BACKFILLS, values, nulls, &backfill->tid, false);
	else
		scan_cache_insert(&call->scans, TABLE_BACKFILLS, values, nulls, &backfill->tid);
}

/*
 * Returns the first name that may have work and no item, or NULL if the
 * backfill is finished.
 */
const char *
backfill_remainder(GroupCall *call)
{
	BackfillRow backfill;

	return find_row(call, &backfill) ? backfill.next : NULL;
}

/*
 * Reads the catalog row that the scan is at into *stream, or a later version if
 * there is one.  A stream that is not committed yet counts.  Returns false if
 * the stream is deleted.
 */
static bool
read_stream(GroupCall *call, const RowScan *rows, Stream *stream)
{
	HeapTupleHeader header = rows_header(rows);

	catalog_read_row(rows, stream);
	if (call->visibility == SEE_DIRTY && (header->t_infomask & (HEAP_XMAX_INVALID | HEAP_UPDATED)) != HEAP_XMAX_INVALID)
		(void) group_call_find_stream(call, stream->id, SEE_DIRTY, stream);
	return stream->name != NULL;
}

/*
 * Visits up to "limit" of the group's streams, by name.  Returns the name to go
 * on from, or NULL at the end.
 *
 * A dirty scan could miss a row that is being updated, so unless the call has a
 * snapshot to show, this goes through all versions.
 */
const char *
backfill_walk(GroupCall *call, const char *from, int64 limit, StreamVisitor visitor, void *arg)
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
	if (call->visibility == SEE_DIRTY)
		rows_begin_unvacuumed(&rows, INDEX_CATALOG_NAME, 1, &key);
	else
		rows_begin(&rows, INDEX_CATALOG_NAME, call->scans.snapshot, 1, &key);

	while (next == NULL && rows_next(&rows, ForwardScanDirection))
	{
		char *name = TextDatumGetCString(rows.values[CATALOG_NAME]);
		Stream stream;

		if (!has_prefix(name, call->group->prefix))
			break;
		if (limit <= 0 && strcmp(name, last_name.data) != 0)
			next = pstrdup(name);
		else if (DatumGetInt64(rows.values[CATALOG_ID]) != last_id)
		{
			last_id = DatumGetInt64(rows.values[CATALOG_ID]);
			MemoryContextSwitchTo(scratch);
			limit = !read_stream(call, &rows, &stream) || visitor(call, &stream, arg) ? limit - 1 : 0;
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

/*
 * A StreamVisitor that queues a stream if it has work, as of its first entry,
 * and counts *wanted down if it does.
 */
static bool
queue_stream(GroupCall *call, const Stream *stream, void *wanted)
{
	NextEntry next = {.created_at = call->now};
	Position position;
	ReadyItem item;

	position_find(call, stream->id, &position);
	if (position.exists && !TransactionIdIsValid(position.changer))
	{
		if (position.due_at != NOT_QUEUED)
			return true;
	}
	else
		position.seq = group_call_first_position(call, stream);

	if (!group_call_next_entry(call, stream->id, stream->name, position.seq, &next) && stream->trimmed_seq <= position.seq)
		return true;
	item = (ReadyItem){call->group->id, Min(next.created_at, call->now), stream->id, position.seq};
	return !ready_queue_ensure(&call->scans, &item) || --*(int64 *) wanted > 0;
}

/* Queues one stream ahead of its turn, if it has work. */
void
backfill_queue_now(GroupCall *call, const Stream *stream)
{
	int64 wanted = 1;

	(void) queue_stream(call, stream, &wanted);
}

static bool
is_same_row(BackfillRow *a, BackfillRow *b)
{
	return ItemPointerEquals(&a->tid, &b->tid) && a->writer == b->writer;
}

/*
 * Returns how far this transaction has got with the group, brought into line
 * with the row.
 *
 * If another transaction has recorded less than we have done, we go on from our
 * own place.  But the backfill may have been started again in between, so we
 * can then record nothing.
 */
static BackfillProgress *
progress_from(const GroupCall *call, BackfillRow *row)
{
	MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);
	BackfillProgress *done = NULL;
	ListCell *cell;

	foreach(cell, in_progress)
		if (((BackfillProgress *) lfirst(cell))->group_id == call->group->id)
			done = lfirst(cell);

	if (done != NULL && !is_same_row(&done->from, row) && !row->provisional &&
		(done->next == NULL || strcmp(done->next, row->next) > 0))
		done->recordable = false;
	else if (done == NULL || !is_same_row(&done->from, row))
	{
		if (done == NULL)
			in_progress = lappend(in_progress, done = palloc(sizeof(BackfillProgress)));
		*done = (BackfillProgress){call->group->id, *row, pstrdup(row->next)};
		done->recordable = !row->busy && (!row->provisional || (!row->own && group_changes_are_announced(call->group->id, false)));
	}
	MemoryContextSwitchTo(caller);
	return done;
}

/* Goes on until "wanted" streams are queued, or for BACKFILL_STEP streams. */
BackfillStep
backfill_step(GroupCall *call, int64 wanted)
{
	BackfillProgress *done;
	const char *next;
	BackfillRow row;

	if (!find_row(call, &row))
		return BACKFILL_OVER;
	done = progress_from(call, &row);
	if (done->next == NULL)
		return BACKFILL_OVER;

	done->last_step_in = Max(done->last_step_in, GetCurrentSubTransactionId());
	next = backfill_walk(call, done->next, BACKFILL_STEP, queue_stream, &wanted);
	done->next = next == NULL ? NULL : MemoryContextStrdup(TopTransactionContext, next);
	return done->recordable ? BACKFILL_RECORDED : BACKFILL_UNRECORDED;
}

/*
 * Writes this transaction's progress to the row that it began from, unless that
 * has changed meanwhile.
 */
static void
record_progress(BackfillProgress *done)
{
	const StreamGroup *group = tables_exist() ? group_list_find_id(done->group_id) : NULL;
	BackfillRow row;
	GroupCall call;

	if (group == NULL)
		return;
	group_call_begin(&call, group, LATEST);
	if (find_row(&call, &row) && is_same_row(&done->from, &row))
	{
		row.provisional = false;
		row.next = done->next;
		store_row(&call, &row);
	}
	group_call_end(&call);
}

void
backfill_pre_commit(void)
{
	List *ended = in_progress;
	ListCell *cell;

	in_progress = NIL;
	if (ended == NIL)
		return;

	PushActiveSnapshot(GetLatestSnapshot());
	foreach(cell, ended)
		if (((BackfillProgress *) lfirst(cell))->recordable)
			record_progress(lfirst(cell));
	PopActiveSnapshot();
}

/* Forgets progress whose items may have been rolled back. */
void
backfill_at_subabort(SubTransactionId subxact)
{
	ListCell *cell;

	foreach(cell, in_progress)
		if (((BackfillProgress *) lfirst(cell))->last_step_in >= subxact)
			in_progress = foreach_delete_current(in_progress, cell);
}

void
backfill_at_end(XactEvent event)
{
	in_progress = NIL;
}

/* Starts the group's backfill, or starts it again from the prefix. */
void
backfill_begin(GroupCall *call)
{
	CachedScan *scan = scan_cache_seek_id(&call->scans, INDEX_BACKFILLS, SEE_DIRTY, call->group->id);
	BackfillRow backfill = {.provisional = true, .next = call->group->prefix};

	while (cached_next(scan, ForwardScanDirection))
		if (cached_is_settled(scan))
			(void) scan_cache_delete(&call->scans, TABLE_BACKFILLS, &scan->rows.tid, false);
	store_row(call, &backfill);
	group_changes_alert(call->group->id);
	transaction_schedule_retention(call->now);
}

/*
 * The callback before a trim or a delete.  It queues the stream for each group
 * whose backfill has not got there yet, so that the group knows what it has
 * missed.
 */
void
backfill_add_stream(const Stream *stream)
{
	List *groups = group_list_covering(stream->name);
	ListCell *cell;

	foreach(cell, groups)
	{
		const char *remainder;
		GroupCall call;

		group_call_begin(&call, lfirst(cell), LATEST);
		remainder = backfill_remainder(&call);
		if (remainder != NULL && strcmp(stream->name, remainder) >= 0)
			backfill_queue_now(&call, stream);
		group_call_end(&call);
	}
}
