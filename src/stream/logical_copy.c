/*
 * logical_copy.c
 *	  Gaps in the streams of a logical copy, which a reader must not step over.
 *
 * A reader steps over missing seqs if no open transaction has an entry there (see
 * entries.c).  A subscriber gets entries in the order of their commits, and never
 * sees an open one.  So it cannot tell a seq that was rolled back from one that is
 * still to come, and a reader must stop at either.  Only the reader's user can
 * decide to go on, with a cursor beyond the gap.
 */
#include "postgres.h"

#include "access/table.h"
#include "utils/catcache.h"
#include "utils/inval.h"
#include "utils/syscache.h"

#include "stream/logical_copy.h"

/*
 * Counts the invalidations of pg_subscription_rel, from 1 once the callback is
 * registered.
 */
static uint64 subscriptions_version;

static void
on_subscription_invalidation(Datum arg, int cache, uint32 hash)
{
	subscriptions_version++;
}

/* Does a subscription cover this table? */
bool
logical_copy_covers(TableId id)
{
	Relation table = tables_open(id, AccessShareLock);
	CatCList *subscriptions = SearchSysCacheList1(SUBSCRIPTIONRELMAP, ObjectIdGetDatum(RelationGetRelid(table)));
	bool found = subscriptions->n_members > 0;

	ReleaseSysCacheList(subscriptions);
	table_close(table, AccessShareLock);
	return found;
}

/*
 * Does a subscription cover stream_entries, enabled or not?  The answer is as of
 * the last invalidations accepted, so ask after opening one of the tables.
 */
bool
logical_copy_is_subscribed(void)
{
	static uint64 known_at_version;
	static bool subscribed;
	uint64 version;

	if (subscriptions_version == 0)
	{
		CacheRegisterSyscacheCallback(SUBSCRIPTIONRELMAP, on_subscription_invalidation, (Datum) 0);
		subscriptions_version = 1;
	}

	/*
	 * Both terms only grow.  An invalidation during the look-up leaves the
	 * answer marked as old.
	 */
	version = subscriptions_version + tables_version(TABLE_ENTRIES);
	if (known_at_version != version)
	{
		subscribed = logical_copy_covers(TABLE_ENTRIES);
		known_at_version = version;
	}
	return subscribed;
}

/*
 * Raises the error for a cursor at "after" whose next entry on this copy is
 * next_seq.
 */
void
logical_copy_raise_gap(const char *stream, int64 after, int64 next_seq)
{
	ereport(ERROR,
			errcode(ERRCODE_GAP_IN_COPY),
			errmsg("stream \"%s\" has a gap after seq %lld on this logical copy", stream, (long long) after),
			errdetail("The next entry here is seq %lld. A subscriber cannot tell whether those before it were rolled back or are still to come.",
					  (long long) next_seq),
			errhint("Try again later, or read on the publisher. To go on beyond the gap, pass after => %lld to the read or to stream_seek.",
					(long long) (next_seq - 1)));
}
