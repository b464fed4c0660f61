/*
 * appender.c
 *	  The rules of appending, for every way to do it.
 *
 * An append is answered with a seq or with a refusal, which is a value and not
 * an error, and it need not wait.  So a caller with many to make, for others
 * perhaps, can go on with the rest without a subtransaction.  Only what is no
 * append's own fault is raised: a full disk, a cancel, a user's index.
 *
 * The caller has checked the arguments and the grant, and begun the write.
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
typedef struct Run
{
	Tail *tail;
	bool inspected; /* tail->last is complete */
	Refusal *refusal;
	int64 last_seq; /* with the entries accepted so far */
	NewEntries *to_insert;
	int inserts;
	NewKeys *new_keys; /* of those, or NULL if there is just one append */
} Run;

typedef enum Verdict
{
	INSERT,
	DONE_BEFORE, /* its seq is set */
	REFUSE,
	LOOK_AGAIN
} Verdict;

static Verdict
refuse(Refusal *refusal, int sqlstate, int64 seq)
{
	*refusal = (Refusal){.sqlstate = sqlstate, .seq = seq};
	return REFUSE;
}

static Verdict
must_wait(Refusal *refusal, TransactionId blocker)
{
	*refusal = (Refusal){.sqlstate = ERRCODE_LOCK_NOT_AVAILABLE, .blocker = blocker};
	return REFUSE;
}

static bool
is_close(const AppendRequest *append)
{
	return append->entries.column == ENTRIES_END_STATUS;
}

static Verdict
judge_closed(AppendRequest *append, const LastEntry *end, Refusal *refusal)
{
	if (is_close(append) &&
		(append->if_open || strcmp(TextDatumGetCString(append->entries.values[0]), end->end_status) == 0))
	{
		append->seq = end->seq;
		return DONE_BEFORE;
	}
	*refusal = (Refusal){.sqlstate = ERRCODE_STREAM_CLOSED, .seq = end->seq, .end_status = end->end_status};
	return REFUSE;
}

static Verdict
judge_position(AppendRequest *append, const LastEntry *last, Refusal *refusal)
{
	if (TransactionIdIsValid(last->writer) && (last->kind == ENTRY_END || append->expected_seq != NO_SEQ))
		return must_wait(refusal, last->writer);
	if (last->kind == ENTRY_END)
		return judge_closed(append, last, refusal);
	if (append->expected_seq != NO_SEQ && append->expected_seq != last->seq)
		return refuse(refusal, ERRCODE_UNEXPECTED_SEQ, last->seq);
	return INSERT;
}

/* Returns INSERT if the key is free. */
static Verdict
judge_key(Run *run, AppendRequest *append)
{
	Tail *tail = run->tail;
	KeyUse use = keys_find(&tail->inserter, tail->stream_id, run->new_keys, &append->entries);

	switch (use.state)
	{
		case KEY_UNUSED:
			return INSERT;
		case KEY_FREED:

			/*
			 * Perhaps by the rollback of the very entry that we take for the last,
			 * because it was cached or was still open then.  Its seq is ours.
			 */
			if (!run->inspected ||
				(TransactionIdIsValid(tail->last.writer) && !TransactionIdIsInProgress(tail->last.writer)))
				return LOOK_AGAIN;
			return INSERT;
		case KEY_OPEN:
			return must_wait(run->refusal, use.writer);
		case KEY_SAME_DATA:
			append->seq = use.seq;
			return DONE_BEFORE;
		case KEY_OTHER_DATA:
			return refuse(run->refusal, ERRCODE_KEY_REUSED, use.seq);
	}
	pg_unreachable();
}

static Verdict
judge(Run *run, AppendRequest *append)
{
	LastEntry own = {.kind = ENTRY_PAYLOAD, .seq = run->last_seq};
	Verdict verdict = INSERT;

	if (append->is_withdrawn != NULL && append->is_withdrawn())
		return refuse(run->refusal, ERRCODE_QUERY_CANCELED, 0);
	if (!stream_id_matches(append->required_id, run->tail->stream_id))
		return refuse(run->refusal, ERRCODE_STREAM_GONE, 0);
	if (append->entries.key != NULL)
		verdict = judge_key(run, append);
	return verdict != INSERT ? verdict : judge_position(append, run->inserts > 0 ? &own : &run->tail->last, run->refusal);
}

