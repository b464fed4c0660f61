/*
 * prefix_set.h
 *	  Sets of prefixes that tell quickly whether one of them begins a name.
 */
#ifndef STREAMS_PREFIX_SET_H
#define STREAMS_PREFIX_SET_H

#include "nodes/pg_list.h"

/*
 * The prefixes are sorted, and none begins another.  All zeroes is an empty
 * set.
 */
typedef struct PrefixSet
{
	int count;
	const char **prefixes;
} PrefixSet;

extern PrefixSet prefix_set_make(List *prefixes);
extern bool prefix_set_covers(const PrefixSet *set, const char *name);

#endif /* STREAMS_PREFIX_SET_H */
