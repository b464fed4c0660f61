/*
 * server_settings.c
 *	  The server's own time zone and locales, for sessions that have others.
 *
 * A session cannot ask Postgres for the server's value of a setting, since the
 * value of its client or role replaces even the one that RESET returns to.  The
 * launcher has no client, role or database, so it publishes its own values here
 * after each reload.  Until the launcher has started, the postmaster's stand.
 */
#include "postgres.h"

#include "pgtime.h"
#include "utils/guc.h"

#include "shmem/registry.h"
#include "shmem/server_settings.h"

/* Holds the name of any time zone, and Postgres allows less for a locale's. */
typedef char SettingValue[TZ_STRLEN_MAX + 1];

const char *const server_setting_names[NUM_SERVER_SETTINGS] = {"TimeZone", "lc_monetary", "lc_numeric", "lc_time"};

/* In shared memory, in the order of the names, under the registry lock. */
static SettingValue *values = NULL;

static void
store_own_values(void)
{
	for (int i = 0; i < NUM_SERVER_SETTINGS; i++)
		strlcpy(values[i], GetConfigOption(server_setting_names[i], false, false), sizeof(SettingValue));
}

Size
server_settings_shmem_size(void)
{
	return NUM_SERVER_SETTINGS * sizeof(SettingValue);
}

void
server_settings_shmem_attach(void *area, bool initialize)
{
	values = area;
	if (initialize)
		store_own_values();
}

/* Publish the launcher's values, unless it has not reloaded since it last did. */
void
server_settings_publish(void)
{
	static TimestampTz published_reload = DT_NOBEGIN;

	if (published_reload == PgReloadTime)
		return;
	registry_lock(LW_EXCLUSIVE);
	store_own_values();
	registry_unlock();
	published_reload = PgReloadTime;
}

/* Return a copy of the server's value of server_setting_names[number]. */
char *
server_settings_get(int number)
{
	SettingValue value;

	registry_lock(LW_SHARED);
	strlcpy(value, values[number], sizeof(value));
	registry_unlock();
	return pstrdup(value);
}
