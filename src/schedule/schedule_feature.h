/*
 * schedule_feature.h
 *	  What the core asks of scheduled entries.
 */
#ifndef STREAMS_SCHEDULE_FEATURE_H
#define STREAMS_SCHEDULE_FEATURE_H

#include "stream/features.h"

extern const Feature schedule_feature;

#endif /* STREAMS_SCHEDULE_FEATURE_H */
