/*
 * dead_letters.h
 *	  Appending an entry that has failed for the last time to its group's dead letters.
 */
#ifndef STREAMS_DEAD_LETTERS_H
#define STREAMS_DEAD_LETTERS_H

#include "group/group_list.h"

typedef struct DeadLetter
{
	const char *stream;
	int64 stream_id;
	int64 seq;
	int64 attempts;
	const char *error; /* or NULL */
} DeadLetter;

typedef struct LetterResult
{
	const char *obstacle; /* why it was not written, or NULL if it was */
	bool stops_all;		  /* no other letter of the group could be written now */
	int64 bytes;		  /* that were put together, written or not */
} LetterResult;

extern LetterResult dead_letters_write(const StreamGroup *group, const DeadLetter *letter);

#endif /* STREAMS_DEAD_LETTERS_H */
