/*
 * erase.h
 *	  Emptying the payloads of entries.
 */
#ifndef STREAMS_ERASE_H
#define STREAMS_ERASE_H

typedef enum PayloadState
{
	PAYLOAD_INTACT,
	PAYLOAD_ERASED,
	PAYLOAD_GONE,	 /* the entry has been removed, or another transaction is removing it */
	PAYLOAD_CHANGING /* another transaction has updated the entry, and may be erasing it */
} PayloadState;

/* Given an entry's text, returns what may stay of it, or NULL for nothing. */
typedef const char *(*Redactor)(const char *data);

extern int64 erase_entries(int64 stream_id, int64 first, int64 last, Redactor redact);
extern PayloadState erase_payload_state(int64 stream_id, int64 seq, Redactor redact);

#endif /* STREAMS_ERASE_H */
