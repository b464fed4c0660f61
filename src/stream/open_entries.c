/*
 * open_entries.c
 *	  Finding the transactions that have open entries in a stream.
 */
#include "postgres.h"

#include "access/subtrans.h"
#include "utils/snapmgr.h"

#include "stream/hints.h"
#include "stream/open_entries.h"
#include "stream/positions.h"

/*
 * Adds a transaction to the list, unless it is there.  Entries come by rising
 * seq, so the list is in that order too.
 */
static List *
note_open_entry(List *blockers, TransactionId xid, int64 seq)
{
	Blocker blocker = {xid, seq};
	ListCell *cell;

	foreach(cell, blockers)
		if (((Blocker *) lfirst(cell))->xid == xid)
			return blockers;
	return lappend(blockers, memcpy(palloc(sizeof(Blocker)), &blocker, sizeof(Blocker)));
}

/*
 * Adds the writers of the open entries in a range.  With "one_writer", the
 * first stands for all.
 */
static List *
search_range(List *blockers, int64 stream_id, int64 first, int64 last, bool one_writer)
{
	SnapshotData dirty;
	RowScan rows;

	InitDirtySnapshot(dirty);
	entries_begin_range(&rows, &dirty, stream_id, first, last);
	while (rows_next(&rows, ForwardScanDirection))
	{
		/* An open UPDATE holds no reader back. */
		if (!TransactionIdIsValid(dirty.xmin) || rows_is_from_update(&rows))
			continue;
		blockers = note_open_entry(blockers, SubTransGetTopmostTransaction(dirty.xmin),
								   DatumGetInt64(rows.values[ENTRIES_SEQ]));
		if (one_writer)
			break;
	}
	rows_end(&rows);
	return blockers;
}

/*
 * Returns a list of the Blockers of a stream.  Their entries are all above the
 * head.
 */
List *
open_entries_blockers(const Stream *stream, Snapshot snapshot)
{
	int64 head = head_of_stream(stream, snapshot);
	Shortcuts shortcuts = hints_shortcuts(stream, snapshot);
	SeqRange run = shortcuts.unseen;
	List *blockers = NIL;

	if (run.last > head)
	{
		blockers = search_range(blockers, stream->id, head + 1, run.first - 1, false);
		blockers = search_range(blockers, stream->id, Max(head + 1, run.first), run.last, true);
	}
	return search_range(blockers, stream->id, Max(head, run.last) + 1, shortcuts.at_most, false);
}
