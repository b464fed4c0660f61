/*
 * feed_feature.h
 *	  What the core asks of feeds.
 */
#ifndef STREAMS_FEED_FEATURE_H
#define STREAMS_FEED_FEATURE_H

#include "stream/features.h"

extern const Feature feed_feature;

#endif /* STREAMS_FEED_FEATURE_H */
