/*
 * page.h
 *		What one read has found behind a position, and its forms on the wire.
 */
#ifndef PAGE_H
#define PAGE_H

#include "serve/request.h"

/* The columns of the statements that read. */
enum
{
	ENTRY_ELEMENT, /* in a feed, the prefix */
	ENTRY_SEQ,
	ENTRY_DATA,
	ENTRY_BYTES,
	ENTRY_END_STATUS,

	/* Those of streams go on with these, */
	ENTRY_STREAM_ID,
	ENTRY_ERROR,
	ENTRY_OWED,

	/* and those of feeds with these. */
	ENTRY_STREAM = ENTRY_STREAM_ID,
	ENTRY_FEED_SEQ,
	ENTRY_KIND
};

typedef enum Format
{
	/* The bodies of Durable Streams. */
	FORMAT_BYTES,
	FORMAT_JSON,

	/* Its data events. */
	FORMAT_TEXT_EVENT,
	FORMAT_JSON_EVENT,
	FORMAT_BASE64_EVENT,

	/* An event for each entry, as the client packages send them. */
	FORMAT_ENTRY_EVENTS,
	FORMAT_RAW_EVENTS,
	FORMAT_FEED_EVENTS,
	NUM_FORMATS
} Format;

typedef struct Page
{
	/* The rows with payloads, or all those of a feed.  If the stream is closed and was read, the row of its end entry follows. */
	const PGresult *result;
	int first;
	int count;

	Position next;	 /* behind the last payload, or else where the read began */
	int64_t until;	 /* of the position where it began */
	bool up_to_date; /* nothing more could be read */
	bool may_be_all; /* it is short, but only another read can tell */
	bool closed;

	/* Private.  Each form is made once, for all readers that want it. */
	Chunk *encoded[NUM_FORMATS];
} Page;

extern void add_feed_event_id(Buffer *buffer, Position position);
extern Chunk *page_encode(Page *page, Format format);
extern void page_release(Page *page);

#endif /* PAGE_H */
