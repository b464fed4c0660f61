/*
 * appender.c
 *	  The rules of appending, for every way to do it.
 *
 * This file decides, under the append lock, whether an append goes ahead: by
 * its stream_id, its retry key, its expected_seq, and whether the stream is
 * closed.
 *
 * An append is answered with a seq or with a Refusal, which is a value and not
 * an error, and it need not wait.  So a caller with many appends to make,
 * perhaps for others, can go on with the rest without a subtransaction.  Only
 * what is no append's own fault is raised: a full disk, a cancel, an error in a
 * user's index.
 *
 * The caller has checked the arguments and the grant, and has called
 * transaction_begin_write().
 */
#include "postgres.h"

#include "access/xact.h"
#include "storage/procarray.h"
#include "utils/builtins.h"
#include "utils/snapmgr.h"

#include "base/errors.h"
#include "stream/appender.h"
#include "stream/keys.h"

/* One stream's appends, while its append lock is held. */
typedef struct AppendPlan
{
	Tail *tail;
	bool inspect; /* read the last entry itself, not the tail cache */
	Refusal *refusal;
	int64 last_seq;		   /* with the entries accepted so far */
	NewEntries *to_insert; /* the accepted appends that have new entries */
	int inserts;
	NewKeys *new_keys; /* the keys of those appends, or NULL */
} AppendPlan;

typedef enum AppendAction
{
	APPEND_INSERT,
	APPEND_ALREADY_DONE, /* a repeat; the request has the seq of the first time */
	APPEND_REFUSE,
	APPEND_RESTART /* unlock, and find the tail again */
} AppendAction;

static AppendAction
refuse(Refusal *refusal, int sqlstate, int64 seq)
{
	*refusal = (Refusal){.sqlstate = sqlstate, .seq = seq};
	return APPEND_REFUSE;
}

static AppendAction
must_wait(Refusal *refusal, TransactionId blocker)
{
	*refusal = (Refusal){.sqlstate = ERRCODE_LOCK_NOT_AVAILABLE, .blocker = blocker};
	return APPEND_REFUSE;
}

static bool
is_close(const AppendRequest *append)
{
	return append->entries.column == ENTRIES_END_STATUS;
}

/*
 * Decide on an append behind a committed end entry.  Only a repeated close
 * passes.
 */
static AppendAction
check_closed(AppendRequest *append, const LastEntry *end, Refusal *refusal)
{
	if (is_close(append) &&
		(append->if_open || strcmp(TextDatumGetCString(append->entries.values[0]), end->end_status) == 0))
	{
		append->seq = end->seq;
		return APPEND_ALREADY_DONE;
	}
	*refusal = (Refusal){.sqlstate = ERRCODE_STREAM_CLOSED, .seq = end->seq, .end_status = end->end_status};
	return APPEND_REFUSE;
}

/*
 * Decide whether the append may follow the stream's last entry.  If that entry
 * is open and the answer depends on it, the append must wait.
 */
static AppendAction
check_position(AppendRequest *append, const LastEntry *last, Refusal *refusal)
{
	if (TransactionIdIsValid(last->writer) && (last->kind == ENTRY_END || append->expected_seq != NO_SEQ))
		return must_wait(refusal, last->writer);
	if (last->kind == ENTRY_END)
		return check_closed(append, last, refusal);
	if (append->expected_seq != NO_SEQ && append->expected_seq != last->seq)
		return refuse(refusal, ERRCODE_UNEXPECTED_SEQ, last->seq);
	return APPEND_INSERT;
}

/*
 * Decide on an append by its retry key.  Returns APPEND_INSERT if the key is
 * free.
 */
