/*
 * reset_start.c
 *	  The streams that a reset queues itself, ahead of the backfill.
 *
 * After a reset, a group starts behind each stream's last entry from before the
 * moment, unless an item of the ready queue says that its work begins earlier.
 * So the reset queues every stream that may have an open entry, at its head.
 *
 * open_writers.c lists those streams for each transaction or, for a very wide
 * one, has a filter of them.  A false hit does no harm, since the head of such a
 * stream is its last entry.
 *
 * It also queues some streams with recent entries, so that work starts at once
 * where few of very many streams have any.
 */
#include "postgres.h"

#include "utils/builtins.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "base/names.h"
#include "group/backfill.h"
#include "group/ready_queue.h"
#include "group/reset_start.h"
#include "stream/positions.h"
#include "xact/open_writers.h"

/* A reset follows filters to no more streams than this, which takes a fraction of a second. */
#define MAX_CANDIDATES 20000

/* Recent entries are looked for in this many pages, and lead to at most BACKFILL_STEP streams. */
#define RECENT_PAGES 256

typedef struct StreamHead
{
	int64 stream_id;
	int64 head;
	char name[FLEXIBLE_ARRAY_MEMBER];
} StreamHead;

/* A transaction with open entries. */
typedef struct OpenTransaction
{
	const WrittenStreams *written;
	bool is_listed;
	List *ids;
} OpenTransaction;

typedef struct HeadSearch
{
	ScanCache scans;
	MemoryContext scratch; /* for one stream */
	int budget;
	List *heads;
} HeadSearch;

/*
 * Adds the head of the stream whose catalog row the scan is at, unless that is
 * deleted.  The head is 0 if the stream's creation is still open.
 */
static void
add_head(HeadSearch *search, const RowScan *rows)
{
	Snapshot snapshot = search->scans.snapshot;
	MemoryContext caller;
	StreamHead *found;
	const char *name;
	Stream stream;

	if (rows->nulls[CATALOG_NAME])
		return;
	caller = MemoryContextSwitchTo(search->scratch);
	name = TextDatumGetCString(rows->values[CATALOG_NAME]);
	found = MemoryContextAlloc(caller, offsetof(StreamHead, name) + strlen(name) + 1);
	found->stream_id = DatumGetInt64(rows->values[CATALOG_ID]);
	found->head = catalog_find_id(found->stream_id, snapshot, &stream) ? head_of_stream(&stream, snapshot) : 0;
	memcpy(found->name, name, strlen(name) + 1);
	MemoryContextSwitchTo(caller);
	MemoryContextReset(search->scratch);
	search->heads = lappend(search->heads, found);
}

static void
add_listed(HeadSearch *search, const List *ids)
{
	const ListCell *cell;

	foreach(cell, ids)
	{
		CachedScan *scan = scan_cache_seek_id(&search->scans, INDEX_CATALOG_ID, SEE_VERSIONS, *(const int64 *) lfirst(cell));

		if (cached_next(scan, ForwardScanDirection))
			add_head(search, &scan->rows);
	}
}

/* Adds the streams that a transaction's filter may have.  Returns false if the budget runs out first. */
static bool
add_filtered(HeadSearch *search, const WrittenStreams *written)
{
	for (int64 id = open_writers_next_id(written, 0); id != PG_INT64_MAX; id = open_writers_next_id(written, id + 1))
	{
		ScanKeyData key;
		CachedScan *scan;

		if (search->budget == 0)
			return false;
		search->budget--;
		key_int64(&key, 1, BTGreaterEqualStrategyNumber, id);
		scan = scan_cache_seek(&search->scans, INDEX_CATALOG_ID, SEE_VERSIONS, 1, &key);
		if (!cached_next(scan, ForwardScanDirection))
			break;
		id = cached_int64(scan, CATALOG_ID);
		if (open_writers_next_id(written, id) == id)
			add_head(search, &scan->rows);
	}
	return true;
}

/* Returns the other transactions that began to append before that moment. */
static List *
find_open_transactions(TimestampTz moment)
{
	List *transactions = NIL;
	ListCell *cell;

	foreach(cell, open_writers_before(moment))
	{
		OpenTransaction *transaction = palloc(sizeof(OpenTransaction));

		transaction->written = lfirst(cell);
		transaction->is_listed = open_writers_list(transaction->written, &transaction->ids);
		transactions = lappend(transactions, transaction);
	}
	return transactions;
}

