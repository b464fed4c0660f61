/*
 * expiry.c
 *	  Finding and ending the claims whose lease has run out.
 *
 * No process watches the clock.  Each stream_claim looks for a claim that is
 * past its deadline, and ends it once there is no older work to take.  Until
 * then, the expired claim's worker can still finish it. check_claim() is where
 * expiry is decided.
 */
#include "postgres.h"

#include "group/claim_finish.h"
#include "group/expiry.h"
#include "group/group_changes.h"
#include "group/position.h"

typedef enum ClaimStatus
{
	CLAIM_GONE,
	CLAIM_RUNNING,
	CLAIM_IN_USE, /* an open transaction has made, extended or used it */
	CLAIM_EMPTY,  /* expired, with nothing left */
	CLAIM_EXPIRED
} ClaimStatus;

typedef struct ClaimCheck
{
	Claim claim;
	Lease lease;
	TransactionId user; /* for CLAIM_IN_USE, unless it is our own transaction */
} ClaimCheck;

/*
 * Decides whether a claim has expired.  The caller holds the claim's lock.
 *
 * A claim that an open transaction has made, extended or acknowledged a part of
 * does not expire, because that transaction may be about to commit the work.
 */
static ClaimStatus
check_claim(GroupCall *call, const pg_uuid_t *id, ClaimCheck *check)
{
	Claim *claim = &check->claim;
	ClaimStatus status = CLAIM_EMPTY;
	Position position;
	ClaimPart part = {0};

	if (!claims_find(&call->scans, id, true, claim))
		return CLAIM_GONE;
	check->lease = claims_lease(call, id);
	check->user = TransactionIdIsValid(claim->changer) ? claim->changer : check->lease.extender;
	if (TransactionIdIsValid(check->user) || claim->own)
		return CLAIM_IN_USE;
	if (check->lease.deadline > call->now)
		return CLAIM_RUNNING;

	while (claim_next_part(claim, &part))
	{
		position_find(call, part.stream_id, &position);
		check->user = position.changer;
		if (TransactionIdIsValid(position.changer) && position_may_be_in(&position, id))
			return CLAIM_IN_USE;
		if (position_is_in(&position, id))
			status = CLAIM_EXPIRED;
	}
	return status;
}

/*
 * One of the two lists of deadlines: those that claims were made with, and
 * those of extensions.
 */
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

/*
 * Checks the claim whose deadline the scan is at, which has passed, and returns
 * true if it has expired.  With "tidy", removes a claim that has nothing left,
 * and a lease that no longer counts.
 */
static bool
visit_overdue_claim(GroupCall *call, const DeadlineList *list, CachedScan *scan, LowWaterScan *mark, bool tidy)
{
	pg_uuid_t id = *DatumGetUUIDP(scan->rows.values[list->claim_column]);
	TimestampTz deadline = cached_int64(scan, list->deadline_column);
	ClaimCheck check = {0};
	ClaimStatus status;

	claims_lock(&id);
	status = check_claim(call, &id, &check);
	if (status == CLAIM_EMPTY && tidy)
		claims_revoke(call, &check.claim);
	else if ((status == CLAIM_GONE || status == CLAIM_RUNNING) && tidy && list->list == LIST_LEASES)
		claims_delete_lease(call, scan);
	claims_unlock(&id);

	/* From its first extension on, a claim is watched through its lease. */
	if (list->list == LIST_CLAIMS && check.lease.has_rows)
		return false;

	/*
	 * A claim of our own transaction needs neither a hold nor a pin, since our
	 * commit lowers the mark to its deadline.
	 */
	if (status == CLAIM_IN_USE && TransactionIdIsValid(check.user))
		low_water_hold(mark, check.user, deadline);
	else if (status != CLAIM_IN_USE)
		low_water_pin(mark, deadline);
	return status == CLAIM_EXPIRED;
}

/*
 * Puts the list's first claim that has expired, or else its next deadline, in
 * *expiry, if that is earlier than what is there.
 */
static void
search_list(GroupCall *call, const DeadlineList *list, bool tidy, Expiry *expiry)
{
	TimestampTz reached = NEVER;
	ScanKeyData keys[2];
	LowWaterScan mark;
	CachedScan *scan;

	group_changes_begin_scan(&mark, call->group->id, list->list, tables_stamp(tables_table_of(list->index)));
	expiry->held |= mark.held;
	if (mark.from == NEVER || !scan_cache_has_index(&call->scans, list->index))
		return;

	key_int64(&keys[0], 1, BTEqualStrategyNumber, call->group->id);
	key_int64(&keys[1], 2, BTGreaterEqualStrategyNumber, mark.from);
	scan = scan_cache_seek(&call->scans, list->index, SEE_DIRTY, 2, keys);
	while (reached == NEVER && cached_next(scan, ForwardScanDirection))
	{
		TimestampTz deadline = cached_int64(scan, list->deadline_column);

		if (!cached_is_settled(scan) || (deadline <= call->now && !visit_overdue_claim(call, list, scan, &mark, tidy)))
			continue;
		reached = deadline;
		if (deadline < expiry->deadline)
			*expiry = (Expiry){deadline <= call->now, *DatumGetUUIDP(scan->rows.values[list->claim_column]), deadline, expiry->held};
	}
	group_changes_end_scan(&mark, call->group->id, list->list, reached);
	expiry->held |= mark.held;
}

/*
 * Finds the claim that has been expired longest or, if none has, the next
 * deadline.  A waiter, which may not write, passes false for "tidy".
 */
Expiry
expiry_find(GroupCall *call, bool tidy)
{
	Expiry expiry = {.deadline = NEVER};

	for (int i = 0; i < (int) lengthof(deadline_lists); i++)
		search_list(call, &deadline_lists[i], tidy, &expiry);
	return expiry;
}

/*
 * Ends a claim that expiry_find() has returned, unless it has been used or
 * extended since.
 */
void
expiry_enforce(GroupCall *call, const pg_uuid_t *id)
{
	ClaimCheck check;
	bool expired;

	claims_lock(id);
	expired = check_claim(call, id, &check) == CLAIM_EXPIRED;
	if (expired)
		claims_revoke(call, &check.claim);
	claims_unlock(id);
	if (expired)
		claim_finish_expire(call, &check.claim, check.lease.deadline);
}
