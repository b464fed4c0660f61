/*
 * write_rules.c
 *	  Deciding on the writes of stream_write, and making those that pass.
 *
 * All writes to one stream are decided under one hold of its append lock, each
 * as if those accepted before it had been made.  Each stands alone: a refusal
 * changes nothing, and does not touch the writes behind it.  Where the answer
 * depends on an open transaction, the write is refused and nothing waits.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/xact.h"
#include "utils/builtins.h"
#include "utils/snapmgr.h"

#include "base/errors.h"
#include "gateway/properties.h"
#include "gateway/write_rules.h"

/* A stream's writes are quick up to so many bytes, of which an entry takes some more than its payload. */
#define QUICK_BYTES 4096
#define ENTRY_OVERHEAD_BYTES 128

/* One stream, while its append lock is held. */
typedef struct WritePlan
{
	Tail *tail;
	Producers *producers;
	int64 last_seq; /* of the last payload, with those accepted so far */
	bool closed;
	bool closing;		   /* an accepted write closes the stream */
	NewEntries *to_insert; /* the entries of the accepted writes */
	int inserts;
} WritePlan;

/* The seq of the last payload before the end entry, or else the trim position. */
static int64
last_payload_seq(const Tail *tail)
{
	LastEntry last = {.seq = tail->last.seq - 1};
	Stream stream;

	if (catalog_find_id(tail->stream_id, LATEST, &stream))
		entries_last_written(&stream, tail->last.seq - 1, &last);
	return last.seq;
}

static void
create_stream(WritePlan *plan, const Write *write)
{
	Tail *tail = plan->tail;

	/* A deadline takes the place of the ttl that the prefix would give. */
	tail->given = (GivenSettings){.ttl = write->ttl != NULL || write->deadline != NEVER};
	if (write->ttl != NULL)
		tail->given.values.ttl = *write->ttl;
	tail->default_ttl = (Interval){0};
	tail_create(tail);
	properties_create(tail->stream_id, write->content_type, write->deadline, write->ttl != NULL);
}

/*
 * Is the stream past its deadline, with no consumer or group to keep it?  It
 * would then expire before anyone had read the write.
 */
static bool
comes_too_late(const WritePlan *plan, const Write *write)
{
	Stream stream;
	bool late;

	if (write->deadline == NEVER || write->deadline > GetCurrentTimestamp())
		return false;

	/* Asking the features can be slow, so other streams must not stay locked.  Like retention, we go by the latest state. */
	tail_flush(plan->tail);
	PushActiveSnapshot(GetLatestSnapshot());
	late = catalog_find_id(plan->tail->stream_id, LATEST, &stream) && features_held_by(&stream, plan->tail->last.seq) == NIL;
	PopActiveSnapshot();
	return late;
}

/* Behind the end entry, only a repeat of the close passes. */
static int
check_closed(Write *write)
{
	const Producer *last = &write->last_stored;

	if (write->producer == NULL)
		write->repeated = write->closes && write->entries.count == 0;
	else
		write->repeated = last->closed && last->epoch == write->epoch && last->seq == write->producer_seq;
	return write->repeated ? 0 : ERRCODE_STREAM_CLOSED;
}

/* A producer numbers its writes from 0 in each epoch, and only its latest epoch may write. */
static int
check_producer(Write *write)
{
	const Producer *last = &write->last_stored;

	if (!last->exists || write->epoch > last->epoch)
		return write->producer_seq == 0 ? 0 : ERRCODE_PRODUCER_GAP;
	if (write->epoch < last->epoch)
		return ERRCODE_PRODUCER_FENCED;
	write->repeated = write->producer_seq <= last->seq;
	if (write->repeated)
		write->seq = last->entry_seq;
	return write->repeated || write->producer_seq - 1 == last->seq ? 0 : ERRCODE_PRODUCER_GAP;
}

/* Store the write's order key if it is above the stream's last.  This must be the last check. */
static int
advance_order_key(WritePlan *plan, const Write *write)
{
	Producer row;

	if (!producers_find(plan->producers, write->stream_id, ORDER_KEY_ROW, &row))
		return ERRCODE_LOCK_NOT_AVAILABLE;
	if (row.order_key != NULL &&
		DatumGetBool(DirectFunctionCall2(byteale, PointerGetDatum(write->order_key), PointerGetDatum(row.order_key))))
		return ERRCODE_ORDER_KEY_PASSED;
	row.order_key = write->order_key;
	producers_store(plan->producers, &row);
	return 0;
}

