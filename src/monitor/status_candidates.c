/*
 * status_candidates.c
 *	  The few streams that a page of stream_group_status can have.
 *
 * Streams that are in another state, or that the caller may not see, never fill
 * a page, so a walk of the ready queue can pass a whole backlog.  But a blocked
 * stream has an open writer, and a narrow grant covers a range of names.  Either
 * may lead to far fewer streams than the queue has, or to far more.  So these
 * searches give up once they have cost as much as the walk has so far.
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/snapmgr.h"

#include "acl/access.h"
#include "base/names.h"
#include "group/backfill.h"
#include "monitor/status_candidates.h"
#include "shmem/segment.h"
#include "xact/cache_generation.h"
#include "xact/open_writers.h"

typedef struct CandidateSearch
{
	Candidates found;
	int64 budget;		/* streams that may still be looked at; negative once it has given up */
	const char *prefix; /* of the grant whose streams are being listed */
} CandidateSearch;

static void
add_if_covered(GroupCall *call, CandidateSearch *search, int64 id)
{
	Stream stream;

	if (--search->budget >= 0 && group_call_find_stream(call, id, SEE_SNAPSHOT, &stream) && stream.name != NULL &&
		has_prefix(stream.name, call->group->prefix))
		search->found.ids[search->found.count++] = id;
}

/*
 * Are the writers that block a stream for our snapshot among those that are open
 * now?  One that has ended during this statement blocks nothing any more.
 */
static bool
blockers_are_published(Snapshot snapshot)
{
	return shmem_is_preloaded() && !snapshot->takenDuringRecovery && !IsolationUsesXactSnapshot() && cache_generation() != NO_GENERATION;
}

/* Adds the streams that open transactions may have appended to.  Returns false if it gives up. */
static bool
add_written(GroupCall *call, CandidateSearch *search)
{
	ListCell *writer;

	foreach(writer, open_writers_before(NEVER))
	{
		const WrittenStreams *written = lfirst(writer);
		ListCell *cell;
		List *ids;

		if (open_writers_list(written, &ids))
			foreach(cell, ids)
				add_if_covered(call, search, *(const int64 *) lfirst(cell));
		else
			for (int64 id = 0; search->budget >= 0 && (id = open_writers_next_id(written, id + 1)) != PG_INT64_MAX;)
				add_if_covered(call, search, id);
	}
	return search->budget >= 0;
}

/* A StreamVisitor that adds the streams under one grant's prefix. */
static bool
add_while_granted(GroupCall *call, const Stream *stream, void *arg)
{
	CandidateSearch *search = arg;

	if (--search->budget < 0 || !has_prefix(stream->name, search->prefix))
		return false;
	search->found.ids[search->found.count++] = stream->id;
	return true;
}

/* Adds the streams that the caller's grants cover.  Returns false if it gives up. */
static bool
add_granted(GroupCall *call, CandidateSearch *search)
{
	ListCell *cell;

	foreach(cell, access_monitored_prefixes())
	{
		search->prefix = lfirst(cell);
		if (has_prefix(search->prefix, call->group->prefix) && --search->budget >= 0)
			(void) backfill_walk(call, search->prefix, PG_INT64_MAX, add_while_granted, search);
	}
	return search->budget >= 0;
}

/*
 * Finds all streams that the caller may see or, with "only_blocked", perhaps just
 * those that may be blocked.  Deleted ones are left out.  Returns false if that
 * takes a look at more than "budget" streams.
 */
bool
status_candidates_find(GroupCall *call, bool only_blocked, int64 budget, Candidates *found)
{
	int64 *ids = palloc_extended(budget * sizeof(int64), MCXT_ALLOC_HUGE);
	CandidateSearch written = {{ids}, budget};
	CandidateSearch granted = {{ids}, budget};

	if (only_blocked && blockers_are_published(call->scans.snapshot) && add_written(call, &written))
		*found = written.found;
	else if (!access_may_monitor(call->group->prefix) && add_granted(call, &granted))
		*found = granted.found;
	else
	{
		pfree(ids);
		return false;
	}
	return true;
}
