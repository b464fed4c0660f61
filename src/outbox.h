/*
 * outbox.h
 *	  Turns a batch from the queue into notifications.
 */
#ifndef STREAMS_OUTBOX_H
#define STREAMS_OUTBOX_H

#include "queue.h"

extern List *outbox_fill(const Batch *batch, IdRange *unsent, bool *complete);

#endif /* STREAMS_OUTBOX_H */
