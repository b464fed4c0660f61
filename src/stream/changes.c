/*
 * changes.c
 *	  The streams that a transaction has changed, and waking their readers.
 *
 * Each subtransaction records what it did to each target, which is a stream,
 * a consumer's checkpoint, or a feed or one of its parts.  When the transaction
 * ends, or a subtransaction rolls back, the records are merged per target, and
 * each target is announced once: to the backends that wait for it and, if it is a
 * stream, to the notifier.  Announcing neither raises an error nor allocates.
 *
 * An abort wakes readers too, because they stop before an open entry, and the
 * entries behind that one may have committed meanwhile.
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/memutils.h"

#include "notify/pending_messages.h"
#include "notify/queue.h"
#include "shmem/databases.h"
#include "stream/changes.h"
#include "stream/entries.h"
#include "stream/tail_cache.h"
#include "wait/waiters.h"
#include "xact/open_writers.h"

/*
 * The queue has one lock for the whole server.  A commit to many streams would
 * otherwise pass it back and forth with every other commit, once for each stream.
 */
#define WAKEUPS_PER_LOCK 64

/* How a commit gets a stream announced. */
typedef enum WakeupRoute
{
	ROUTE_ANY_ROOM, /* by name or by id, as the queue has room */
	ROUTE_RESERVED, /* by name, in room that was reserved */
	ROUTE_MESSAGES	/* among the pending messages */
} WakeupRoute;

/* A stream's entries, or anything else that a backend can wait for. */
typedef struct WakeTarget
{
	int last_change; /* position in "changes"; stale after a rollback */
	bool due;		 /* "wake" and "run_end" hold merged changes */
	Wake wake;
	int64 stream_id; /* 0 unless it is a stream */
	bool linked;	 /* the stream's entries are in a feed */
	int64 run_end;
	TimestampTz deadline; /* see changes_note_deadline(); or NEVER */
	WakeupRoute route;
	char name[FLEXIBLE_ARRAY_MEMBER];
} WakeTarget;

/* What one subtransaction did to one target. */
typedef struct SubxactChange
{
	WakeTarget *target;
	SubTransactionId subxact;
	bool everyone; /* a delete or a checkpoint: wake waiters at any seq */
	int64 low_seq;
	int64 run_end;		  /* end of the first run of consecutive seqs */
	int64 last_run_start; /* start of the last such run */
	int64 high_seq;
} SubxactChange;

typedef struct WakeTargetEntry
{
	uint64 key;
	WakeTarget *target;
	char status;
} WakeTargetEntry;

#define SH_PREFIX targets
#define SH_ELEMENT_TYPE WakeTargetEntry
#define SH_KEY_TYPE uint64
#define SH_KEY key
#define SH_HASH_KEY(table, key) ((uint32) (key))
#define SH_EQUAL(table, a, b) ((a) == (b))
#define SH_SCOPE static inline
#define SH_DECLARE
#define SH_DEFINE
#include "lib/simplehash.h"
#include "utils/snapmgr.h"

/*
 * The list and the hash table are in TopTransactionContext.  Subtransaction
 * ids only rise, so the changes of the current subtransaction and of its
 * committed children are last in the list.
 */
static List *changes = NIL;
static targets_hash *targets = NULL;

static WakeTarget *last_appended = NULL;   /* saves a look-up */
static TimestampTz first_deadline = NEVER; /* the earliest of any target */
static bool has_deleted = false;

/*
 * This transaction's id, which Postgres has forgotten in an abort's callbacks.
 */
static FullTransactionId writer;

/*
 * Find or make the target for a waiters' key.  A name that is deleted and used
 * again gets a new target, and so does a name whose key collides with
 * another's.
 */
static WakeTarget *
find_target(uint64 key, const char *name, int64 stream_id)
{
	WakeTargetEntry *entry;
	WakeTarget *target;
	Size size;
	bool found;

	if (targets == NULL)
		targets = targets_create(TopTransactionContext, 4, NULL);
	entry = targets_insert(targets, key, &found);
	if (!found)
		entry->target = NULL;
	if (entry->target != NULL && entry->target->stream_id == stream_id)
		return entry->target;

	size = strlen(name) + 1;
	target = MemoryContextAlloc(TopTransactionContext, offsetof(WakeTarget, name) + size);
	target->last_change = PG_INT32_MAX;
	target->due = false;
	target->linked = false;
	target->wake.key = key;
	target->stream_id = stream_id;
	target->deadline = NEVER;
	target->route = ROUTE_ANY_ROOM;
	memcpy(target->name, name, size);
	return entry->target = target;
}

