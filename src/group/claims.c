/*
 * claims.c
 *	  Rows of stream_group_claims and stream_group_leases.
 *
 * A claim's row, with its first deadline, is written once and deleted at the
 * claim's end.  An extension adds a row to the leases, and clears older ones as
 * far as it can without waiting.  So an extension and the handler's transaction
 * never meet on a row.
 *
 * A claim's lock is an advisory lock that is held over one decision about the
 * claim, and never while waiting for a transaction.  It keeps a claim from
 * expiring in the middle of a call on it.
 */
#include "postgres.h"

#include "access/xact.h"
#include "common/ip.h"
#include "storage/lock.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/guc.h"
#include "utils/memutils.h"

#include "group/claims.h"
#include "group/group_changes.h"

/* The objsubid of a claim's lock in pg_locks. */
#define CLAIM_LOCK_CLASS 0x5357

#define NUMBERS_PER_RUN 3

static void *
grow(void *array, Size size)
{
	return array == NULL ? palloc(size) : repalloc(array, size);
}

/*
 * Adds an entry to a claim that is being made.  The entries of one stream come
 * together, in order.
 */
void
claim_add_entry(Claim *claim, int64 stream_id, Datum stream, int64 seq)
{
	int last = claim->count - 1;

	if (last >= 0 && claim->runs[last].stream_id == stream_id && claim->runs[last].last_seq == seq - 1)
	{
		claim->runs[last].last_seq = seq;
		return;
	}

	if (claim->count == claim->capacity)
	{
		claim->capacity = Max(claim->capacity * 2, 16);
		claim->runs = grow(claim->runs, claim->capacity * sizeof(SeqRun));
		claim->streams = grow(claim->streams, claim->capacity * sizeof(Datum));
	}
	claim->runs[claim->count] = (SeqRun){stream_id, seq, seq};
	claim->streams[claim->count++] = stream;
}

/*
 * Moves to the claim's next stream.  The caller starts with a part of all
 * zeroes.
 */
bool
claim_next_part(const Claim *claim, ClaimPart *part)
{
	int first = part->runs == NULL ? 0 : (int) (part->runs - claim->runs) + part->count;
	int end = first;

	CHECK_FOR_INTERRUPTS();
	if (first == claim->count)
		return false;
	while (end < claim->count && claim->runs[end].stream_id == claim->runs[first].stream_id)
		end++;
	*part = (ClaimPart){
		.stream_id = claim->runs[first].stream_id,
		.last_seq = claim->runs[end - 1].last_seq,
		.stream = claim->streams[first],
		.runs = &claim->runs[first],
		.count = end - first,
	};
	return true;
}

/* Returns how many of the part's entries lie above "after", up to "through". */
int64
part_count(const ClaimPart *part, int64 after, int64 through)
{
	int64 count = 0;

	for (const SeqRun *run = part->runs; run < part->runs + part->count; run++)
		count += Max(Min(run->last_seq, through) - Max(run->first_seq - 1, after), 0);
	return count;
}

static LOCKTAG
lock_tag(const pg_uuid_t *id)
{
	uint32 bits[2];
	LOCKTAG tag;

	memcpy(bits, id->data, sizeof(bits));
	SET_LOCKTAG_ADVISORY(tag, MyDatabaseId, bits[0], bits[1], CLAIM_LOCK_CLASS);
	return tag;
}

/* Takes the claim's lock.  An error releases it. */
void
claims_lock(const pg_uuid_t *id)
{
	LOCKTAG tag = lock_tag(id);

	(void) LockAcquire(&tag, ExclusiveLock, false, false);
}

void
claims_unlock(const pg_uuid_t *id)
{
	LOCKTAG tag = lock_tag(id);

	LockRelease(&tag, ExclusiveLock, false);
}

static void
assert_locked(const Claim *claim)
{
	LOCKTAG tag PG_USED_FOR_ASSERTS_ONLY = lock_tag(&claim->id);

	Assert(compat_lock_is_held(&tag, ExclusiveLock));
}

