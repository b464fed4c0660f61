/*
 * scheduled_rows.h
 *	  Rows of stream_scheduled_entries.
 */
#ifndef STREAMS_SCHEDULED_ROWS_H
#define STREAMS_SCHEDULED_ROWS_H

#include "stream/features.h"
#include "stream/tail.h"

/* What scheduled_remove_key() has found. */
typedef struct KeyRemoval
{
	bool removed;
	TimestampTz due_at;		/* of the removed entry */
	ItemPointerData busy;	/* if valid, the key's row, which another transaction holds */
	TransactionId inserter; /* if the key has no row, an open transaction that has inserted one */
} KeyRemoval;

/* The caller of these holds the stream's append lock. */
extern void scheduled_insert(RowWriter *writer, const Tail *tail, const NewEntries *entry, TimestampTz due_at);
extern KeyRemoval scheduled_remove_key(RowWriter *writer, const Tail *tail, const char *key);

extern void scheduled_drop_all(int64 stream_id, bool wait);
extern TimestampTz scheduled_last_due(int64 stream_id, Snapshot snapshot);
extern TimestampTz scheduled_lowest_due(void);

/* The callbacks of these names in stream/features.h. */
extern Lag scheduled_will_append(const Stream *stream, TimestampTz *due_at);
extern bool scheduled_sweep_bulk(const Stream *stream, int64 *budget);
extern int64 scheduled_highest_stream_id(int64 last);

#endif /* STREAMS_SCHEDULED_ROWS_H */
