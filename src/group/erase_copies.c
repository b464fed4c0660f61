/*
 * erase_copies.c
 *	  The groups' part of stream_erase: the text of failures, dead letters and
 *	  redrives.
 *
 * The entries have been emptied by now.  A transaction that makes a copy from
 * here on sees that, and makes none.  One that has looked earlier has written a
 * row first, which we meet, and then we wait for it:
 *
 *	to copy					it has written or locked
 *	an entry into a letter	the entry's failure
 *	a letter into a redrive	the letter's entry
 *	a redrive into a letter	the redrive
 *
 * Each such wait can bring a new copy, so the search is repeated until it finds
 * none.
 */
#include "postgres.h"

#include "access/xact.h"
#include "storage/lmgr.h"
#include "storage/procarray.h"
#include "utils/memutils.h"

#include "group/claim_finish.h"
#include "group/erase_copies.h"
#include "group/letter_records.h"
#include "group/old_letters.h"
#include "group/redrives.h"
#include "stream/erase.h"

/* The entries of one stream from "first" to "last". */
typedef struct EntryRange
{
	int64 stream_id;
	int64 first;
	int64 last;
} EntryRange;

#define NUM_FAILURE_KEYS 4

/*
 * One of the two passes over failures, for one group and range.  We wait for the
 * writers in all groups before we lock a position in any, since a worker of
 * several groups may want that position before it commits.
 */
typedef void (*FailurePass)(int64 group_id, EntryRange range);

/* The order in which others lock them too: letters by stream and seq, and then redrives. */
static int
compare_holders(const void *a, const void *b)
{
	const CopyHolder *first = a;
	const CopyHolder *second = b;

	if (first->stream_id == second->stream_id)
		return (first->seq > second->seq) - (first->seq < second->seq);
	if (first->stream_id == HELD_BY_REDRIVE || second->stream_id == HELD_BY_REDRIVE)
		return first->stream_id == HELD_BY_REDRIVE ? 1 : -1;
	return first->stream_id > second->stream_id ? 1 : -1;
}

static ScanKey
failure_keys(ScanKey keys, int64 group_id, EntryRange range)
{
	key_int64(&keys[0], 1, BTEqualStrategyNumber, range.stream_id);
	key_int64(&keys[1], 2, BTEqualStrategyNumber, group_id);
	key_int64(&keys[2], 3, BTGreaterEqualStrategyNumber, range.first);
	key_int64(&keys[3], 3, BTLessEqualStrategyNumber, range.last);
	return keys;
}

/*
 * Waits for the other open transactions that have written one of the group's
 * failures in the range, even one that they have deleted again.
 */
static void
wait_for_failing(int64 group_id, EntryRange range)
{
	ScanKeyData keys[NUM_FAILURE_KEYS];
	List *writers = NIL;
	ListCell *cell;
	RowScan rows;

	rows_begin_unvacuumed(&rows, INDEX_FAILURES, NUM_FAILURE_KEYS, failure_keys(keys, group_id, range));
	while (rows_next(&rows, ForwardScanDirection))
	{
		TransactionId writer = HeapTupleHeaderGetXmin(rows_header(&rows));

		if (!TransactionIdIsCurrentTransactionId(writer) && TransactionIdIsInProgress(writer))
			writers = list_append_unique_int(writers, (int) writer);
	}
	rows_end(&rows);

	foreach(cell, writers)
		XactLockTableWait((TransactionId) lfirst_int(cell), NULL, NULL, XLTW_None);
}

/* Returns pointers to the seqs of the failures with these keys that have an error. */
static List *
find_errors(ScanKey keys)
{
	List *found = NIL;
	RowScan rows;

	rows_begin(&rows, INDEX_FAILURES, LATEST, NUM_FAILURE_KEYS, keys);
	while (rows_next(&rows, ForwardScanDirection))
	{
		int64 seq = DatumGetInt64(rows.values[FAILURES_SEQ]);

		if (!rows.nulls[FAILURES_ERROR])
			found = lappend(found, memcpy(palloc(sizeof(seq)), &seq, sizeof(seq)));
	}
	rows_end(&rows);
	return found;
}

/*
 * Drops the errors of one group's failures in the range.  A failure belongs to
 * whoever has written the stream's position, so that claims never meet a locked one.
 */
static void
erase_group_failures(int64 group_id, EntryRange range)
{
	StreamGroup group = {.id = group_id};
	ScanKeyData keys[NUM_FAILURE_KEYS];
	ListCell *cell;

	foreach(cell, find_errors(failure_keys(keys, group_id, range)))
	{
		Position position;
		GroupCall call;

		group_call_begin(&call, &group, LATEST);
		claim_finish_lock_position(&call, range.stream_id, &position);
		failures_erase(&call, range.stream_id, *(const int64 *) lfirst(cell));
		group_call_end(&call);
	}
}

/* Returns the next group, also a dropped one, that may have a failure in the stream, or PG_INT64_MAX. */
static int64
next_failing_group(int64 stream_id, int64 after)
{
	return rows_next_id(INDEX_FAILURES, stream_id, after);
}

