/*
 * consume.h
 *	  Looking at streams from the checkpoints of a consumer.
 */
#ifndef STREAMS_CONSUME_H
#define STREAMS_CONSUME_H

#include "stream/cursors.h"

extern bool consume_look(void *arg, Look *look);

#endif /* STREAMS_CONSUME_H */