/* Starts a scan of an index that begins with a claim's id. */
static CachedScan *
seek(ScanCache *scans, IndexId index, Visibility visibility, const pg_uuid_t *id)
{
	ScanKeyData key;

	ScanKeyInit(&key, 1, BTEqualStrategyNumber, F_UUID_EQ, UUIDPGetDatum(id));
	return scan_cache_seek(scans, index, visibility, 1, &key);
}

static void
insert_lease(GroupCall *call, const Claim *claim, TimestampTz deadline)
{
	Datum values[LEASES_COLUMNS] = {
		[LEASES_GROUP_ID] = Int64GetDatum(claim->group_id),
		[LEASES_DEADLINE] = TimestampTzGetDatum(deadline),
		[LEASES_CLAIM] = UUIDPGetDatum(&claim->id),
	};
	const bool nulls[LEASES_COLUMNS] = {false};
	ItemPointerData tid;

	group_changes_add(claim->group_id, LIST_LEASES, deadline);
	scan_cache_insert(&call->scans, TABLE_LEASES, values, nulls, &tid);
}

/*
 * Deletes the lease that the scan is at, unless another transaction has written
 * or locked it.
 */
void
claims_delete_lease(GroupCall *call, CachedScan *scan)
{
	if (!cached_is_settled(scan))
		return;
	group_changes_take(call->group->id, LIST_LEASES, cached_int64(scan, LEASES_DEADLINE));
	(void) scan_cache_delete(&call->scans, TABLE_LEASES, &scan->rows.tid, false);
}

static void
delete_leases(GroupCall *call, const Claim *claim)
{
	CachedScan *scan = seek(&call->scans, INDEX_LEASES_CLAIM, SEE_DIRTY, &claim->id);

	while (cached_next(scan, ForwardScanDirection))
		claims_delete_lease(call, scan);
}

/*
 * Returns a claim's deadline: the latest of its committed leases or, if it has
 * none, the one in its own row.
 */
Lease
claims_lease(GroupCall *call, const pg_uuid_t *id)
{
	CachedScan *scan = seek(&call->scans, INDEX_LEASES_CLAIM, call->visibility, id);
	Lease lease = {.deadline = DT_NOBEGIN};

	while (cached_next(scan, ForwardScanDirection))
	{
		if (TransactionIdIsValid(scan->inserter))
			lease.extender = scan->inserter;
		else
			lease.deadline = Max(lease.deadline, cached_int64(scan, LEASES_DEADLINE));
	}
	lease.has_rows = lease.deadline != DT_NOBEGIN;
	if (lease.has_rows)
		return lease;

	scan = seek(&call->scans, INDEX_CLAIMS, call->visibility, id);
	if (cached_next(scan, ForwardScanDirection) && rows_has_value(&scan->rows, CLAIMS_DEADLINE))
		lease.deadline = cached_int64(scan, CLAIMS_DEADLINE);
	return lease;
}

/* Gives the claim a new deadline.  The caller holds its lock. */
void
claims_extend(GroupCall *call, const Claim *claim, TimestampTz deadline)
{
	assert_locked(claim);
	delete_leases(call, claim);
	insert_lease(call, claim, deadline);
}

/*
 * Returns this session's application_name, address and pid as text, which is
 * put together again only when the name has changed.
 */
static Datum
worker_description(void)
{
	static char described_name[NAMEDATALEN];
	static text *description = NULL;

	if (description == NULL || strncmp(described_name, application_name, sizeof(described_name) - 1) != 0)
	{
		const SockAddr *client = &MyBEEntry->st_clientaddr;
		char address[NI_MAXHOST] = "local";
		text *formatted;

		if (client->addr.ss_family == AF_INET || client->addr.ss_family == AF_INET6)
			(void) pg_getnameinfo_all(&client->addr, (int) client->salen, address, sizeof(address), NULL, 0, NI_NUMERICHOST);
		if (description != NULL)
			pfree(description);
		description = NULL;
		strlcpy(described_name, application_name, sizeof(described_name));
		formatted = cstring_to_text(psprintf("%s%s(%s, pid %d)", described_name, described_name[0] != '\0' ? " " : "", address, MyProcPid));
		description = memcpy(MemoryContextAlloc(TopMemoryContext, VARSIZE(formatted)), formatted, VARSIZE(formatted));
	}
	return PointerGetDatum(description);
}

