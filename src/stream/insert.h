/*
 * insert.h
 *	  Making the rows of stream_entries.
 */
#ifndef STREAMS_INSERT_H
#define STREAMS_INSERT_H

#include "rel/row_batch.h"
#include "stream/features.h"

/* What one call appends: payloads, or else an end entry or a tombstone. */
typedef struct NewEntries
{
	int count;
	int column;			 /* ENTRIES_DATA, ENTRIES_BYTES or ENTRIES_END_STATUS */
	const Datum *values; /* for that column; NULL for a tombstone */
	const char *key;	 /* or NULL */
} NewEntries;

extern const Datum *insert_compress(Relation table, const NewEntries *entries);
extern void insert_entries(RowBatch *batch, const InsertedEntries *place, const NewEntries *calls, int ncalls);

#endif /* STREAMS_INSERT_H */
