/*
 * claim_finish.c
 *	  The ways in which streams leave a claim: acknowledgement, failure,
 *	  release, expiry and seek.
 *
 * Each acts only on a position that still names the claim, and writes that
 * position.  This is what makes an effect happen once.  Calls on different
 * streams of one claim do not wait for each other.
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "base/errors.h"
#include "base/names.h"
#include "group/claim_finish.h"
#include "group/claim_parts.h"
#include "group/position.h"
#include "group/redrive_finish.h"

/* Raises ST006. */
void
claim_finish_raise_over(void)
{
	ereport(ERROR,
			errcode(ERRCODE_CLAIM_OVER),
			errmsg("the claim is over"),
			errdetail("It has ended, or it has expired and its entries go to another worker."),
			errhint("Roll back and claim again. Whatever was not acknowledged will come."));
}

static void
raise_over_unless(bool finished)
{
	if (!finished)
		claim_finish_raise_over();
}

/*
 * Lets go of the claim's lock, and waits for a transaction that has used the claim.
 *
 * Two transactions that have each acknowledged a part of it, and both want the
 * rest, wait for each other.  One must roll back and claim again, which is what
 * ST006 tells a worker to do.
 */
static void
unlock_and_wait(GroupCall *call, const pg_uuid_t *id, TransactionId xid)
{
	MemoryContext context = CurrentMemoryContext;

	claims_unlock(id);
	PG_TRY();
	{
		scan_cache_wait_for(&call->scans, xid);
	}
	PG_CATCH();
	{
		ErrorData *error;

		if (geterrcode() != ERRCODE_T_R_DEADLOCK_DETECTED)
			PG_RE_THROW();
		MemoryContextSwitchTo(context);
		error = CopyErrorData();
		FlushErrorState();
		ereport(ERROR,
				errcode(ERRCODE_CLAIM_OVER),
				errmsg("the claim is being ended by a transaction that waits for this one"),
				errdetail_internal("%s", error->detail),
				errhint("Roll back and claim again. Whatever was not acknowledged will come."));
	}
	PG_END_TRY();
}

/* Locks the claim, once no other transaction is ending it.  Raises ST006 if it is over. */
static void
open_claim(GroupCall *call, const pg_uuid_t *id, bool with_runs, Claim *claim)
{
	for (;;)
	{
		claims_lock(id);
		if (!claims_find(&call->scans, id, with_runs, claim) || claim->revoked)
			claim_finish_raise_over();
		if (!TransactionIdIsValid(claim->changer))
			return;
		unlock_and_wait(call, id, claim->changer);
	}
}

/*
 * Moves to the next stream that a claim, which the caller has ended, was still
 * holding.
 */
static bool
next_part_left(GroupCall *call, const Claim *claim, ClaimPart *part, Position *position)
{
	while (claim_next_part(claim, part))
	{
		position_find_settled(call, part->stream_id, &claim->id, position);
		if (position_is_in(position, &claim->id))
			return true;
	}
	return false;
}

/*
 * Puts a claimed stream back in the queue.  Nobody else changes its position
 * without the claim's lock, unless the group has been dropped.
 */
static void
requeue_or_raise(GroupCall *call, Position *position, TimestampTz ready_at)
{
	if (!position_requeue(call, position, ready_at, true))
		claim_finish_raise_over();
}

/* A stream that is still in a claim which is being ended. */
typedef struct Remainder
{
	ClaimPart part;
	Position position;
} Remainder;

/*
 * Fills "left" with the streams that the claim still holds, and returns how many.
 * Returns -1, and sets *user, if another open transaction has written the position
 * of one.  The caller holds the claim's lock or has ended it, so no other can begin to.
 */
static int
find_remainders(GroupCall *call, const Claim *claim, Remainder *left, TransactionId *user)
{
	ClaimPart part = {0};
	int count = 0;

	*user = InvalidTransactionId;
	while (!TransactionIdIsValid(*user) && claim_next_part(claim, &part))
	{
		Position *position = &left[count].position;

		position_find_again(call, part.stream_id, position);
		if (position_may_be_in(position, &claim->id))
			*user = position->changer;
		if (position_is_in(position, &claim->id))
			left[count++].part = part;
	}
	return TransactionIdIsValid(*user) ? -1 : count;
}

