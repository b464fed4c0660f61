/*
 * redrives.c
 *	  Rows of stream_group_redrives: entries of dead letters that are to come
 *	  again.
 *
 * A redrive has its own copy of the entry, and its own attempts.  It belongs to
 * the group's lineage, so it outlasts a reset.  Those of one stream come in the
 * order of their seqs.
 *
 * The group's redrive queue has an item for each stream with redrives, whose
 * "after_seq" lies below them all.  That is kept up as in the ready queue:
 * stream_redrive inserts its row and then looks for an item, and whoever deletes
 * an item then looks for rows, open ones included.
 */
#include "postgres.h"

#include "utils/builtins.h"
#include "utils/datum.h"
#include "utils/memutils.h"

#include "group/clock_steps.h"
#include "group/group_changes.h"
#include "group/letter_records.h"
#include "group/redrives.h"

/*
 * A dead letter that is refused is tried again after this share of its redrive's
 * age, and at least once a minute.  So any number of them take little time.
 */
#define LETTER_RETRY_SHARE 10
#define MAX_LETTER_RETRY USECS_PER_MINUTE

static Datum
copy_column(const RowScan *rows, int column)
{
	return rows->nulls[column] ? (Datum) 0 : datumCopy(rows->values[column], false, -1);
}

/* Forgets the attempts and makes the redrive ready.  The row is not written. */
void
redrives_clear_attempts(Redrive *redrive)
{
	redrive->failure = (Failure){.stream_id = redrive->failure.stream_id, .seq = redrive->failure.seq, .due_at = DT_NOBEGIN};
	redrive->error = (Datum) 0;
	redrive->suspect = false;
}

/* Reads the row that the scan is at.  Attempts from before a reset do not count. */
static void
read_row(GroupCall *call, const RowScan *rows, Redrive *redrive)
{
	const Datum *values = rows->values;

	/* This keeps the table open, so that the TID and the TOAST pointers stay good. */
	(void) scan_cache_has_index(&call->scans, INDEX_REDRIVES);

	*redrive = (Redrive){
		.id = DatumGetInt64(values[REDRIVES_ID]),
		.stream = TextDatumGetCString(values[REDRIVES_STREAM]),
		.created_at = DatumGetTimestampTz(values[REDRIVES_CREATED_AT]),
		.redriven_at = DatumGetTimestampTz(values[REDRIVES_REDRIVEN_AT]),
		.payload = {copy_column(rows, REDRIVES_DATA), copy_column(rows, REDRIVES_BYTES), copy_column(rows, REDRIVES_END_STATUS)},
		.failure.stream_id = DatumGetInt64(values[REDRIVES_STREAM_ID]),
		.failure.seq = DatumGetInt64(values[REDRIVES_SEQ]),
		.failure.attempts = DatumGetInt64(values[REDRIVES_ATTEMPTS]),
		.failure.due_at = DatumGetTimestampTz(values[REDRIVES_DUE_AT]),
		.failure.given_up = DatumGetBool(values[REDRIVES_GIVEN_UP]),
		.error = copy_column(rows, REDRIVES_ERROR),
		.suspect = DatumGetBool(values[REDRIVES_SUSPECT]),
		.writer = HeapTupleHeaderGetXmin(rows_header(rows)),
		.being_replaced = rows->being_replaced,
		.tid = rows->tid,
	};
	if (DatumGetInt64(values[REDRIVES_GROUP_ID]) != call->group->id)
		redrives_clear_attempts(redrive);
}

static void
form_row(const GroupCall *call, const Redrive *redrive, Datum *values, bool *nulls)
{
	values[REDRIVES_ID] = Int64GetDatum(redrive->id);
	values[REDRIVES_LINEAGE] = Int64GetDatum(call->group->lineage);
	values[REDRIVES_STREAM_ID] = Int64GetDatum(redrive->failure.stream_id);
	values[REDRIVES_SEQ] = Int64GetDatum(redrive->failure.seq);
	values[REDRIVES_CREATED_AT] = TimestampTzGetDatum(redrive->created_at);
	values[REDRIVES_REDRIVEN_AT] = TimestampTzGetDatum(redrive->redriven_at);
	values[REDRIVES_GROUP_ID] = Int64GetDatum(call->group->id);
	values[REDRIVES_ATTEMPTS] = Int64GetDatum(redrive->failure.attempts);
	values[REDRIVES_DUE_AT] = TimestampTzGetDatum(redrive->failure.due_at);
	values[REDRIVES_SUSPECT] = BoolGetDatum(redrive->suspect);
	values[REDRIVES_GIVEN_UP] = BoolGetDatum(redrive->failure.given_up);
	values[REDRIVES_STREAM] = CStringGetTextDatum(redrive->stream);
	values[REDRIVES_ERROR] = redrive->error;
	values[REDRIVES_DATA] = redrive->payload.data;
	values[REDRIVES_BYTES] = redrive->payload.bytes;
	values[REDRIVES_END_STATUS] = redrive->payload.end_status;
	for (int column = 0; column < REDRIVES_COLUMNS; column++)
		nulls[column] = column >= REDRIVES_ERROR && values[column] == (Datum) 0;
}

