/*
 * changes.c
 *	  The streams that a transaction has changed, and waking their readers.
 *
 * An abort wakes readers too.  They stop before an open entry, and entries
 * behind it may have committed meanwhile.  Announcing neither raises nor
 * allocates.
 *
 * A wake-up that finds no room in the queue is kept as the stream's id, but the
 * id of a deleted stream no longer leads to its name.  So room for deletes is
 * reserved before commit, and those that get none go as stream_notify's do.
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/memutils.h"

#include "notify/message.h"
#include "notify/pending_messages.h"
#include "notify/queue.h"
#include "notify/shared_channel.h"
#include "shmem/databases.h"
#include "stream/changes.h"
#include "stream/entries.h"
#include "stream/tail_cache.h"
#include "wait/waiters.h"
#include "xact/open_writers.h"

/* How a commit gets a stream announced. */
typedef enum Route
{
	ROUTE_ANY_ROOM, /* by name or by id, as the queue has room */
	ROUTE_RESERVED, /* by name, in room that was reserved */
	ROUTE_MESSAGES	/* it is among the pending messages already */
} Route;

/* A stream's entries, or one of its checkpoints. */
typedef struct Subject
{
	int last_change; /* its position in "changes"; void if another is there now */
	bool due;		 /* "wake" and "run_end" sum up changes that are being announced */
	Wake wake;
	int64 stream_id; /* 0 for a checkpoint */
	int64 run_end;
	TimestampTz deadline; /* see changes_note_deadline(); or NEVER */
	Route route;
	char name[FLEXIBLE_ARRAY_MEMBER];
} Subject;

/* What one subtransaction did to one subject. */
typedef struct Change
{
	Subject *subject;
	SubTransactionId subxact;
	bool everyone;
	int64 low_seq;
	int64 run_end; /* of its first run of consecutive seqs */
	int64 last_run_start;
	int64 high_seq;
} Change;

typedef struct SubjectEntry
{
	uint64 key;
	Subject *subject;
	char status;
} SubjectEntry;

#define SH_PREFIX subjects
#define SH_ELEMENT_TYPE SubjectEntry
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
 * Both are in TopTransactionContext.  Subtransaction ids only rise, so the
 * changes of the current one and its committed children are last in the list.
 */
static List *changes = NIL;
static subjects_hash *subjects = NULL;

static Subject *last_appended = NULL; /* saves looking it up again */
static TimestampTz first_deadline = NEVER;
static bool has_deleted = false;

/* An abort has forgotten it by the time of its callbacks. */
static FullTransactionId writer;

/* A name that is deleted and used again gets a new one, as does a name that clashes. */
static Subject *
subject_of(uint64 key, const char *name, int64 stream_id)
{
	SubjectEntry *entry;
	Subject *subject;
	Size size;
	bool found;

	if (subjects == NULL)
		subjects = subjects_create(TopTransactionContext, 4, NULL);
	entry = subjects_insert(subjects, key, &found);
	if (!found)
		entry->subject = NULL;
	if (entry->subject != NULL && entry->subject->stream_id == stream_id)
		return entry->subject;

	size = strlen(name) + 1;
	subject = MemoryContextAlloc(TopTransactionContext, offsetof(Subject, name) + size);
	subject->last_change = PG_INT32_MAX;
	subject->due = false;
	subject->wake.key = key;
	subject->stream_id = stream_id;
	subject->deadline = NEVER;
	subject->route = ROUTE_ANY_ROOM;
	memcpy(subject->name, name, size);
	return entry->subject = subject;
}

static void
note_change(Subject *subject, int64 first_seq, int64 last_seq, bool everyone)
{
	Change change = {subject, GetCurrentSubTransactionId(), everyone, first_seq, last_seq, first_seq, last_seq};
	Change *earlier = subject->last_change < list_length(changes) ? list_nth(changes, subject->last_change) : NULL;
	MemoryContext caller;

	/* Will the earlier change be announced whenever this one would have to be? */
	if (earlier != NULL && earlier->subject == subject && earlier->subxact >= change.subxact)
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
	changes = lappend(changes, memcpy(palloc(sizeof(Change)), &change, sizeof(Change)));
	subject->last_change = list_length(changes) - 1;
	MemoryContextSwitchTo(caller);
}

void
changes_note_append(const char *stream, int64 stream_id, int64 first_seq, int64 last_seq, bool tombstone)
{
	writer = GetTopFullTransactionId();
	has_deleted |= tombstone;
	last_appended = subject_of(waiters_key(stream, NULL), stream, stream_id);
	note_change(last_appended, first_seq, last_seq, tombstone);
}

/* Has changes_past_deadline() return the stream from that time on.  The earliest time counts. */
void
changes_note_deadline(const char *stream, int64 stream_id, TimestampTz deadline)
{
	Subject *subject = last_appended;

	if (subject == NULL || subject->stream_id != stream_id)
		subject = subject_of(waiters_key(stream, NULL), stream, stream_id);
	subject->deadline = Min(subject->deadline, deadline);
	first_deadline = Min(first_deadline, deadline);
}

