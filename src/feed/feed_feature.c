/*
 * feed_feature.c
 *	  What the core asks of feeds.
 */
#include "postgres.h"

#include "feed/feed_changes.h"
#include "feed/feed_counter.h"
#include "feed/feed_feature.h"
#include "feed/feed_guards.h"
#include "feed/feed_lag.h"
#include "feed/feed_list.h"
#include "feed/feed_sweep.h"
#include "feed/linker.h"
#include "feed/restore_state.h"
#include "stream/catalog.h"

/* The callback for trims.  The links of a deleted stream were counted with its tombstone. */
static void
count_trimmed(const Stream *stream, int64 after)
{
	ListCell *cell;

	feed_changes_note_trim(stream->trimmed_seq - after);
	foreach(cell, feed_list_covering(stream->name))
		feed_changes_count_removals(((const KnownFeed *) lfirst(cell))->id, stream->trimmed_seq - after);
}

/* The callback for background work, which runs only behind an open retention gate. */
static bool
maintain(void)
{
	feed_counter_note_serving();
	if (!tables_have(TABLE_FEEDS))
		return false;
	feed_guards_end_restore();
	return feed_sweep_all();
}

const Feature feed_feature = {
	.appended = linker_link,
	.trimmed = count_trimmed,
	.lag = feed_lag_of_stream,
	.held_by = feed_lag_held_by,
	.finished_seq = feed_lag_finished_seq,
	.worker_started = restore_state_check_loaders,
	.maintain = maintain,
	.loading = feed_guards_loading,
	.row_loaded = feed_guards_row_loaded,
	.replicated = feed_guards_replicated,
	.table_changed = feed_guards_table_changed,
};