static Remainder *
allocate_remainders(const Claim *claim)
{
	return palloc_extended(claim->count * sizeof(Remainder), MCXT_ALLOC_HUGE);
}

/* Takes these streams out of the claim, and returns how many entries they had left. */
static int64
hand_back(GroupCall *call, Remainder *left, int count, bool acknowledge, TimestampTz ready_at)
{
	int64 entries = 0;

	for (Remainder *each = left; each < left + count; each++)
	{
		char name[MAX_NAME_LENGTH + 1];

		entries += part_count(&each->part, each->position.seq, each->part.last_seq);
		if (acknowledge)
			each->position.seq = each->part.last_seq;
		text_to_cstring_buffer((const text *) DatumGetPointer(each->part.stream), name, sizeof(name));
		each->position.stream_name = name;
		requeue_or_raise(call, &each->position, ready_at);
	}
	pfree(left);
	return entries;
}

/*
 * Acknowledges or releases all that is left of a claim, and returns how many
 * entries that was.
 *
 * A transaction that has acknowledged a part may go on to end the claim itself.
 * So we wait for it before we touch the claim's row, for which it would then
 * wait in turn.
 */
static int64
end_claim(GroupCall *call, const pg_uuid_t *id, bool acknowledge, TimestampTz ready_at)
{
	TransactionId user;
	Remainder *left;
	Claim claim;
	int count;

	for (;;)
	{
		open_claim(call, id, true, &claim);
		left = allocate_remainders(&claim);
		count = find_remainders(call, &claim, left, &user);
		if (count >= 0)
			break;
		pfree(left);
		unlock_and_wait(call, id, user);
	}
	claims_end(call, &claim);
	claims_unlock(id);
	claim_parts_forget(id);
	if (claim.redrive == 0 || count == 0)
		return hand_back(call, left, count, acknowledge, ready_at);

	raise_over_unless(acknowledge ? redrive_finish_ack(call, claim.redrive, &left->position) :
									redrive_finish_release(call, claim.redrive, &left->position, ready_at));
	return 1;
}

int64
claim_finish_ack_all(GroupCall *call, const pg_uuid_t *id)
{
	return end_claim(call, id, true, call->now);
}

int64
claim_finish_release(GroupCall *call, const pg_uuid_t *id, TimestampTz ready_at)
{
	return end_claim(call, id, false, ready_at);
}

/*
 * Locks the claim, once no other open transaction has written this stream's
 * position, and finds that position.  Raises ST006 if the stream, or "seq" in
 * it, has left the claim.  "seq" may be NO_SEQ.  Sets *redrive as in a Claim.
 */
static ClaimPart
open_part(GroupCall *call, const pg_uuid_t *id, const char *stream, int64 seq, Position *position, int64 *redrive)
{
	Claim claim;
	ClaimPart part;

	for (;;)
	{
		open_claim(call, id, !claim_parts_are_cached(id), &claim);
		if (!claim_parts_find(&claim, stream, &part))
			ereport(ERROR,
					errcode(ERRCODE_INVALID_PARAMETER_VALUE),
					errmsg("the claim has no entries of stream \"%s\"", stream));
		position_find(call, part.stream_id, position);
		position->stream_name = stream;
		if (!TransactionIdIsValid(position->changer) || !position_may_be_in(position, id))
			break;
		unlock_and_wait(call, id, position->changer);
	}

	*redrive = claim.redrive;
	if (!position_is_in(position, id) || (seq != NO_SEQ && seq <= position->seq && claim.redrive == 0))
		ereport(ERROR,
				errcode(ERRCODE_CLAIM_OVER),
				errmsg("these entries of stream \"%s\" have left the claim", stream),
				errdetail("They were acknowledged, or a failure was reported."),
				errhint("Roll back and claim again. Whatever was not acknowledged will come."));
	return part;
}