/* Record that the current subtransaction has changed a target. */
static void
note_change(WakeTarget *target, int64 first_seq, int64 last_seq, bool everyone)
{
	SubxactChange change = {target, GetCurrentSubTransactionId(), everyone, first_seq, last_seq, first_seq, last_seq};
	SubxactChange *earlier = target->last_change < list_length(changes) ? list_nth(changes, target->last_change) : NULL;
	MemoryContext caller;

	/* Extend the earlier change if it is rolled back whenever this one is. */
	if (earlier != NULL && earlier->target == target && earlier->subxact >= change.subxact)
	{
		if (first_seq == earlier->run_end + 1)
			earlier->run_end = last_seq;
		if (first_seq != earlier->high_seq + 1)
			earlier->last_run_start = first_seq;
		earlier->high_seq = last_seq;
		earlier->everyone |= everyone;
		return;
	}

	caller = MemoryContextSwitchTo(TopTransactionContext);
	changes = lappend(changes, memcpy(palloc(sizeof(SubxactChange)), &change, sizeof(SubxactChange)));
	target->last_change = list_length(changes) - 1;
	MemoryContextSwitchTo(caller);
}

/* Record an append.  Call this before the entries are inserted. */
void
changes_note_append(const char *stream, int64 stream_id, int64 first_seq, int64 last_seq, bool tombstone)
{
	writer = GetTopFullTransactionId();
	has_deleted |= tombstone;
	last_appended = find_target(waiters_key(stream, NULL), stream, stream_id);
	note_change(last_appended, first_seq, last_seq, tombstone);
}

/* Return a stream's target, which is usually the last that was appended to. */
static WakeTarget *
appended_target(const char *stream, int64 stream_id)
{
	if (last_appended != NULL && last_appended->stream_id == stream_id)
		return last_appended;
	return find_target(waiters_key(stream, NULL), stream, stream_id);
}

/*
 * Have changes_past_deadline() return the stream from "deadline" on.  The
 * earliest deadline counts.
 */
void
changes_note_deadline(const char *stream, int64 stream_id, TimestampTz deadline)
{
	WakeTarget *target = appended_target(stream, stream_id);

	target->deadline = Min(target->deadline, deadline);
	first_deadline = Min(first_deadline, deadline);
}

/* Return pointers to the ids of the streams whose deadline has passed. */
List *
changes_past_deadline(void)
{
	targets_iterator iterator;
	const WakeTargetEntry *entry;
	List *ids = NIL;
	TimestampTz now;

	if (first_deadline == NEVER || (now = GetCurrentTimestamp()) < first_deadline)
		return NIL;

	targets_start_iterate(targets, &iterator);
	while ((entry = targets_iterate(targets, &iterator)) != NULL)
		if (entry->target != NULL && entry->target->deadline <= now)
			ids = lappend(ids, &entry->target->stream_id);
	return ids;
}

/* Does this transaction have an open entry in the stream of that name? */
bool
changes_have_appended(const char *stream)
{
	const WakeTargetEntry *entry = targets != NULL ? targets_lookup(targets, waiters_key(stream, NULL)) : NULL;

	if (entry == NULL || entry->target == NULL)
		return false;
	for (int i = Min(entry->target->last_change, list_length(changes) - 1); i >= 0; i--)
		if (((SubxactChange *) list_nth(changes, i))->target->wake.key == entry->key)
			return true;
	return false;
}

/*
 * Record that this transaction has locked a checkpoint.  Another call for the
 * same consumer waits for the transaction to end, and must then be woken.
 */
void
changes_note_checkpoint(const char *stream, const char *consumer)
{
	note_change(find_target(waiters_key(stream, consumer), "", 0), 0, 0, true);
}

/*
 * Record that this transaction has drawn these numbers under a waiters' key
 * that is not a stream's.  With "everyone", its end fires every watch on the key.
 */
void
changes_note_numbers(uint64 key, int64 first, int64 last, bool everyone)
{
	note_change(find_target(key, "", 0), first, last, everyone);
}

/*
 * Record that our entries of this stream are in a feed.  They can hold back the
 * readers of other streams, so any rollback is announced.
 */
void
changes_note_linked(const char *stream, int64 stream_id)
{
	appended_target(stream, stream_id)->linked = true;
}

