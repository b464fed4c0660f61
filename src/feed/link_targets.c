/*
 * link_targets.c
 *	  From a link to its stream and its entry.
 *
 * Neighbouring links belong to different streams, and a descent of an index for
 * each would cost several times as much as reading a stream does.  So a link has
 * the TID of its entry, and each backend remembers the TIDs of catalog rows.  Both
 * are hints: the row is fetched with the snapshot, and its key is checked.
 */
#include "postgres.h"

#include "access/tableam.h"
#include "utils/builtins.h"
#include "utils/memutils.h"

#include "base/intervals.h"
#include "base/names.h"
#include "feed/link_targets.h"
#include "feed/links.h"

/* A stream's place is its id modulo this.  Each takes 80 bytes. */
#define NUM_STREAMS 4096

/* A restore or VACUUM FULL has moved all entries.  After so many wrong TIDs in a row, a read tries no more. */
#define MAX_MISSES 16

/* Beyond so many index entries for one catalog row, catalog_find_id() knows a better way. */
#define MAX_CATALOG_STEPS 4

static LinkedStream *streams = NULL;
static uint64 last_number = 0;

/*
 * The scans are opened when they are first needed, in the current memory context.
 * But stream_entries is locked now, before any other table, as by writers.
 */
void
link_targets_begin(LinkTargets *targets, Snapshot snapshot)
{
	if (streams == NULL)
		streams = MemoryContextAllocZero(TopMemoryContext, NUM_STREAMS * sizeof(LinkedStream));
	targets->entries = tables_open(TABLE_ENTRIES, AccessShareLock);
	targets->snapshot = snapshot;
	targets->number = ++last_number;
	targets->catalog_open = targets->entries_open = false;
	targets->misses = 0;
	targets->context = CurrentMemoryContext;
}

static inline uint32
hash_text(Datum value)
{
	const text *name = DatumGetTextPP(value);

	return hash_bytes((const unsigned char *) VARDATA_ANY(name), VARSIZE_ANY_EXHDR(name));
}

/*
 * Fetches the row version at a TID.  rows_fetch_unread() keeps its page pinned from
 * one row to the next, but finds no version that a HOT update has made.  It also
 * sets the table's length, beyond which a TID from before a rewrite can lie.
 */
static bool
fetch_version(RowScan *rows, ItemPointerData tid, Snapshot snapshot)
{
	return rows_fetch_unread(rows, tid) ||
		   (ItemPointerGetBlockNumber(&tid) < rows->blocks && table_tuple_fetch_row_version(rows->table, &tid, snapshot, rows->slot));
}

/*
 * Does the snapshot show the very row version that *known was copied from?  Then
 * neither its columns nor its name's hash need be worked out again.
 */
static bool
is_still_known(LinkTargets *targets, const LinkedStream *known, int64 id)
{
	RowScan *rows = &targets->catalog;
	bool isnull;

	return targets->catalog_open && known->id == id && TransactionIdIsValid(known->xmin) && fetch_version(rows, known->tid, targets->snapshot) &&
		   rows_raw_xmin(rows) == known->xmin && memcmp(&rows->slot->tts_tid, &known->tid, sizeof(known->tid)) == 0 &&
		   DatumGetInt64(slot_getattr(rows->slot, CATALOG_ID + 1, &isnull)) == id;
}

/* Moves the scan of the catalog to the stream's row, by the remembered TID if that still leads there. */
static RowSearch
find_catalog_row(LinkTargets *targets, const LinkedStream *known, int64 id)
{
	RowScan *rows = &targets->catalog;
	int64 steps = MAX_CATALOG_STEPS;
	ScanKeyData key;

	if (targets->catalog_open && known->id == id && rows_fetch(rows, known->tid) && DatumGetInt64(rows->values[CATALOG_ID]) == id)
		return SEARCH_FOUND;

	key_int64(&key, 1, BTEqualStrategyNumber, id);
	if (targets->catalog_open)
		rows_rescan(rows, 1, &key);
	else
		rows_begin(rows, INDEX_CATALOG_ID, targets->snapshot, 1, &key);
	targets->catalog_open = true;
	return rows_search(rows, &steps);
}

