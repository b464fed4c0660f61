/*
 * autonomous_batch.h
 *	  One transaction of the writer: the appends of many callers.
 */
#ifndef STREAMS_AUTONOMOUS_BATCH_H
#define STREAMS_AUTONOMOUS_BATCH_H

#include "autonomous/requests.h"

extern void autonomous_batch_set_up(void);
extern bool autonomous_batch_try(const List *errands, Errand **culprit, Answer *failure);
extern int64 autonomous_batch_last_commit_us(void);

#endif /* STREAMS_AUTONOMOUS_BATCH_H */
