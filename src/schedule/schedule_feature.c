/*
 * schedule_feature.c
 *	  What the core asks of scheduled entries.
 */
#include "postgres.h"

#include "schedule/due_times.h"
#include "schedule/schedule_feature.h"
#include "schedule/scheduled_rows.h"
#include "xact/transaction.h"

/*
 * Drop what is scheduled for a stream that is being closed.  A row that another
 * transaction holds or has yet to commit stays behind.  No view shows that row,
 * and the writer drops it when it is due.
 */
static void
drop_on_close(int64 stream_id)
{
	scheduled_drop_all(stream_id, false);
}

/* Drop what is scheduled for a stream that is erased as a whole, and for its deleted namesakes. */
static void
erase(const Erasure *erasure)
{
	ListCell *cell;

	if (erasure->seq != NO_SEQ)
		return;
	foreach(cell, erasure->stream_ids)
		scheduled_drop_all(*(const int64 *) lfirst(cell), true);
}

/*
 * Retention runs in every database after a start, a promotion or a restore.
 * That is when shared memory learns of the entries that are scheduled there.
 */
static bool
maintain(void)
{
	if (tables_have(TABLE_SCHEDULED))
		due_times_discover();
	return false;
}

/* Have retention come and discover the rows that SQL has loaded. */
static void
table_changed(TableId table, TableChange change)
{
	if (table == TABLE_SCHEDULED && change == ROWS_LOADED && shmem_is_preloaded())
		transaction_schedule_retention(GetCurrentTimestamp());
}

const Feature schedule_feature = {
	.closed = drop_on_close,
	.erase = erase,
	.sweep_bulk = scheduled_sweep_bulk,
	.will_append = scheduled_will_append,
	.maintain = maintain,
	.table_changed = table_changed,
	.highest_stream_id = scheduled_highest_stream_id,
};