static void
copy_catalog_row(LinkedStream *known, const RowScan *rows)
{
	/* Our own transaction may yet write another version, which a rewrite of the table can put in this place. */
	known->xmin = rows_is_own(rows) ? InvalidTransactionId : rows_raw_xmin(rows);
	known->tid = rows->tid;
	known->exists = !rows->nulls[CATALOG_NAME];
	known->name_hash = known->exists ? hash_text(rows->values[CATALOG_NAME]) : 0;
	known->trimmed_seq = DatumGetInt64(rows->values[CATALOG_TRIMMED_SEQ]);
	known->created_at = DatumGetTimestampTz(rows->values[CATALOG_CREATED_AT]);
	known->ttl = rows->nulls[CATALOG_TTL] ? 0 : interval_microseconds(DatumGetIntervalP(rows->values[CATALOG_TTL]));
	known->touched_at = DatumGetTimestampTz(rows->values[CATALOG_TOUCHED_AT]);
	known->due_at = rows->nulls[CATALOG_DUE_AT] ? NEVER : DatumGetTimestampTz(rows->values[CATALOG_DUE_AT]);
}

static void
copy_stream(LinkedStream *known, const Stream *stream)
{
	known->tid = stream->tid;
	known->exists = stream->name != NULL;
	known->name_hash = known->exists ? hash_text(CStringGetTextDatum(stream->name)) : 0;
	known->trimmed_seq = stream->trimmed_seq;
	known->created_at = stream->created_at;
	known->ttl = interval_microseconds(&stream->settings.ttl);
	known->touched_at = stream->touched_at;
	known->due_at = stream->due_at;
}

static void
look_up_stream(LinkTargets *targets, LinkedStream *known, int64 id)
{
	MemoryContext caller = MemoryContextSwitchTo(targets->context);
	bool may_be_stale = catalog_may_show_stale_rows();
	bool unchanged = !may_be_stale && is_still_known(targets, known, id);
	RowSearch search = may_be_stale || unchanged ? SEARCH_GAVE_UP : find_catalog_row(targets, known, id);
	Stream stream;

	MemoryContextSwitchTo(caller);
	if (unchanged)
	{
		known->looked_up_by = targets->number;
		return;
	}
	*known = (LinkedStream){.id = id};
	if (search == SEARCH_FOUND)
		copy_catalog_row(known, &targets->catalog);
	else if (search == SEARCH_GAVE_UP && catalog_find_id(id, targets->snapshot, &stream))
		copy_stream(known, &stream);
	known->looked_up_by = targets->number;
}

/*
 * Returns the stream of the link that a scan is at.  The result is good until the
 * next call.  A stream that has the link's id but another name can come only from
 * rows loaded by hand, and does not count.
 */
const LinkedStream *
link_targets_stream(LinkTargets *targets, const RowScan *link)
{
	static const LinkedStream none = {0};
	int64 id = link_int64(link, LINKS_STREAM_ID);
	LinkedStream *known = &streams[(uint64) id % NUM_STREAMS];

	if (known->id != id || known->looked_up_by != targets->number)
		look_up_stream(targets, known, id);
	return known->exists && known->name_hash == hash_text(link->values[LINKS_STREAM]) ? known : &none;
}

/* Has the link's entry been trimmed, or its stream deleted? */
bool
link_is_gone(const RowScan *link, const LinkedStream *stream)
{
	return !stream->exists || link_int64(link, LINKS_SEQ) <= stream->trimmed_seq;
}

/*
 * Moves targets->entry to the link's entry.  Returns false if that has been removed.
 *
 * If both the stream and the entry are younger than the link, SQL has emptied the
 * tables and set the ids back, and they are not the link's.
 */
bool
link_targets_find_entry(LinkTargets *targets, const RowScan *link)
{
	ItemPointerData hint = *(const ItemPointerData *) DatumGetPointer(link->values[LINKS_ENTRY]);
	const LinkedStream *stream = link_targets_stream(targets, link);
	TimestampTz linked_at = DatumGetTimestampTz(link->values[LINKS_CREATED_AT]);
	MemoryContext caller;
	bool found;

	if (link_is_gone(link, stream))
		return false;

	caller = MemoryContextSwitchTo(targets->context);
	if (!targets->entries_open)
		entries_begin_lookups(&targets->entry, targets->snapshot);
	targets->entries_open = true;
	if (targets->misses >= MAX_MISSES)
		ItemPointerSetInvalid(&hint);
	found = entries_look_up(&targets->entry, link_int64(link, LINKS_STREAM_ID), link_int64(link, LINKS_SEQ), hint);
	targets->misses = found && memcmp(&targets->entry.rows.tid, &hint, sizeof(hint)) == 0 ? 0 : Min(targets->misses + 1, MAX_MISSES);
	MemoryContextSwitchTo(caller);
	return found && (stream->created_at <= linked_at || DatumGetTimestampTz(targets->entry.rows.values[ENTRIES_CREATED_AT]) <= linked_at);
}

void
link_targets_end(LinkTargets *targets)
{
	if (targets->catalog_open)
		rows_end(&targets->catalog);
	if (targets->entries_open)
		entries_end(&targets->entry);
	table_close(targets->entries, AccessShareLock);
}