/*
 * Stores a new redrive, and queues its stream.  Each item gets a time of its
 * own, so that the low-water mark can rise past it.
 */
void
redrives_insert(GroupCall *call, Redrive *redrive)
{
	ReadyItem item = {group_redrive_queue(call->group), clock_steps_now(), redrive->failure.stream_id, redrive->failure.seq - 1};
	Datum values[REDRIVES_COLUMNS];
	bool nulls[REDRIVES_COLUMNS];

	form_row(call, redrive, values, nulls);
	scan_cache_insert(&call->scans, TABLE_REDRIVES, values, nulls, &redrive->tid);
	(void) ready_queue_ensure(&call->scans, &item);
}

void
redrives_store(GroupCall *call, Redrive *redrive)
{
	Datum values[REDRIVES_COLUMNS];
	bool nulls[REDRIVES_COLUMNS];

	form_row(call, redrive, values, nulls);
	rows_update(TABLE_REDRIVES, values, nulls, &redrive->tid);
}

/* Deletes the rows that say which entries a redrive is a copy of. */
void
redrives_drop_records(GroupCall *call, int64 id)
{
	letter_records_delete(scan_cache_writer(&call->scans, TABLE_LETTERS), (CopyHolder){HELD_BY_REDRIVE, id});
}

void
redrives_delete(GroupCall *call, Redrive *redrive)
{
	rows_delete(TABLE_REDRIVES, &redrive->tid);
	redrives_drop_records(call, redrive->id);
}

static void
begin_stream(const GroupCall *call, RowScan *rows, Snapshot snapshot, int64 stream_id, int64 after)
{
	ScanKeyData keys[3];

	key_int64(&keys[0], 1, BTEqualStrategyNumber, call->group->lineage);
	key_int64(&keys[1], 2, BTEqualStrategyNumber, stream_id);
	key_int64(&keys[2], 3, BTGreaterStrategyNumber, after);
	rows_begin(rows, INDEX_REDRIVES_STREAM, snapshot, 3, keys);
}

/*
 * Finds the stream's first committed redrive above "after".  Sets *pending if an
 * open transaction has written one that may come before it.
 */
static bool
find_first(GroupCall *call, int64 stream_id, int64 after, Redrive *redrive, TransactionId *pending)
{
	RowScan rows;
	bool found;

	begin_stream(call, &rows, LATEST, stream_id, after);
	found = rows_next(&rows, ForwardScanDirection);
	if (found)
		read_row(call, &rows, redrive);
	*pending = rows.pending;
	rows_end(&rows);
	return found;
}

/* As find_first(), from where the stream's items say that its redrives begin. */
bool
redrives_first(GroupCall *call, int64 stream_id, Redrive *redrive, TransactionId *pending)
{
	int64 after = ready_queue_lowest_seq(&call->scans, SEE_DIRTY, group_redrive_queue(call->group), stream_id);

	return find_first(call, stream_id, after, redrive, pending);
}

/* Counts the stream's redrives that the call's snapshot shows, and reads the first. */
int64
redrives_count(GroupCall *call, int64 stream_id, Redrive *first)
{
	int64 after = ready_queue_lowest_seq(&call->scans, SEE_SNAPSHOT, group_redrive_queue(call->group), stream_id);
	int64 count = 0;
	RowScan rows;

	if (after == PG_INT64_MAX)
		return 0;
	begin_stream(call, &rows, call->scans.snapshot, stream_id, after);
	while (rows_next(&rows, ForwardScanDirection))
		if (count++ == 0)
			read_row(call, &rows, first);
	rows_end(&rows);
	return count;
}

/*
 * Begins a scan, and locks the latest version of the redrive that it finds.
 * Returns false, with the scan ended, if the redrive is gone or, without "wait",
 * another transaction has it.
 */
static bool
find_and_lock(RowScan *rows, int64 id, bool wait)
{
	for (;;)
	{
		RowLockResult result = ROW_BUSY;
		ScanKeyData key;

		key_int64(&key, 1, BTEqualStrategyNumber, id);
		rows_begin(rows, INDEX_REDRIVES, LATEST, 1, &key);
		if (rows_next(rows, ForwardScanDirection))
			result = rows_lock(TABLE_REDRIVES, &rows->tid, wait);
		if (result == ROW_LOCKED)
			return true;
		rows_end(rows);
		if (result == ROW_BUSY)
			return false;
	}
}

/*
 * Locks and reads a redrive.  Returns false if it is gone or, without "wait",
 * another transaction has it.
 */
bool
redrives_lock(GroupCall *call, int64 id, bool wait, Redrive *redrive)
{
	RowScan rows;

	if (!find_and_lock(&rows, id, wait))
		return false;
	read_row(call, &rows, redrive);
	rows_end(&rows);
	return true;
}

