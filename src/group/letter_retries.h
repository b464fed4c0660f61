/*
 * letter_retries.h
 *	  Trying again to write the dead letters that were refused.
 */
#ifndef STREAMS_LETTER_RETRIES_H
#define STREAMS_LETTER_RETRIES_H

#include "group/group_call.h"

extern TimestampTz letter_retries_run(GroupCall *call);
extern TimestampTz letter_retries_next(GroupCall *call, bool *held);

#endif /* STREAMS_LETTER_RETRIES_H */
