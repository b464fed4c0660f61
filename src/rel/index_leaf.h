/*
 * index_leaf.h
 *	  Going straight to the B-tree leaf on which a key belongs.
 */
#ifndef STREAMS_INDEX_LEAF_H
#define STREAMS_INDEX_LEAF_H

#include "access/itup.h"
#include "utils/relcache.h"

extern Size index_leaf_shmem_size(void);
extern void index_leaf_shmem_attach(void *area, bool initialize);

extern bool index_leaf_may_have(Relation index, Relation table, Datum *values);
extern IndexTuple index_leaf_at_or_below(Relation index, Relation table, Datum *values);
extern void index_leaf_prefetch(Relation index, Datum first);
extern bool index_leaf_try_insert(Relation index, Relation table, Datum *values, ItemPointer tid);

#endif /* STREAMS_INDEX_LEAF_H */