NORETURN static void
raise_not_claimed(const char *stream, int64 seq, const ClaimPart *part)
{
	ereport(ERROR,
			errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("the claim has no seq %lld of stream \"%s\"", (long long) seq, stream),
			errdetail("Its entries there go from seq %lld to %lld.",
					  (long long) part->runs[0].first_seq, (long long) part->last_seq));
}

/*
 * Acknowledges one stream's entries up to "through_seq", or all of them for
 * NO_SEQ. Returns how many.
 */
int64
claim_finish_ack_part(GroupCall *call, const pg_uuid_t *id, const char *stream, int64 through_seq)
{
	Position position;
	int64 redrive;
	ClaimPart part = open_part(call, id, stream, through_seq, &position, &redrive);
	int64 through = through_seq == NO_SEQ ? part.last_seq : through_seq;
	int64 count = part_count(&part, position.seq, through);

	if (through > part.last_seq || (redrive != 0 && through != part.last_seq))
		raise_not_claimed(stream, through, &part);

	if (redrive != 0)
	{
		raise_over_unless(position_store(call, &position, true));
		claims_unlock(id);
		raise_over_unless(redrive_finish_ack(call, redrive, &position));
		return 1;
	}

	position.seq = through;
	if (through == part.last_seq)
		requeue_or_raise(call, &position, call->now);
	else if (!position_store(call, &position, true))
		claim_finish_raise_over();
	claims_unlock(id);
	return count;
}

/*
 * Counts a failure, takes its stream out of the claim, and fills in the
 * report's stream id.  Returns true if that was the entry's last attempt.
 */
bool
claim_finish_fail(GroupCall *call, const pg_uuid_t *id, FailureReport *report)
{
	Position position;
	int64 redrive;
	ClaimPart part = open_part(call, id, report->stream, report->seq, &position, &redrive);
	bool last = false;

	if (part_count(&part, report->seq - 1, report->seq) == 0)
		raise_not_claimed(report->stream, report->seq, &part);

	/*
	 * Writing the position keeps the claim from expiring, so a dead letter
	 * needs no lock.
	 */
	position.failing |= redrive == 0;
	raise_over_unless(position_store(call, &position, true));
	claims_unlock(id);

	report->stream_id = part.stream_id;
	if (redrive != 0)
		raise_over_unless(redrive_finish_fail(call, redrive, &position, report, &last));
	else
	{
		last = failures_count(call, report);
		requeue_or_raise(call, &position, call->now);
	}
	return last;
}

/*
 * Moves a claim's deadline.  An acknowledgement that is still open may yet be
 * rolled back, so the claim is extended all the same.
 */
void
claim_finish_extend(GroupCall *call, const pg_uuid_t *id, TimestampTz deadline)
{
	Claim claim;

	claims_lock(id);
	if (!claims_find(&call->scans, id, false, &claim) || claim.revoked)
		claim_finish_raise_over();
	claims_extend(call, &claim, deadline);
	claims_unlock(id);
}

/*
 * Puts the streams of an expired claim, which the caller has revoked, back in
 * the queue.
 *
 * Nobody can tell which entry was to blame, so all become suspect, and each
 * will be claimed alone.  The expiry counts as a failure only for an entry
 * that was suspect already, and so was alone in this claim.
 */
void
claim_finish_expire(GroupCall *call, const Claim *claim, TimestampTz deadline)
{
	Position position;
	ClaimPart part = {0};

	while (next_part_left(call, claim, &part, &position))
	{
		FailureReport report = {
			.stream_id = part.stream_id,
			.seq = part.last_seq,
			.error = "the lease expired",
			.at = deadline,
			.retry_in = USUAL_BACK_OFF,
		};

		if (claim->redrive != 0)
		{
			raise_over_unless(redrive_finish_expire(call, claim->redrive, &position, &report));
			continue;
		}
		if (part.last_seq <= position.suspect_seq)
		{
			report.stream = TextDatumGetCString(part.stream);
			position.failing = true;
			(void) failures_count(call, &report);
		}
		position.suspect_seq = Max(position.suspect_seq, part.last_seq);
		requeue_or_raise(call, &position, deadline);
	}
}

