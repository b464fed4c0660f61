/*
 * history_size.h
 *	  How many numbers a new feed sets aside for its history.
 */
#ifndef STREAMS_HISTORY_SIZE_H
#define STREAMS_HISTORY_SIZE_H

#include "access/xlogdefs.h"
#include "utils/relcache.h"

/* A count of the entries under a prefix. */
typedef struct HistorySize
{
	Relation index;		 /* the primary key of stream_entries, which the caller keeps open */
	XLogRecPtr began_at; /* the end of the WAL before the count */
	int64 counted;		 /* at least as many as were in the index by then */
} HistorySize;

extern HistorySize history_size_count(const char *prefix, Relation index);
extern int64 history_size_now(const HistorySize *size);

#endif /* STREAMS_HISTORY_SIZE_H */
