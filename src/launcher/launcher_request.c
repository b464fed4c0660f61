/*
 * launcher_request.c
 *	  Asking the postmaster for the launcher, or for another worker.
 */
#include "postgres.h"

#include "launcher/launcher_request.h"
#include "shmem/registry.h"

#define LAUNCHER_RESTART_SECONDS 1

#define NO_SLOT_MESSAGE "could not start a streams worker: no free background worker slot"
#define SHORTAGE_MESSAGE "streams workers are taking turns: max_worker_processes is too low"

BackgroundWorker
launcher_describe_worker(const char *type, const char *function)
{
	BackgroundWorker worker = {
		.bgw_flags = BGWORKER_SHMEM_ACCESS | BGWORKER_BACKEND_DATABASE_CONNECTION,
		.bgw_start_time = BgWorkerStart_RecoveryFinished,
		.bgw_restart_time = BGW_NEVER_RESTART,
	};

	strlcpy(worker.bgw_library_name, EXTENSION_NAME, sizeof(worker.bgw_library_name));
	strlcpy(worker.bgw_function_name, function, sizeof(worker.bgw_function_name));
	strlcpy(worker.bgw_type, type, sizeof(worker.bgw_type));
	strlcpy(worker.bgw_name, type, sizeof(worker.bgw_name));
	return worker;
}

/* Tells each of the databases, and the log for all at once.  Frees the list. */
static void
report(List *databases, const char *message, const char *detail)
{
	static TimestampTz logged_at = 0;
	TimestampTz now = GetCurrentTimestamp();
	bool should_log = false;
	ListCell *cell;

	foreach(cell, databases)
		should_log |= registry_report_error(lfirst_oid(cell), message, NULL);
	list_free(databases);

	if (!should_log || !TimestampDifferenceExceeds(logged_at, now, LOG_INTERVAL_MS))
		return;
	logged_at = now;
	ereport(LOG,
			errcode(ERRCODE_CONFIGURATION_LIMIT_EXCEEDED),
			errmsg("%s", message),
			errdetail("%s", detail),
			errhint("Raise max_worker_processes."));
}

void
launcher_report_no_slot(List *databases)
{
	report(databases, NO_SLOT_MESSAGE, "Until one is free, notifications and retention wait, and autonomous appends fail.");
}

void
launcher_report_shortage(List *databases)
{
	report(databases, SHORTAGE_MESSAGE, "More databases are busy than there are worker slots, so each is served late.");
}

/* While the library is being preloaded. */
void
launcher_register(void)
{
	BackgroundWorker worker = launcher_describe_worker("streams launcher", "streams_launcher_main");

	worker.bgw_restart_time = LAUNCHER_RESTART_SECONDS;
	if (!IsBinaryUpgrade)
		RegisterBackgroundWorker(&worker);
}