/* Return the SQLSTATE that refuses the write, or 0.  A new stream is created here. */
static int
check_write(WritePlan *plan, Write *write)
{
	Tail *tail = plan->tail;
	int error = 0;

	if (write->content_type != NULL && tail->stream_id != ANY_STREAM_ID)
		return ERRCODE_DUPLICATE_OBJECT;

	/* Nothing below can refuse a new stream's first write, since write.c has checked its number. */
	if (write->content_type != NULL)
		create_stream(plan, write);
	else if (tail->stream_id == ANY_STREAM_ID || !stream_id_matches(write->required_id, tail->stream_id) ||
			 comes_too_late(plan, write))
		return ERRCODE_STREAM_GONE;
	write->stream_id = tail->stream_id;

	if (write->producer != NULL && !producers_find(plan->producers, write->stream_id, write->producer, &write->last_stored))
		return ERRCODE_LOCK_NOT_AVAILABLE;
	if (plan->closed)
	{
		write->seq = plan->last_seq;
		return check_closed(write);
	}
	if (write->producer != NULL)
		error = check_producer(write);
	if (error == 0 && !write->repeated && write->order_key != NULL)
		error = advance_order_key(plan, write);
	return error;
}

/* Number a write's entries, note them for insertion, and store its producer. */
static void
accept_write(WritePlan *plan, Write *write)
{
	Producer *producer = &write->last_stored;

	if (write->entries.count > 0)
		plan->to_insert[plan->inserts++] = write->entries;
	plan->last_seq += write->entries.count;
	plan->closed = plan->closing = write->closes;
	write->seq = plan->last_seq;
	if (write->producer == NULL)
		return;

	producer->epoch = write->epoch;
	producer->seq = write->producer_seq;
	producer->entry_seq = write->seq;
	producer->closed = write->closes;
	producers_store(plan->producers, producer);
}

/*
 * May the writes' entries be inserted together with other streams', whose locks
 * are kept meanwhile?  They must be small, open no table, and take one append,
 * which a close does not.
 */
static bool
are_quick(const Producers *producers, Write **writes, int count)
{
	Size bytes = 0;

	for (int i = 0; i < count; i++)
	{
		const Write *write = writes[i];

		if (write->closes || write->content_type != NULL ||
			((write->producer != NULL || write->order_key != NULL) && !producers->open))
			return false;
		for (int n = 0; n < write->entries.count; n++)
		{
			bytes += ENTRY_OVERHEAD_BYTES + VARSIZE_ANY_EXHDR(DatumGetPointer(write->entries.values[n]));
			if (bytes > QUICK_BYTES)
				return false;
		}
	}
	return true;
}

/* Do all that can be slow, which must not happen under the append lock.  Returns the options for that lock. */
static int
prepare_writes(WritePlan *plan, Write **writes, int count)
{
	int options = TAIL_NO_WAIT | TAIL_HURRY;

	for (int i = 0; i < count; i++)
	{
		Write *write = writes[i];

		CHECK_FOR_INTERRUPTS();
		write->entries.values = insert_compress(plan->tail->batch.table, &write->entries);
		if (write->producer != NULL || write->order_key != NULL)
			producers_open(plan->producers);
		if (write->content_type != NULL)
		{
			table_close(tables_open(TABLE_PROPERTIES, RowExclusiveLock), NoLock);
			options |= TAIL_RESERVE;
		}

		/* Its answer is the seq of an earlier entry, which the tail cache knows only as a bound. */
		if (write->entries.count == 0)
			options |= TAIL_INSPECT;
	}
	(void) GetCurrentTransactionId();
	return options;
}

/* Take the append lock, or return the SQLSTATE that refuses all of the stream's writes. */
static int
lock_stream(WritePlan *plan, int options)
{
	Tail *tail = plan->tail;

	if (!tail_lock(tail, options))
		return tail->gave_up ? ERRCODE_LOCK_NOT_AVAILABLE : ERRCODE_STREAM_GONE;
	plan->closed = tail->last.kind == ENTRY_END;
	if (plan->closed && TransactionIdIsValid(tail->last.writer))
	{
		tail_unlock(tail);
		return ERRCODE_LOCK_NOT_AVAILABLE;
	}
	plan->last_seq = plan->closed ? last_payload_seq(tail) : tail->last.seq;
	return 0;
}

/*
 * Answer writes to one stream, in order.  The caller has called tail_begin() and
 * producers_begin(), and gives each stream once.  The entries may be inserted,
 * and the append lock released, as late as tail_end().
 */
void
writes_run(Tail *tail, Producers *producers, Write **writes, int count)
{
	WritePlan plan = {.tail = tail, .producers = producers, .to_insert = palloc(count * sizeof(NewEntries))};
	int options;
	int error;

	tail->may_defer = are_quick(producers, writes, count);
	if (!tail->may_defer)
		tail_flush(tail);
	options = prepare_writes(&plan, writes, count);

	tail->name = writes[0]->stream;
	tail->required_id = ANY_STREAM_ID;
	error = lock_stream(&plan, options);

	for (int i = 0; i < count; i++)
	{
		Write *write = writes[i];

		CHECK_FOR_INTERRUPTS();
		write->error = error != 0 ? error : check_write(&plan, write);
		if (write->error == 0 && !write->repeated)
			accept_write(&plan, write);
		write->closed = plan.closed;
	}
	if (error != 0)
		return;

	if (plan.inserts > 0)
		(void) tail_append(tail, plan.to_insert, plan.inserts);
	if (plan.closing)
		(void) tail_append_end(tail, "done");
	tail_unlock(tail);
}
