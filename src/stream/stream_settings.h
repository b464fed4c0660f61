/*
 * stream_settings.h
 *	  The settings of a stream as arguments.
 */
#ifndef STREAMS_STREAM_SETTINGS_H
#define STREAMS_STREAM_SETTINGS_H

#include "stream/defaults.h"

extern GivenSettings settings_arguments(FunctionCallInfo fcinfo, const char *name);

#endif /* STREAMS_STREAM_SETTINGS_H */
