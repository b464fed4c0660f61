/*
 * letter_retries.h
 *	  Trying again to write the dead letters that were refused.
 */
#ifndef STREAMS_LETTER_RETRIES_H
#define STREAMS_LETTER_RETRIES_H

#include "group/work.h"

extern TimestampTz letter_retries_run(Work *work);
extern TimestampTz letter_retries_next(Work *work, bool *held);

#endif /* STREAMS_LETTER_RETRIES_H */
