/*
 * group_status.c
 *	  stream_group_status, and the rows of stream_paused_groups.
 *
 * A page has the streams that have waited longest.  A stream whose item is due
 * has waited since that item's time, so the walk of those stops with a full
 * page, however long the queue is.  A parked or retrying stream has waited since
 * its first unfinished entry, and so all of those are looked at.
 *
 * A walk that passes many streams which the page cannot have gives way to a list
 * of those that it can, if status_candidates.c finds a short one.
 */
#include "postgres.h"

#include "utils/builtins.h"
#include "utils/hsearch.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "acl/access.h"
#include "base/arguments.h"
#include "base/errors.h"
#include "base/result_set.h"
#include "group/backfill.h"
#include "group/claims.h"
#include "group/group_functions.h"
#include "group/group_stats.h"
#include "group/position.h"
#include "group/redrives.h"
#include "monitor/status_candidates.h"

enum
{
	STATUS_STREAM,
	STATUS_STATE,
	STATUS_NEXT_SEQ,
	STATUS_ATTEMPTS,
	STATUS_DUE_AT,
	STATUS_CLAIM,
	STATUS_WORKER,
	STATUS_CLAIMED_AT,
	STATUS_DEADLINE,
	STATUS_COLUMNS
};

#define PAUSED_COLUMNS 3

#define ANY_STATE NUM_STATES

/* Candidates are first looked for after passing this many streams, and again at each doubling. */
#define FIRST_SEARCH 32

typedef struct StatusRow
{
	TimestampTz waiting_since;
	int64 stream_id;
	StreamLag lag; /* without its error */
	char name[FLEXIBLE_ARRAY_MEMBER];
} StatusRow;

typedef struct StatusPage
{
	GroupCall call;
	LagState state; /* or ANY_STATE */
	int64 max_streams;
	bool with_redrives;

	MemoryContext context; /* of the following */
	MemoryContext scratch; /* for one stream */
	HTAB *seen;			   /* ids of streams */
	List *rows;			   /* up to twice max_streams, in no order */
	int64 accepted;		   /* rows so far, including those that were cut off */

	int64 passed;		   /* streams that were looked at in vain */
	int64 next_search;	   /* the value of "passed" at which to look for candidates */
	Candidates candidates; /* without "ids" until they are found */
} StatusPage;

static int
compare_rows(const ListCell *a, const ListCell *b)
{
	const StatusRow *first = lfirst(a);
	const StatusRow *second = lfirst(b);

	if (first->waiting_since != second->waiting_since)
		return first->waiting_since < second->waiting_since ? -1 : 1;
	return (first->stream_id > second->stream_id) - (first->stream_id < second->stream_id);
}

/* Sorts the rows, and cuts off those that do not fit the page. */
static void
sort_and_cut(StatusPage *page)
{
	list_sort(page->rows, compare_rows);
	while (list_length(page->rows) > page->max_streams)
	{
		pfree(llast(page->rows));
		page->rows = list_delete_last(page->rows);
	}
}

/*
 * Adds a stream's row, unless it has been looked at or is not wanted.  "due_at"
 * is the time of its item, or NEVER if it has none that is due.
 */
static void
add_stream(StatusPage *page, int64 id, TimestampTz due_at)
{
	MemoryContext caller = MemoryContextSwitchTo(page->scratch);
	StreamLag lag = {.state = LAG_STATE_IDLE};
	Stream stream = group_stats_find_stream(&page->call, id);
	bool seen = true;

	/* A deleted stream gets a name only from its redrives. */
	if (stream.name == NULL || access_may_monitor(stream.name))
		(void) hash_search(page->seen, &id, HASH_ENTER, &seen);
	if (!seen)
		lag = group_stats_of_stream(&page->call, &stream, page->with_redrives);

	MemoryContextSwitchTo(page->context);
	if (lag.state != LAG_STATE_IDLE && (page->state == ANY_STATE || page->state == lag.state) && access_may_monitor(stream.name))
	{
		StatusRow *row = palloc(offsetof(StatusRow, name) + strlen(stream.name) + 1);

		row->waiting_since = due_at == NEVER || lag.state == LAG_STATE_RETRYING || lag.state == LAG_STATE_PARKED ? lag.oldest : due_at;
		row->stream_id = id;
		row->lag = lag;
		memcpy(row->name, stream.name, strlen(stream.name) + 1);
		page->rows = lappend(page->rows, row);
		page->accepted++;
		if (list_length(page->rows) / 2 >= page->max_streams)
			sort_and_cut(page);
	}
	else
		page->passed++;
	MemoryContextSwitchTo(caller);
	MemoryContextReset(page->scratch);
}

