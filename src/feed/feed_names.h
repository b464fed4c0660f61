/*
 * feed_names.h
 *	  Parts, and the names under which feeds are locked and watched.
 */
#ifndef STREAMS_FEED_NAMES_H
#define STREAMS_FEED_NAMES_H

#include "base/names.h"

/*
 * Append locks and watches go by name.  These names begin with a control
 * character, so no stream has them.
 */
#define FEED_LIST_NAME "\001feeds"

/* The name of a feed's lock, and of the watches on the whole feed. */
static inline char *
feed_name(int64 feed_id)
{
	return psprintf("\002%lld", (long long) feed_id);
}

static inline char *
feed_sweep_lock_name(int64 feed_id)
{
	return psprintf("\003%lld", (long long) feed_id);
}

/* The name of the watches on the part that is the first "length" bytes of "name". */
static inline char *
feed_part_name(const char *name, int length)
{
	char *result = palloc(length + 2);

	result[0] = '\004';
	memcpy(result + 1, name, length);
	result[length + 1] = '\0';
	return result;
}

/*
 * Returns the length of the part that a name or prefix lies in, or 0 if it has
 * no slash behind the feed's prefix, which has "feed_length" bytes.
 */
static inline int
feed_part_length(const char *name, int feed_length)
{
	const char *slash = strchr(name + feed_length, '/');

	return slash == NULL ? 0 : (int) (slash - name) + 1;
}

/* The name that is watched for news under a prefix: that of its part, or else of its feed. */
static inline char *
feed_watch_name(int64 feed_id, const char *feed_prefix, const char *prefix)
{
	int length = feed_part_length(prefix, (int) strlen(feed_prefix));

	return length > 0 ? feed_part_name(prefix, length) : feed_name(feed_id);
}

#endif /* STREAMS_FEED_NAMES_H */
