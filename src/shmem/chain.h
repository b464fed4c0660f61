/*
 * chain.h
 *	  Lists of elements of a shared pool, linked by index.
 *
 * "links" is the pool's array of successors.  Unlike Postgres's dlist, a chain
 * knows its length, may be copied, and is joined to another in constant time,
 * which keeps the work under the registry lock short.
 */
#ifndef STREAMS_CHAIN_H
#define STREAMS_CHAIN_H

/* All zeroes is an empty chain. */
typedef struct Chain
{
	int first;
	int last;
	int length;
} Chain;

/* Sets "element" to each in turn.  The body must not change the links. */
#define chain_foreach(element, chain, links) \
	for (int element = (chain)->first, left__ = (chain)->length; left__ > 0; element = (links)[element], left__--)

/* Link all elements of a new pool into one chain. */
static inline Chain
chain_of_all(int *links, int count)
{
	for (int i = 0; i < count; i++)
		links[i] = i + 1;
	return (Chain){.first = 0, .last = count - 1, .length = count};
}

/* Empty "from" onto the end of "to". */
static inline void
chain_move(Chain *to, Chain *from, int *links)
{
	if (from->length == 0)
		return;

	if (to->length == 0)
		to->first = from->first;
	else
		links[to->last] = from->first;
	to->last = from->last;
	to->length += from->length;
	from->length = 0;
}

/*
 * Empty "from" onto the front of a free list, to be reused while it is in
 * cache.
 */
static inline void
chain_release(Chain *free_list, Chain *from, int *links)
{
	chain_move(from, free_list, links);
	chain_move(free_list, from, links);
}

/* Remove the first "count" elements, at least one, and return them. */
static inline Chain
chain_cut(Chain *from, int count, const int *links)
{
	Chain cut = {.first = from->first, .last = from->first, .length = count};

	Assert(count > 0 && count <= from->length);
	for (int i = 1; i < count; i++)
		cut.last = links[cut.last];
	from->first = links[cut.last];
	from->length -= count;
	return cut;
}

#endif /* STREAMS_CHAIN_H */