/* Are the page's candidates known, so that a walk through all streams can stop? */
static bool
has_candidates(StatusPage *page)
{
	if (page->candidates.ids == NULL && page->passed >= page->next_search)
	{
		MemoryContext caller = MemoryContextSwitchTo(page->context);

		(void) status_candidates_find(&page->call, page->state == LAG_STATE_BLOCKED, page->passed, &page->candidates);
		page->next_search = 2 * page->passed;
		MemoryContextSwitchTo(caller);
	}
	return page->candidates.ids != NULL;
}

/* Adds the stream of the item that a scan of the ready queue is at. */
static void
add_item(StatusPage *page, const CachedScan *scan)
{
	ReadyItem item = ready_queue_read(scan);

	add_stream(page, item.stream_id, item.due_at <= page->call.now ? item.due_at : NEVER);
}

/* Adds those candidates, if there are any, that have an item in the group's own queue. */
static void
add_queued_candidates(StatusPage *page)
{
	for (int64 i = 0; i < page->candidates.count; i++)
	{
		ScanKeyData keys[2];
		CachedScan *scan;

		key_int64(&keys[0], 1, BTEqualStrategyNumber, page->candidates.ids[i]);
		key_int64(&keys[1], 2, BTEqualStrategyNumber, page->call.group->id);
		scan = scan_cache_seek(&page->call.scans, INDEX_READY_STREAM, SEE_SNAPSHOT, 2, keys);
		if (cached_next(scan, ForwardScanDirection))
			add_item(page, scan);
	}
}

/*
 * Adds up to "limit" rows for the streams whose item in this queue lies in a range of times.
 * A stream with redrives may be deleted, so the candidates are no help with their queue.
 */
static void
add_queued(StatusPage *page, int64 queue, TimestampTz first, TimestampTz last, int64 limit)
{
	int64 before = page->accepted;
	ScanKeyData keys[3];
	CachedScan *scan;

	key_int64(&keys[0], 1, BTEqualStrategyNumber, queue);
	key_int64(&keys[1], 2, BTGreaterEqualStrategyNumber, first);
	key_int64(&keys[2], 2, BTLessEqualStrategyNumber, last);
	scan = scan_cache_seek(&page->call.scans, INDEX_READY_DUE, SEE_SNAPSHOT, 3, keys);
	while (page->accepted - before < limit && (queue < 0 || !has_candidates(page)) && cached_next(scan, ForwardScanDirection))
		add_item(page, scan);
}

/* Adds the rows from one queue, and leaves out the parts of it that cannot have the wanted state. */
static void
add_queue(StatusPage *page, int64 queue)
{
	TimestampTz now = page->call.now;

	if (page->state == LAG_STATE_PARKED)
		add_queued(page, queue, queue < 0 ? REDRIVE_PARKED : NEVER, NEVER, PG_INT64_MAX);
	else
	{
		if (page->state != LAG_STATE_RETRYING)
			add_queued(page, queue, DT_NOBEGIN, now, page->max_streams);
		if (page->state == ANY_STATE || page->state == LAG_STATE_RETRYING || page->accepted < page->max_streams)
			add_queued(page, queue, now + 1, NEVER, PG_INT64_MAX);
	}
}

/*
 * Adds the streams of the group's claims, which spares a walk of the whole queue
 * for the few that are being worked on.  Returns false if a claim cannot be read.
 */
