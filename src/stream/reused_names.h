/*
 * reused_names.h
 *	  Looking up a name that many streams have had.
 */
#ifndef STREAMS_REUSED_NAMES_H
#define STREAMS_REUSED_NAMES_H

#include "rel/rows.h"

extern RowSearch reused_names_find(RowScan *rows, const char *name, Snapshot snapshot);

#endif /* STREAMS_REUSED_NAMES_H */