static AppendAction
check_key(AppendPlan *plan, AppendRequest *append)
{
	Tail *tail = plan->tail;
	KeyUse use = keys_find(&tail->batch, tail->stream_id, plan->new_keys, &append->entries);

	switch (use.state)
	{
		case KEY_UNUSED:
			return APPEND_INSERT;
		case KEY_FREED:

			/*
			 * The key may have been freed by the rollback of the very entry that
			 * we take for the last, because that entry was cached, or was still
			 * open when we found it.  Look again, so as to leave no hole.
			 */
			if (!plan->inspect ||
				(TransactionIdIsValid(tail->last.writer) && !TransactionIdIsInProgress(tail->last.writer)))
				return APPEND_RESTART;
			return APPEND_INSERT;
		case KEY_OPEN:
			return must_wait(plan->refusal, use.writer);
		case KEY_SAME_DATA:
			append->seq = use.seq;
			return APPEND_ALREADY_DONE;
		case KEY_OTHER_DATA:
			return refuse(plan->refusal, ERRCODE_KEY_REUSED, use.seq);
	}
	pg_unreachable();
}

/* Decide on one append, as if the appends accepted before it had been inserted. */
static AppendAction
choose_action(AppendPlan *plan, AppendRequest *append)
{
	LastEntry own = {.kind = ENTRY_PAYLOAD, .seq = plan->last_seq};
	AppendAction action = APPEND_INSERT;

	if (append->is_withdrawn != NULL && append->is_withdrawn())
		return refuse(plan->refusal, ERRCODE_QUERY_CANCELED, 0);
	if (!stream_id_matches(append->required_id, plan->tail->stream_id))
		return refuse(plan->refusal, ERRCODE_STREAM_GONE, 0);
	if (append->entries.key != NULL)
		action = check_key(plan, append);
	return action != APPEND_INSERT ? action : check_position(append, plan->inserts > 0 ? &own : &plan->tail->last, plan->refusal);
}

/*
 * Number an append's entries, and note them for insertion.  If the stream is
 * new, create it now: nobody can make us wait there, so its entries are sure to
 * follow.
 */
static void
accept_append(AppendPlan *plan, AppendRequest *append, const NewEntries *stored, bool more_follow)
{
	if (plan->tail->stream_id == ANY_STREAM_ID)
		tail_create(plan->tail);
	plan->to_insert[plan->inserts++] = *stored;
	plan->last_seq += stored->count;
	append->seq = plan->last_seq;
	if (more_follow && stored->key != NULL)
		plan->new_keys = keys_add(plan->new_keys, &append->entries, append->seq);
}

/*
 * Decide on the appends in order, under the append lock, and insert no entry
 * yet.  Returns how many come before the first refusal, or -1 to start again.
 */
static int
plan_appends(AppendPlan *plan, AppendRequest *appends, const NewEntries *stored, int count)
{
	plan->last_seq = plan->tail->last.seq;
	plan->inserts = 0;
	plan->new_keys = NULL;

	for (int i = 0; i < count; i++)
	{
		AppendAction action = choose_action(plan, &appends[i]);

		CHECK_FOR_INTERRUPTS();
		if (action == APPEND_REFUSE || action == APPEND_RESTART)
			return action == APPEND_REFUSE ? i : -1;
		if (action == APPEND_INSERT)
			accept_append(plan, &appends[i], &stored[i], i + 1 < count);
		appends[i].stream_id = plan->tail->stream_id;
	}
	return count;
}

/*
 * Take the append lock and find the tail, or else set the refusal and return
 * false.
 */
static bool
lock_tail(AppendPlan *plan, AppendWaitPolicy wait_policy)
{
	int options = TAIL_RESERVE | (plan->inspect ? TAIL_INSPECT : 0);

	if (tail_lock(plan->tail, wait_policy == APPEND_WAIT ? options : options | TAIL_NO_WAIT | TAIL_NO_QUEUE))
		return true;
	if (plan->tail->gave_up)
		(void) must_wait(plan->refusal, plan->tail->blocker);
	else
		(void) refuse(plan->refusal, ERRCODE_STREAM_GONE, 0);
	return false;
}

/*
 * Compress the payloads and get a transaction id.  Both can be slow, and so
 * must not happen under the append lock.  Returns each append's entries as they
 * are to be stored.
 */