/* In a stream that we create there is nobody to wait for, so its entries are sure to follow. */
static void
admit(Run *run, AppendRequest *append, const NewEntries *stored)
{
	if (run->tail->stream_id == ANY_STREAM_ID)
		tail_create(run->tail);
	run->to_insert[run->inserts++] = *stored;
	run->last_seq += stored->count;
	append->seq = run->last_seq;
	if (run->new_keys != NULL && stored->key != NULL)
		keys_add(run->new_keys, &append->entries, append->seq);
}

/* Returns how many come before the first refusal, or -1 to start again. */
static int
judge_all(Run *run, AppendRequest *appends, const NewEntries *stored, int count)
{
	run->last_seq = run->tail->last.seq;
	run->inserts = 0;
	run->new_keys = count > 1 ? keys_begin() : NULL;

	for (int i = 0; i < count; i++)
	{
		Verdict verdict = judge(run, &appends[i]);

		CHECK_FOR_INTERRUPTS();
		if (verdict == REFUSE || verdict == LOOK_AGAIN)
			return verdict == REFUSE ? i : -1;
		if (verdict == INSERT)
			admit(run, &appends[i], &stored[i]);
		appends[i].stream_id = run->tail->stream_id;
	}
	return count;
}

static bool
lock_tail(Run *run, Patience patience)
{
	int options = TAIL_RESERVE | (run->inspected ? TAIL_INSPECT : 0);

	if (tail_lock(run->tail, patience == APPEND_WAIT ? options : options | TAIL_NO_WAIT | TAIL_NO_QUEUE))
		return true;
	if (run->tail->gave_up)
		(void) must_wait(run->refusal, run->tail->blocker);
	else
		(void) refuse(run->refusal, ERRCODE_STREAM_GONE, 0);
	return false;
}

/* Does what can be slow, and so must not happen under the append lock. */
static NewEntries *
prepare(Run *run, const AppendRequest *appends, int count)
{
	NewEntries *stored = palloc(count * sizeof(NewEntries));

	for (int i = 0; i < count; i++)
	{
		Assert(appends[i].entries.count > 0 && (count == 1 || !is_close(&appends[i])));
		CHECK_FOR_INTERRUPTS();
		stored[i] = appends[i].entries;
		stored[i].values = insert_compress(&run->tail->inserter, &appends[i].entries);
		run->inspected |= appends[i].expected_seq != NO_SEQ;
	}
	run->to_insert = palloc(count * sizeof(NewEntries));
	(void) GetCurrentTransactionId();
	return stored;
}

/*
 * Makes appends to one stream, in order, until one is refused.  Returns how many
 * were accepted; if that is not all, *refusal is about the next.  Their new
 * entries get consecutive numbers.  A close must come alone.
 *
 * It writes nothing to the stream until it has no more waiting to do.  So
 * callers that take their streams in one order cannot deadlock.
 */
int
appender_run(Tail *tail, const char *stream, AppendRequest *appends, int count, Patience patience, Refusal *refusal)
{
	Run run = {.tail = tail, .refusal = refusal};
	NewEntries *stored = prepare(&run, appends, count);
	int accepted;

	tail->name = stream;
	tail->required_id = appends[0].required_id;
	for (;;)
	{
		if (!lock_tail(&run, patience))
			return 0;
		accepted = judge_all(&run, appends, stored, count);
		if (accepted < 0)
			tail_unlock(tail);
		else if (accepted < count && refusal->sqlstate == ERRCODE_LOCK_NOT_AVAILABLE && patience == APPEND_WAIT)
			tail_unlock_and_wait(tail, refusal->blocker);
		else
			break;
		run.inspected = true;
	}

	if (run.inserts > 0 && is_close(&appends[0]))
		(void) tail_append_end(tail, TextDatumGetCString(appends[0].entries.values[0]));
	else if (run.inserts > 0)
		(void) tail_append(tail, run.to_insert, run.inserts);
	tail_unlock(tail);
	return accepted;
}

/* For an empty batch: judges it by what is committed, and answers with the last seq. */
bool
appender_check_only(const char *stream, AppendRequest *append, Refusal *refusal)
{
	Snapshot snapshot = rows_register_latest();
	LastEntry last = {.kind = ENTRY_NONE};
	Verdict verdict;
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
		verdict = refuse(refusal, ERRCODE_STREAM_GONE, 0);
	else
		verdict = judge_position(append, &last, refusal);
	return verdict != REFUSE;
}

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
