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

/* As in libpq/auth.h, which cannot be included without the headers of Kerberos and OpenSSL. */
typedef void (*ClientAuthentication_hook_type)(struct Port *port, int status);
extern PGDLLIMPORT ClientAuthentication_hook_type ClientAuthentication_hook;

typedef struct RegionalSetting
{
	const char *name;
	char *value; /* in TopMemoryContext */
} RegionalSetting;

static RegionalSetting regional[] = {{"TimeZone"}, {"lc_monetary"}, {"lc_numeric"}, {"lc_time"}};
static bool knows_database_values = false;
static ClientAuthentication_hook_type previous_hook = NULL;

static void
remember(RegionalSetting *setting, const char *value)
{
	char *previous = setting->value;

	setting->value = MemoryContextStrdup(TopMemoryContext, value);
	if (previous != NULL)
		pfree(previous);
}

static void
remember_server_values(void)
{
	for (int i = 0; i < lengthof(regional); i++)
		remember(&regional[i], GetConfigOptionResetString(regional[i].name));
}

/* The last moment before the client's and the role's values replace the server's. */
static void
on_authentication(struct Port *port, int status)
{
	if (previous_hook != NULL)
		previous_hook(port, status);
	remember_server_values();
}

void
capture_settings_install_hook(void)
{
	remember_server_values();
	previous_hook = ClientAuthentication_hook;
	ClientAuthentication_hook = on_authentication;
}

/* Those set for all roles in this database, or with InvalidOid in all. */
static void
remember_database_values(Oid database)
{
	for (int i = 0; i < lengthof(regional); i++)
	{
		const char *value = settings_stored_value(database, InvalidOid, regional[i].name);

		if (value != NULL)
			remember(&regional[i], value);
	}
}

/*
 * Works like a function's SET clause, so an error undoes it too.  A database's
 * value that this server rejects is passed over, as it is at a session's start.
 */
static void
fix(int *level, const char *name, const char *value)
{
	if (*level == SETTINGS_UNCHANGED)
		*level = NewGUCNestLevel();
	(void) set_config_option(name, value, PGC_USERSET, PGC_S_SESSION, GUC_ACTION_SAVE, true, DEBUG1, false);
}

static void
fix_regional(int *level)
{
	if (!knows_database_values)
	{
		remember_database_values(InvalidOid);
		remember_database_values(MyDatabaseId);
		knows_database_values = true;
	}
	for (int i = 0; i < lengthof(regional); i++)
		if (strcmp(GetConfigOption(regional[i].name, false, false), regional[i].value) != 0)
			fix(level, regional[i].name, regional[i].value);
}

/* Returns what capture_settings_restore takes. */
int
capture_settings_fix_formats(void)
{
	int level = SETTINGS_UNCHANGED;

	if (DateStyle != USE_ISO_DATES)
		fix(&level, "DateStyle", "ISO");
	if (IntervalStyle != INTSTYLE_POSTGRES)
		fix(&level, "IntervalStyle", "postgres");
	if (extra_float_digits < 1) /* all higher values print alike */
		fix(&level, "extra_float_digits", "1");
	if (bytea_output != BYTEA_OUTPUT_HEX)
		fix(&level, "bytea_output", "hex");
	if (xmlbinary != XMLBINARY_BASE64)
		fix(&level, "xmlbinary", "base64");
	if (quote_all_identifiers)
		fix(&level, "quote_all_identifiers", "off");
	fix_regional(&level);
	return level;
}

/*
 * The default path, less what differs between writers: "$user", and temporary
 * objects that hide others.  Only for values that print as an object's name,
 * since a user's cast to json may need the writer's path to run at all.
 */
int
capture_settings_fix_search_path(void)
{
	int level = SETTINGS_UNCHANGED;

	fix(&level, "search_path", "public, pg_temp");
	return level;
}

void
capture_settings_restore(int level)
{
	if (level != SETTINGS_UNCHANGED)
		AtEOXact_GUC(true, level);
}
