/*
 * consume.h
 *	  The callbacks through which the core reaches consumers.
 */
#ifndef STREAMS_CONSUME_H
#define STREAMS_CONSUME_H

#include "stream/features.h"

extern const Feature consumer_feature;

#endif /* STREAMS_CONSUME_H */
