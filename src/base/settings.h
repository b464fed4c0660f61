/*
 * settings.h
 *	  The library's settings, and reading those that are stored for a database.
 */
#ifndef STREAMS_SETTINGS_H
#define STREAMS_SETTINGS_H

#include "datatype/timestamp.h"

extern int streams_tick;
extern int streams_maintenance_interval;
extern Interval streams_default_ttl;
extern int streams_max_entry_size;

extern void settings_define(void);
extern char *settings_stored_value(Oid database, Oid role, const char *name);

#endif /* STREAMS_SETTINGS_H */