/* Drops a redrive's payload and error, after waiting for whoever is changing it. */
void
redrives_erase(int64 id)
{
	Datum values[REDRIVES_COLUMNS];
	bool nulls[REDRIVES_COLUMNS];
	RowScan rows;

	if (!find_and_lock(&rows, id, true))
		return;
	memcpy(values, rows.values, sizeof(values));
	memcpy(nulls, rows.nulls, sizeof(nulls));
	if (!nulls[REDRIVES_ERROR] || !nulls[REDRIVES_DATA] || !nulls[REDRIVES_BYTES])
	{
		nulls[REDRIVES_ERROR] = nulls[REDRIVES_DATA] = nulls[REDRIVES_BYTES] = true;
		rows_update(TABLE_REDRIVES, values, nulls, &rows.tid);
	}
	rows_end(&rows);
}

/* May the group have been reset since the call began, or be in the middle of that? */
static bool
may_be_reset(GroupCall *call)
{
	CachedScan *scan = scan_cache_seek_id(&call->scans, INDEX_GROUPS, SEE_DIRTY, call->group->id);

	return !cached_next(scan, BackwardScanDirection) || !cached_is_settled(scan) || scan->rows.nulls[GROUPS_NAME];
}

/*
 * Replaces the stream's items with one for its next redrive, if it has any.
 * Returns false if it certainly has none.
 *
 * An item that another transaction has written or deleted is left to that one.
 * Each new item covers all that the deleted ones did, so this needs no lock.
 *
 * After a reset, one walk brings the items that are not due forward.  If that can
 * have passed before our item was there, our commit has it made again.
 */
bool
redrives_requeue(GroupCall *call, int64 stream_id)
{
	ReadyItem item = {group_redrive_queue(call->group), call->now, stream_id};
	TransactionId pending;
	Redrive next;
	bool found;

	item.after_seq = ready_queue_delete_free(&call->scans, item.group_id, stream_id);
	if (item.after_seq == PG_INT64_MAX)
		return true;

	found = find_first(call, stream_id, item.after_seq, &next, &pending);
	if (!found && !TransactionIdIsValid(pending))
		return false;
	if (!TransactionIdIsValid(pending) && !next.being_replaced)
	{
		item.due_at = redrive_item_time(&next, call->now);
		item.after_seq = next.failure.seq - 1;
	}
	ready_queue_insert(&call->scans, &item);
	if (item.due_at > call->now && may_be_reset(call))
		group_changes_add(item.group_id, LIST_FUTURE, item.due_at);
	return true;
}

/*
 * Writes the dead letter of a redrive that is given up, which ends the redrive.
 * If the letter is refused it is owed, and without a stream for it, the redrive
 * is parked.
 */
static LetterResult
give_up(GroupCall *call, Redrive *redrive, const char *error)
{
	MemoryContext scratch = AllocSetContextCreate(CurrentMemoryContext, "streams dead letter", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(scratch);
	Failure *failure = &redrive->failure;
	DeadLetter letter = {redrive->stream, failure->stream_id, failure->seq, failure->attempts, error, redrive->id, redrive->payload};
	LetterResult result = {0};

	failure->due_at = NEVER;
	if (call->group->dead_letters != NULL)
	{
		result = dead_letters_write(call->group, &letter);
		failure->buried = result.obstacle == NULL;
		failure->due_at = call->now + Min(Max((call->now - redrive->redriven_at) / LETTER_RETRY_SHARE, LETTER_RETRY), MAX_LETTER_RETRY);
	}
	MemoryContextSwitchTo(caller);
	result.obstacle = result.obstacle == NULL ? NULL : pstrdup(result.obstacle);
	MemoryContextDelete(scratch);

	if (result.obstacle != NULL)
		error = failures_with_obstacle(error, result.obstacle);
	redrive->error = error == NULL ? (Datum) 0 : CStringGetTextDatum(error);
	if (failure->buried)
		redrives_delete(call, redrive);
	else
		redrives_store(call, redrive);
	return result;
}

/* Tries again to write the dead letter that a redrive owes. */
LetterResult
redrives_retry_letter(GroupCall *call, Redrive *redrive)
{
	return give_up(call, redrive, redrive->error == (Datum) 0 ? NULL : failures_own_error(TextDatumGetCString(redrive->error)));
}

/*
 * Records a failure, and gives the redrive up if that was its last attempt.
 * Returns true if it was.  The error can quote the payload, so that of an erased
 * redrive is not kept.
 */
bool
redrives_fail(GroupCall *call, Redrive *redrive, const FailureReport *report)
{
	const Payload *payload = &redrive->payload;
	bool erased = payload->data == (Datum) 0 && payload->bytes == (Datum) 0 && payload->end_status == (Datum) 0;
	const char *error = erased ? NULL : report->error;

	failures_judge(call->group, report, &redrive->failure);
	if (redrive->failure.given_up)
		(void) give_up(call, redrive, error);
	else
	{
		redrive->error = error == NULL ? (Datum) 0 : CStringGetTextDatum(error);
		redrives_store(call, redrive);
	}
	return redrive->failure.given_up;
}
