/*
 * worker_kinds.c
 *	  The kinds of worker that the launcher starts for a database.
 */
#include "postgres.h"

#include "launcher/worker_kinds.h"
#include "notify/queue.h"

static TimestampTz
notifier_wanted_since(const DatabaseSlot *slot)
{
	return queue_pending_since(slot) != 0 ? queue_pending_since(slot) : NEVER;
}

static TimestampTz
retention_wanted_since(const DatabaseSlot *slot)
{
	return slot->retention_due;
}

static TimestampTz
writer_wanted_since(const DatabaseSlot *slot)
{
	return slot->requests.length > 0 ? slot->requests_since : NEVER;
}

const KindOfWorker worker_kinds[NUM_WORKER_KINDS] = {
	[WORKER_NOTIFIER] = {"streams notifier", "streams_notifier_main", notifier_wanted_since, 20, false},
	[WORKER_RETENTION] = {"streams retention", "streams_retention_main", retention_wanted_since, 50, true},
	[WORKER_WRITER] = {"streams writer", "streams_writer_main", writer_wanted_since, 50, false},
};
