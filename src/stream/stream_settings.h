/*
 * stream_settings.h
 *	  A stream's settings as arguments, and their defaults by prefix.
 */
#ifndef STREAMS_STREAM_SETTINGS_H
#define STREAMS_STREAM_SETTINGS_H

#include "stream/catalog.h"

/*
 * Settings with a flag for each that was given.  Left out is not the same as
 * zero.
 */
typedef struct GivenSettings
{
	StreamSettings values;
	bool ttl;
	bool max_entries;
	bool max_age;
	bool idle_timeout;
	bool metadata;
} GivenSettings;

extern GivenSettings settings_arguments(FunctionCallInfo fcinfo, const char *name);
extern void settings_overwrite(StreamSettings *settings, const GivenSettings *given);
extern StreamSettings defaults_for_stream(const char *name, const GivenSettings *given, const Interval *default_ttl);

#endif /* STREAMS_STREAM_SETTINGS_H */
