/*
 * tail.c
 *	  The end of a stream, under its append lock.
 *
 * Every entry is inserted here: lock, find the highest seq that is committed
 * or still may be, insert at the next, unlock.  This gives the invariant that
 * readers rest on: when an entry is inserted, every lower one that can ever
 * commit is in the index already.  The README argues the races.
 *
 * The lock is released at once, not at commit, so appends to one stream share
 * a WAL flush.  Nobody waits for a transaction to end while holding it.  Where
 * the answer depends on an open transaction, we unlock, wait, and start again.
 */
#include "postgres.h"

#include "access/xact.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"

#include "base/settings.h"
#include "stream/changes.h"
#include "stream/late_commits.h"
#include "stream/rechecks.h"
#include "stream/retention_gate.h"
#include "stream/sequences.h"
#include "stream/tail.h"
#include "xact/cache_generation.h"
#include "xact/open_writers.h"

typedef enum TailSearch
{
	TAIL_FOUND,
	TAIL_MISSING,
	TAIL_IN_FLUX /* the stream is being created or deleted; try again */
} TailSearch;

/*
 * Open the tables for writing.  The caller has called
 * transaction_begin_write().
 */
void
tail_begin(Tail *tail, const char *name, int64 required_id)
{
	tail->name = name;
	tail->required_id = required_id;
	tail->given = (GivenSettings){0};
	tail->default_ttl = streams_default_ttl;
	row_batch_begin(&tail->batch, TABLE_ENTRIES, tables_open(TABLE_ENTRIES, RowExclusiveLock));
	tail->may_defer = false;
	tail->context = CurrentMemoryContext;
	tail->took_id = false;
	tail->num_pending = 0;
	tail->num_kept = 0;
	retention_gate_note_write();
	tail->catalog_stamp = tables_stamp(TABLE_CATALOG);
	tail->entries_stamp = tables_stamp(TABLE_ENTRIES);
}

/* Insert the pending entries, and tell the features where they are. */
static void
insert_pending(Tail *tail)
{
	row_batch_flush(&tail->batch);
	features_appended(tail->pending, tail->num_pending);
	for (int i = 0; i < tail->num_pending; i++)
		if (tail->pending[i].count > 1)
			pfree(tail->pending[i].tids);
	tail->num_pending = 0;
}

/* Insert the entries that were deferred, and release the locks that were kept for them. */
void
tail_flush(Tail *tail)
{
	if (tail->num_pending > 0)
		insert_pending(tail);
	while (tail->num_kept > 0)
		brief_lock_release(&tail->kept_locks[--tail->num_kept]);
}

void
tail_end(Tail *tail)
{
	tail_flush(tail);
	if (tail->took_id)
		sequences_record_ids();
	row_batch_end(&tail->batch);
}

static TailOrigin
current_origin(const Tail *tail)
{
	return (TailOrigin){cache_generation(), tail->catalog_stamp, tail->entries_stamp};
}

/*
 * Take the name's hint out of the tail cache, or start an empty one if the
 * cache has none that holds.
 */
static void
take_hint(Tail *tail)
{
	TailOrigin origin = current_origin(tail);

	Assert(append_lock_is_held(tail->name));
	if (!tail_cache_take(tail->name, &tail->hint) || !hint_origin_holds(&tail->hint.origin, &origin))
		tail->hint = (TailHint){.origin = origin, .history.newest = tail->hint.history.newest};
}

/*
 * Make the hint describe the tail that was just found.  Of a hint about an
 * earlier stream of the same name, only the age of its writers is kept.
 */
static void
point_hint_at_stream(Tail *tail)
{
	TailHint *hint = &tail->hint;

	if (hint->stream_id != tail->stream_id)
		*hint = (TailHint){.origin = hint->origin, .stream_id = tail->stream_id, .history.newest = hint->history.newest};
	else if (hint->seq - tail->last.seq >= LONG_RUN)
		hint->dead_end = true;
	hint->seq = tail->last.seq;
}

static void
set_stream(Tail *tail, const Stream *stream)
{
	tail->stream_id = stream->id;
	tail->from_hint = false;
	tail->committed = !stream->own;
	tail->limited = settings_limit_entries(&stream->settings);
	tail->grace_ms = late_commits_grace_ms(&stream->settings);
}

/*
 * Find the last entry of a stream whose catalog row we saw a moment ago.  With
 * TAIL_IN_FLUX, *wait_for may be set to a transaction to wait for.
 */
static TailSearch
find_last_entry(Tail *tail, const Stream *found, TransactionId *wait_for)
{
	TailOrigin origin;
	Stream stream;

	entries_last_for_writer(&tail->batch, found, tail->hint.stream_id == found->id ? tail->hint.seq : PG_INT64_MAX, &tail->last);

	/* If SQL may have updated an entry meanwhile, the dirty scan may have missed it. */
	origin = current_origin(tail);
	if (!hint_origin_holds(&tail->hint.origin, &origin))
		entries_find_updated(found->id, PG_INT64_MAX, &tail->last);
	if (tail->last.kind != ENTRY_NONE && !tail->last.blank)
		return TAIL_FOUND;

	/* An open entry without a payload is the tombstone of a delete in progress. */
	*wait_for = tail->last.writer;
	if (TransactionIdIsValid(*wait_for))
		return TAIL_IN_FLUX;

	/* A delete or a trim may have committed since the name was looked up. */
	if (!catalog_find_id(tail->stream_id, LATEST, &stream) || stream.name == NULL)
		return TAIL_IN_FLUX;
	if (tail->last.kind == ENTRY_NONE)
		tail->last.seq = stream.trimmed_seq;
	return TAIL_FOUND;
}