static bool
add_claimed(StatusPage *page, Visibility visibility)
{
	GroupCall *call = &page->call;
	CachedScan *scan = scan_cache_seek_id(&call->scans, INDEX_CLAIMS_DUE, visibility, call->group->id);
	bool all = true;

	while (cached_next(scan, ForwardScanDirection))
	{
		ClaimPart part = {0};
		Position position;
		Claim claim;

		all &= claims_read_runs(scan, &claim);
		while (claim_next_part(&claim, &part))
		{
			position_find(call, part.stream_id, &position);
			add_stream(page, part.stream_id, position.due_at != NOT_QUEUED && position.due_at <= call->now ? position.due_at : NEVER);
		}
	}
	return all;
}

/* A StreamVisitor for the streams that the backfill has yet to reach, which stops with a full page. */
static bool
add_unqueued(GroupCall *call, const Stream *stream, void *arg)
{
	StatusPage *page = arg;

	add_stream(page, stream->id, NEVER);
	return page->accepted < page->max_streams && !has_candidates(page);
}

/*
 * Collects the page's rows.  Claims from before the update to 0.3.0 have no
 * deadline, but the index of deadlines has them too.
 */
static void
fill_page(StatusPage *page)
{
	GroupCall *call = &page->call;
	bool may_be_unqueued = page->state == ANY_STATE || page->state == LAG_STATE_READY || page->state == LAG_STATE_BLOCKED;
	const char *remainder;

	if (page->state == LAG_STATE_IDLE || page->state == LAG_STATE_TRIMMED ||
		(page->state == LAG_STATE_WORKING && add_claimed(page, SEE_SNAPSHOT) && add_claimed(page, SEE_DIRTY)))
		return;

	add_queue(page, call->group->id);
	add_queued_candidates(page);
	if (page->state != LAG_STATE_BLOCKED)
		add_queue(page, group_redrive_queue(call->group));
	if (!may_be_unqueued || page->accepted >= page->max_streams || (remainder = backfill_remainder(call)) == NULL)
		return;

	(void) backfill_walk(call, remainder, PG_INT64_MAX, add_unqueued, page);
	for (int64 i = 0; i < page->candidates.count && page->accepted < page->max_streams; i++)
		add_stream(page, page->candidates.ids[i], NEVER);
}

/* Fills in the columns about a claim.  One that an open transaction has made is in no snapshot. */
static void
describe_claim(GroupCall *call, const pg_uuid_t *id, Datum *values, bool *nulls)
{
	Claimer claimer;
	TimestampTz deadline;

	if (!claims_find_claimer(call, id, &claimer))
	{
		call->visibility = SEE_DIRTY;
		(void) claims_find_claimer(call, id, &claimer);
	}
	deadline = claims_lease(call, id).deadline;
	call->visibility = SEE_SNAPSHOT;

	values[STATUS_CLAIM] = UUIDPGetDatum(id);
	values[STATUS_WORKER] = claimer.worker == NULL ? (Datum) 0 : CStringGetTextDatum(claimer.worker);
	values[STATUS_CLAIMED_AT] = TimestampTzGetDatum(claimer.claimed_at);
	values[STATUS_DEADLINE] = TimestampTzGetDatum(deadline);
	nulls[STATUS_CLAIM] = false;
	nulls[STATUS_WORKER] = nulls[STATUS_CLAIMED_AT] = claimer.worker == NULL;
	nulls[STATUS_DEADLINE] = deadline == DT_NOBEGIN;
}

