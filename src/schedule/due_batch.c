/*
 * due_batch.c
 *	  Appending the scheduled entries that one transaction of the writer takes.
 *
 * An entry's row is deleted in the transaction that appends the entry, which is
 * all that "exactly once" rests on.  The writer waits for no other transaction.
 * Where one is in the way of an entry, that entry's stream is set aside.
 */
#include "postgres.h"

#include "access/detoast.h"
#include "utils/builtins.h"
#include "utils/datum.h"
#include "utils/guc.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "rel/scan_cache.h"
#include "schedule/due_batch.h"
#include "schedule/set_aside.h"
#include "stream/tail.h"

/* A batch ends with the entry that takes its payloads, as stored, past this size. */
#define MAX_BATCH_BYTES ((Size) 4 * 1024 * 1024)

/* What the streams of one batch share. */
typedef struct BatchTables
{
	ScanCache scans;
	Tail tail;
} BatchTables;

/* Make an empty batch for up to "limit" entries, in the current memory context. */
DueBatch
due_batch_make(int limit)
{
	return (DueBatch){.entries = palloc(limit * sizeof(DueEntry)), .limit = limit};
}

bool
due_batch_is_full(const DueBatch *batch)
{
	return batch->count == batch->limit || batch->bytes >= MAX_BATCH_BYTES;
}

/*
 * Add the scan's current row.  A stream's rows must come in their order.  The
 * caller keeps the table locked, and the snapshot active, until they are appended.
 */
void
due_batch_add(DueBatch *batch, const RowScan *rows)
{
	bool is_bytes = !rows->nulls[SCHEDULED_BYTES];
	int column = is_bytes ? SCHEDULED_BYTES : SCHEDULED_DATA;
	DueEntry entry = {
		.stream_id = DatumGetInt64(rows->values[SCHEDULED_STREAM_ID]),
		.due_at = DatumGetTimestampTz(rows->values[SCHEDULED_DUE_AT]),
		.position = batch->count,
		.tid = rows->tid,
		.column = is_bytes ? ENTRIES_BYTES : ENTRIES_DATA,
		.payload = rows->nulls[column] ? CStringGetTextDatum("") : datumCopy(rows->values[column], false, -1),
	};

	Assert(!due_batch_is_full(batch));
	batch->bytes += toast_datum_size(entry.payload);
	batch->entries[batch->count++] = entry;
}

/* Order entries by stream, and within a stream as they were collected. */
static int
compare_entries(const void *left, const void *right)
{
	const DueEntry *a = left;
	const DueEntry *b = right;

	if (a->stream_id != b->stream_id)
		return a->stream_id < b->stream_id ? -1 : 1;
	return a->position - b->position;
}

/* Return whether the stream has a catalog row, and set its name, which is NULL if it is deleted. */
static bool
find_name(ScanCache *scans, int64 stream_id, const char **name)
{
	CachedScan *scan = scan_cache_seek_id(scans, INDEX_CATALOG_ID, SEE_SNAPSHOT, stream_id);

	if (!cached_next(scan, BackwardScanDirection))
		return false;
	*name = scan->rows.nulls[CATALOG_NAME] ? NULL : TextDatumGetCString(scan->rows.values[CATALOG_NAME]);
	return true;
}

/* Fetch the payloads that are in TOAST.  Those that are compressed stay so. */
static NewEntries *
fetch_payloads(DueEntry *entries, int count)
{
	NewEntries *fetched = palloc(count * sizeof(NewEntries));

	for (int i = 0; i < count; i++)
	{
		struct varlena *stored = (struct varlena *) DatumGetPointer(entries[i].payload);

		if (VARATT_IS_EXTERNAL(stored))
			entries[i].payload = PointerGetDatum(detoast_external_attr(stored));
		fetched[i] = (NewEntries){.count = 1, .column = entries[i].column, .values = &entries[i].payload};
	}
	return fetched;
}

/* Delete the entries' rows, up to the first that another transaction holds or has changed.  Returns how many. */
static int
take_rows(ScanCache *scans, DueEntry *entries, int count)
{
	int taken = 0;

	while (taken < count && scan_cache_delete(scans, TABLE_SCHEDULED, &entries[taken].tid, false))
		taken++;
	return taken;
}

