/*
 * maintenance.h
 *	  What the retention worker does for groups, and what the core asks of
 *	  them.
 */
#ifndef STREAMS_MAINTENANCE_H
#define STREAMS_MAINTENANCE_H

#include "stream/features.h"

extern const Feature group_feature;

#endif /* STREAMS_MAINTENANCE_H */
