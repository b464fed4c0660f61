/*
 * joined_tables.h
 *	  Whether a call's rows can meet those of tables, and under which snapshot.
 */
#ifndef STREAMS_JOINED_TABLES_H
#define STREAMS_JOINED_TABLES_H

#include "fmgr.h"

extern bool joined_tables_exist(FunctionCallInfo fcinfo);
extern void joined_tables_push_snapshot(void);
extern void joined_tables_note_stale_wait(int key);

#endif /* STREAMS_JOINED_TABLES_H */