/*
 * Create the stream.  The caller holds the append lock, and found the name
 * free.
 */
void
tail_create(Tail *tail)
{
	StreamSettings settings = defaults_for_stream(tail->name, &tail->given, &tail->default_ttl);
	Stream stream;

	Assert(tail->stream_id == ANY_STREAM_ID);
	catalog_create(tail->name, &settings, &tail->hint, &stream);
	set_stream(tail, &stream);
	point_hint_at_stream(tail);
	late_commits_note_write(tail->name, stream.id, stream.created_at, tail->grace_ms);
	tail->created = tail->took_id = true;
}

/*
 * Find the stream and its last entry, from the hint if that is enough.  The
 * caller holds the append lock.  *wait_for is as for find_last_entry().
 */
static TailSearch
find_tail(Tail *tail, int options, TransactionId *wait_for)
{
	TransactionId creator;
	Stream stream;

	Assert(append_lock_is_held(tail->name));
	if (tail->hint.appendable && !(options & TAIL_INSPECT) &&
		stream_id_matches(tail->required_id, tail->hint.stream_id))
	{
		tail->stream_id = tail->hint.stream_id;
		tail->last = (LastEntry){.kind = ENTRY_PAYLOAD, .seq = tail->hint.seq};
		tail->committed = true;
		tail->limited = false;
		tail->grace_ms = tail->hint.grace_ms;
		tail->from_hint = true;
		return TAIL_FOUND;
	}

	if (catalog_find_for_writer(tail->name, &stream, &creator))
	{
		if (!stream_id_matches(tail->required_id, stream.id))
			return TAIL_MISSING;
		set_stream(tail, &stream);
		return find_last_entry(tail, &stream, wait_for);
	}

	if (!(options & (TAIL_CREATE | TAIL_RESERVE)) || tail->required_id != ANY_STREAM_ID)
		return TAIL_MISSING;

	*wait_for = creator;
	if (TransactionIdIsValid(creator))
		return TAIL_IN_FLUX;

	tail->stream_id = ANY_STREAM_ID;
	tail->last = (LastEntry){.kind = ENTRY_NONE, .created_at = DT_NOBEGIN};
	if (options & TAIL_CREATE)
		tail_create(tail);
	return TAIL_FOUND;
}

/* Take the append lock.  Whoever has kept other streams' locks lets go of them before it waits. */
static inline bool
acquire_lock(Tail *tail, int options)
{
	if (tail->num_kept > 0)
	{
		if (append_lock_try(&tail->lock, tail->name))
			return true;
		tail_flush(tail);
	}
	if (options & TAIL_HURRY)
		return append_lock_acquire_in_hurry(&tail->lock, tail->name);
	return append_lock_acquire(&tail->lock, tail->name, !(options & TAIL_NO_QUEUE));
}

/*
 * Take the append lock and find the stream's end, in the latest state at any
 * isolation level.  This waits for a transaction that is creating or deleting
 * the stream.  Returns false, without the lock, if there is no such stream or
 * the options made it give up.
 */
bool
tail_lock(Tail *tail, int options)
{
	tail->created = false;
	tail->has_closed = false;
	tail->blocker = InvalidTransactionId;

	for (;;)
	{
		TransactionId wait_for = InvalidTransactionId;
		TailSearch result;

		CHECK_FOR_INTERRUPTS();
		tail->gave_up = !acquire_lock(tail, options);
		if (tail->gave_up)
			return false;
		take_hint(tail);
		result = find_tail(tail, options, &wait_for);

		/* Only our own append, or tail_keep_hint(), makes the hint appendable again. */
		tail->hint.appendable = false;
		if (result == TAIL_FOUND)
		{
			/* A free name keeps its last stream's hint, for find_row_by_hint() in catalog.c. */
			if (tail->stream_id != ANY_STREAM_ID)
				point_hint_at_stream(tail);
			return true;
		}

		tail->gave_up = TransactionIdIsValid(wait_for) && (options & TAIL_NO_WAIT);
		tail->blocker = tail->gave_up ? wait_for : InvalidTransactionId;
		tail_unlock_and_wait(tail, tail->gave_up ? InvalidTransactionId : wait_for);
		if (result == TAIL_MISSING || tail->gave_up)
			return false;
	}
}

/*
 * Spare the next writer the search for the tail, though we have appended nothing.
 * That takes a last entry which has committed, since a rollback that comes while
 * we hold the hint leaves no mark on it.
 */
