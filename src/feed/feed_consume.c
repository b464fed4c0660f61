/*
 * feed_consume.c
 *	  stream_claim_feed, stream_seek_feed and stream_drop_feed_consumer.
 *
 * A claim locks a checkpoint and reads from it, and only a seek moves it.  So a
 * statement that does not take all of a claim's rows acknowledges none of them.
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/snapmgr.h"

#include "acl/access.h"
#include "base/arguments.h"
#include "feed/feed_changes.h"
#include "feed/feed_checkpoints.h"
#include "feed/feed_lag.h"
#include "feed/feed_names.h"
#include "feed/feed_read.h"
#include "stream/append_lock.h"
#include "wait/waiting.h"
#include "xact/transaction.h"

/* The arguments with which each of the functions begins. */
typedef struct FeedConsumer
{
	const char *name;
	const char *prefix;
	ReadResult result; /* of a claim */
} FeedConsumer;

/* Parses the consumer and the prefix, and checks the caller's grant. */
static FeedConsumer
consumer_arguments(FunctionCallInfo fcinfo)
{
	FeedConsumer consumer = {.name = name_argument(fcinfo, 0, "consumer name")};

	consumer.prefix = prefix_argument(fcinfo, 1);
	access_require(PRIVILEGE_CONSUME, consumer.prefix);
	return consumer;
}

/*
 * Has a sweep come between the snapshot that showed the feed, and our creating or
 * moving back a checkpoint?  That snapshot may then show entries whose deletion
 * the consumer would never learn of.
 */
static bool
missed_a_sweep(const Feed *feed, const FeedConsumer *consumer)
{
	Feed latest;

	if (!feed_changes_checkpoint_lowered() || !feed_catalog_find_id(feed->id, LATEST, &latest) || latest.horizon == feed->horizon)
		return false;
	if (IsolationUsesXactSnapshot())
		ereport(ERROR,
				errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
				errmsg("could not serialize access to consumer \"%s\" of prefix \"%s\"", consumer->name, consumer->prefix),
				errdetail("The feed has forgotten removed entries since the transaction began."),
				errhint("Retry the transaction, or commit a seek before the first claim."));
	return true;
}

/*
 * Locks the checkpoint that the snapshot shows, and reads from it.  Returns true,
 * and reads nothing, if that takes a newer snapshot.
 */
static bool
claim_with(FeedConsumer *consumer, Snapshot snapshot)
{
	FeedCheckpoint checkpoint;
	RowLockResult locked;
	Feed feed;

	feed_catalog_require(consumer->prefix, snapshot, &feed);
	checkpoint = feed_checkpoint_find(&feed, consumer->prefix, consumer->name, snapshot);
	locked = feed_checkpoint_lock(&checkpoint, false);
	if (locked == ROW_CHANGED || (locked == ROW_LOCKED && missed_a_sweep(&feed, consumer)))
		return true;
	if (locked == ROW_LOCKED)
		feed_read_into(&consumer->result, &feed, consumer->prefix, snapshot, checkpoint.feed_seq);
	return false;
}

/* The AttemptFunction of a claim.  A statement that must keep its snapshot gets nothing if that is too old. */
static bool
attempt_claim(void *arg, ReadAttempt *attempt)
{
	FeedConsumer *consumer = arg;
	bool again = claim_with(consumer, attempt->snapshot) && attempt->may_renew;

	while (again)
	{
		Snapshot snapshot = rows_register_current();

		again = claim_with(consumer, snapshot);
		UnregisterSnapshot(snapshot);
	}
	return consumer->result.rows > 0;
}

static void
lock_table(void)
{
	table_close(tables_open(TABLE_FEED_CHECKPOINTS, RowExclusiveLock), NoLock);
}

