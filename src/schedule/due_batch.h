/*
 * due_batch.h
 *	  Appending the scheduled entries that one transaction of the writer takes.
 */
#ifndef STREAMS_DUE_BATCH_H
#define STREAMS_DUE_BATCH_H

#include "rel/rows.h"

/*
 * The most entries in a batch, which takes some 10 ms.  More would keep readers
 * and autonomous appends waiting, and fewer would spend the time on WAL flushes.
 */
#define MAX_DUE_ENTRIES 1000

/* A copy of a row of stream_scheduled_entries. */
typedef struct DueEntry
{
	int64 stream_id;
	TimestampTz due_at;
	int position; /* in the batch, as it was collected */
	ItemPointerData tid;
	int column;	   /* ENTRIES_DATA or ENTRIES_BYTES */
	Datum payload; /* as stored, so it may point into TOAST */
} DueEntry;

typedef struct DueBatch
{
	DueEntry *entries;
	int count;
	int limit;
	Size bytes;

	/* While a stream is being appended to, its first entry, and since when.  An error is then its fault. */
	const DueEntry *current;
	TimestampTz current_since;
} DueBatch;

extern DueBatch due_batch_make(int limit);
extern bool due_batch_is_full(const DueBatch *batch);
extern void due_batch_add(DueBatch *batch, const RowScan *rows);
extern void due_batch_append(DueBatch *batch);

#endif /* STREAMS_DUE_BATCH_H */
