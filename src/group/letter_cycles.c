/*
 * letter_cycles.c
 *	  Keeping a group's dead letters from coming back to it.
 *
 * One group may work on another's dead letters, and have dead letters of its own.
 * If that led in a circle, a bad entry would go round for ever, and grow.
 */
#include "postgres.h"

#include "storage/lmgr.h"
#include "utils/snapmgr.h"

#include "base/names.h"
#include "group/letter_cycles.h"

/* A version of another group that has dead letters. */
typedef struct Route
{
	const StreamGroup *group;
	TransactionId changer; /* an open transaction that has written or replaced it */
} Route;

/*
 * Nobody writes a group while we hold the list's lock, so this dirty scan
 * misses nothing.
 */
static List *
read_routes(const StreamGroup *except)
{
	List *routes = NIL;
	SnapshotData dirty;
	RowScan rows;

	InitDirtySnapshot(dirty);
	rows_begin(&rows, INDEX_GROUPS, &dirty, 0, NULL);
	while (rows_next(&rows, ForwardScanDirection))
	{
		Route *route;

		if (rows.nulls[GROUPS_NAME] || rows.nulls[GROUPS_DEAD_LETTERS] || DatumGetInt64(rows.values[GROUPS_ID]) == except->id)
			continue;
		route = palloc(sizeof(Route));
		*route = (Route){group_list_read_row(&rows), TransactionIdIsValid(dirty.xmin) ? dirty.xmin : dirty.xmax};
		routes = lappend(routes, route);
	}
	rows_end(&rows);
	return routes;
}

/*
 * Would a dead letter of the group come back to it?  If so, sets *changer to an
 * open transaction on which that depends, if there is one.
 */
static bool
leads_back(const StreamGroup *group, TransactionId *changer)
{
	List *unused = read_routes(group);
	Route first = {group, InvalidTransactionId};
	List *reached = list_make1(&first);

	for (int i = 0; i < list_length(reached); i++)
	{
		const Route *route = list_nth(reached, i);
		ListCell *cell;

		CHECK_FOR_INTERRUPTS();
		*changer = route->changer;
		if (has_prefix(route->group->dead_letters, group->prefix))
			return true;
		foreach(cell, unused)
		{
			Route *next = lfirst(cell);

			if (!has_prefix(route->group->dead_letters, next->group->prefix))
				continue;
			if (!TransactionIdIsValid(next->changer))
				next->changer = route->changer;
			reached = lappend(reached, next);
			unused = foreach_delete_current(unused, cell);
		}
	}
	return false;
}

/*
 * Raises an error if storing the group would close a circle.  The caller holds the
 * list's lock.  If the answer depends on an open transaction, this releases the
 * lock, waits, and returns false, and the caller starts again.
 */
bool
letter_cycles_rule_out(const StreamGroup *group)
{
	TransactionId changer;

	if (group->dead_letters == NULL || !leads_back(group, &changer))
		return true;
	if (!TransactionIdIsValid(changer))
		ereport(ERROR,
				errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("dead letters of group \"%s\" would come back to it", group->name),
				errdetail("Its prefix covers their stream, or that of another group that they can reach."),
				errhint("Send them to a stream outside the prefix."));
	group_list_unlock();
	XactLockTableWait(changer, NULL, NULL, XLTW_None);
	return false;
}
