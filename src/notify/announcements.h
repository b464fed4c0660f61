/*
 * announcements.h
 *	  Turns a batch from the queue into notifications.
 */
#ifndef STREAMS_ANNOUNCEMENTS_H
#define STREAMS_ANNOUNCEMENTS_H

#include "notify/queue.h"

extern List *announcements_of_batch(const Batch *batch, IdRange *unsent, bool *complete);

#endif /* STREAMS_ANNOUNCEMENTS_H */