void
tail_keep_hint(Tail *tail)
{
	TailHint *hint = &tail->hint;

	Assert(append_lock_is_held(tail->name));
	if (!tail->from_hint)
		hint->settled = !TransactionIdIsValid(tail->last.writer) && !changes_have_appended(tail->name);
	hint->grace_ms = tail->grace_ms;
	hint->appendable = hint->settled && tail->last.kind != ENTRY_END && tail->committed && !tail->limited;
}

/*
 * Put the hint back into the tail cache, and then release the append lock.  The
 * features hear of a close only now, since they can take long over it.
 *
 * With "may_defer", the lock is kept while entries are pending, until a later call
 * on this Tail.  The caller appends once to each stream, and its names last as long
 * as the Tail.  The caller calls tail_flush() before it waits or does anything slow.
 * Until then the hint is ahead of the index, and readers take it only for a bound.
 */
void
tail_unlock(Tail *tail)
{
	Assert(append_lock_is_held(tail->name));
	if (tail->hint.stream_id != ANY_STREAM_ID)
		tail_cache_put(tail->name, &tail->hint);
	if (tail->num_pending == 0)
		brief_lock_release(&tail->lock);
	else
	{
		tail->kept_locks[tail->num_kept++] = tail->lock;
		if (tail->num_kept == MAX_KEPT_LOCKS)
			tail_flush(tail);
	}
	if (unlikely(tail->has_closed))
		features_closed(tail->stream_id);
}

/* Unlock, and then wait for xid to end, if it is valid. */
void
tail_unlock_and_wait(Tail *tail, TransactionId xid)
{
	tail_unlock(tail);
	tail_flush(tail);
	if (TransactionIdIsValid(xid))
		XactLockTableWait(xid, NULL, NULL, XLTW_None);
}

/*
 * Insert entries behind the tail, now or with those of the next streams.  A user's
 * index can run any code, which must not find entries that are still pending.
 */
static inline void
insert_or_defer(Tail *tail, const NewEntries *calls, int ncalls, int64 count, TimestampTz now)
{
	int n = tail->num_pending++;

	Assert(n < MAX_KEPT_LOCKS);
	tail->pending[n] = (InsertedEntries){
		.stream = tail->name,
		.stream_id = tail->stream_id,
		.first_seq = tail->last.seq + 1,
		.count = count,
		.created_at = now,
		.tombstone = calls->values == NULL,
		.tids = count == 1 ? &tail->pending_tids[n] : MemoryContextAlloc(tail->context, count * sizeof(ItemPointerData)),
	};
	insert_entries(&tail->batch, &tail->pending[n], calls, ncalls);
	if (!tail->may_defer || tail->batch.other_indexes)
		insert_pending(tail);
}

/*
 * Insert entries behind the tail, tell everyone who must know, and bring the
 * hint up to date.  Returns the last seq.  The caller holds the append lock.
 */
static int64
append_entries(Tail *tail, const NewEntries *calls, int ncalls, EntryKind kind)
{
	int64 first_seq = tail->last.seq + 1;
	int64 last_seq = tail->last.seq;
	bool retention_knows = !tail->limited || rechecks_request(tail->stream_id);
	TimestampTz now;

	Assert(append_lock_is_held(tail->name));
	for (int i = 0; i < ncalls; i++)
		last_seq += calls[i].count;

	/* This comes first, so that a failure halfway still wakes readers held up by us. */
	changes_note_append(tail->name, tail->stream_id, first_seq, last_seq, calls->values == NULL);
	open_writers_note(tail->stream_id);
	now = GetCurrentTimestamp();
	late_commits_note_write(tail->name, tail->stream_id, now, tail->grace_ms);
	insert_or_defer(tail, calls, ncalls, last_seq - tail->last.seq, now);

	tail->last = (LastEntry){.kind = kind, .seq = last_seq, .created_at = now};
	history_note_append(&tail->hint.history, first_seq, last_seq);
	tail->hint.seq = tail->last.seq;
	tail->hint.grace_ms = tail->grace_ms;
	tail->hint.settled = false;
	tail->hint.appendable = kind == ENTRY_PAYLOAD && tail->committed && retention_knows;
	return tail->last.seq;
}

/*
 * Append payloads, and return the last seq.  The caller holds the append lock,
 * and has checked that the stream is open.
 */
int64
tail_append(Tail *tail, const NewEntries *calls, int ncalls)
{
	return append_entries(tail, calls, ncalls, ENTRY_PAYLOAD);
}

/*
 * Append the entry that closes the stream.  The conditions are those of
 * tail_append().
 */
int64
tail_append_end(Tail *tail, const char *status)
{
	Datum value = CStringGetTextDatum(status);
	NewEntries entry = {.count = 1, .column = ENTRIES_END_STATUS, .values = &value};

	tail->has_closed = true;
	return append_entries(tail, &entry, 1, ENTRY_END);
}

/*
 * Append the last entry of a deleted stream, under the append lock.  The
 * tombstone makes appenders wait for the outcome of a delete without their
 * locking the catalog row.  The caller also calls catalog_mark_deleted().
 */
void
tail_append_tombstone(Tail *tail)
{
	NewEntries entry = {.count = 1};

	(void) append_entries(tail, &entry, 1, ENTRY_END);
}
