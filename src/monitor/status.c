/*
 * status.c
 *	  The rows of stream_status: the state of each database's notifier.
 */
#include "postgres.h"

#include "catalog/pg_authid.h"
#include "commands/dbcommands.h"
#include "mb/pg_wchar.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "acl/access.h"
#include "base/result_set.h"
#include "notify/queue.h"

enum
{
	STATUS_DATABASE,
	STATUS_WORKER_PID,
	STATUS_PENDING,
	STATUS_OLDEST_PENDING_AGE,
	STATUS_TICKS,
	STATUS_NOTIFICATIONS_SENT,
	STATUS_OVERFLOWS,
	STATUS_LAST_ERROR,
	STATUS_LAST_ERROR_AT,
	STATUS_COLUMNS
};

/*
 * Returns a notifier's error message as text.  It is in the encoding of its own
 * database, which may not be ours.
 */
static Datum
error_text(char *message)
{
	if (!pg_verifymbstr(message, (int) strlen(message), true))
		for (char *byte = message; *byte != '\0'; byte++)
			if (IS_HIGHBIT_SET(*byte))
				*byte = '?';
	return CStringGetTextDatum(message);
}

static Datum
age_of(TimestampTz since)
{
	return DirectFunctionCall2(timestamp_mi, TimestampTzGetDatum(GetCurrentTimestamp()), TimestampTzGetDatum(since));
}

/* Adds a database's row.  The slot must be a private copy. */
static void
add_status(ReturnSetInfo *result, DatabaseSlot *slot, const char *database)
{
	TimestampTz since = queue_pending_since(slot);
	bool hides_error = slot->last_error_in_public[0] != '\0' && !superuser() &&
					   !(slot->dbid == MyDatabaseId && access_is_owner(GetUserId()));
	Datum values[STATUS_COLUMNS] = {
		[STATUS_DATABASE] = DirectFunctionCall1(namein, CStringGetDatum(database)),
		[STATUS_WORKER_PID] = Int32GetDatum(slot->workers[WORKER_NOTIFIER].pid),
		[STATUS_PENDING] = Int64GetDatum(queue_pending_count(slot)),
		[STATUS_OLDEST_PENDING_AGE] = age_of(since),
		[STATUS_TICKS] = Int64GetDatum(slot->ticks),
		[STATUS_NOTIFICATIONS_SENT] = Int64GetDatum(slot->notifications_sent),
		[STATUS_OVERFLOWS] = Int64GetDatum(slot->overflows),
		[STATUS_LAST_ERROR] = error_text(hides_error ? slot->last_error_in_public : slot->last_error),
		[STATUS_LAST_ERROR_AT] = TimestampTzGetDatum(slot->last_error_at),
	};
	bool nulls[STATUS_COLUMNS] = {
		[STATUS_WORKER_PID] = slot->workers[WORKER_NOTIFIER].pid == 0,
		[STATUS_OLDEST_PENDING_AGE] = since == 0,
		[STATUS_LAST_ERROR] = slot->last_error_at == 0,
		[STATUS_LAST_ERROR_AT] = slot->last_error_at == 0,
	};

	tuplestore_putvalues(result->setResult, result->setDesc, values, nulls);
}

/*
 * Copies this database's slot, or an empty one, and with "all" those of the
 * other databases in use.  Returns how many.  Takes the registry lock.
 */
static int
copy_slots(DatabaseSlot *copies, bool all)
{
	int count = 1;

	copies[0] = (DatabaseSlot){.dbid = MyDatabaseId};
	if (!shmem_is_preloaded())
		return count;

	registry_lock(LW_SHARED);
	for (int i = 0; i < streams_registry->nslots; i++)
	{
		const DatabaseSlot *slot = &streams_registry->slots[i];

		if (slot->dbid == MyDatabaseId)
			copies[0] = *slot;
		else if (all && OidIsValid(slot->dbid) && slot->written)
			copies[count++] = *slot;
	}
	registry_unlock();
	return count;
}

/* The rows of the view stream_status. */
SQL_FUNCTION(stream_get_status)
{
	ReturnSetInfo *result = result_set_begin(fcinfo, STATUS_COLUMNS);
	bool all = has_privs_of_role(GetUserId(), ROLE_PG_READ_ALL_STATS);
	DatabaseSlot *copies;
	int count;

	if (!all && !access_is_owner(GetUserId()))
		return (Datum) 0;

	copies = palloc((MaxBackends + 1) * sizeof(DatabaseSlot));
	count = copy_slots(copies, all);
	for (int i = 0; i < count; i++)
	{
		const char *database = get_database_name(copies[i].dbid);

		if (database != NULL)
			add_status(result, &copies[i], database);
	}
	return (Datum) 0;
}
