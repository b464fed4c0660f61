/*
 * trim.h
 *	  Removing a stream's oldest entries.
 */
#ifndef STREAMS_TRIM_H
#define STREAMS_TRIM_H

#include "stream/entries.h"

/* What to remove from a stream, and what came of it. */
typedef struct Trim
{
	/* An entry goes if any of these says so; 0 turns each off. */
	int64 before_seq;	/* its seq is lower */
	int64 oldest_count; /* it is one of so many oldest */
	bool by_age;
	TimestampTz created_by; /* with by_age: it is no newer than this */

	int64 budget; /* stop after about this many table rows */
	bool no_wait; /* stop at an entry that another transaction has locked or is changing */

	/* Results. */
	int64 removed;
	bool unfinished;	 /* the budget ran out */
	bool held_up;		 /* no_wait stopped the trim */
	EntryKind next_kind; /* of the first entry kept, if it is readable */
	TimestampTz next_created_at;
} Trim;

extern void trim_entries(Stream *stream, Trim *trim);

#endif /* STREAMS_TRIM_H */