/* Returns a list of pointers to the ids of the streams whose deadline has passed. */
List *
changes_past_deadline(void)
{
	subjects_iterator iterator;
	const SubjectEntry *entry;
	List *ids = NIL;
	TimestampTz now;

	if (first_deadline == NEVER || (now = GetCurrentTimestamp()) < first_deadline)
		return NIL;

	subjects_start_iterate(subjects, &iterator);
	while ((entry = subjects_iterate(subjects, &iterator)) != NULL)
		if (entry->subject != NULL && entry->subject->deadline <= now)
			ids = lappend(ids, &entry->subject->stream_id);
	return ids;
}

/* Does this transaction have an open entry in the stream of that name? */
bool
changes_have_appended(const char *stream)
{
	const SubjectEntry *entry = subjects != NULL ? subjects_lookup(subjects, waiters_key(stream, NULL)) : NULL;

	if (entry == NULL || entry->subject == NULL)
		return false;
	for (int i = Min(entry->subject->last_change, list_length(changes) - 1); i >= 0; i--)
		if (((Change *) list_nth(changes, i))->subject == entry->subject)
			return true;
	return false;
}

/* A consumer that finds the checkpoint locked waits for us to end. */
void
changes_note_checkpoint(const char *stream, const char *consumer)
{
	note_change(subject_of(waiters_key(stream, consumer), "", 0), 0, 0, true);
}

/* Returns the subjects of the streams that this transaction has deleted, each once. */
static List *
deleted_subjects(void)
{
	List *deleted = NIL;
	ListCell *cell;

	foreach(cell, changes)
	{
		const Change *change = lfirst(cell);

		if (change->everyone && change->subject->stream_id != 0)
			deleted = lappend(deleted, change->subject);
	}
	return deleted;
}

static void
announce_by_messages(const List *streams)
{
	List *messages = messages_announce(NIL, streams, shared_channel_of_database());
	ListCell *cell;

	foreach(cell, messages)
	{
		const Message *message = lfirst(cell);

		pending_messages_add(message->bytes, message_payload(message));
	}
}

/* Sees to it that each delete can be announced by name.  Comes before pending_messages_pre_commit(). */
void
changes_pre_commit(void)
{
	List *deleted = has_deleted ? deleted_subjects() : NIL;
	List *names = NIL;
	ListCell *cell;
	int reserved;

	if (deleted == NIL)
		return;

	reserved = queue_reserve(databases_my_slot(), list_length(deleted));
	foreach(cell, deleted)
	{
		Subject *subject = lfirst(cell);

		subject->route = foreach_current_index(cell) < reserved ? ROUTE_RESERVED : ROUTE_MESSAGES;
		if (subject->route == ROUTE_MESSAGES)
			names = lappend(names, subject->name);
	}
	if (names != NIL)
		announce_by_messages(names);
}

/* Changes come from the last to the first. */
static void
add_up(const Change *change, bool committed)
{
	Subject *subject = change->subject;
	Wake *wake = &subject->wake;

	if (!subject->due)
	{
		*wake = (Wake){.key = wake->key, .committed = committed, .high_seq = change->high_seq};
		subject->run_end = change->run_end;
	}
	else if (change->run_end + 1 != wake->low_seq)
		subject->run_end = change->run_end;
	subject->due = true;
	wake->low_seq = change->low_seq;
	wake->everyone |= change->everyone;

	if (!committed && subject->stream_id != 0)
		tail_cache_roll_back(subject->name, writer, change->last_run_start, change->high_seq);
}

/*
 * Announces each subject of the changes from this position on, once.  After an
 * abort, "run_end" spares the notifier a walk over the dead entries.
 */
static void
announce_from(int first, bool committed)
{
	for (int i = list_length(changes) - 1; i >= first; i--)
		add_up(list_nth(changes, i), committed);

	for (int i = first; i < list_length(changes); i++)
	{
		Subject *subject = ((Change *) list_nth(changes, i))->subject;

		if (!subject->due)
			continue;
		subject->due = false;
		waiters_wake(&subject->wake);
		if (subject->stream_id != 0 && !(committed && subject->route == ROUTE_MESSAGES))
			queue_add_wakeup(databases_my_slot(), subject->name, subject->stream_id,
							 committed ? COMMITTED : subject->run_end, subject->route == ROUTE_RESERVED);
	}
}

void
changes_at_end(XactEvent event)
{
	if (subjects == NULL)
		return;
	announce_from(0, event != XACT_EVENT_ABORT);
	open_writers_announced();
	waiters_set_latches();
	changes = NIL;
	subjects = NULL;
	last_appended = NULL;
	first_deadline = NEVER;
	has_deleted = false;
}

void
changes_at_subabort(SubTransactionId subxact)
{
	int first = list_length(changes);

	while (first > 0 && ((Change *) list_nth(changes, first - 1))->subxact >= subxact)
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
