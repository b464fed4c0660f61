/*
 * claim_finish.c
 *	  The ways in which streams leave a claim.
 *
 * Each acts only on a position that still names the claim, and writes it.  That
 * is what makes an effect happen once.  Calls on different streams of a claim
 * do not wait for each other.
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "base/errors.h"
#include "base/names.h"
#include "group/claim_finish.h"
#include "group/claim_parts.h"
#include "group/position.h"

void
claim_finish_raise_over(void)
{
	ereport(ERROR,
			errcode(ERRCODE_CLAIM_OVER),
			errmsg("the claim is over"),
			errdetail("It has ended, or it has expired and its entries go to another worker."),
			errhint("Roll back and claim again. Whatever was not acknowledged will come."));
}

/*
 * Lets go of the claim's lock, and waits for a transaction that has used the claim.
 *
 * Two transactions that have each acknowledged a part of it, and both want the
 * rest, wait for each other.  One must roll back and claim again, which is what
 * ST006 tells a worker to do.
 */
static void
unlock_and_wait(Work *work, const pg_uuid_t *id, TransactionId xid)
{
	MemoryContext context = CurrentMemoryContext;

	claims_unlock(id);
	PG_TRY();
	{
		scan_cache_wait_for(&work->scans, xid);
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
open_claim(Work *work, const pg_uuid_t *id, bool with_runs, Claim *claim)
{
	for (;;)
	{
		claims_lock(id);
		if (!claims_find(&work->scans, id, with_runs, claim) || claim->revoked)
			claim_finish_raise_over();
		if (!TransactionIdIsValid(claim->changer))
			return;
		unlock_and_wait(work, id, claim->changer);
	}
}

/* The caller has ended the claim.  Finds the next of its streams that it still held. */
static bool
next_part_left(Work *work, const Claim *claim, Part *part, Position *progress)
{
	while (claim_next_part(claim, part))
	{
		position_find_settled(work, part->stream_id, &claim->id, progress);
		if (position_is_in(progress, &claim->id))
			return true;
	}
	return false;
}

/* Nobody else changes the position of a claimed stream without the claim's lock. */
static void
requeue(Work *work, Position *progress, TimestampTz ready_at)
{
	if (!position_requeue(work, progress, ready_at, true))
		claim_finish_raise_over();
}

/* Worth it where a claim's streams are many, and have most of the ids between them. */
static void
read_ahead(Work *work, IndexId index, Visibility visibility, const Claim *claim)
{
	int64 first_id = PG_INT64_MAX;
	int64 last_id = 0;

	if (claim->count < MIN_READ_AHEAD)
		return;
	for (const Run *run = claim->runs; run < claim->runs + claim->count; run++)
	{
		first_id = Min(first_id, run->stream_id);
		last_id = Max(last_id, run->stream_id);
	}
	if (first_id > 0 && (last_id - first_id) / 4 < claim->count)
		scan_cache_read_ahead(&work->scans, index, visibility, index == INDEX_POSITIONS ? claim->group_id : 0, first_id, last_id);
}

/* A stream that is still in a claim which is being ended. */
typedef struct Remainder
{
	Part part;
	Position progress;
} Remainder;

/*
 * Fills "left" with the streams that the claim still holds, and returns how many.
 * Returns -1, and sets *user, if another open transaction has written the position
 * of one.  The caller holds the claim's lock or has ended it, so no other can begin to.
 */
static int
find_remainders(Work *work, const Claim *claim, Remainder *left, TransactionId *user)
{
	Part part = {0};
	int count = 0;

	*user = InvalidTransactionId;
	if (scan_cache_has_index(&work->scans, INDEX_POSITIONS))
		read_ahead(work, INDEX_POSITIONS, SEE_DIRTY, claim);
	while (!TransactionIdIsValid(*user) && claim_next_part(claim, &part))
	{
		Position *progress = &left[count].progress;

		position_find_again(work, part.stream_id, progress);
		if (position_may_be_in(progress, &claim->id))
			*user = progress->changer;
		if (position_is_in(progress, &claim->id))
			left[count++].part = part;
	}
	scan_cache_end_read_ahead(&work->scans, INDEX_POSITIONS, SEE_DIRTY);
	return TransactionIdIsValid(*user) ? -1 : count;
}

static Remainder *
allocate_remainders(const Claim *claim)
{
	return palloc_extended(claim->count * sizeof(Remainder), MCXT_ALLOC_HUGE);
}

/*
 * Takes these streams out of the claim, and returns how many entries they had left.
 * Each step of position_requeue() is done for all streams before the next, so that
 * it can read ahead when it begins.
 */
static int64
hand_back(Work *work, const Claim *claim, Remainder *left, int count, bool acknowledge, TimestampTz ready_at)
{
	Remainder *end = left + count;
	int64 entries = 0;

	for (Remainder *each = left; each < end; each++)
	{
		entries += part_count(&each->part, each->progress.seq, each->part.last_seq);
		if (acknowledge)
			each->progress.seq = each->part.last_seq;
		if (!position_leave(work, &each->progress, true))
			claim_finish_raise_over();
	}

	read_ahead(work, INDEX_READY_STREAM, SEE_DIRTY, claim);
	for (Remainder *each = left; each < end; each++)
		position_unmark(work, &each->progress);
	scan_cache_end_read_ahead(&work->scans, INDEX_READY_STREAM, SEE_DIRTY);

	read_ahead(work, INDEX_ENTRIES_SEQ, SEE_VERSIONS, claim);
	read_ahead(work, INDEX_CATALOG_ID, SEE_DIRTY, claim);
	for (Remainder *each = left; each < end; each++)
	{
		char name[MAX_NAME_LENGTH + 1];

		text_to_cstring_buffer((const text *) DatumGetPointer(each->part.stream), name, sizeof(name));
		each->progress.stream_name = name;
		position_line_up(work, &each->progress, ready_at);
	}
	scan_cache_end_read_ahead(&work->scans, INDEX_ENTRIES_SEQ, SEE_VERSIONS);
	scan_cache_end_read_ahead(&work->scans, INDEX_CATALOG_ID, SEE_DIRTY);

	pfree(left);
	return entries;
}

/*
 * A transaction that has acknowledged a part may go on to end the claim itself.
 * So we wait for it before we touch the claim's row, which it would then wait for.
 */
static int64
end_claim(Work *work, const pg_uuid_t *id, bool acknowledge, TimestampTz ready_at)
{
	TransactionId user;
	Remainder *left;
	Claim claim;
	int count;

	for (;;)
	{
		open_claim(work, id, true, &claim);
		left = allocate_remainders(&claim);
		count = find_remainders(work, &claim, left, &user);
		if (count >= 0)
			break;
		pfree(left);
		unlock_and_wait(work, id, user);
	}
	claims_end(work, &claim);
	claims_unlock(id);
	claim_parts_forget(id);
	return hand_back(work, &claim, left, count, acknowledge, ready_at);
}

int64
claim_finish_ack_all(Work *work, const pg_uuid_t *id)
{
	return end_claim(work, id, true, work->now);
}

int64
claim_finish_release(Work *work, const pg_uuid_t *id, TimestampTz ready_at)
{
	return end_claim(work, id, false, ready_at);
}

/* Locks the claim, once no other transaction has this stream's position.  "seq" may be NO_SEQ. */
static Part
open_part(Work *work, const pg_uuid_t *id, const char *stream, int64 seq, Position *progress)
{
	Claim claim;
	Part part;

	for (;;)
	{
		open_claim(work, id, !claim_parts_are_cached(id), &claim);
		if (!claim_parts_find(&claim, stream, &part))
			ereport(ERROR,
					errcode(ERRCODE_INVALID_PARAMETER_VALUE),
					errmsg("the claim has no entries of stream \"%s\"", stream));
		position_find(work, part.stream_id, progress);
		progress->stream_name = stream;
		if (!TransactionIdIsValid(progress->changer) || !position_may_be_in(progress, id))
			break;
		unlock_and_wait(work, id, progress->changer);
	}

	if (!position_is_in(progress, id) || (seq != NO_SEQ && seq <= progress->seq))
		ereport(ERROR,
				errcode(ERRCODE_CLAIM_OVER),
				errmsg("these entries of stream \"%s\" have left the claim", stream),
				errdetail("They were acknowledged, or a failure was reported."),
				errhint("Roll back and claim again. Whatever was not acknowledged will come."));
	return part;
}

NORETURN static void
raise_not_claimed(const char *stream, int64 seq, const Part *part)
{
	ereport(ERROR,
			errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("the claim has no seq %lld of stream \"%s\"", (long long) seq, stream),
			errdetail("Its entries there go from seq %lld to %lld.",
					  (long long) part->runs[0].first_seq, (long long) part->last_seq));
}

/* "through_seq" may be NO_SEQ, for the whole part. */
int64
claim_finish_ack_part(Work *work, const pg_uuid_t *id, const char *stream, int64 through_seq)
{
	Position progress;
	Part part = open_part(work, id, stream, through_seq, &progress);
	int64 through = through_seq == NO_SEQ ? part.last_seq : through_seq;
	int64 count = part_count(&part, progress.seq, through);

	if (through > part.last_seq)
		raise_not_claimed(stream, through, &part);

	progress.seq = through;
	if (through == part.last_seq)
		requeue(work, &progress, work->now);
	else if (!position_store(work, &progress, true))
		claim_finish_raise_over();
	claims_unlock(id);
	return count;
}

/* Fills in the stream's id. */
bool
claim_finish_fail(Work *work, const pg_uuid_t *id, FailureReport *report)
{
	Position progress;
	Part part = open_part(work, id, report->stream, report->seq, &progress);
	bool last;

	if (part_count(&part, report->seq - 1, report->seq) == 0)
		raise_not_claimed(report->stream, report->seq, &part);

	/* Writing the position keeps the claim from expiring, so a dead letter needs no lock. */
	progress.failing = true;
	if (!position_store(work, &progress, true))
		claim_finish_raise_over();
	claims_unlock(id);

	report->stream_id = part.stream_id;
	last = failures_count(work, report);
	requeue(work, &progress, work->now);
	return last;
}

/* An acknowledgement that is open may yet be rolled back, so the claim is extended all the same. */
void
claim_finish_extend(Work *work, const pg_uuid_t *id, TimestampTz deadline)
{
	Claim claim;

	claims_lock(id);
	if (!claims_find(&work->scans, id, false, &claim) || claim.revoked)
		claim_finish_raise_over();
	claims_extend(work, &claim, deadline);
	claims_unlock(id);
}

/*
 * The caller has revoked the claim.  Nobody can tell which entry was to blame,
 * unless the claim had just the one that was suspect already.
 */
void
claim_finish_expire(Work *work, const Claim *claim, TimestampTz deadline)
{
	Position progress;
	Part part = {0};

	while (next_part_left(work, claim, &part, &progress))
	{
		if (part.last_seq <= progress.suspect_seq)
		{
			FailureReport report = {
				.stream = TextDatumGetCString(part.stream),
				.stream_id = part.stream_id,
				.seq = part.last_seq,
				.error = "the lease expired",
				.at = deadline,
				.retry_in = USUAL_BACK_OFF,
			};

			progress.failing = true;
			(void) failures_count(work, &report);
		}
		progress.suspect_seq = Max(progress.suspect_seq, part.last_seq);
		requeue(work, &progress, deadline);
	}
}

/* Its other streams come again, uncounted.  Returns false if there is no such claim. */
static bool
take_back(Work *work, pg_uuid_t id)
{
	TransactionId user;
	Remainder *left;
	Claim claim;
	bool found;
	int count;

	claims_lock(&id);
	found = claims_find(&work->scans, &id, true, &claim);
	if (!found || TransactionIdIsValid(claim.changer))
	{
		claims_unlock(&id);
		scan_cache_wait_for(&work->scans, claim.changer);
		return found;
	}
	claims_revoke(work, &claim);
	claims_unlock(&id);

	/* The worker now gets ST006 without waiting for us, so we can wait for it. */
	left = allocate_remainders(&claim);
	while ((count = find_remainders(work, &claim, left, &user)) < 0)
		scan_cache_wait_for(&work->scans, user);
	(void) hand_back(work, &claim, left, count, false, work->now);
	return true;
}

/* Writes the position, once no claim holds the stream. */
static void
seize(Work *work, const Stream *stream, Position *progress)
{
	for (;;)
	{
		pg_uuid_t id;

		CHECK_FOR_INTERRUPTS();
		position_find_settled(work, stream->id, NULL, progress);
		if (progress->state == POSITION_CLAIMED)
		{
			id = progress->claim;
			if (take_back(work, id))
				continue;

			/* The claim has just ended, or else its row was lost. */
			position_find_settled(work, stream->id, NULL, progress);
			if (!position_is_in(progress, &id))
				continue;
		}
		if (!progress->exists)
			position_set_first(work, stream, progress);
		if (position_store(work, progress, true))
			return;
	}
}

/* What was trimmed before the group got to it counts as missed, wherever it goes now. */
void
claim_finish_seek(Work *work, const Stream *stream, int64 seq)
{
	Position progress;
	Stream latest;

	seize(work, stream, &progress);

	/* A sweep begins after the delete has committed, so it will find our row. */
	if (!work_find_stream(work, stream->id, SEE_DIRTY, &latest) || latest.name == NULL)
		raise_gone(stream->name, ANY_STREAM_ID);

	if (stream->trimmed_seq > progress.seq)
		work->missed += stream->trimmed_seq - progress.seq - failures_buried(work, stream->id, progress.seq, stream->trimmed_seq);
	failures_clear(work, stream->id, PG_INT64_MAX);
	progress.seq = seq;
	progress.suspect_seq = 0;
	progress.failing = false;
	requeue(work, &progress, work->now);
}
