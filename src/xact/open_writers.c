/*
 * open_writers.c
 *	  Which streams each open transaction may have appended to.
 *
 * A long transaction that has nothing to do with a stream must not lengthen the
 * search for that stream's open entries, nor move back the start of a new
 * group.  So each backend publishes a small filter of the streams that its
 * transaction has appended to, and when it began to.
 */
#include "postgres.h"

#include "access/xact.h"
#include "storage/shmem.h"
#include "utils/snapmgr.h"

#include "base/common.h"
#include "xact/open_writers.h"

/* A filter has 512 bits.  A false hit only makes a reader walk further. */
#define FILTER_WORDS 8

/*
 * One backend's slot.  No lock covers it: only that backend writes it, before
 * it inserts an entry, and readers check the xid against the PGPROC.
 */
typedef struct OpenWriter
{
	TransactionId xid;
	pg_atomic_uint64 since;		 /* none of its entries is older; set before xid */
	bool wake_pending;			 /* its readers' watches have yet to fire */
	uint64 filter[FILTER_WORDS]; /* a bit per stream id, modulo its size */
} OpenWriter;

static volatile OpenWriter *writers = NULL;

Size
open_writers_shmem_size(void)
{
	return mul_size(MaxBackends, sizeof(OpenWriter));
}

void
open_writers_shmem_attach(void *area, bool initialize)
{
	writers = area;
	for (int i = 0; initialize && i < MaxBackends; i++)
		pg_atomic_init_u64(&writers[i].since, 0);
}

static int
word_of(int64 stream_id)
{
	return (int) ((uint64) stream_id / 64 % FILTER_WORDS);
}

static uint64
bit_of(int64 stream_id)
{
	return UINT64CONST(1) << ((uint64) stream_id % 64);
}

/*
 * Publishes that this transaction is about to append to the stream.  It must be
 * called before the entry's time is read.
 */
void
open_writers_note(int64 stream_id)
{
	volatile OpenWriter *writer = &writers[compat_proc_number()];
	TransactionId xid = GetTopTransactionId();

	if (writer->xid != xid)
	{
		for (int i = 0; i < FILTER_WORDS; i++)
			writer->filter[i] = 0;
		pg_atomic_write_u64(&writer->since, (uint64) GetCurrentTimestamp());
		pg_write_barrier();
		writer->xid = xid;
		pg_memory_barrier();
	}
	writer->wake_pending = true;
	writer->filter[word_of(stream_id)] |= bit_of(stream_id);
}

/*
 * Returns the xid that a backend is running, if that transaction cannot have an
 * open entry in the stream below any entry that the caller has seen.  Otherwise
 * returns an invalid xid.
 */
TransactionId
open_writers_bystander(int proc_number, int64 stream_id)
{
	const volatile PGPROC *proc = &ProcGlobal->allProcs[proc_number];
	const volatile OpenWriter *writer = &writers[proc_number];
	TransactionId xid = proc->xid;
	bool appended;

	if (!TransactionIdIsValid(xid))
		return xid;
	pg_read_barrier();
	appended = writer->xid == xid && (writer->filter[word_of(stream_id)] & bit_of(stream_id)) != 0;

	/* The backend's next transaction may have cleared the filter. */
	pg_read_barrier();
	return !appended && proc->xid == xid ? xid : InvalidTransactionId;
}

/*
 * Returns a time before which all entries of this database have committed or
 * never will, except for this transaction's own.
 */
TimestampTz
open_writers_oldest(void)
{
	TimestampTz oldest = GetCurrentTimestamp();

	pg_memory_barrier();
	for (int i = 0; i < MaxBackends; i++)
	{
		const volatile PGPROC *proc = &ProcGlobal->allProcs[i];
		TransactionId xid = writers[i].xid;
		TimestampTz since;

		pg_read_barrier();
		since = (TimestampTz) pg_atomic_read_u64(&writers[i].since);
		if (TransactionIdIsValid(xid) && proc->xid == xid && proc->databaseId == MyDatabaseId && proc != MyProc)
			oldest = Min(oldest, since);
	}
	return oldest;
}

/*
 * Publishes that the transaction which has just ended has fired its readers'
 * watches.
 */
void
open_writers_woke_waiters(void)
{
	pg_write_barrier();
	writers[compat_proc_number()].wake_pending = false;
}

/* Has a writer that ended before the snapshot still some watches to fire? */
bool
open_writers_wake_pending(Snapshot snapshot)
{
	bool found = false;

	for (int i = 0; i < MaxBackends && !found; i++)
		found = writers[i].wake_pending && !XidInMVCCSnapshot(writers[i].xid, snapshot) &&
				!TransactionIdIsCurrentTransactionId(writers[i].xid);
	pg_read_barrier();
	return found;
}
