/*
 * group_functions.h
 *	  Finding the group that a call names.
 */
#ifndef STREAMS_GROUP_FUNCTIONS_H
#define STREAMS_GROUP_FUNCTIONS_H

#include "group/group_list.h"

extern StreamGroup *groups_find_to_consume(const char *name);
extern void groups_require_cover(const StreamGroup *group, const char *stream);
NORETURN extern void groups_raise_unknown(const char *name);

#endif /* STREAMS_GROUP_FUNCTIONS_H */
