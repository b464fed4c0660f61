/*
 * history_size.c
 *	  How many numbers a new feed sets aside for its history.
 *
 * The range must hold every entry under the prefix, open ones included.  It should
 * not be much larger, since the counter gains only one number per microsecond.  The
 * streams are counted while appends go on, and the WAL tells how many entries can
 * have come since.
 */
#include "postgres.h"

#include "access/itup.h"
#include "access/xlog.h"
#include "access/xlogrecord.h"
#include "storage/bufmgr.h"
#include "utils/memutils.h"
#include "utils/rel.h"

#include "base/names.h"
#include "feed/feed_counter.h"
#include "feed/history_size.h"
#include "stream/catalog.h"

/* Counting so many streams takes some 10 ms. */
#define STREAMS_PER_ROUND 1000

/* An entry's tuple in the primary key, and the least that its insertion writes to the WAL. */
#define INDEX_TUPLE_BYTES (sizeof(IndexTupleData) + 2 * sizeof(int64))
#define MIN_WAL_BYTES (SizeOfXLogRecord + INDEX_TUPLE_BYTES)

/* Returns for how many entries, of any prefix, the index has room. */
static int64
room_in_index(Relation index)
{
	return (int64) RelationGetNumberOfBlocks(index) * (int64) (BLCKSZ / (INDEX_TUPLE_BYTES + sizeof(ItemIdData)));
}

/*
 * Adds up the lengths of the streams under the prefix.  If they are many, the room
 * in the index serves instead, as soon as the counter can spare that many numbers.
 */
HistorySize
history_size_count(const char *prefix, Relation index)
{
	HistorySize size = {.index = index, .began_at = GetXLogInsertRecPtr()};
	MemoryContext scratch = AllocSetContextCreate(CurrentMemoryContext, "streams history size", ALLOCSET_DEFAULT_SIZES);
	int64 room = room_in_index(index);
	bool under_prefix = true;
	ScanKeyData key;
	RowScan rows;

	key_text(&key, 1, BTGreaterEqualStrategyNumber, prefix);
	rows_begin_unvacuumed(&rows, INDEX_CATALOG_NAME, 1, &key);
	for (int64 count = 0; under_prefix && size.counted < room && rows_next(&rows, ForwardScanDirection); count++)
	{
		MemoryContext caller = MemoryContextSwitchTo(scratch);
		int64 length = 0;
		Stream stream;

		catalog_read_row(&rows, &stream);
		under_prefix = has_prefix(stream.name, prefix);
		if (under_prefix && count > 0 && count % STREAMS_PER_ROUND == 0 && feed_counter_delay(room) == 0)
			length = room;
		else if (under_prefix)
			length = rows_highest_id(INDEX_ENTRIES_SEQ, stream.id, stream.trimmed_seq) - stream.trimmed_seq;
		size.counted += Min(length, room - size.counted);
		MemoryContextSwitchTo(caller);
		MemoryContextReset(scratch);
	}
	rows_end(&rows);
	MemoryContextDelete(scratch);
	return size;
}

/* Returns a bound on the entries under the prefix that are in the index by now.  This waits for no lock. */
int64
history_size_now(const HistorySize *size)
{
	int64 room = room_in_index(size->index);
	int64 added = (int64) ((GetXLogInsertRecPtr() - size->began_at) / MIN_WAL_BYTES);

	return RelationNeedsWAL(size->index) ? Min(size->counted + added, room) : room;
}
