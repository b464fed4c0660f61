/*
 * quick_row.h
 *	  Fetching one row without the cost of an index scan.
 */
#ifndef STREAMS_QUICK_ROW_H
#define STREAMS_QUICK_ROW_H

#include "base/common.h"
#include "rel/tables.h"

/* A copy of a row of stream_catalog or stream_entries, as a dirty scan would return it. */
typedef struct QuickRow
{
	Datum values[CATALOG_COLUMNS];
	bool nulls[CATALOG_COLUMNS];
	ItemPointerData tid;
	bool own;				/* this transaction wrote it */
	TransactionId inserter; /* another that did, and is still open */
	TransactionId deleter;	/* another that is updating or deleting it */
} QuickRow;

extern bool quick_row_at_or_below(Relation index, Relation table, Datum *key, QuickRow *row);

#endif /* STREAMS_QUICK_ROW_H */
