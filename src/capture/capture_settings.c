/*
 * capture_settings.c
 *	  The settings under which captured values are printed.
 *
 * Output functions and casts follow the session's settings, but an event must
 * not depend on who wrote the row.  So while a row is printed, the styles are
 * Postgres's defaults.  The time zone and the locales have no such default, as
 * initdb picks them, and an amount of money means nothing without its locale.
 * They are those that the database gives a session that asks for nothing else.
 */
#include "postgres.h"

#include "utils/builtins.h"
#include "utils/bytea.h"
#include "utils/float.h"
#include "utils/guc.h"
#include "utils/memutils.h"
#include "utils/xml.h"

#include "base/common.h"
#include "base/settings.h"
#include "capture/capture_settings.h"
#include "shmem/server_settings.h"

/*
 * Return the value of server_setting_names[number] that this database gives a
 * new session.  It is looked up once in the life of a backend.
 */
static const char *
database_value(int number)
{
	static const char *known[NUM_SERVER_SETTINGS];

	if (known[number] == NULL)
	{
		const char *value = settings_stored_value(MyDatabaseId, InvalidOid, server_setting_names[number]);

		if (value == NULL)
			value = settings_stored_value(InvalidOid, InvalidOid, server_setting_names[number]);
		if (value == NULL)
			value = server_settings_get(number);
		known[number] = MemoryContextStrdup(TopMemoryContext, value);
	}
	return known[number];
}

/*
 * Change a setting as a function's SET clause does, so that an error undoes the
 * change too.  The first change opens the GUC nest level *level.  A database's
 * value that this server rejects is passed over, as it is at a session's start.
 */
static void
override(int *level, const char *name, const char *value)
{
	if (*level == SETTINGS_UNCHANGED)
		*level = NewGUCNestLevel();
	(void) set_config_option(name, value, PGC_USERSET, PGC_S_SESSION, GUC_ACTION_SAVE, true, DEBUG1, false);
}

/*
 * Switch to the settings under which values are printed, and return the level
 * to pass to capture_settings_restore().  The library must be preloaded.
 */
int
capture_settings_pin_formats(void)
{
	int level = SETTINGS_UNCHANGED;

	if (DateStyle != USE_ISO_DATES)
		override(&level, "DateStyle", "ISO");
	if (IntervalStyle != INTSTYLE_POSTGRES)
		override(&level, "IntervalStyle", "postgres");
	if (extra_float_digits < 1) /* all higher values print alike */
		override(&level, "extra_float_digits", "1");
	if (bytea_output != BYTEA_OUTPUT_HEX)
		override(&level, "bytea_output", "hex");
	if (xmlbinary != XMLBINARY_BASE64)
		override(&level, "xmlbinary", "base64");
	if (quote_all_identifiers)
		override(&level, "quote_all_identifiers", "off");
	for (int i = 0; i < NUM_SERVER_SETTINGS; i++)
		if (strcmp(GetConfigOption(server_setting_names[i], false, false), database_value(i)) != 0)
			override(&level, server_setting_names[i], database_value(i));
	return level;
}

/*
 * Switch to the default search path, less what differs between writers:
 * "$user", and temporary objects that hide others.  Return the level to pass to
 * capture_settings_restore().
 *
 * This is only for values that print as an object's name, since a user's cast
 * to json may need the writer's path to run at all.
 */
int
capture_settings_fix_search_path(void)
{
	int level = SETTINGS_UNCHANGED;

	override(&level, "search_path", "public, pg_temp");
	return level;
}

void
capture_settings_restore(int level)
{
	if (level != SETTINGS_UNCHANGED)
		AtEOXact_GUC(true, level);
}