/*
 * Writes a stream's position unchanged, if it has one, which gives us its
 * failures and its item.  A claim that holds the stream goes on, and its
 * worker's next call waits for us.
 */
void
claim_finish_lock_position(GroupCall *call, int64 stream_id, Position *position)
{
	bool locked = false;

	while (!locked)
	{
		pg_uuid_t id;
		Claim claim;

		position_find_settled(call, stream_id, NULL, position);
		if (position->state != POSITION_CLAIMED)
		{
			locked = !position->exists || position_store(call, position, true);
			continue;
		}

		id = position->claim;
		claims_lock(&id);
		(void) claims_find(&call->scans, &id, false, &claim);
		position_find(call, stream_id, position);
		locked = !TransactionIdIsValid(claim.changer) && !TransactionIdIsValid(position->changer) &&
				 position_is_in(position, &id) && position_store(call, position, true);
		claims_unlock(&id);
		if (!locked)
			scan_cache_wait_for(&call->scans, claim.changer);
	}
}

/*
 * Ends the claim that holds a stream which is to be moved.  Its other streams
 * come again, uncounted.  Returns false if there is no such claim.
 */
static bool
revoke_for_seek(GroupCall *call, pg_uuid_t id)
{
	TransactionId user;
	Remainder *left;
	Claim claim;
	bool found;
	int count;

	claims_lock(&id);
	found = claims_find(&call->scans, &id, true, &claim);
	if (!found || TransactionIdIsValid(claim.changer))
	{
		claims_unlock(&id);
		scan_cache_wait_for(&call->scans, claim.changer);
		return found;
	}
	claims_revoke(call, &claim);
	claims_unlock(&id);

	/* The worker now gets ST006 without waiting for us, so we can wait for it. */
	left = allocate_remainders(&claim);
	while ((count = find_remainders(call, &claim, left, &user)) < 0)
		scan_cache_wait_for(&call->scans, user);
	(void) hand_back(call, left, count, false, call->now);
	return true;
}

/* Writes the stream's position, after ending any claim that holds it. */
static void
lock_unclaimed_position(GroupCall *call, const Stream *stream, Position *position)
{
	for (;;)
	{
		pg_uuid_t id;

		CHECK_FOR_INTERRUPTS();
		position_find_settled(call, stream->id, NULL, position);
		if (position->state == POSITION_CLAIMED)
		{
			id = position->claim;
			if (revoke_for_seek(call, id))
				continue;

			/* The claim has just ended, or else its row was lost. */
			position_find_settled(call, stream->id, NULL, position);
			if (!position_is_in(position, &id))
				continue;
		}
		if (!position->exists)
			position_set_first(call, stream, position);
		if (position_store(call, position, true))
			return;
	}
}

/*
 * Moves the group to "seq" in a stream, and clears its failures there.  Entries
 * that were trimmed before the group got to them count as missed, wherever it
 * goes now.
 */
void
claim_finish_seek(GroupCall *call, const Stream *stream, int64 seq)
{
	Position position;
	Stream latest;

	lock_unclaimed_position(call, stream, &position);

	/* A sweep begins after the delete has committed, so it will find our row. */
	if (!group_call_find_stream(call, stream->id, SEE_DIRTY, &latest) || latest.name == NULL)
		raise_gone(stream->name, ANY_STREAM_ID);

	if (stream->trimmed_seq > position.seq)
		call->missed += stream->trimmed_seq - position.seq - failures_buried(call, stream->id, position.seq, stream->trimmed_seq);
	failures_clear(call, stream->id, PG_INT64_MAX);
	position.seq = seq;
	position.suspect_seq = 0;
	position.failing = false;
	requeue_or_raise(call, &position, call->now);
}