/* stream_claim_feed(consumer, prefix, max_entries) */
SQL_FUNCTION(stream_claim_feed)
{
	FeedConsumer consumer = consumer_arguments(fcinfo);
	WaitRequest request = {.streams = &consumer.prefix, .count = 1, .attempt = attempt_claim, .call = &consumer};

	read_result_begin(&consumer.result, fcinfo, limit_argument(fcinfo, 2, NULL));
	transaction_begin_attempt("stream_claim_feed()");
	lock_table();
	wait_in_function(&request, fcinfo);
	return (Datum) 0;
}

/* Finds a checkpoint with a new snapshot, or above READ COMMITTED with the transaction's. */
static FeedCheckpoint
current_checkpoint(const Feed *feed, const FeedConsumer *consumer)
{
	Snapshot snapshot = rows_register_current();
	FeedCheckpoint checkpoint = feed_checkpoint_find(feed, consumer->prefix, consumer->name, snapshot);

	UnregisterSnapshot(snapshot);
	return checkpoint;
}

/*
 * Stores a checkpoint before which links may have been forgotten unseen, and raises
 * ST003 if so.  Under the sweep lock, a sweep has either committed its horizon, or
 * will see the row.  Nothing beyond the committed checkpoint can have been forgotten.
 */
static void
store_behind_sweeps(FeedCheckpoint *checkpoint)
{
	LOCKTAG lock;
	Feed latest;

	(void) append_lock_acquire(&lock, feed_sweep_lock_name(checkpoint->feed->id), true);
	feed_checkpoint_store(checkpoint);
	brief_lock_release(&lock);
	feed_changes_note_checkpoint_lowered();
	if (checkpoint->feed_seq < feed_checkpoint_committed(checkpoint) && feed_catalog_find_id(checkpoint->feed->id, LATEST, &latest))
		feed_check_cursor(&latest, checkpoint->prefix, checkpoint->feed_seq, false);
}

/*
 * stream_seek_feed(consumer, prefix, after)
 *
 * No link beyond a checkpoint is forgotten, so a move forward may end below the
 * horizon.  A new checkpoint, or one that goes back, has had no such protection.
 */
SQL_FUNCTION(stream_seek_feed)
{
	FeedConsumer consumer = consumer_arguments(fcinfo);
	int64 after = feed_cursor_argument(fcinfo, 2);
	FeedCheckpoint checkpoint;
	int64 before;
	Feed feed;

	transaction_begin_write("stream_seek_feed()");
	lock_table();
	do
	{
		feed_catalog_require(consumer.prefix, LATEST, &feed);
		feed_check_cursor(&feed, consumer.prefix, after, true);
		checkpoint = current_checkpoint(&feed, &consumer);
		before = checkpoint.exists ? checkpoint.feed_seq : PG_INT64_MAX;
	} while (feed_checkpoint_lock(&checkpoint, true) != ROW_LOCKED);

	checkpoint.feed_seq = after;
	if (after < before)
		store_behind_sweeps(&checkpoint);
	else if (after > before)
	{
		feed_checkpoint_store(&checkpoint);
		feed_lag_release(feed.id, consumer.prefix, before, after);
	}
	PG_RETURN_VOID();
}

/* stream_drop_feed_consumer(consumer, prefix) */
SQL_FUNCTION(stream_drop_feed_consumer)
{
	FeedConsumer consumer = consumer_arguments(fcinfo);
	FeedCheckpoint checkpoint;
	Feed feed;

	transaction_begin_write("stream_drop_feed_consumer()");
	lock_table();
	do
	{
		if (!feed_catalog_covering(consumer.prefix, LATEST, &feed))
			PG_RETURN_BOOL(false);
		checkpoint = current_checkpoint(&feed, &consumer);
		if (!checkpoint.exists)
			PG_RETURN_BOOL(false);
	} while (feed_checkpoint_lock(&checkpoint, true) != ROW_LOCKED);

	rows_delete(TABLE_FEED_CHECKPOINTS, &checkpoint.tid);
	feed_lag_release(feed.id, consumer.prefix, checkpoint.feed_seq, PG_INT64_MAX);
	PG_RETURN_BOOL(true);
}
