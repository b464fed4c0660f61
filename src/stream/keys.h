/*
 * keys.h
 *	  What a retry key has been used for.
 */
#ifndef STREAMS_KEYS_H
#define STREAMS_KEYS_H

#include "stream/insert.h"

typedef enum KeyState
{
	KEY_UNUSED,
	KEY_FREED,	   /* its entry was rolled back or trimmed */
	KEY_OPEN,	   /* another transaction has used it, and may yet roll back */
	KEY_SAME_DATA, /* this append is a retry */
	KEY_OTHER_DATA
} KeyState;

typedef struct KeyUse
{
	KeyState state;
	int64 seq;			  /* what the first append with the key returned */
	TransactionId writer; /* for KEY_OPEN: the transaction to wait for */
} KeyUse;

/*
 * The keys of appends that are accepted but not yet inserted.  NULL is the
 * empty set.
 */
typedef struct new_key_hash NewKeys;

extern NewKeys *keys_add(NewKeys *new_keys, const NewEntries *entries, int64 seq);
extern KeyUse keys_find(RowBatch *batch, int64 stream_id, NewKeys *new_keys, const NewEntries *entries);

#endif /* STREAMS_KEYS_H */
