/*
 * feed_read.c
 *	  stream_read_feed and stream_read_feeds, and the checks of a cursor.
 *
 * links.c decides which links a reader may have.  This file turns them into rows.
 * The grant is checked before the feed is looked up, so that no error tells a role
 * about feeds outside its prefixes.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "utils/builtins.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "acl/access.h"
#include "base/arguments.h"
#include "base/errors.h"
#include "feed/feed_counter.h"
#include "feed/feed_read.h"
#include "feed/link_targets.h"
#include "feed/links.h"
#include "stream/retention_gate.h"

/* A call keeps about 100 bytes per prefix for as long as it lasts. */
#define MAX_PREFIXES 1000000

/*
 * In a reply for several prefixes, each row counts for this much besides its
 * payload, name and prefix, so that small rows cannot make the reply grow with the prefixes.
 */
#define ROW_OVERHEAD 64

/* A prefix may fill one part in this many of the room that is left, or its equal share if that is more. */
#define MAX_SHARES 16

/* Turns links into the rows of a result, for any number of prefixes. */
typedef struct FeedReading
{
	ReadResult *result;
	bool skip_removed;
	int row_overhead; /* 0 if only payloads count */
	bool may_remove;  /* refuse_half_restored() has passed */
	LinkTargets targets;
	Datum entry_kind;
	Datum removed_kind;
	Datum deleted_kind;
} FeedReading;

/* Returns a cursor, or 0 for NULL. */
int64
feed_cursor_argument(FunctionCallInfo fcinfo, int n)
{
	return PG_ARGISNULL(n) ? 0 : checked_number(PG_GETARG_INT64(n), 0, "cursor", NULL);
}

/* Returns copies of a call's first two arguments, "prefixes" and "after". */
FeedCursors
feed_cursors_argument(FunctionCallInfo fcinfo)
{
	Elements prefixes = array_argument(fcinfo, 0, "prefixes", MAX_PREFIXES);
	Elements after = PG_ARGISNULL(1) ? (Elements){0} : array_argument(fcinfo, 1, "after", MAX_PREFIXES);
	FeedCursors cursors = {prefixes.count, palloc(prefixes.count * sizeof(char *)), palloc(prefixes.count * sizeof(int64))};

	if (!PG_ARGISNULL(1) && after.count != prefixes.count)
		ereport(ERROR,
				errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("\"after\" must have one element per prefix"),
				errdetail("It has %d, and \"prefixes\" has %d.", after.count, prefixes.count));

	for (int i = 0; i < cursors.count; i++)
	{
		CHECK_FOR_INTERRUPTS();
		if (prefixes.nulls[i])
			ereport(ERROR,
					errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
					errmsg("prefix cannot be null"));
		cursors.prefixes[i] = checked_prefix(prefixes.values[i]);
		cursors.after[i] = element_is_null(&after, i) ? 0 : checked_number(DatumGetInt64(after.values[i]), 0, "cursor", NULL);
	}
	return cursors;
}

/*
 * Is feed_catalog_require(), but keeps *feed if that covers the prefix.  It must
 * be zeroed, or come from the same snapshot.  The prefix of a feed that is found
 * is in the memory context of *feed's own allocation.
 */
void
feed_find_for_reading(const char *prefix, Snapshot snapshot, Feed *feed)
{
	if (feed->prefix != NULL && has_prefix(prefix, feed->prefix))
		return;
	feed_catalog_require(prefix, snapshot, feed);
	feed->prefix = MemoryContextStrdup(GetMemoryChunkContext(feed), feed->prefix);
}

/* Would a read from this cursor raise ST003? */
bool
feed_cursor_is_forgotten(const Feed *feed, int64 after, bool skip_removed)
{
	return after > 0 && after < (skip_removed ? feed->start_seq : feed->horizon);
}

/* Would it raise ST004?  A standby cannot know what is still to be replayed. */
bool
feed_cursor_is_unknown(const Feed *feed, int64 after)
{
	return after > feed->history_end && !RecoveryInProgress() && !feed_counter_may_have_drawn(after);
}

