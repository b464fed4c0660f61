/*
 * defaults.h
 *	  Rows of stream_prefixes: the settings that new streams get by their name.
 */
#ifndef STREAMS_DEFAULTS_H
#define STREAMS_DEFAULTS_H

#include "stream/catalog.h"

/* Settings of which some are left out, which is not the same as zero. */
typedef struct GivenSettings
{
	StreamSettings values;
	bool ttl;
	bool max_entries;
	bool max_age;
	bool idle_timeout;
	bool metadata;
} GivenSettings;

extern void settings_overwrite(StreamSettings *settings, const GivenSettings *given);
extern StreamSettings defaults_for_stream(const char *name, const GivenSettings *given, const Interval *default_ttl);
extern void defaults_set(const char *prefix, const GivenSettings *given);

#endif /* STREAMS_DEFAULTS_H */