static void
put_row(GroupCall *call, const StatusRow *row, ReturnSetInfo *result)
{
	const StreamLag *lag = &row->lag;
	Datum values[STATUS_COLUMNS] = {
		[STATUS_STREAM] = CStringGetTextDatum(row->name),
		[STATUS_STATE] = CStringGetTextDatum(lag_state_names[lag->state]),
		[STATUS_NEXT_SEQ] = Int64GetDatum(lag->next_seq),
		[STATUS_ATTEMPTS] = Int64GetDatum(lag->attempts),
		[STATUS_DUE_AT] = TimestampTzGetDatum(lag->state == LAG_STATE_RETRYING ? lag->retry_at : lag->ready_since),
	};
	bool nulls[STATUS_COLUMNS] = {
		[STATUS_DUE_AT] = lag->state != LAG_STATE_RETRYING && lag->state != LAG_STATE_READY,
		[STATUS_CLAIM] = true,
		[STATUS_WORKER] = true,
		[STATUS_CLAIMED_AT] = true,
		[STATUS_DEADLINE] = true,
	};

	if (lag->claimed)
		describe_claim(call, &lag->claim, values, nulls);
	tuplestore_putvalues(result->setResult, result->setDesc, values, nulls);
}

static LagState
state_argument(FunctionCallInfo fcinfo, int n)
{
	const char *name = PG_ARGISNULL(n) ? NULL : TextDatumGetCString(PG_GETARG_DATUM(n));
	LagState state = 0;

	if (name == NULL)
		return ANY_STATE;
	while (state < NUM_STATES && pg_strcasecmp(name, lag_state_names[state]) != 0)
		state++;
	if (state == NUM_STATES)
		ereport(ERROR,
				errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg_invalid("state", NULL),
				errhint("Use ready, working, retrying, parked or blocked, or NULL for all."));
	return state;
}

/*
 * stream_group_status(group_name, state, max_streams)
 *
 * Only a caller who may watch every group is told that one does not exist.
 */
SQL_FUNCTION(stream_group_status)
{
	const char *name = name_argument(fcinfo, 0, "group name");
	HASHCTL options = {.keysize = sizeof(int64), .entrysize = sizeof(int64), .hcxt = CurrentMemoryContext};
	StatusPage page = {.state = state_argument(fcinfo, 1), .context = CurrentMemoryContext, .next_search = FIRST_SEARCH};
	ReturnSetInfo *result = result_set_begin(fcinfo, STATUS_COLUMNS);
	const List *named = group_list_read(GetActiveSnapshot(), name);
	ListCell *cell;

	if (PG_ARGISNULL(2))
		ereport(ERROR,
				errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg_invalid("max_streams", NULL),
				errdetail("The value is null."));
	page.max_streams = checked_number(PG_GETARG_INT64(2), 1, "max_streams", NULL);
	if (named == NIL && access_may_monitor_all())
		groups_raise_unknown(name);
	if (named == NIL)
		return (Datum) 0;

	page.scratch = AllocSetContextCreate(CurrentMemoryContext, "streams status", ALLOCSET_DEFAULT_SIZES);
	page.seen = hash_create("streams status", 64, &options, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	group_stats_begin(&page.call, linitial(named));
	page.with_redrives = group_stats_has_redrives(&page.call);
	fill_page(&page);
	sort_and_cut(&page);
	foreach(cell, page.rows)
		put_row(&page.call, lfirst(cell), result);
	group_call_end(&page.call);
	hash_destroy(page.seen);
	MemoryContextDelete(page.scratch);
	return (Datum) 0;
}

/* The rows of the view stream_paused_groups.  A pause without an end has no resumes_at. */
SQL_FUNCTION(stream_get_paused_groups)
{
	ReturnSetInfo *result = result_set_begin(fcinfo, PAUSED_COLUMNS);
	TimestampTz now = GetCurrentTimestamp();
	ListCell *cell;

	foreach(cell, group_list_read(GetActiveSnapshot(), NULL))
	{
		const StreamGroup *group = lfirst(cell);
		bool nulls[PAUSED_COLUMNS] = {false, false, group->resumes_at == NEVER};
		Datum values[PAUSED_COLUMNS] = {
			CStringGetTextDatum(group->name),
			TimestampTzGetDatum(group->paused_at),
			TimestampTzGetDatum(group->resumes_at),
		};

		if (group_is_paused(group, now) && access_may_monitor(group->prefix))
			tuplestore_putvalues(result->setResult, result->setDesc, values, nulls);
	}
	return (Datum) 0;
}