/* Raises ST003 or ST004 if the cursor cannot be read from. */
void
feed_check_cursor(const Feed *feed, const char *prefix, int64 after, bool skip_removed)
{
	if (feed_cursor_is_forgotten(feed, after, skip_removed))
		ereport(ERROR,
				errcode(ERRCODE_CURSOR_TRIMMED),
				errmsg("cursor %lld is too old for prefix \"%s\"", (long long) after, prefix),
				after < feed->start_seq ? errdetail("It is from before the feed was created.") :
										  errdetail("The feed has forgotten removed entries that came after it."),
				errhint("Take stream_feed_head and go on from there. To get what is kept up to it, page with skip_removed => true."));
	if (feed_cursor_is_unknown(feed, after))
		ereport(ERROR,
				errcode(ERRCODE_STREAM_GONE),
				errmsg("cursor %lld is past the end of the feed for prefix \"%s\"", (long long) after, prefix),
				errdetail("No feed in this database has given out such a number."),
				errhint("Pass the feed_seq of the last row read, or start again with after => NULL."));
}

/* Raises 55000 if a read from this cursor would wait for a history that nobody is going to number. */
void
feed_check_building(const Feed *feed, const char *prefix, int64 after)
{
	if (feed->building && after < feed->history_end && !RecoveryInProgress() && retention_gate_awaits_write())
		ereport(ERROR,
				errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("the history of prefix \"%s\" is not numbered yet", prefix),
				errdetail("After a restore, the numbering goes on only once a function has written to the database."),
				errhint("Append to any stream, or call stream_create_feed again."));
}

static void
begin_reading(FeedReading *reading, ReadResult *result, Snapshot snapshot, bool skip_removed)
{
	reading->result = result;
	reading->skip_removed = skip_removed;
	reading->row_overhead = 0;
	reading->may_remove = false;
	reading->entry_kind = CStringGetTextDatum("entry");
	reading->removed_kind = CStringGetTextDatum("removed");
	reading->deleted_kind = CStringGetTextDatum("deleted");
	link_targets_begin(&reading->targets, snapshot);
}

/*
 * Raises an error if entries may only seem removed, because a restore has loaded
 * their links and not yet them.  This goes by the tables, so a standby knows too.
 */
static void
refuse_half_restored(Snapshot snapshot)
{
	if (!retention_gate_is_open() && (rows_table_is_empty(TABLE_CATALOG, snapshot) || rows_table_is_empty(TABLE_ENTRIES, snapshot)))
		ereport(ERROR,
				errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("cannot tell whether a feed's entries are removed or still to be restored"),
				errdetail("The tables have been loaded or emptied, and hold no streams or no entries."),
				errhint("Try again when the restore has ended. If there is none, write to any stream first."));
}

/* Adds the row for the link that a scan is at.  Returns false if it is to be skipped. */
static bool
add_row(FeedReading *reading, const RowScan *link)
{
	bool deleted = DatumGetBool(link->values[LINKS_DELETED]);
	Datum extra[MAX_EXTRA_COLUMNS] = {link->values[LINKS_FEED_SEQ], reading->entry_kind};
	bool kept = !deleted && link_targets_find_entry(&reading->targets, link);

	if (!kept && !reading->may_remove)
		refuse_half_restored(reading->targets.snapshot);
	reading->may_remove |= !kept;

	if (kept)
		read_result_add_entry(reading->result, link->values[LINKS_STREAM], &reading->targets.entry, extra);
	else if (deleted || !reading->skip_removed)
	{
		extra[1] = deleted ? reading->deleted_kind : reading->removed_kind;
		read_result_add_absent(reading->result, link->values[LINKS_STREAM], link_int64(link, LINKS_SEQ),
							   DatumGetTimestampTz(link->values[LINKS_CREATED_AT]), link_int64(link, LINKS_STREAM_ID), extra);
	}
	else
		return false;
	if (reading->row_overhead > 0)
		reading->result->bytes += reading->row_overhead + VARSIZE_ANY_EXHDR(DatumGetPointer(link->values[LINKS_STREAM]));
	return true;
}

