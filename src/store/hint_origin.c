/*
 * hint_origin.c
 *	  Whether a hint from the tail cache still describes the tables.
 *
 * A hint is void once SQL has changed or replaced one of the tables, and while
 * it may be doing so.
 */
#include "postgres.h"

#include "commit/direct_changes.h"
#include "store/hint_origin.h"
#include "store/tables.h"

/* For callers that have the tables' stamps at hand. */
bool
hint_origin_holds(const TailOrigin *origin, const TailOrigin *current)
{
	return current->database_epoch != UNSETTLED && current->catalog_stamp != 0 && current->entries_stamp != 0 &&
		   memcmp(origin, current, sizeof(TailOrigin)) == 0;
}

bool
hint_origin_is_current(const TailOrigin *origin)
{
	TailOrigin current = {direct_changes_epoch(), tables_stamp(TABLE_CATALOG), tables_stamp(TABLE_ENTRIES)};

	return hint_origin_holds(origin, &current);
}