/* Passes over the failures of these letters, which are of one stream.  Positions are locked in the order of their groups. */
static void
visit_letter_failures(const CopyHolder *first, const CopyHolder *last, FailurePass pass)
{
	for (int64 group_id = 0; (group_id = next_failing_group(first->stream_id, group_id)) != PG_INT64_MAX;)
		for (const CopyHolder *letter = first; letter <= last; letter++)
			pass(group_id, (EntryRange){letter->stream_id, letter->seq, letter->seq});
}

/* Is the entry that the scan's current record names among those being erased? */
static bool
is_erased(const Erasure *erasure, const RowScan *rows)
{
	if (erasure->stream != NULL && DatumGetInt64(rows->values[LETTERS_STREAM_ID]) == erasure->stream->id)
		return DatumGetInt64(rows->values[LETTERS_SEQ]) <= erasure->last_seq;
	return erasure->covers_earlier;
}

/*
 * Returns the holders of the copies that "snapshot" shows and "previous" does
 * not, in order, and sets *count.  "previous" may be InvalidSnapshot.
 */
static CopyHolder *
find_new_copies(const Erasure *erasure, Snapshot snapshot, Snapshot previous, Size *count)
{
	Size capacity = 16;
	CopyHolder *holders = palloc(capacity * sizeof(CopyHolder));
	ScanKeyData keys[2];
	RowScan rows;

	*count = 0;
	key_text(&keys[0], 1, BTEqualStrategyNumber, erasure->name);
	key_int64(&keys[1], 2, BTEqualStrategyNumber, erasure->seq);
	rows_begin_unvacuumed(&rows, INDEX_LETTERS_SOURCE, erasure->seq == NO_SEQ ? 1 : 2, keys);
	while (rows_next(&rows, ForwardScanDirection))
	{
		if (!is_erased(erasure, &rows) || rows_fate(&rows, snapshot) != FATE_VISIBLE ||
			(previous != InvalidSnapshot && rows_fate(&rows, previous) == FATE_VISIBLE))
			continue;
		if (*count == capacity)
			holders = repalloc_huge(holders, (capacity *= 2) * sizeof(CopyHolder));
		holders[(*count)++] = (CopyHolder){DatumGetInt64(rows.values[LETTERS_LETTER_STREAM_ID]), DatumGetInt64(rows.values[LETTERS_LETTER_SEQ])};
	}
	rows_end(&rows);
	qsort(holders, *count, sizeof(CopyHolder), compare_holders);
	return holders;
}

/* Empties these letters and redrives, and after each stream's letters the errors about them. */
static void
erase_holders(const CopyHolder *holders, Size count)
{
	MemoryContext scratch = AllocSetContextCreate(CurrentMemoryContext, "streams erase", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(scratch);
	const CopyHolder *first_of_stream = holders;

	for (const CopyHolder *holder = holders; holder < holders + count; holder++)
	{
		if (holder->stream_id == HELD_BY_REDRIVE)
			redrives_erase(holder->seq);
		else
		{
			(void) erase_entries(holder->stream_id, holder->seq, holder->seq, dead_letters_redact);
			if (holder + 1 == holders + count || holder[1].stream_id != holder->stream_id)
			{
				visit_letter_failures(first_of_stream, holder, wait_for_failing);
				visit_letter_failures(first_of_stream, holder, erase_group_failures);
				first_of_stream = holder + 1;
			}
		}
		MemoryContextReset(scratch);
	}
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(scratch);
}

/* Passes over the failures in the erased streams themselves. */
static void
visit_own_failures(const Erasure *erasure, FailurePass pass)
{
	ListCell *cell;

	foreach(cell, erasure->stream_ids)
	{
		int64 id = *(const int64 *) lfirst(cell);
		EntryRange range = {id, 1, erasure->stream != NULL && id == erasure->stream->id ? erasure->last_seq : PG_INT64_MAX};

		if (erasure->seq != NO_SEQ)
			range = (EntryRange){id, erasure->seq, Min(erasure->seq, range.last)};
		for (int64 group_id = 0; (group_id = next_failing_group(id, group_id)) != PG_INT64_MAX;)
			pass(group_id, range);
	}
}

/* Deals with the failures in the erased streams themselves, present and to come. */
static void
erase_own_failures(const Erasure *erasure)
{
	ListCell *cell;

	if (group_list_covering(erasure->name) != NIL)
		foreach(cell, erasure->stream_ids)
			letter_records_mark_stream(*(const int64 *) lfirst(cell));
	visit_own_failures(erasure, wait_for_failing);
	visit_own_failures(erasure, erase_group_failures);
}

/* The callback after stream_erase has emptied the entries. */
void
erase_copies(const Erasure *erasure)
{
	Snapshot previous = InvalidSnapshot;
	Size count;

	old_letters_record(true);
	erase_own_failures(erasure);
	do
	{
		Snapshot snapshot = rows_register_latest();
		CopyHolder *holders = find_new_copies(erasure, snapshot, previous, &count);

		erase_holders(holders, count);
		pfree(holders);
		UnregisterSnapshot(previous);
		previous = snapshot;
	} while (count > 0);
	UnregisterSnapshot(previous);
}
