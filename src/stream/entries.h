/*
 * entries.h
 *	  Reading rows of stream_entries.
 */
#ifndef STREAMS_ENTRIES_H
#define STREAMS_ENTRIES_H

#include "base/client_encoding.h"
#include "rel/row_batch.h"
#include "stream/catalog.h"

typedef enum EntryKind
{
	ENTRY_NONE, /* there is no entry, or it was trimmed */
	ENTRY_PAYLOAD,
	ENTRY_END
} EntryKind;

/* The highest entry of a stream. */
typedef struct LastEntry
{
	EntryKind kind;
	int64 seq;
	TimestampTz created_at;
	const char *end_status;
	bool blank;			  /* no payload: a tombstone, if the stream is being deleted */
	TransactionId writer; /* its transaction, if that is another one and still open */
} LastEntry;

/* A scan of the entries that a reader may have, which never skips one. */
typedef struct EntryScan
{
	RowScan rows; /* the current entry's columns */
	EntryKind kind;
	int64 seq;
	int64 held_at; /* the unseen entry that stopped the scan, or 0 */

	/* Private. */
	int64 stream_id;
	Snapshot snapshot;
	int64 next_seq;
	int64 at_most;
} EntryScan;

extern void entries_begin_range(RowScan *rows, Snapshot snapshot, int64 stream_id, int64 first, int64 last);
extern void entries_begin_versions(RowScan *rows, int64 stream_id, int64 first, int64 last);
extern int64 entries_first_seq(int64 stream_id, int64 after, Snapshot snapshot);
extern int64 entries_first_visible(const Stream *stream, int64 after, Snapshot snapshot);
extern void entries_last_visible(const Stream *stream, Snapshot snapshot, LastEntry *last);
extern void entries_last_visible_up_to(const Stream *stream, Snapshot snapshot, int64 at_most, LastEntry *last);
extern void entries_last_dirty(const Stream *stream, int64 at_most, LastEntry *last);
extern void entries_last_for_writer(RowBatch *batch, const Stream *stream, int64 at_most, LastEntry *last);
extern void entries_find_updated(int64 stream_id, int64 at_most, LastEntry *last);
extern void entries_last_written(const Stream *stream, int64 at_most, LastEntry *last);

extern void entries_begin(EntryScan *scan, Snapshot snapshot, const Stream *stream, int64 after, bool inclusive);
extern void entries_restart(EntryScan *scan, const Stream *stream, int64 after, bool inclusive);
extern bool entries_next(EntryScan *scan);
extern void entries_begin_lookups(EntryScan *scan, Snapshot snapshot);
extern bool entries_look_up(EntryScan *scan, int64 stream_id, int64 seq, ItemPointerData hint);
extern bool entries_fit_client(const EntryScan *scan, const ClientEncoding *encoding);
extern void entries_end(EntryScan *scan);

#endif /* STREAMS_ENTRIES_H */
