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
	KEY_FREED, /* its entry was rolled back or trimmed */
	KEY_OPEN,  /* another transaction has used it, and may yet roll back */
	KEY_SAME_DATA,
	KEY_OTHER_DATA
} KeyState;

typedef struct KeyUse
{
	KeyState state;
	int64 seq;			  /* that its call returned */
	TransactionId writer; /* with KEY_OPEN */
} KeyUse;

/* Keys of entries that are about to be inserted. */
typedef struct NewKeys NewKeys;

extern NewKeys *keys_begin(void);
extern void keys_add(NewKeys *new_keys, const NewEntries *entries, int64 seq);
extern KeyUse keys_find(Inserter *inserter, int64 stream_id, NewKeys *new_keys, const NewEntries *entries);

#endif /* STREAMS_KEYS_H */
