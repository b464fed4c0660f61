/*
 * letter_cycles.h
 *	  Keeping a group's dead letters from coming back to it.
 */
#ifndef STREAMS_LETTER_CYCLES_H
#define STREAMS_LETTER_CYCLES_H

#include "group/group_list.h"

extern bool letter_cycles_rule_out(const StreamGroup *group);

#endif /* STREAMS_LETTER_CYCLES_H */
