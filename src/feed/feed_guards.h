/*
 * feed_guards.h
 *	  What SQL may do to feeds, beside the rules of src/guard.
 */
#ifndef STREAMS_FEED_GUARDS_H
#define STREAMS_FEED_GUARDS_H

#include "stream/features.h"

extern void feed_guards_loading(TableId table);
extern void feed_guards_row_loaded(TableId table, TupleTableSlot *row);
extern void feed_guards_replicated(TableId table, TupleTableSlot *row);
extern void feed_guards_table_changed(TableId table, TableChange change);
extern void feed_guards_end_restore(void);

#endif /* STREAMS_FEED_GUARDS_H */