/*
 * See to it that each deleted stream can be announced by name, because its id
 * no longer leads to one.  Deletes that get no room in the queue become pending
 * messages, so this must run before pending_messages_pre_commit().
 */
void
changes_pre_commit(void)
{
	List *deleted = NIL;
	List *names = NIL;
	ListCell *cell;
	int reserved;

	if (!has_deleted)
		return;
	foreach(cell, changes)
	{
		const SubxactChange *change = lfirst(cell);

		/* A stream has only one tombstone, so it is listed once. */
		if (change->everyone && change->target->stream_id != 0)
			deleted = lappend(deleted, change->target);
	}

	reserved = queue_reserve(databases_my_slot(), list_length(deleted));
	foreach(cell, deleted)
	{
		WakeTarget *target = lfirst(cell);

		target->route = foreach_current_index(cell) < reserved ? ROUTE_RESERVED : ROUTE_MESSAGES;
		if (target->route == ROUTE_MESSAGES)
			names = lappend(names, target->name);
	}
	if (names != NIL)
		pending_messages_announce(names);
}

/*
 * Merge a change into its target's wake-up, and take rolled-back entries out
 * of the tail cache.  The caller passes the changes from the last to the
 * first.
 */
static void
merge_change(const SubxactChange *change, bool committed)
{
	WakeTarget *target = change->target;
	Wake *wake = &target->wake;

	if (!target->due)
	{
		*wake = (Wake){.key = wake->key, .committed = committed, .high_seq = change->high_seq};
		target->run_end = change->run_end;
	}
	else if (change->run_end + 1 != wake->low_seq)
		target->run_end = change->run_end;
	target->due = true;
	wake->low_seq = change->low_seq;
	wake->everyone |= change->everyone;

	if (!committed && target->stream_id != 0)
		tail_cache_roll_back(target->name, writer, change->last_run_start, change->high_seq);
}

/*
 * Announce each target of the changes from position "first" on, once.  After
 * an abort, "run_end" spares the notifier a walk over the dead entries.
 */
static void
announce_from(int first, bool committed)
{
	NewWakeup wakeups[WAKEUPS_PER_LOCK];
	int count = 0;

	for (int i = list_length(changes) - 1; i >= first; i--)
		merge_change(list_nth(changes, i), committed);

	for (int i = first; i < list_length(changes); i++)
	{
		WakeTarget *target = ((SubxactChange *) list_nth(changes, i))->target;

		if (!target->due)
			continue;
		target->due = false;
		waiters_wake(&target->wake);
		if (target->stream_id == 0 || (committed && target->route == ROUTE_MESSAGES))
			continue;

		wakeups[count++] = (NewWakeup){
			.name = target->name,
			.hash = target->wake.key,
			.stream_id = target->stream_id,
			.aborted_seq = committed || target->linked ? COMMITTED : target->run_end,
			.reserved = target->route == ROUTE_RESERVED,
			.linked = target->linked,
		};
		if (count == WAKEUPS_PER_LOCK)
		{
			queue_add_wakeups(databases_my_slot(), wakeups, count);
			count = 0;
		}
	}
	if (count > 0)
		queue_add_wakeups(databases_my_slot(), wakeups, count);
}

/* Announce all changes, and forget them. */
void
changes_at_end(XactEvent event)
{
	if (targets == NULL)
		return;
	announce_from(0, event != XACT_EVENT_ABORT);
	open_writers_woke_waiters();
	waiters_set_latches();
	changes = NIL;
	targets = NULL;
	last_appended = NULL;
	first_deadline = NEVER;
	has_deleted = false;
}

/*
 * Announce the changes that a subtransaction has rolled back, and forget them.
 */
void
changes_at_subabort(SubTransactionId subxact)
{
	int first = list_length(changes);

	while (first > 0 && ((SubxactChange *) list_nth(changes, first - 1))->subxact >= subxact)
		first--;
	announce_from(first, false);
	waiters_set_latches();
	while (list_length(changes) > first)
	{
		pfree(llast(changes));
		changes = list_delete_last(changes);
	}
}

/*
 * Does a committed entry follow one that was rolled back?  The notifier asks,
 * with an active snapshot, before it announces a rollback.
 */
bool
changes_rollback_released(int64 stream_id, int64 aborted_seq)
{
	return entries_first_seq(stream_id, aborted_seq, GetActiveSnapshot()) != 0;
}
