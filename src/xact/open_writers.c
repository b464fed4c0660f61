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

/*
 * A slot lists this many streams exactly, which covers the usual batch of
 * stream_append_many.  One that is among the last few is not listed again.
 */
#define MAX_LISTED 1024
#define RECENTLY_LISTED 32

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
	int64 lowest_id;			 /* of the streams in the filter */
	int64 highest_id;
	int listed; /* above MAX_LISTED once the list has overflowed; set after the id */
	int64 ids[MAX_LISTED];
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

/* Lists a stream.  If the filter does not have it yet, it is certainly new. */
static void
add_to_list(volatile OpenWriter *writer, int64 stream_id)
{
	int listed = writer->listed;

	if (writer->filter[word_of(stream_id)] & bit_of(stream_id))
		for (int i = listed - 1; i >= Max(listed - RECENTLY_LISTED, 0); i--)
			if (writer->ids[i] == stream_id)
				return;
	if (listed < MAX_LISTED)
		writer->ids[listed] = stream_id;
	pg_write_barrier();
	writer->listed = listed + 1;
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
		writer->lowest_id = writer->highest_id = stream_id;
		writer->listed = 0;
		pg_atomic_write_u64(&writer->since, (uint64) GetCurrentTimestamp());
		pg_write_barrier();
		writer->xid = xid;
		pg_memory_barrier();
	}
	writer->wake_pending = true;
	if (stream_id < writer->lowest_id)
		writer->lowest_id = stream_id;
	else if (stream_id > writer->highest_id)
		writer->highest_id = stream_id;
	if (writer->listed <= MAX_LISTED)
		add_to_list(writer, stream_id);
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
 * Returns the WrittenStreams of this database's other transactions that began to
 * append before "moment".  The caller has read the clock by now, and "moment" is
 * no later; or it is NEVER, for all that have appended.
 */
List *
open_writers_before(TimestampTz moment)
{
	List *found = NIL;

	pg_memory_barrier();
	for (int i = 0; i < MaxBackends; i++)
	{
		const volatile PGPROC *proc = &ProcGlobal->allProcs[i];
		TransactionId xid = writers[i].xid;
		WrittenStreams written = {.xid = xid, .proc_number = i};

		pg_read_barrier();
		written.since = (TimestampTz) pg_atomic_read_u64(&writers[i].since);
		written.lowest_id = writers[i].lowest_id;
		written.highest_id = writers[i].highest_id;
		for (int word = 0; word < FILTER_WORDS; word++)
			written.filter[word] = writers[i].filter[word];

		/* If the transaction still runs, the slot was not its successor's. */
		pg_read_barrier();
		if (TransactionIdIsValid(xid) && proc->xid == xid && proc->databaseId == MyDatabaseId && proc != MyProc && written.since < moment)
			found = lappend(found, memcpy(palloc(sizeof(written)), &written, sizeof(written)));
	}
	return found;
}

/*
 * Sets *ids to pointers to the ids of the streams that the transaction has
 * appended to, some perhaps twice.  Returns false if they are too many to be listed.  Of
 * a transaction that has ended meanwhile, they may be those of another.
 */
bool
open_writers_list(const WrittenStreams *written, List **ids)
{
	const volatile OpenWriter *writer = &writers[written->proc_number];
	int listed = writer->listed;
	int64 *copies = palloc(Min(listed, MAX_LISTED) * sizeof(int64));

	*ids = NIL;
	pg_read_barrier();
	for (int i = 0; listed <= MAX_LISTED && i < listed; i++)
	{
		copies[i] = writer->ids[i];
		*ids = lappend(*ids, &copies[i]);
	}
	return listed <= MAX_LISTED;
}

/* Returns the lowest id from "id" on of a stream that the filter may have, or PG_INT64_MAX. */
int64
open_writers_next_id(const WrittenStreams *written, int64 id)
{
	for (id = Max(id, written->lowest_id); id <= written->highest_id; id++)
		if (written->filter[word_of(id)] & bit_of(id))
			return id;
	return PG_INT64_MAX;
}

/*
 * Returns a time before which all entries of this database have committed or
 * never will, except for this transaction's own.
 */
TimestampTz
open_writers_oldest(void)
{
	TimestampTz now = GetCurrentTimestamp();
	const List *open = open_writers_before(now);

	return open == NIL ? now : ((const WrittenStreams *) linitial(open))->since;
}

/* Has the transaction left the proc array, so that a snapshot taken from now on shows its outcome? */
bool
open_writers_has_ended(const WrittenStreams *written)
{
	return ((const volatile PGPROC *) &ProcGlobal->allProcs[written->proc_number])->xid != written->xid;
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
