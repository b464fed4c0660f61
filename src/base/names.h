/*
 * names.h
 *	  The rules for names of streams and consumers, keys and statuses.
 */
#ifndef STREAMS_NAMES_H
#define STREAMS_NAMES_H

#include "common/hashfn.h"

/*
 * In bytes.  Each wake-up in shared memory has room for a name of this length.
 */
#define MAX_NAME_LENGTH 255

extern bool name_is_valid(Datum value);
extern char *checked_name(Datum value, const char *what);
extern char *checked_prefix(Datum value);

static inline uint64
hash_name(const char *name)
{
	return hash_bytes_extended((const unsigned char *) name, (int) strlen(name), 0);
}

static inline bool
has_prefix(const char *name, const char *prefix)
{
	return strncmp(name, prefix, strlen(prefix)) == 0;
}

#endif /* STREAMS_NAMES_H */
