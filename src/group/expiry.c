/*
 * expiry.c
 *	  Finding and ending the claims whose lease has run out.
 *
 * No process watches the clock.  An expired claim stays good until another
 * claim has nothing older to take.
 */
#include "postgres.h"

#include "group/claim_finish.h"
#include "group/expiry.h"
#include "group/group_changes.h"
#include "group/position.h"

typedef enum Verdict
{
	CLAIM_GONE,
	CLAIM_RUNNING,
	CLAIM_IN_USE, /* an open transaction has made, extended or used it */
	CLAIM_EMPTY,  /* expired, with nothing left */
	CLAIM_EXPIRED
} Verdict;

typedef struct Inquiry
{
	Claim claim;
	Lease lease;
	TransactionId user; /* for CLAIM_IN_USE, unless it is our own transaction */
} Inquiry;

/* The caller holds the claim's lock. */
static Verdict
inquire(Work *work, const pg_uuid_t *id, Inquiry *inquiry)
{
	Claim *claim = &inquiry->claim;
	Verdict verdict = CLAIM_EMPTY;
	Position progress;
	Part part = {0};

	if (!claims_find(&work->scans, id, true, claim))
		return CLAIM_GONE;
	inquiry->lease = claims_lease(work, id);
	inquiry->user = TransactionIdIsValid(claim->changer) ? claim->changer : inquiry->lease.extender;
	if (TransactionIdIsValid(inquiry->user) || claim->own)
		return CLAIM_IN_USE;
	if (inquiry->lease.deadline > work->now)
		return CLAIM_RUNNING;

	while (claim_next_part(claim, &part))
	{
		position_find(work, part.stream_id, &progress);
		inquiry->user = progress.changer;
		if (TransactionIdIsValid(progress.changer) && position_may_be_in(&progress, id))
			return CLAIM_IN_USE;
		if (position_is_in(&progress, id))
			verdict = CLAIM_EXPIRED;
	}
	return verdict;
}

typedef struct DeadlineList
{
	WalkedList list;
	IndexId index;
	int claim_column;
	int deadline_column;
} DeadlineList;

static const DeadlineList deadline_lists[] = {
	{LIST_CLAIMS, INDEX_CLAIMS_DUE, CLAIMS_CLAIM, CLAIMS_DEADLINE},
	{LIST_LEASES, INDEX_LEASES_DUE, LEASES_CLAIM, LEASES_DEADLINE},
};

static bool
examine(Work *work, const DeadlineList *list, CachedScan *probe, LowWaterScan *mark, bool tidy)
{
	pg_uuid_t id = *DatumGetUUIDP(probe->rows.values[list->claim_column]);
	TimestampTz deadline = cached_int64(probe, list->deadline_column);
	Inquiry inquiry = {0};
	Verdict verdict;

	claims_lock(&id);
	verdict = inquire(work, &id, &inquiry);
	if (verdict == CLAIM_EMPTY && tidy)
		claims_revoke(work, &inquiry.claim);
	else if ((verdict == CLAIM_GONE || verdict == CLAIM_RUNNING) && tidy && list->list == LIST_LEASES)
		claims_delete_lease(work, probe);
	claims_unlock(&id);

	/* From its first extension on, a claim is watched through its lease. */
	if (list->list == LIST_CLAIMS && inquiry.lease.has_rows)
		return false;

	/* A claim of our own transaction needs neither, since our commit lowers the mark to its deadline. */
	if (verdict == CLAIM_IN_USE && TransactionIdIsValid(inquiry.user))
		low_water_hold(mark, inquiry.user, deadline);
	else if (verdict != CLAIM_IN_USE)
		low_water_pin(mark, deadline);
	return verdict == CLAIM_EXPIRED;
}

static void
search_list(Work *work, const DeadlineList *list, bool tidy, Expiry *expiry)
{
	TimestampTz reached = NEVER;
	ScanKeyData keys[2];
	LowWaterScan mark;
	CachedScan *probe;

	group_changes_begin_scan(&mark, work->group->id, list->list, tables_stamp(tables_table_of(list->index)));
	expiry->held |= mark.held;
	if (mark.from == NEVER || !scan_cache_has_index(&work->scans, list->index))
		return;

	key_int64(&keys[0], 1, BTEqualStrategyNumber, work->group->id);
	key_int64(&keys[1], 2, BTGreaterEqualStrategyNumber, mark.from);
	probe = scan_cache_seek(&work->scans, list->index, SEE_DIRTY, 2, keys);
	while (reached == NEVER && cached_next(probe, ForwardScanDirection))
	{
		TimestampTz deadline = cached_int64(probe, list->deadline_column);

		if (!cached_is_settled(probe) || (deadline <= work->now && !examine(work, list, probe, &mark, tidy)))
			continue;
		reached = deadline;
		if (deadline < expiry->deadline)
			*expiry = (Expiry){deadline <= work->now, *DatumGetUUIDP(probe->rows.values[list->claim_column]), deadline, expiry->held};
	}
	group_changes_end_scan(&mark, work->group->id, list->list, reached);
	expiry->held |= mark.held;
}

Expiry
expiry_find(Work *work, bool tidy)
{
	Expiry expiry = {.deadline = NEVER};

	for (int i = 0; i < (int) lengthof(deadline_lists); i++)
		search_list(work, &deadline_lists[i], tidy, &expiry);
	return expiry;
}

/* Does nothing if the claim has been used or extended since it was found. */
void
expiry_enforce(Work *work, const pg_uuid_t *id)
{
	Inquiry inquiry;
	bool expired;

	claims_lock(id);
	expired = inquire(work, id, &inquiry) == CLAIM_EXPIRED;
	if (expired)
		claims_revoke(work, &inquiry.claim);
	claims_unlock(id);
	if (expired)
		claim_finish_expire(work, &inquiry.claim, inquiry.lease.deadline);
}