/* Adds a prefix's rows, until there are max_entries of them or the whole result holds max_bytes. */
static void
read_prefix(FeedReading *reading, const Feed *feed, const char *prefix, int64 after, int64 max_bytes)
{
	int64 count = 0;
	LinkWalk walk;

	links_begin(&walk, feed, prefix, reading->targets.snapshot, after);
	while (count < reading->result->max_entries && reading->result->bytes < max_bytes && links_next(&walk))
		count += add_row(reading, &walk.rows) ? 1 : 0;
	links_end(&walk);
}

/* Reads as stream_read_feed does, for a consumer, whose cursor needs no check. */
void
feed_read_into(ReadResult *result, const Feed *feed, const char *prefix, Snapshot snapshot, int64 after)
{
	FeedReading reading;

	begin_reading(&reading, result, snapshot, false);
	read_prefix(&reading, feed, prefix, after, MAX_RESULT_BYTES);
	link_targets_end(&reading.targets);
}

/* Sets up the result of a call whose third and fourth arguments are max_entries and skip_removed. */
static void
begin_call(FeedReading *reading, ReadResult *result, FunctionCallInfo fcinfo)
{
	read_result_begin(result, fcinfo, limit_argument(fcinfo, 2, NULL));
	require_argument(fcinfo, 3, "skip_removed");
	begin_reading(reading, result, GetActiveSnapshot(), PG_GETARG_BOOL(3));
}

/* stream_read_feed(prefix, after, max_entries, skip_removed) */
SQL_FUNCTION(stream_read_feed)
{
	const char *prefix = prefix_argument(fcinfo, 0);
	int64 after = feed_cursor_argument(fcinfo, 1);
	FeedReading reading;
	ReadResult result;
	Feed feed;

	begin_call(&reading, &result, fcinfo);
	access_require(PRIVILEGE_READ, prefix);
	feed_catalog_require(prefix, GetActiveSnapshot(), &feed);
	feed_check_cursor(&feed, prefix, after, reading.skip_removed);
	feed_check_building(&feed, prefix, after);
	read_prefix(&reading, &feed, prefix, after, MAX_RESULT_BYTES);
	link_targets_end(&reading.targets);
	return (Datum) 0;
}

/*
 * stream_read_feeds(prefixes, after, max_entries, skip_removed)
 *
 * A prefix leaves most of the room to those behind it.  Each gets at least one of
 * its rows until the reply is full, so an empty reply means that none has any.
 */
SQL_FUNCTION(stream_read_feeds)
{
	FeedCursors cursors = feed_cursors_argument(fcinfo);
	MemoryContext scratch = AllocSetContextCreate(CurrentMemoryContext, "streams read", ALLOCSET_DEFAULT_SIZES);
	Feed *feed = palloc0(sizeof(Feed));
	MemoryContext caller;
	FeedReading reading;
	ReadResult result;

	begin_call(&reading, &result, fcinfo);
	caller = MemoryContextSwitchTo(scratch);
	for (int i = 0; i < cursors.count; i++, MemoryContextReset(scratch))
	{
		const char *prefix = cursors.prefixes[i];
		int64 room = MAX_RESULT_BYTES - result.bytes;

		CHECK_FOR_INTERRUPTS();
		access_require(PRIVILEGE_READ, prefix);
		feed_find_for_reading(prefix, GetActiveSnapshot(), feed);
		feed_check_cursor(feed, prefix, cursors.after[i], reading.skip_removed);
		feed_check_building(feed, prefix, cursors.after[i]);
		result.leading = CStringGetTextDatum(prefix);
		reading.row_overhead = ROW_OVERHEAD + (int) strlen(prefix);
		if (room > 0)
			read_prefix(&reading, feed, prefix, cursors.after[i], result.bytes + Max(room / Min(cursors.count - i, MAX_SHARES), 1));
	}
	MemoryContextSwitchTo(caller);
	link_targets_end(&reading.targets);
	MemoryContextDelete(scratch);
	return (Datum) 0;
}
