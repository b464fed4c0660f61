/*
 * hint_origin.c
 *	  Whether a hint from the tail cache still describes the tables.
 *
 * A hint is void once SQL has changed or replaced one of the tables, and while
 * it may be doing so.
 */
#include "postgres.h"

#include "rel/tables.h"
#include "stream/hint_origin.h"
#include "xact/cache_generation.h"

/* For callers that have the tables' stamps at hand. */
bool
hint_origin_holds(const TailOrigin *origin, const TailOrigin *current)
{
	return current->generation != NO_GENERATION && current->catalog_stamp != 0 && current->entries_stamp != 0 &&
		   memcmp(origin, current, sizeof(TailOrigin)) == 0;
}

bool
hint_origin_is_current(const TailOrigin *origin)
{
	TailOrigin current = {cache_generation(), tables_stamp(TABLE_CATALOG), tables_stamp(TABLE_ENTRIES)};

	return hint_origin_holds(origin, &current);
}
