/*
 * open_entries.c
 *	  Keeping a reset from skipping the entries that are open at its call.
 *
 * After a reset, a group starts behind each stream's last entry from before the
 * moment, unless an item of the ready queue says that its work begins earlier.
 * So the reset queues every stream that may have an open entry, at its head.
 *
 * The filters of open_writers.c tell which streams those are.  A false hit does
 * no harm, since the head of such a stream is its last entry.
 */
#include "postgres.h"

#include "utils/builtins.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "base/names.h"
#include "group/open_entries.h"
#include "group/ready_queue.h"
#include "stream/positions.h"
#include "xact/open_writers.h"

/* A reset looks at no more streams than this, which takes a fraction of a second. */
#define MAX_CANDIDATES 20000

typedef struct StreamHead
{
	int64 stream_id;
	int64 head;
	char name[FLEXIBLE_ARRAY_MEMBER];
} StreamHead;

/*
 * Returns the head of the stream whose catalog row the scan is at.  That is 0
 * if the stream's creation is still open.
 */
static StreamHead *
head_of_row(const RowScan *rows, Snapshot snapshot, MemoryContext scratch)
{
	MemoryContext caller = MemoryContextSwitchTo(scratch);
	const char *name = TextDatumGetCString(rows->values[CATALOG_NAME]);
	StreamHead *found = MemoryContextAlloc(caller, offsetof(StreamHead, name) + strlen(name) + 1);
	Stream stream;

	found->stream_id = DatumGetInt64(rows->values[CATALOG_ID]);
	found->head = catalog_find_id(found->stream_id, snapshot, &stream) ? head_of_stream(&stream, snapshot) : 0;
	memcpy(found->name, name, strlen(name) + 1);
	MemoryContextSwitchTo(caller);
	MemoryContextReset(scratch);
	return found;
}

/*
 * Adds the streams that one transaction may have appended to.  Returns false if
 * the budget runs out first.
 */
static bool
add_written(const WrittenStreams *written, ScanCache *scans, MemoryContext scratch, int *budget, List **streams)
{
	for (int64 id = open_writers_next_id(written, 0); id != PG_INT64_MAX; id = open_writers_next_id(written, id + 1))
	{
		ScanKeyData key;
		CachedScan *scan;

		if (--*budget < 0)
			return false;
		key_int64(&key, 1, BTGreaterEqualStrategyNumber, id);
		scan = scan_cache_seek(scans, INDEX_CATALOG_ID, SEE_VERSIONS, 1, &key);
		if (!cached_next(scan, ForwardScanDirection))
			break;
		id = cached_int64(scan, CATALOG_ID);
		if (!scan->rows.nulls[CATALOG_NAME] && open_writers_next_id(written, id) == id)
			*streams = lappend(*streams, head_of_row(&scan->rows, scans->snapshot, scratch));
	}
	return true;
}

/*
 * Returns the streams that may have an open entry from before *since, for
 * open_entries_queue().
 *
 * This moves *since back to the present, so that later appends are not skipped.
 * Where a transaction has written to too many streams to look at, it moves it
 * back to that transaction's first append.
 *
 * The snapshot is taken last.  An entry that it shows as open and that is older
 * than the reading of the clock has a writer in the list.
 */
List *
open_entries_before(TimestampTz *since)
{
	MemoryContext scratch = AllocSetContextCreate(CurrentMemoryContext, "streams reset", ALLOCSET_DEFAULT_SIZES);
	TimestampTz now = GetCurrentTimestamp();
	List *writers = open_writers_before(Min(*since, now));
	Snapshot snapshot = rows_register_latest();
	int budget = MAX_CANDIDATES;
	List *streams = NIL;
	ScanCache scans;
	ListCell *cell;

	*since = Min(*since, now);
	scan_cache_begin(&scans, snapshot);
	foreach(cell, writers)
	{
		const WrittenStreams *written = lfirst(cell);

		if (!add_written(written, &scans, scratch, &budget, &streams))
			*since = Min(*since, written->since);
	}
	scan_cache_clear(&scans);
	UnregisterSnapshot(snapshot);
	MemoryContextDelete(scratch);
	return streams;
}

/*
 * Queues those of the streams that the call's group covers.  That includes one
 * with nothing behind its head, whose writer may be about to insert an entry
 * with a time that it has read already.
 */
void
open_entries_queue(GroupCall *call, const List *streams)
{
	const ListCell *cell;

	foreach(cell, streams)
	{
		const StreamHead *stream = lfirst(cell);

		if (has_prefix(stream->name, call->group->prefix))
			(void) ready_queue_ensure(&call->scans, &(ReadyItem){call->group->id, call->now, stream->stream_id, stream->head});
	}
}
