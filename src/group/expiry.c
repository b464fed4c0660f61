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
	TimestampTz deadline;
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
	Lease lease;

	if (!claims_find(&work->scans, id, true, claim))
		return CLAIM_GONE;
	lease = claims_lease(work, id);
	inquiry->deadline = lease.deadline;
	inquiry->user = TransactionIdIsValid(claim->changer) ? claim->changer : lease.extender;
	if (TransactionIdIsValid(inquiry->user) || claim->own)
		return CLAIM_IN_USE;
	if (lease.deadline > work->now)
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

/* Returns true if the current lease is that of an expired claim. */
static bool
examine(Work *work, CachedScan *lease, LowWaterScan *scan, bool tidy, Expiry *expiry)
{
	TimestampTz deadline = cached_int64(lease, LEASES_DEADLINE);
	Verdict verdict;
	Inquiry inquiry;

	expiry->claim = *DatumGetUUIDP(lease->rows.values[LEASES_CLAIM]);
	claims_lock(&expiry->claim);
	verdict = inquire(work, &expiry->claim, &inquiry);
	if (verdict == CLAIM_EMPTY && tidy)
		claims_revoke(work, &inquiry.claim);
	else if ((verdict == CLAIM_GONE || verdict == CLAIM_RUNNING) && tidy)
		claims_delete_lease(work, lease);
	claims_unlock(&expiry->claim);

	/* A claim of our own transaction needs neither, since our commit lowers the floor to its lease. */
	if (verdict == CLAIM_IN_USE && TransactionIdIsValid(inquiry.user))
		low_water_hold(scan, inquiry.user, deadline);
	else if (verdict != CLAIM_IN_USE)
		low_water_pin(scan, deadline);
	return verdict == CLAIM_EXPIRED;
}

/* Finds the claim that has been expired longest.  With "tidy", removes what is left of others. */
Expiry
expiry_find(Work *work, bool tidy)
{
	Expiry expiry = {.deadline = NEVER};
	ScanKeyData keys[2];
	LowWaterScan scan;
	CachedScan *probe;

	group_changes_begin_scan(&scan, work->group->id, LANE_LEASES, tables_stamp(TABLE_LEASES));
	key_int64(&keys[0], 1, BTEqualStrategyNumber, work->group->id);
	key_int64(&keys[1], 2, BTGreaterEqualStrategyNumber, scan.from);
	probe = scan_cache_seek(&work->scans, INDEX_LEASES_DUE, SEE_DIRTY, 2, keys);
	while (expiry.deadline == NEVER && cached_next(probe, ForwardScanDirection))
	{
		TimestampTz deadline = cached_int64(probe, LEASES_DEADLINE);

		if (!cached_is_settled(probe))
			continue;
		expiry.found = deadline <= work->now && examine(work, probe, &scan, tidy, &expiry);
		if (expiry.found || deadline > work->now)
			expiry.deadline = deadline;
	}
	group_changes_end_scan(&scan, work->group->id, LANE_LEASES, expiry.deadline);
	expiry.held = scan.held;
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
		claim_finish_expire(work, &inquiry.claim, inquiry.deadline);
}
