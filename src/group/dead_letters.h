/*
 * dead_letters.h
 *	  Appending an entry that has failed for the last time to its group's dead letters.
 */
#ifndef STREAMS_DEAD_LETTERS_H
#define STREAMS_DEAD_LETTERS_H

#include "group/group_list.h"

/* An entry's content.  At most one member is not 0, and with none it reads as empty text. */
typedef struct Payload
{
	Datum data;
	Datum bytes;
	Datum end_status;
} Payload;

typedef struct DeadLetter
{
	const char *stream;
	int64 stream_id;
	int64 seq;
	int64 attempts;
	const char *error; /* or NULL */

	/* If the entry has come by a redrive, its id and its copy of the content. */
	int64 redrive;
	Payload payload;
} DeadLetter;

typedef struct LetterResult
{
	const char *obstacle; /* why it was not written, or NULL if it was */
	bool stops_all;		  /* no other letter of the group could be written now */
	int64 bytes;		  /* that were put together, written or not */
} LetterResult;

extern LetterResult dead_letters_write(const StreamGroup *group, const DeadLetter *letter);
extern Datum dead_letters_member(Datum json, const char *key);
extern Payload dead_letters_payload(Datum letter);
extern const char *dead_letters_redact(const char *letter);

#endif /* STREAMS_DEAD_LETTERS_H */
