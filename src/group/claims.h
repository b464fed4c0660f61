/*
 * claims.h
 *	  Rows of stream_group_claims and stream_group_leases.
 */
#ifndef STREAMS_CLAIMS_H
#define STREAMS_CLAIMS_H

#include "utils/uuid.h"

#include "group/group_call.h"
#include "stream/entries.h"

/*
 * Consecutive entries of one stream.  It has no padding, and is stored as it
 * is.
 */
typedef struct SeqRun
{
	int64 stream_id;
	int64 first_seq;
	int64 last_seq;
} SeqRun;

/*
 * What one call of stream_claim has handed out.  The positions say how much of
 * that is left.
 */
typedef struct Claim
{
	pg_uuid_t id;
	int64 group_id;
	int count;
	SeqRun *runs;	/* those of a stream follow each other */
	Datum *streams; /* for each run, the name that its stream had */

	TimestampTz first_deadline; /* the one in its row, or NEVER */
	int64 redrive;				/* the id of the redrive that is its one entry, or 0 */

	TransactionId changer; /* another open transaction is making or ending it */
	bool revoked;		   /* it is being ended against its worker's will */
	bool own;			   /* this transaction made it */
	ItemPointerData tid;

	int capacity;
} Claim;

/* A claim's runs in one stream. */
typedef struct ClaimPart
{
	int64 stream_id;
	int64 last_seq;
	Datum stream;
	const SeqRun *runs;
	int count;
} ClaimPart;

/* When a claim expires. */
typedef struct Lease
{
	TimestampTz deadline;
	bool has_rows;			/* the deadline is from stream_group_leases */
	TransactionId extender; /* another open transaction has added one */
} Lease;

/* Takes the scan's current entry.  Returns false if the result has no room for another. */
typedef bool (*EntryReceiver)(void *arg, Datum stream, const EntryScan *entry_scan, int64 attempt, bool suspect);

/* What stream_claim asks for. */
typedef struct ClaimRequest
{
	pg_uuid_t claim;
	int64 max_entries;
	int64 max_streams;
	int64 lease; /* microseconds */
	EntryReceiver receive;
	void *arg;
} ClaimRequest;

/* Who has made a claim, and when. */
typedef struct Claimer
{
	const char *worker; /* or NULL, for a claim from before the update to 0.3.0 */
	TimestampTz claimed_at;
} Claimer;

extern void claim_add_entry(Claim *claim, int64 stream_id, Datum stream, int64 seq);
extern bool claim_next_part(const Claim *claim, ClaimPart *part);
extern int64 part_count(const ClaimPart *part, int64 after, int64 through);

extern void claims_insert(GroupCall *call, Claim *claim, TimestampTz deadline);
extern bool claims_find_group(ScanCache *scans, const pg_uuid_t *id, int64 *group_id);
extern bool claims_find(ScanCache *scans, const pg_uuid_t *id, bool with_runs, Claim *claim);
extern Lease claims_lease(GroupCall *call, const pg_uuid_t *id);
extern bool claims_find_claimer(GroupCall *call, const pg_uuid_t *id, Claimer *claimer);
extern bool claims_read_runs(const CachedScan *scan, Claim *claim);
extern void claims_delete_lease(GroupCall *call, CachedScan *scan);

/*
 * To extend, end or revoke a claim, the caller takes its lock, and finds the
 * claim under that lock.
 */
extern void claims_lock(const pg_uuid_t *id);
extern void claims_unlock(const pg_uuid_t *id);
extern void claims_extend(GroupCall *call, const Claim *claim, TimestampTz deadline);
extern void claims_end(GroupCall *call, Claim *claim);
extern void claims_revoke(GroupCall *call, Claim *claim);

#endif /* STREAMS_CLAIMS_H */
