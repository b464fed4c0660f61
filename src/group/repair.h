/*
 * repair.h
 *	  Keeping groups whole after plain SQL has changed the tables.
 */
#ifndef STREAMS_REPAIR_H
#define STREAMS_REPAIR_H

#include "stream/features.h"

extern void group_repair_table_changed(TableId table, TableChange change);

#endif /* STREAMS_REPAIR_H */