static NewEntries *
prepare_entries(AppendPlan *plan, const AppendRequest *appends, int count)
{
	NewEntries *stored = palloc(2 * sizeof(NewEntries) * count);

	for (int i = 0; i < count; i++)
	{
		Assert(appends[i].entries.count > 0 && (count == 1 || !is_close(&appends[i])));
		CHECK_FOR_INTERRUPTS();
		stored[i] = appends[i].entries;
		stored[i].values = insert_compress(plan->tail->batch.table, &appends[i].entries);
		plan->inspect |= appends[i].expected_seq != NO_SEQ;
	}
	plan->to_insert = stored + count;
	(void) GetCurrentTransactionId();
	return stored;
}

/*
 * Make appends to one stream, in order, until one is refused.  Returns how many
 * were accepted; if that is not all, *refusal is about the next.  The new
 * entries get consecutive numbers.  A close must come alone.
 *
 * The caller has called tail_begin(), with any name, and holds no append lock.
 * Nothing is written to the stream until there is no more waiting to do, so
 * callers that take their streams in one order cannot deadlock.
 */
int
appender_run(Tail *tail, const char *stream, AppendRequest *appends, int count, AppendWaitPolicy wait_policy, Refusal *refusal)
{
	AppendPlan plan = {.tail = tail, .refusal = refusal};
	NewEntries *stored = prepare_entries(&plan, appends, count);
	int accepted;

	tail->name = stream;
	tail->required_id = appends[0].required_id;
	for (;;)
	{
		if (!lock_tail(&plan, wait_policy))
			return 0;
		accepted = plan_appends(&plan, appends, stored, count);
		if (accepted < 0)
			tail_unlock(tail);
		else if (accepted < count && refusal->sqlstate == ERRCODE_LOCK_NOT_AVAILABLE && wait_policy == APPEND_WAIT)
			tail_unlock_and_wait(tail, refusal->blocker);
		else
			break;
		plan.inspect = true;
	}

	if (plan.inserts > 0 && is_close(&appends[0]))
		(void) tail_append_end(tail, TextDatumGetCString(appends[0].entries.values[0]));
	else if (plan.inserts > 0)
		(void) tail_append(tail, plan.to_insert, plan.inserts);
	tail_unlock(tail);
	return accepted;
}

/*
 * Decide on an empty batch by what is committed, without a lock.  Returns false
 * if it is refused.  Otherwise its seq is the stream's last.
 */
bool
appender_check_only(const char *stream, AppendRequest *append, Refusal *refusal)
{
	Snapshot snapshot = rows_register_latest();
	LastEntry last = {.kind = ENTRY_NONE};
	AppendAction action;
	Stream found;

	append->stream_id = ANY_STREAM_ID;
	if (catalog_find(stream, snapshot, &found, NULL))
	{
		append->stream_id = found.id;
		entries_last_visible(&found, snapshot, &last);
	}
	UnregisterSnapshot(snapshot);

	append->seq = last.seq;
	if (!stream_id_matches(append->required_id, append->stream_id))
		action = refuse(refusal, ERRCODE_STREAM_GONE, 0);
	else
		action = check_position(append, &last, refusal);
	return action != APPEND_REFUSE;
}

/* Raise the error that a refusal stands for. */
void
appender_raise(const char *stream, const AppendRequest *append, const Refusal *refusal)
{
	switch (refusal->sqlstate)
	{
		case ERRCODE_STREAM_GONE:
			raise_gone(stream, append->required_id);
		case ERRCODE_STREAM_CLOSED:
			raise_closed(stream, refusal->seq, refusal->end_status);
		case ERRCODE_UNEXPECTED_SEQ:
			raise_unexpected_seq(stream, append->expected_seq, refusal->seq);
		case ERRCODE_KEY_REUSED:
			raise_key_reused(stream, append->entries.key, refusal->seq);
		default:
			Assert(refusal->sqlstate == ERRCODE_LOCK_NOT_AVAILABLE);
			raise_would_wait(stream);
	}
}
