/*
 * insert.h
 *	  Inserting rows into stream_entries.
 */
#ifndef STREAMS_INSERT_H
#define STREAMS_INSERT_H

#include "access/genam.h"

#include "base/common.h"
#include "rel/tables.h"

/* What one call appends: payloads, or else an end entry or a tombstone. */
typedef struct NewEntries
{
	int count;
	int column;			 /* ENTRIES_DATA, ENTRIES_BYTES or ENTRIES_END_STATUS */
	const Datum *values; /* for that column; NULL for a tombstone */
	const char *key;	 /* or NULL */
} NewEntries;

/* stream_entries and its indexes, kept open over any number of appends. */
typedef struct Inserter
{
	Relation table;
	Relation seq_index;
	bool other_indexes; /* users have added indexes to the table */

	/* The key index is opened, in "context", only when an append has a key. */
	MemoryContext context;
	Relation key_index;
	IndexScanDesc key_scan;
} Inserter;

extern void insert_begin(Inserter *inserter);
extern const Datum *insert_compress(const Inserter *inserter, const NewEntries *entries);
extern bool insert_key_is_indexed(Inserter *inserter, int64 stream_id, const char *key);
extern void insert_entries(Inserter *inserter, int64 stream_id, int64 first_seq, TimestampTz now,
						   const NewEntries *calls, int ncalls, ItemPointer tids);
extern void insert_end(Inserter *inserter);

#endif /* STREAMS_INSERT_H */
