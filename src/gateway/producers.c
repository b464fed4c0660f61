/*
 * producers.c
 *	  Rows of stream_producers: how far each producer of a stream has got.
 *
 * A row is read and written only under its stream's append lock, in the
 * transaction that appends.  So it commits or rolls back with the entries, and
 * a writer that finds no open version knows that none can appear meanwhile.
 *
 * One call can serve hundreds of producers, so the scan and its snapshot are
 * kept from one to the next.  A row that has changed since that snapshot shows
 * as being replaced, and only then do we take another.
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/builtins.h"

#include "gateway/producers.h"
#include "rel/tid_cache.h"

#define PRODUCER_KEYS 2

void
producers_begin(Producers *producers)
{
	producers->context = CurrentMemoryContext;
	producers->open = false;
}

static void
set_keys(ScanKey keys, int64 stream_id, const char *name)
{
	key_int64(&keys[0], 1, BTEqualStrategyNumber, stream_id);
	key_text(&keys[1], 2, BTEqualStrategyNumber, name);
}

/* Start the scan, with a new snapshot.  Each look-up replaces the keys. */
static void
begin_scan(Producers *producers)
{
	ScanKeyData keys[PRODUCER_KEYS];

	set_keys(keys, ANY_STREAM_ID, ORDER_KEY_ROW);
	rows_begin(&producers->rows, INDEX_PRODUCERS, LATEST, PRODUCER_KEYS, keys);
}

/* Open the table unless it is open, which can wait, so the caller holds no append lock. */
void
producers_open(Producers *producers)
{
	MemoryContext caller;

	if (producers->open)
		return;
	caller = MemoryContextSwitchTo(producers->context);
	row_writer_open(&producers->writer, TABLE_PRODUCERS);
	begin_scan(producers);
	producers->open = true;
	MemoryContextSwitchTo(caller);
}

void
producers_end(Producers *producers)
{
	if (!producers->open)
		return;
	rows_end(&producers->rows);
	row_writer_close(&producers->writer);
}

/* Look for the row.  Returns false if a transaction that the snapshot does not show has it. */
static bool
search(RowScan *rows, ScanKey keys, bool *found)
{
	*found = tid_cache_find_next_row(rows, PRODUCER_KEYS, keys);
	return *found ? !rows->being_replaced && !rows_is_locked(rows) : !TransactionIdIsValid(rows->pending);
}

/*
 * Fill in *producer, which need not exist.  Returns false if that depends on an
 * open transaction.  The caller holds the stream's append lock.
 */
bool
producers_find(Producers *producers, int64 stream_id, const char *name, Producer *producer)
{
	RowScan *rows = &producers->rows;
	ScanKeyData keys[PRODUCER_KEYS];
	MemoryContext caller;
	bool settled;

	*producer = (Producer){.stream_id = stream_id, .name = name};
	set_keys(keys, stream_id, name);
	caller = MemoryContextSwitchTo(producers->context);
	settled = search(rows, keys, &producer->exists);
	if (!settled)
	{
		rows_end(rows);
		begin_scan(producers);
		settled = search(rows, keys, &producer->exists);
	}
	MemoryContextSwitchTo(caller);

	if (producer->exists)
	{
		producer->epoch = DatumGetInt64(rows->values[PRODUCERS_EPOCH]);
		producer->seq = DatumGetInt64(rows->values[PRODUCERS_SEQ]);
		producer->entry_seq = DatumGetInt64(rows->values[PRODUCERS_ENTRY_SEQ]);
		producer->closed = DatumGetBool(rows->values[PRODUCERS_CLOSED]);
		if (!rows->nulls[PRODUCERS_ORDER_KEY])
			producer->order_key = DatumGetByteaPCopy(rows->values[PRODUCERS_ORDER_KEY]);
		producer->tid = rows->tid;
	}
	return settled;
}

/*
 * Store a producer that was found under the append lock that the caller still
 * holds.  Only plain SQL can have taken the row since.
 */
void
producers_store(Producers *producers, Producer *producer)
{
	Datum values[PRODUCERS_COLUMNS] = {
		[PRODUCERS_STREAM_ID] = Int64GetDatum(producer->stream_id),
		[PRODUCERS_EPOCH] = Int64GetDatum(producer->epoch),
		[PRODUCERS_SEQ] = Int64GetDatum(producer->seq),
		[PRODUCERS_ENTRY_SEQ] = Int64GetDatum(producer->entry_seq),
		[PRODUCERS_CLOSED] = BoolGetDatum(producer->closed),
		[PRODUCERS_PRODUCER] = CStringGetTextDatum(producer->name),
		[PRODUCERS_ORDER_KEY] = PointerGetDatum(producer->order_key),
	};
	bool nulls[PRODUCERS_COLUMNS] = {[PRODUCERS_ORDER_KEY] = producer->order_key == NULL};
	MemoryContext caller = MemoryContextSwitchTo(producers->context);

	if (!producer->exists)
		row_writer_insert(&producers->writer, NUM_INDEXES, values, nulls, &producer->tid);
	else if (!row_writer_update(&producers->writer, values, nulls, &producer->tid, true))
		ereport(ERROR,
				errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
				errmsg("a row of stream_producers was changed concurrently"));
	producer->exists = true;
	MemoryContextSwitchTo(caller);

	/* The snapshot is our own copy.  A later write of the call must see this one. */
	CommandCounterIncrement();
	producers->rows.latest->curcid = GetCurrentCommandId(false);
}
