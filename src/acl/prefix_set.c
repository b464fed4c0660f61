/*
 * prefix_set.c
 *	  Sets of prefixes that tell quickly whether one of them begins a name.
 */
#include "postgres.h"

#include "acl/prefix_set.h"
#include "base/names.h"

static int
compare_cells(const ListCell *a, const ListCell *b)
{
	return strcmp(lfirst(a), lfirst(b));
}

/*
 * Make a set from a list of strings, and free the list.  The strings are not
 * copied.
 */
PrefixSet
prefix_set_make(List *prefixes)
{
	PrefixSet set = {0};
	ListCell *cell;

	if (prefixes == NIL)
		return set;

	list_sort(prefixes, compare_cells);
	set.prefixes = palloc(list_length(prefixes) * sizeof(char *));
	foreach(cell, prefixes)
		if (set.count == 0 || !has_prefix(lfirst(cell), set.prefixes[set.count - 1]))
			set.prefixes[set.count++] = lfirst(cell);
	list_free(prefixes);
	return set;
}

static int
compare_with_prefix(const void *name, const void *element)
{
	const char *prefix = *(const char *const *) element;

	return strncmp(name, prefix, strlen(prefix));
}

/* Does one of the prefixes begin the name? */
bool
prefix_set_covers(const PrefixSet *set, const char *name)
{
	return set->count > 0 && bsearch(name, set->prefixes, set->count, sizeof(char *), compare_with_prefix) != NULL;
}
