/*
 * set_aside.c
 *	  The streams whose due entries the writer could not append.
 *
 * An open transaction was in the way, or the append raised an error.  All due
 * entries of such a stream wait, to keep their order, while the writer goes on
 * with other streams.  This is private to the writer: its successor starts from
 * the low-water mark, and meets the same streams again.
 */
#include "postgres.h"

#include "utils/hsearch.h"

#include "base/common.h"
#include "schedule/set_aside.h"

/*
 * A stream is tried again after this part of the time that it has waited so
 * far, within these bounds.  Most obstacles are short transactions.
 */
#define WAITED_DIVISOR 4
#define MIN_RETRY_US 2000
#define MAX_RETRY_US 1000000

/*
 * Retries take a small share of the writer's time, however slow or many they
 * are.  A try defers its stream by this many times as long as it took, and by
 * this much for each stream that is set aside.
 */
#define BACKOFF_FACTOR 4
#define US_PER_STREAM 250

/* Each stream is in both of these. */
static HTAB *by_id = NULL;
static pairingheap by_retry_time;

/* The heap has its greatest element first, which must be the earliest retry. */
static int
compare_retry_times(const pairingheap_node *left, const pairingheap_node *right, void *arg)
{
	return timestamptz_cmp_internal((pairingheap_const_container(SetAside, node, right))->retry_at,
									(pairingheap_const_container(SetAside, node, left))->retry_at);
}

/* Return the stream's entry, or NULL if the stream is not set aside. */
SetAside *
set_aside_find(int64 stream_id)
{
	return by_id != NULL ? hash_search(by_id, &stream_id, HASH_FIND, NULL) : NULL;
}

/*
 * Set a stream aside, or put it off further, after a try that began at
 * "tried_since".  "from" is the due_at of its first entry that is left.
 */
SetAside *
set_aside_put_off(int64 stream_id, TimestampTz from, TimestampTz tried_since)
{
	HASHCTL options = {.keysize = sizeof(int64), .entrysize = sizeof(SetAside)};
	TimestampTz now = GetCurrentTimestamp();
	SetAside *stream;
	bool found;

	if (by_id == NULL)
	{
		by_id = hash_create("streams set aside by the writer", 16, &options, HASH_ELEM | HASH_BLOBS);
		by_retry_time = (pairingheap){.ph_compare = compare_retry_times};
	}

	stream = hash_search(by_id, &stream_id, HASH_ENTER, &found);
	if (found)
		pairingheap_remove(&by_retry_time, &stream->node);
	else
		*stream = (SetAside){.stream_id = stream_id, .from = {from}, .since = now};

	stream->from = place_before(stream->from, from);
	stream->put_off = true;
	stream->retry_at = now + Min(Max((now - stream->since) / WAITED_DIVISOR, MIN_RETRY_US), MAX_RETRY_US) +
					   BACKOFF_FACTOR * Min(Max(now - tried_since, 0), MAX_RETRY_US) +
					   US_PER_STREAM * hash_get_num_entries(by_id);
	pairingheap_add(&by_retry_time, &stream->node);
	return stream;
}

/* Return the earliest time for a retry, or NEVER if no stream is set aside. */
TimestampTz
set_aside_next_retry(void)
{
	if (pairingheap_is_empty(&by_retry_time))
		return NEVER;
	return (pairingheap_container(SetAside, node, pairingheap_first(&by_retry_time)))->retry_at;
}

/*
 * Return up to "limit" streams whose time for a retry has come.  They stay set
 * aside.  An error in here leaves the heap incomplete, so it must end the writer.
 */
List *
set_aside_ready(TimestampTz now, int limit)
{
	List *ready = NIL;
	ListCell *cell;

	while (list_length(ready) < limit && set_aside_next_retry() <= now)
		ready = lappend(ready, pairingheap_container(SetAside, node, pairingheap_remove_first(&by_retry_time)));
	foreach(cell, ready)
	{
		SetAside *stream = lfirst(cell);

		stream->put_off = false;
		pairingheap_add(&by_retry_time, &stream->node);
	}
	return ready;
}

void
set_aside_remove(SetAside *stream)
{
	pairingheap_remove(&by_retry_time, &stream->node);
	(void) hash_search(by_id, &stream->stream_id, HASH_REMOVE, NULL);
}

void
set_aside_clear(void)
{
	hash_destroy(by_id);
	by_id = NULL;
	pairingheap_reset(&by_retry_time);
}
