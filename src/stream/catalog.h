/*
 * catalog.h
 *	  Rows of stream_catalog.
 */
#ifndef STREAMS_CATALOG_H
#define STREAMS_CATALOG_H

#include "rel/rows.h"
#include "stream/tail_cache.h"

/* Zero means that a setting is not in use. */
typedef struct StreamSettings
{
	Interval ttl;
	int64 max_entries;
	Interval max_age;
	Interval idle_timeout;
	Datum metadata; /* may point into TOAST: keep the table open to read it */
} StreamSettings;

/* A row of stream_catalog.  The install script explains the columns. */
typedef struct Stream
{
	int64 id;
	const char *name; /* NULL once deleted */
	TimestampTz created_at;
	TimestampTz touched_at;
	int64 trimmed_seq;
	int64 counted_seq;
	int64 counted_entries;
	TimestampTz due_at; /* or NEVER */
	StreamSettings settings;

	ItemPointerData tid;
	bool own; /* this transaction wrote the row */
} Stream;

extern void catalog_read_row(const RowScan *rows, Stream *stream);
extern bool catalog_may_show_stale_rows(void);
extern bool catalog_find(const char *name, Snapshot snapshot, Stream *stream, TransactionId *creator);
extern bool catalog_find_for_writer(const char *name, Stream *stream, TransactionId *creator);
extern bool catalog_find_with(RowScan **scan, const char *name, Snapshot snapshot, Stream *stream);
extern bool catalog_find_id(int64 id, Snapshot snapshot, Stream *stream);
extern bool catalog_is_gone(const char *name, int64 id);
extern List *catalog_find_deleted(const char *name);
extern bool catalog_lock(const char *name, int64 id, Stream *stream);
extern RowLockResult catalog_try_lock(int64 id, Stream *stream);
extern void catalog_create(const char *name, const StreamSettings *settings, const TailHint *hint, Stream *stream);
extern void catalog_update(Stream *stream);
extern void catalog_mark_deleted(Stream *stream);

extern bool settings_limit_entries(const StreamSettings *settings);

#endif /* STREAMS_CATALOG_H */
