/*
 * streams.c
 *	  Loading of the library.
 *
 * The life of one entry:
 *
 * append.c checks the call.  tail.c takes the stream's append lock and finds
 * its last seq, appender.c applies the rules, insert.c inserts the row, and the
 * lock is released at once.
 * transaction.c remembers the stream.  After the commit it
 * wakes the backends that wait for that stream (waiters.c) and adds the name
 * to a set in shared memory (queue.c).  launcher.c sees to it that the database
 * has a notifier (notifier.c), which turns the set into one NOTIFY transaction
 * per tick.  The listener calls stream_read (read.c), and entries.c hands it
 * the rows up to the first whose transaction is still open.  Some time later
 * retention.c removes them.
 *
 * A crash loses the wake-ups that were queued, and nothing else.  It also ends
 * every listener's connection, and a reader reads again when it reconnects.
 *
 * docs/internals.md has the invariants, the lock order and the races.
 */
#include "postgres.h"

#include "autonomous/requests.h"
#include "base/common.h"
#include "base/settings.h"
#include "caller/handover.h"
#include "capture/capture_settings.h"
#include "capture/new_triggers.h"
#include "consumer/checkpoints.h"
#include "group/backfill.h"
#include "group/clock_steps.h"
#include "group/group_changes.h"
#include "group/group_waiters.h"
#include "group/low_water.h"
#include "group/maintenance.h"
#include "group/ready_cache.h"
#include "guard/enabled_triggers.h"
#include "guard/repack.h"
#include "launcher/database_commands.h"
#include "launcher/launcher_request.h"
#include "notify/access_commands.h"
#include "notify/id_pool.h"
#include "notify/message_pool.h"
#include "notify/queue.h"
#include "notify/shared_channel.h"
#include "shmem/registry.h"
#include "shmem/segment.h"
#include "stream/late_commits.h"
#include "stream/lock_signals.h"
#include "stream/tail_cache.h"
#include "wait/waiters.h"
#include "xact/cache_generation.h"
#include "xact/open_writers.h"
#include "xact/transaction.h"

PG_MODULE_MAGIC;

static const ShmemPart shmem_parts[] = {
	{registry_shmem_size, registry_shmem_attach},
	{shared_channel_shmem_size, shared_channel_shmem_attach},
	{queue_shmem_size, queue_shmem_attach},
	{id_pool_shmem_size, id_pool_shmem_attach},
	{message_pool_shmem_size, message_pool_shmem_attach},
	{waiters_shmem_size, waiters_shmem_attach},
	{lock_signals_shmem_size, lock_signals_shmem_attach},
	{open_writers_shmem_size, open_writers_shmem_attach},
	{tail_cache_shmem_size, tail_cache_shmem_attach},
	{requests_shmem_size, requests_shmem_attach},
	{ready_cache_shmem_size, ready_cache_shmem_attach},
	{clock_steps_shmem_size, clock_steps_shmem_attach},
	{low_water_shmem_size, low_water_shmem_attach},
	{group_waiters_shmem_size, group_waiters_shmem_attach},
};

/*
 * The features that hear of appends, trims and deletes, in the order in which they
 * are called.  Consumers come first because they answer with one index scan, and
 * retention asks no further once one feature still needs a stream.
 */
static const Feature *const features[] = {&consumer_feature, &group_feature, NULL};

void
_PG_init(void)
{
	features_define(features);
	shared_channel_define_setting();
	settings_define();
	transaction_install_callbacks();
	cache_generation_install_callback();
	group_changes_install_callbacks();
	backfill_install_callbacks();
	late_commits_install_callback();
	new_triggers_install_hook();
	enabled_triggers_install_hook();
	repack_install_hook();

	/* Loaded by one session, the library can read, and refuses to write. */
	if (!process_shared_preload_libraries_in_progress)
		return;

	shmem_define(shmem_parts, lengthof(shmem_parts));
	access_commands_install_hook();
	database_commands_install_hook();
	capture_settings_install_hook();
	handover_install_hooks();
	launcher_register();
}
