/*
 * streams.c
 *	  Loading of the library.
 *
 * The life of one entry:
 *
 * append.c checks the call.  tail.c takes the stream's short lock and finds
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

#include "api/access_commands.h"
#include "api/capture_settings.h"
#include "api/enabled_triggers.h"
#include "api/handover.h"
#include "api/new_triggers.h"
#include "api/repack.h"
#include "base/common.h"
#include "base/settings.h"
#include "commit/direct_changes.h"
#include "commit/group_changes.h"
#include "commit/transaction.h"
#include "groups/enrolment.h"
#include "shmem/clock_steps.h"
#include "shmem/floors.h"
#include "shmem/group_waiters.h"
#include "shmem/id_pool.h"
#include "shmem/launcher_request.h"
#include "shmem/lock_signals.h"
#include "shmem/marker_cache.h"
#include "shmem/message_pool.h"
#include "shmem/open_writers.h"
#include "shmem/queue.h"
#include "shmem/registry.h"
#include "shmem/requests.h"
#include "shmem/segment.h"
#include "shmem/shared_channel.h"
#include "shmem/tail_cache.h"
#include "shmem/waiters.h"
#include "store/late_commits.h"
#include "workers/database_commands.h"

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
	{marker_cache_shmem_size, marker_cache_shmem_attach},
	{clock_steps_shmem_size, clock_steps_shmem_attach},
	{floors_shmem_size, floors_shmem_attach},
	{group_waiters_shmem_size, group_waiters_shmem_attach},
};

void
_PG_init(void)
{
	shared_channel_define_setting();
	settings_define();
	transaction_install_callbacks();
	direct_changes_install_callback();
	group_changes_install_callbacks();
	enrolment_install_callbacks();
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