/*
 * Append entries whose rows we have deleted.  The caller holds the append lock.
 * The entries were due when they were collected, but the clock can step.
 */
static void
append_taken(Tail *tail, const DueEntry *entries, const NewEntries *payloads, int count)
{
	(void) tail_append(tail, payloads, count);
	if (tail->last.created_at < entries[count - 1].due_at)
		ereport(ERROR,
				errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("the clock was set back while a scheduled entry was being appended"));
}

/*
 * Append one stream's entries, or drop them if the stream is closed or deleted.
 * Returns how many are dealt with; another transaction is in the way of the rest.
 *
 * Only plain SQL leaves rows without a catalog row, and a restore may yet bring
 * that one.  So we leave such rows alone, and discover them again if it does.
 */
static int
append_to_stream(BatchTables *tables, DueEntry *entries, int count)
{
	Tail *tail = &tables->tail;
	const NewEntries *payloads;
	int taken = 0;

	if (!find_name(&tables->scans, entries->stream_id, &tail->name))
		return count;
	if (tail->name == NULL)
		return take_rows(&tables->scans, entries, count);

	payloads = fetch_payloads(entries, count);
	tail->required_id = entries->stream_id;
	if (!tail_lock(tail, TAIL_NO_WAIT | TAIL_HURRY))
		return 0;

	/* An end entry that is open may yet be rolled back. */
	if (tail->last.kind != ENTRY_END || !TransactionIdIsValid(tail->last.writer))
		taken = take_rows(&tables->scans, entries, count);
	if (taken > 0 && tail->last.kind != ENTRY_END)
		append_taken(tail, entries, payloads, taken);
	tail_unlock(tail);
	return taken;
}

static void
stream_error_context(void *arg)
{
	const DueBatch *batch = arg;

	if (batch->current != NULL)
		errcontext("scheduled entry of stream_id %lld", (long long) batch->current->stream_id);
}

/* Append the sorted entries stream by stream, and set aside the streams that have some left. */
static void
append_all(DueBatch *batch, BatchTables *tables)
{
	MemoryContext scratch = AllocSetContextCreate(CurrentMemoryContext, "streams scheduled append", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(scratch);

	for (int first = 0, end = 0; first < batch->count; first = end)
	{
		DueEntry *entries = &batch->entries[first];
		int done;

		while (end < batch->count && batch->entries[end].stream_id == entries->stream_id)
			end++;
		CHECK_FOR_INTERRUPTS();

		batch->current = entries;
		batch->current_since = GetCurrentTimestamp();
		done = append_to_stream(tables, entries, end - first);
		if (done < end - first)
			(void) set_aside_put_off(entries->stream_id, entries[done].due_at, batch->current_since);
		batch->current = NULL;
		MemoryContextReset(scratch);
	}
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(scratch);
}

/*
 * Append the batch in the caller's transaction.
 *
 * A user's index on stream_entries can run any code.  As in VACUUM, that code
 * runs as the table's owner, and has no lasting effect on the worker's settings.
 */
void
due_batch_append(DueBatch *batch)
{
	ErrorContextCallback error_context = {error_context_stack, stream_error_context, batch};
	int guc_level = NewGUCNestLevel();
	BatchTables tables;
	int security_context;
	Oid user;

	qsort(batch->entries, batch->count, sizeof(DueEntry), compare_entries);
	tail_begin(&tables.tail, NULL, ANY_STREAM_ID);
	scan_cache_begin(&tables.scans, GetActiveSnapshot());

	GetUserIdAndSecContext(&user, &security_context);
	SetUserIdAndSecContext(tables.tail.batch.table->rd_rel->relowner,
						   security_context | SECURITY_LOCAL_USERID_CHANGE | SECURITY_RESTRICTED_OPERATION);
	error_context_stack = &error_context;
	append_all(batch, &tables);
	error_context_stack = error_context.previous;
	AtEOXact_GUC(false, guc_level);
	SetUserIdAndSecContext(user, security_context);

	scan_cache_clear(&tables.scans);
	tail_end(&tables.tail);
}
