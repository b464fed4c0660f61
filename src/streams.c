/*
 * streams.c
 *	  Loading of the library, and the list of its features.
 *
 * The life of one entry:
 *
 * stream_append (stream/append.c) checks the call, takes the stream's append
 * lock, finds the last seq, inserts the row behind it, and releases the lock at
 * once.  stream/changes.c remembers the stream until the transaction ends.
 * After the commit, it wakes the backends that wait for the stream (wait/), and
 * adds the stream's name to a set in shared memory (notify/queue.c).
 *
 * The launcher (launcher/) sees to it that the database has a notifier
 * (notify/notifier.c), which turns that set into one NOTIFY transaction per
 * tick.  A listener then calls stream_read (stream/read.c), which returns the
 * entries up to the first whose transaction is still open.  A consumer
 * (consumer/) or a group (group/) reads in the same way, but keeps its position
 * in a table.  Some time later, retention (retention/) removes the entry.
 *
 * A crash loses the wake-ups that were queued, and nothing else.  It also ends
 * every listener's connection, and a reader reads again when it reconnects.
 *
 * The folders below a feature know it only through the lines in this file.
 * docs/internals.md gives an overview, and each folder's README.md argues its
 * invariants and races.
 */
#include "postgres.h"

#include "acl/grants.h"
#include "autonomous/requests.h"
#include "base/common.h"
#include "base/settings.h"
#include "caller/handover.h"
#include "capture/capture_creator.h"
#include "consumer/consume.h"
#include "feed/feed_changes.h"
#include "feed/feed_counter.h"
#include "feed/feed_feature.h"
#include "feed/feed_writers.h"
#include "feed/history_worker.h"
#include "gateway/properties.h"
#include "group/backfill.h"
#include "group/clock_steps.h"
#include "group/group_changes.h"
#include "group/group_waiters.h"
#include "group/low_water.h"
#include "group/maintenance.h"
#include "group/ready_cache.h"
#include "guard/guard_commands.h"
#include "launcher/database_commands.h"
#include "launcher/launcher.h"
#include "notify/id_pool.h"
#include "notify/listened_channels.h"
#include "notify/message_pool.h"
#include "notify/notifier.h"
#include "notify/pending_messages.h"
#include "notify/queue.h"
#include "notify/shared_channel.h"
#include "rel/index_leaf.h"
#include "retention/retention_worker.h"
#include "schedule/due_times.h"
#include "schedule/schedule_feature.h"
#include "schedule/scheduler.h"
#include "shmem/registry.h"
#include "shmem/segment.h"
#include "shmem/server_settings.h"
#include "stream/append_lock.h"
#include "stream/changes.h"
#include "stream/late_commits.h"
#include "stream/tail_cache.h"
#include "wait/waiters.h"
#include "xact/cache_generation.h"
#include "xact/open_writers.h"
#include "xact/transaction.h"

PG_MODULE_MAGIC;

/*
 * The features that hear of appends, trims and deletes, in the order in which
 * they are called.  Consumers come first because they answer with one index
 * scan, and retention asks no further once one feature still needs a stream.
 * Scheduled entries come next, so that no other feature's failing maintenance
 * keeps them from being discovered after a start.
 */
static const Feature *const features[] = {&consumer_feature, &schedule_feature, &group_feature, &feed_feature, &gateway_feature, NULL};

/*
 * All that runs when a transaction ends, in the order of the calls.
 * xact/README.md says what may run at each stage.
 */
static const TransactionCallbacks transaction_callbacks = {
	/*
	 * The check that can refuse the commit comes first, and then the modules
	 * that still write rows.  The groups' commit locks and the decision to wait
	 * for the disk must cover those rows, so they follow.  Room in the queue is
	 * reserved last, and a delete that finds none becomes a pending message.
	 */
	.pre_commit = {
		handover_pre_commit,
		late_commits_pre_commit,
		backfill_pre_commit,
		group_changes_pre_commit,
		transaction_pre_commit,
		due_times_pre_commit,
		changes_pre_commit,
		pending_messages_pre_commit,
	},
	.pre_prepare = {
		handover_pre_commit,
		cache_generation_pre_prepare,
		pending_messages_pre_prepare,
	},

	/*
	 * Shared state is corrected before a stream's readers are woken, so that
	 * none of them goes by an old low-water mark or cache generation.
	 */
	.at_end = {
		handover_at_end,
		database_commands_at_end,
		backfill_at_end,
		group_changes_at_end,
		feed_changes_at_end,
		cache_generation_at_end,
		due_times_at_end,
		changes_at_end,
		pending_messages_at_end,
	},
	.at_subabort = {
		handover_at_subabort,
		backfill_at_subabort,
		group_changes_at_subabort,
		feed_changes_at_subabort,
		changes_at_subabort,
		pending_messages_at_subabort,
	},
};

void
_PG_init(void)
{
	features_define(features);
	transaction_install_callbacks(&transaction_callbacks);
	shared_channel_define_setting();
	settings_define();

	/* guard/ */
	utility_add_handler(guard_commands_utility);

	/* capture/ */
	utility_add_handler(capture_creator_utility);
	capture_creator_install_hook();

	/* Loaded by one session, the library can read, and refuses to write. */
	if (!process_shared_preload_libraries_in_progress)
		return;

	/* stream/, and the layers below it */
	shmem_add_part(registry_shmem_size, registry_shmem_attach);
	shmem_add_part(index_leaf_shmem_size, index_leaf_shmem_attach);
	shmem_add_part(open_writers_shmem_size, open_writers_shmem_attach);
	shmem_add_part(waiters_shmem_size, waiters_shmem_attach);
	shmem_add_part(append_lock_shmem_size, append_lock_shmem_attach);
	shmem_add_part(tail_cache_shmem_size, tail_cache_shmem_attach);
	utility_add_handler(grants_utility);
	handover_install_hooks();

	/* launcher/ */
	launcher_register();
	shmem_add_part(server_settings_shmem_size, server_settings_shmem_attach);
	utility_add_handler(database_commands_utility);

	/* notify/ */
	shmem_add_part(shared_channel_shmem_size, shared_channel_shmem_attach);
	shmem_add_part(queue_shmem_size, queue_shmem_attach);
	shmem_add_part(id_pool_shmem_size, id_pool_shmem_attach);
	shmem_add_part(message_pool_shmem_size, message_pool_shmem_attach);
	shmem_add_part(listened_channels_shmem_size, listened_channels_shmem_attach);
	utility_add_handler(shared_channel_utility);
	utility_add_handler(listened_channels_utility);
	notifier_define(changes_rollback_released);

	/* autonomous/ */
	shmem_add_part(requests_shmem_size, requests_shmem_attach);
	writer_define(scheduler_take_turn);

	/* schedule/ */
	shmem_add_part(due_times_shmem_size, due_times_shmem_attach);

	/* feed/ */
	shmem_add_part(feed_counter_shmem_size, feed_counter_shmem_attach);
	shmem_add_part(feed_writers_shmem_size, feed_writers_shmem_attach);
	worker_define(WORKER_HISTORY, &history_worker);

	/* group/ */
	shmem_add_part(ready_cache_shmem_size, ready_cache_shmem_attach);
	shmem_add_part(clock_steps_shmem_size, clock_steps_shmem_attach);
	shmem_add_part(low_water_shmem_size, low_water_shmem_attach);
	shmem_add_part(group_waiters_shmem_size, group_waiters_shmem_attach);

	/* retention/ */
	worker_define(WORKER_RETENTION, &retention_worker);
}