/* Stores a claim that has just been made. */
void
claims_insert(GroupCall *call, Claim *claim, TimestampTz deadline)
{
	Datum *numbers = palloc((Size) claim->count * NUMBERS_PER_RUN * sizeof(Datum));
	Datum values[CLAIMS_COLUMNS] = {
		[CLAIMS_CLAIM] = UUIDPGetDatum(&claim->id),
		[CLAIMS_GROUP_ID] = Int64GetDatum(claim->group_id),
		[CLAIMS_STREAMS] = PointerGetDatum(construct_array(claim->streams, claim->count, TEXTOID, -1, false, TYPALIGN_INT)),
		[CLAIMS_DEADLINE] = TimestampTzGetDatum(deadline),
		[CLAIMS_CLAIMED_AT] = TimestampTzGetDatum(call->now),
		[CLAIMS_REDRIVE] = Int64GetDatum(claim->redrive),
		[CLAIMS_WORKER] = worker_description(),
	};
	const bool nulls[CLAIMS_COLUMNS] = {[CLAIMS_REDRIVE] = claim->redrive == 0};

	for (int i = 0; i < claim->count * NUMBERS_PER_RUN; i++)
		numbers[i] = Int64GetDatum(((const int64 *) claim->runs)[i]);
	values[CLAIMS_RUNS] = PointerGetDatum(construct_array(numbers, claim->count * NUMBERS_PER_RUN, INT8OID,
														  sizeof(int64), FLOAT8PASSBYVAL, TYPALIGN_DOUBLE));
	scan_cache_insert(&call->scans, TABLE_CLAIMS, values, nulls, &claim->tid);

	/* Until the update to 0.3.0, the table has no column for the deadline. */
	if (tables_have_index(INDEX_CLAIMS_DUE))
		group_changes_add(claim->group_id, LIST_CLAIMS, deadline);
	else
		insert_lease(call, claim, deadline);
}

/* Copies the runs and the streams' names out of the row. */
static void
read_runs(const RowScan *rows, Claim *claim)
{
	ArrayType *runs = DatumGetArrayTypePCopy(rows->values[CLAIMS_RUNS]);
	ArrayType *streams = DatumGetArrayTypePCopy(rows->values[CLAIMS_STREAMS]);

	deconstruct_array(streams, TEXTOID, -1, false, TYPALIGN_INT, &claim->streams, NULL, &claim->count);
	if (ARR_HASNULL(runs) || ArrayGetNItems(ARR_NDIM(runs), ARR_DIMS(runs)) != claim->count * NUMBERS_PER_RUN)
		ereport(ERROR,
				errcode(ERRCODE_DATA_CORRUPTED),
				errmsg("a row of stream_group_claims has runs that do not match its streams"));
	claim->runs = (SeqRun *) ARR_DATA_PTR(runs);
}

/*
 * Reads the runs of the claim that a scan of the table is at.  Returns false if
 * they lie in TOAST and are not committed, since they could go at any moment.
 */
bool
claims_read_runs(const CachedScan *scan, Claim *claim)
{
	const RowScan *rows = &scan->rows;

	*claim = (Claim){.id = *DatumGetUUIDP(rows->values[CLAIMS_CLAIM])};
	if (rows->nulls[CLAIMS_RUNS] || rows->nulls[CLAIMS_STREAMS])
		return true;
	if (TransactionIdIsValid(scan->inserter) &&
		(VARATT_IS_EXTERNAL(DatumGetPointer(rows->values[CLAIMS_RUNS])) || VARATT_IS_EXTERNAL(DatumGetPointer(rows->values[CLAIMS_STREAMS]))))
		return false;
	read_runs(rows, claim);
	return true;
}

/* Finds out who has made a claim.  Returns false if the call does not see its row. */
bool
claims_find_claimer(GroupCall *call, const pg_uuid_t *id, Claimer *claimer)
{
	CachedScan *scan = seek(&call->scans, INDEX_CLAIMS, call->visibility, id);

	*claimer = (Claimer){0};
	if (!cached_next(scan, ForwardScanDirection))
		return false;
	if (rows_has_value(&scan->rows, CLAIMS_WORKER) && rows_has_value(&scan->rows, CLAIMS_CLAIMED_AT))
		*claimer = (Claimer){TextDatumGetCString(scan->rows.values[CLAIMS_WORKER]), cached_int64(scan, CLAIMS_CLAIMED_AT)};
	return true;
}