/*
 * Returns the streams that may have an open entry from before *since, for
 * reset_start_queue().
 *
 * This moves *since back to the present, so that later appends are not skipped.
 * It raises an error if a transaction has written to too many streams to find.
 *
 * The snapshot is taken last.  An entry that it shows as open, and that is older
 * than the reading of the clock, has its stream in what was read in between.
 */
List *
reset_start_find(TimestampTz *since)
{
	HeadSearch search = {.scratch = AllocSetContextCreate(CurrentMemoryContext, "streams reset", ALLOCSET_DEFAULT_SIZES), .budget = MAX_CANDIDATES};
	TimestampTz now = GetCurrentTimestamp();
	List *transactions = find_open_transactions(Min(*since, now));
	Snapshot snapshot = rows_register_latest();
	ListCell *cell;

	*since = Min(*since, now);
	scan_cache_begin(&search.scans, snapshot);
	foreach(cell, transactions)
	{
		const OpenTransaction *transaction = lfirst(cell);

		if (transaction->is_listed)
			add_listed(&search, transaction->ids);
		else if (!add_filtered(&search, transaction->written))
			ereport(ERROR,
					errcode(ERRCODE_LOCK_NOT_AVAILABLE),
					errmsg("cannot reset the group to %s yet", timestamptz_to_str(*since)),
					errdetail("A transaction that began to append before then has open entries in too many streams to find them."),
					errhint("Reset to the same moment once that transaction has ended."));
	}
	scan_cache_clear(&search.scans);
	UnregisterSnapshot(snapshot);
	MemoryContextDelete(search.scratch);
	return search.heads;
}

/*
 * Queues those of the streams that the call's group covers.  That includes one
 * with nothing behind its head, whose writer may be about to insert an entry
 * with a time that it has read already.
 */
void
reset_start_queue(GroupCall *call, const List *streams)
{
	const ListCell *cell;

	foreach(cell, streams)
	{
		const StreamHead *stream = lfirst(cell);

		if (has_prefix(stream->name, call->group->prefix))
			(void) ready_queue_ensure(&call->scans, &(ReadyItem){call->group->id, call->now, stream->stream_id, stream->head});
	}
}

/*
 * Adds the ids of the streams that have an entry from "since" on in this page of
 * stream_entries, for as long as there is room.  Whether the rows are visible
 * does not matter, since they only suggest where to look.
 */
static void
add_recent_ids(Relation table, BlockNumber block, TimestampTz since, int64 *ids, int *count)
{
	Buffer buffer = ReadBuffer(table, block);
	Page page = BufferGetPage(buffer);

	LockBuffer(buffer, BUFFER_LOCK_SHARE);
	for (OffsetNumber offset = PageGetMaxOffsetNumber(page); offset >= FirstOffsetNumber && *count < BACKFILL_STEP; offset--)
	{
		ItemId item = PageGetItemId(page, offset);
		HeapTupleData tuple = {.t_len = ItemIdGetLength(item)};
		bool isnull;
		int64 id;

		if (!ItemIdIsNormal(item))
			continue;
		tuple.t_data = (HeapTupleHeader) PageGetItem(page, item);
		id = DatumGetInt64(heap_getattr(&tuple, ENTRIES_STREAM_ID + 1, RelationGetDescr(table), &isnull));
		if (DatumGetTimestampTz(heap_getattr(&tuple, ENTRIES_CREATED_AT + 1, RelationGetDescr(table), &isnull)) >= since &&
			(*count == 0 || ids[*count - 1] != id))
			ids[(*count)++] = id;
	}
	UnlockReleaseBuffer(buffer);
}

/*
 * Queues the group's streams that have work, among those with an entry in the
 * last pages of stream_entries.  No index goes by time, but the newest entries
 * are usually there.  The backfill finds whatever this misses.
 */
void
reset_start_queue_recent(GroupCall *call)
{
	Relation table = tables_open(TABLE_ENTRIES, AccessShareLock);
	BlockNumber pages = RelationGetNumberOfBlocks(table);
	int64 *ids = palloc(BACKFILL_STEP * sizeof(int64));
	int count = 0;
	Stream stream;

	for (BlockNumber back = 1; back <= Min(pages, RECENT_PAGES) && count < BACKFILL_STEP; back++)
	{
		CHECK_FOR_INTERRUPTS();
		add_recent_ids(table, pages - back, call->group->since, ids, &count);
	}
	table_close(table, AccessShareLock);

	while (--count >= 0)
		if (group_call_find_stream(call, ids[count], SEE_DIRTY, &stream) && stream.name != NULL && has_prefix(stream.name, call->group->prefix))
			backfill_queue_now(call, &stream);
}
