/*
 * clock_repair.h
 *	  Making streams due again that were ready before the clock was set back.
 */
#ifndef STREAMS_CLOCK_REPAIR_H
#define STREAMS_CLOCK_REPAIR_H

#include "group/group_call.h"

extern bool clock_repair(GroupCall *call, bool write, bool *held);

#endif /* STREAMS_CLOCK_REPAIR_H */