/* Finds the group of a claim that is committed or our own. */
bool
claims_find_group(ScanCache *scans, const pg_uuid_t *id, int64 *group_id)
{
	CachedScan *scan = seek(scans, INDEX_CLAIMS, SEE_DIRTY, id);

	if (!cached_next(scan, ForwardScanDirection) || TransactionIdIsValid(scan->inserter))
		return false;
	*group_id = cached_int64(scan, CLAIMS_GROUP_ID);
	return true;
}

/*
 * Finds a claim, also one that an open transaction is making or ending.  Even
 * "with_runs", its runs are not read in that case, since they could be gone
 * from TOAST.
 */
bool
claims_find(ScanCache *scans, const pg_uuid_t *id, bool with_runs, Claim *claim)
{
	CachedScan *scan = seek(scans, INDEX_CLAIMS, SEE_DIRTY, id);
	bool found = false;

	*claim = (Claim){.id = *id};
	while (cached_next(scan, ForwardScanDirection))
	{
		const RowScan *rows = &scan->rows;

		found = true;
		claim->group_id = cached_int64(scan, CLAIMS_GROUP_ID);
		claim->changer = TransactionIdIsValid(scan->deleter) ? scan->deleter : scan->inserter;
		claim->revoked |= rows->nulls[CLAIMS_RUNS] || rows->nulls[CLAIMS_STREAMS];
		claim->first_deadline = rows_has_value(rows, CLAIMS_DEADLINE) ? cached_int64(scan, CLAIMS_DEADLINE) : NEVER;
		claim->redrive = rows_has_value(rows, CLAIMS_REDRIVE) ? cached_int64(scan, CLAIMS_REDRIVE) : 0;
		claim->own = rows_is_own(rows);
		claim->tid = rows->tid;
		if (with_runs && cached_is_settled(scan) && !claim->revoked)
			read_runs(rows, claim);
	}
	return found;
}

/*
 * Deletes a claim's row and its leases.  The caller holds the claim's lock, so
 * only a user's row lock could make this wait.
 */
void
claims_end(GroupCall *call, Claim *claim)
{
	assert_locked(claim);
	group_changes_take(claim->group_id, LIST_CLAIMS, claim->first_deadline);
	if (!scan_cache_delete(&call->scans, TABLE_CLAIMS, &claim->tid, true))
		ereport(ERROR,
				errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
				errmsg("could not end a claim whose row was changed concurrently"));
	delete_leases(call, claim);
}

/*
 * Ends a claim against its worker's will.  The caller holds the claim's lock.
 *
 * This first writes a version of the row without runs, which a dirty scan shows
 * until our transaction ends.  It tells the worker to raise ST006 at once,
 * where it would otherwise wait for us.
 */
void
claims_revoke(GroupCall *call, Claim *claim)
{
	Datum values[CLAIMS_COLUMNS] = {
		[CLAIMS_CLAIM] = UUIDPGetDatum(&claim->id),
		[CLAIMS_GROUP_ID] = Int64GetDatum(claim->group_id),
		[CLAIMS_DEADLINE] = TimestampTzGetDatum(claim->first_deadline),
	};
	const bool nulls[CLAIMS_COLUMNS] = {
		[CLAIMS_RUNS] = true,
		[CLAIMS_STREAMS] = true,
		[CLAIMS_DEADLINE] = claim->first_deadline == NEVER,
		[CLAIMS_CLAIMED_AT] = true,
		[CLAIMS_REDRIVE] = true,
		[CLAIMS_WORKER] = true,
	};

	assert_locked(claim);
	group_changes_take(claim->group_id, LIST_CLAIMS, claim->first_deadline);
	(void) scan_cache_update(&call->scans, TABLE_CLAIMS, values, nulls, &claim->tid, true);
	claims_end(call, claim);
}
