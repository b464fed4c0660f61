/*
 * quick_row.c
 *	  Fetching one row without the cost of an index scan.
 *
 * An append to a stream that is not in the tail cache needs its catalog row and its
 * last entry.  Setting up two scans for them costs more than the append.  Nearly
 * always the one index item leads straight to a live row, so we try that first.
 */
#include "postgres.h"

#include "access/nbtree.h"
#include "access/xact.h"
#include "utils/datum.h"
#include "utils/snapmgr.h"

#include "rel/index_leaf.h"
#include "rel/quick_row.h"

StaticAssertDecl((int) ENTRIES_COLUMNS <= (int) CATALOG_COLUMNS, "a QuickRow must hold an entry");

/* Is this the item's row?  We hold no pin on the leaf, so vacuum may have given its place to another. */
static bool
has_key_of(const QuickRow *row, Relation index, IndexTuple item)
{
	for (int i = 0; i < IndexRelationGetNumberOfAttributes(index); i++)
	{
		const FormData_pg_attribute *type = TupleDescAttr(RelationGetDescr(index), i);
		int column = index->rd_index->indkey.values[i] - 1;
		bool isnull;
		Datum value = index_getattr(item, i + 1, RelationGetDescr(index), &isnull);

		if (isnull || row->nulls[column] || !datum_image_eq(value, row->values[column], type->attbyval, type->attlen))
			return false;
	}
	return true;
}

/*
 * Fetches a row with the highest key that is not above this one.  Returns false if
 * only a scan can tell, as when that key's row is dead or has been updated.
 */
bool
quick_row_at_or_below(Relation index, Relation table, Datum *key, QuickRow *row)
{
	IndexTuple item = index_leaf_at_or_below(index, table, key);
	HeapTupleData stored;
	SnapshotData dirty;
	HeapTuple copy;
	Buffer buffer;

	Assert(RelationGetNumberOfAttributes(table) <= CATALOG_COLUMNS);
	if (item == NULL)
		return false;
	InitDirtySnapshot(dirty);
	stored.t_self = *BTreeTupleGetHeapTID(item);
	if (!heap_fetch(table, &dirty, &stored, &buffer, false))
		return false;
	copy = heap_copytuple(&stored);
	ReleaseBuffer(buffer);

	heap_deform_tuple(copy, RelationGetDescr(table), row->values, row->nulls);
	row->tid = copy->t_self;
	row->own = TransactionIdIsCurrentTransactionId(HeapTupleHeaderGetXmin(copy->t_data));
	row->inserter = dirty.xmin;
	row->deleter = dirty.xmax;
	return has_key_of(row, index, item);
}
