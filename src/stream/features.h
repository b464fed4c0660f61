/*
 * features.h
 *	  How the core tells the features above it what happens to streams.
 */
#ifndef STREAMS_FEATURES_H
#define STREAMS_FEATURES_H

#include "nodes/pg_list.h"

#include "base/common.h"
#include "executor/tuptable.h"
#include "rel/tables.h"
#include "storage/itemptr.h"

struct ReadAttempt;
struct Stream;

/* Whether a stream's consumers and groups have finished it.  A later value outweighs an earlier one. */
typedef enum Lag
{
	LAG_NONE,
	LAG_BEHIND,	 /* whoever is behind asks for a recheck when it moves */
	LAG_CHANGING /* an open transaction is moving one of them */
} Lag;

/* What plain SQL has done to one of the extension's tables. */
typedef enum TableChange
{
	ROWS_LOADED,
	ROWS_DELETED
} TableChange;

/* What stream_erase is asked for. */
typedef struct Erasure
{
	const char *name;
	int64 seq;					 /* or NO_SEQ for the whole stream */
	const struct Stream *stream; /* the one that has the name, with its catalog row locked; or NULL */
	bool covers_earlier;		 /* it also applies to deleted streams that had the name */
	List *stream_ids;			 /* pointers to the ids of those that it applies to and that have a catalog row */
	int64 last_seq;				 /* for "erased": later entries of "stream" have stayed as they were */
} Erasure;

/* Consecutive entries that one call has just inserted. */
typedef struct InsertedEntries
{
	const char *stream;
	int64 stream_id;
	int64 first_seq;
	int64 count;
	TimestampTz created_at;
	bool tombstone;
	ItemPointer tids; /* one for each entry */
} InsertedEntries;

/* The callbacks of one feature.  Any may be NULL.  None runs after commit, so all may raise an error. */
typedef struct Feature
{
	/* Entries have been inserted into "count" streams.  The caller still holds their append locks. */
	void (*appended)(const InsertedEntries *entries, int count);

	/* The stream has been closed, and its append lock released.  This must not wait for a transaction. */
	void (*closed)(int64 stream_id);

	/*
	 * Entries are about to be trimmed, or deleted by stream_delete.  The caller
	 * has locked the stream's catalog row.  A ttl waits for "lag" instead.
	 */
	void (*removing)(const struct Stream *stream);

	/* A stream that is not deleted has lost its entries from behind "after" to its trimmed_seq.  This must not wait. */
	void (*trimmed)(const struct Stream *stream, int64 after);

	/*
	 * stream_erase calls the first before it looks at the entries, for what would
	 * become an entry, and the second once it has emptied them, for their copies.
	 * Both may wait for transactions.
	 */
	void (*erase)(const Erasure *erasure);
	void (*erased)(const Erasure *erasure);

	/*
	 * Comes before "sweep", for rows of which a deleted stream can have any number.
	 * Takes what it removes off *budget, and returns true if none is left.
	 */
	bool (*sweep_bulk)(const struct Stream *stream, int64 *budget);

	/* Removes the feature's rows for a deleted stream that has no entries left.  Returns false if some are in use. */
	bool (*sweep)(const struct Stream *stream);

	/* Does the feature still need entries up to "last_seq"?  The caller holds the append lock. */
	Lag (*lag)(const struct Stream *stream, int64 last_seq);

	/* The names of the readers that "lag" waits for, as the active snapshot shows them.  This only reads. */
	List *(*held_by)(const struct Stream *stream, int64 last_seq);

	/*
	 * Is the feature going to append to this open stream, so that the stream's
	 * clocks must not run out?  With LAG_BEHIND, it will do so at *due_at, or else
	 * ask for a recheck.  This only reads, and is certain under the append lock.
	 */
	Lag (*will_append)(const struct Stream *stream, TimestampTz *due_at);

	/* When the stream expires, if its ttl and its last write alone make that "by_ttl", which may be NEVER. */
	TimestampTz (*adjust_expiry)(const struct Stream *stream, TimestampTz by_ttl);

	/* The last seq that all of the feature's readers have finished, or PG_INT64_MAX if it has none. */
	int64 (*finished_seq)(const struct Stream *stream);

	/* Retention's worker has started, and has not yet asked whether the retention gate is open. */
	void (*worker_started)(void);

	/* Does a share of the feature's background work.  Returns true if there is more to do at once. */
	bool (*maintain)(void);

	/* A statement is about to insert into a table, and has then inserted this row.  Either may refuse it. */
	void (*loading)(TableId table);
	void (*row_loaded)(TableId table, TupleTableSlot *row);

	/* A subscription is about to copy a table, or with "row" has inserted that.  It may be refused. */
	void (*replicated)(TableId table, TupleTableSlot *row);

	/* A statement has changed a table behind the back of the functions. */
	void (*table_changed)(TableId table, TableChange change);

	/* The highest stream id above "last" that the feature has a row for, or else "last". */
	int64 (*highest_stream_id)(int64 last);

	/* The AttemptFunction for a ReadCall that names a consumer, as stream_wait can. */
	bool (*consume)(void *call, struct ReadAttempt *attempt);
} Feature;

extern void features_define(const Feature *const *features);

/* Each of these calls the callback of that name for every feature, and combines the results. */
extern void features_appended(const InsertedEntries *entries, int count);
extern void features_closed(int64 stream_id);
extern void features_removing(const struct Stream *stream);
extern void features_trimmed(const struct Stream *stream, int64 after);
extern void features_erase(const Erasure *erasure);
extern void features_erased(const Erasure *erasure);
extern bool features_sweep_bulk(const struct Stream *stream, int64 *budget);
extern bool features_sweep(const struct Stream *stream);
extern Lag features_lag(const struct Stream *stream, int64 last_seq);
extern List *features_held_by(const struct Stream *stream, int64 last_seq);
extern Lag features_will_append(const struct Stream *stream, TimestampTz *due_at);
extern TimestampTz features_adjust_expiry(const struct Stream *stream, TimestampTz by_ttl);
extern int64 features_finished_seq(const struct Stream *stream);
extern void features_worker_started(void);
extern bool features_maintain(void);
extern void features_loading(TableId table);
extern void features_row_loaded(TableId table, TupleTableSlot *row);
extern void features_replicated(TableId table, TupleTableSlot *row);
extern void features_table_changed(TableId table, TableChange change);
extern int64 features_highest_stream_id(int64 last);
extern bool features_consume(void *call, struct ReadAttempt *attempt);

#endif /* STREAMS_FEATURES_H */
