/*
 * leaf_lookup.h
 *	  Looking up a few index entries in the B-tree leaf that was read last.
 */
#ifndef STREAMS_LEAF_LOOKUP_H
#define STREAMS_LEAF_LOOKUP_H

#include "access/genam.h"
#include "storage/buf.h"

/*
 * A range with more entries is left to an index scan.  Only that marks the
 * entries of dead rows, so this also bounds how many of them are fetched again.
 */
#define MAX_LEAF_MATCHES 8

/* All zeroes is a look-up that has read no leaf. */
typedef struct LeafLookup
{
	Buffer leaf; /* pinned, or InvalidBuffer */
	int offset;	 /* in the leaf, just behind the last range */

	/* The matches that are still to come are those from "first" to before "end". */
	int first;
	int end;
	ItemPointerData matches[MAX_LEAF_MATCHES];
} LeafLookup;

extern bool leaf_lookup_seek(LeafLookup *lookup, IndexScanDesc scan, int nkeys, const ScanKeyData *keys);
extern void leaf_lookup_end(LeafLookup *lookup);

#endif /* STREAMS_LEAF_LOOKUP_H */
