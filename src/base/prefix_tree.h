/*
 * prefix_tree.h
 *	  Finding all the prefixes that a name has, among prefixes that can enclose one another.
 *
 * The tree is an array in the order of the prefixes.  Each prefix that a name has is
 * also a prefix of the last one that sorts no later than the name.  So one binary
 * search and a walk outward find them all.
 */
#ifndef STREAMS_PREFIX_TREE_H
#define STREAMS_PREFIX_TREE_H

typedef struct PrefixNode
{
	const char *prefix;
	size_t length;
	const void *item;					/* the caller's */
	const struct PrefixNode *enclosing; /* the nearest one before it whose prefix is one of its own, or NULL */
} PrefixNode;

/* From "node" outward, returns the first whose prefix the name has, or NULL. */
static inline const PrefixNode *
prefix_tree_first_covering(const PrefixNode *node, const char *name)
{
	while (node != NULL && strncmp(name, node->prefix, node->length) != 0)
		node = node->enclosing;
	return node;
}

/* Fills nodes[count].  The prefix must not sort before the last one, and is not copied. */
static inline void
prefix_tree_add(PrefixNode *nodes, int count, const char *prefix, const void *item)
{
	nodes[count] = (PrefixNode){prefix, strlen(prefix), item, prefix_tree_first_covering(count > 0 ? &nodes[count - 1] : NULL, prefix)};
}

/* Returns the innermost node whose prefix the name has, or NULL.  The others follow through "enclosing". */
static inline const PrefixNode *
prefix_tree_find(const PrefixNode *nodes, int count, const char *name)
{
	int low = 0;

	for (int high = count; low < high;)
	{
		int middle = low + (high - low) / 2;

		if (strcmp(nodes[middle].prefix, name) <= 0)
			low = middle + 1;
		else
			high = middle;
	}
	return low > 0 ? prefix_tree_first_covering(&nodes[low - 1], name) : NULL;
}

#endif /* STREAMS_PREFIX_TREE_H */
