/*
 * request.h
 *		One HTTP request, and what its handler needs of the connection.
 */
#ifndef REQUEST_H
#define REQUEST_H

#include <llhttp.h>

#include "serve/jobs.h"
#include "serve/syntax.h"

/* The headers that anything here looks at. */
typedef enum Header
{
	HEADER_HOST,
	HEADER_AUTHORIZATION,
	HEADER_CONTENT_TYPE,
	HEADER_ORIGIN,
	HEADER_EXPECT,
	HEADER_IF_NONE_MATCH,
	HEADER_LAST_EVENT_ID,
	HEADER_FORWARDED_PROTO,
	HEADER_PRODUCER_ID,
	HEADER_PRODUCER_EPOCH,
	HEADER_PRODUCER_SEQ,
	HEADER_STREAM_SEQ,
	HEADER_STREAM_CLOSED,
	HEADER_STREAM_TTL,
	HEADER_STREAM_EXPIRES_AT,
	HEADER_FORKED_FROM,
	HEADER_FORK_OFFSET,
	HEADER_FORK_SUB_OFFSET,
	NUM_HEADERS
} Header;

/* What a look-up has found out about a stream. */
typedef struct StreamState
{
	int64_t id; /* ANY_STREAM_ID if there is no such stream */
	int64_t trimmed_seq;
	int64_t head; /* the last payload that a read reaches */
	bool closed;
	int64_t sliding_ttl_us; /* 0 unless it was set over HTTP */
	bool read_only;			/* the database is, as on a standby */
	bool has_deadline;
	int64_t deadline_us;   /* since 1970 */
	int64_t expires_in_ms; /* or NEVER */
	char content_type[MAX_NAME_BYTES + 1];
} StreamState;

typedef struct Request Request;

/*
 * What answers one kind of request.  Only "run" is required.  A request ends
 * with request_finish(), which every response but an open one calls, and nothing
 * of it may be used after that.
 */
typedef struct Handler
{
	/* The request has come whole, and its caller may make it. */
	void (*run)(Request *request);

	/* The deadline has passed.  By default that is a 503. */
	void (*deadline)(Request *request);

	/* The database has refused or failed.  By default response_refuse_for() answers. */
	void (*failed)(Request *request, const Failure *failure);

	/* The client has taken all that was queued for it. */
	void (*drained)(Request *request);

	/* Ends a live response, since the server stops. */
	void (*stop)(Request *request);

	/* The request is over, perhaps because its client has gone.  "state" is freed after this. */
	void (*release)(Request *request);

	/* Its clients give up on any status but 200. */
	bool for_event_source;
} Handler;

/* The last token that a connection has shown, which saves checking its signature again. */
typedef struct KnownToken
{
	Buffer text;
	Token *token;
} KnownToken;

struct Request
{
	/* Set by input.c.  The strings last until the request ends or goes live. */
	llhttp_method_t method;
	char *target;
	const char *headers[NUM_HEADERS];
	Buffer body;
	bool keep_alive;
	bool is_old_http;	 /* HTTP/1.0 */
	bool is_for_metrics; /* it came to that address */
	bool is_over_limit;	 /* on a connection beyond --max-connections */
	int64_t started_at;	 /* this and all times below are of the monotonic clock */
	KnownToken *known_token;

	/* Set by route.c. */
	const Handler *handler;
	const char *query[QUERY_PARAMETERS];
	const char *allowed_origin;
	int64_t token_expires_at;
	char name[MAX_NAME_BYTES + 1]; /* or the prefix */

	/* For the handler. */
	void *state;
	Job job;
	bool is_live; /* it may wait for entries, so it ends when the client hangs up */
	bool is_open; /* the headers of a stream of events have been sent */

	/* For lookup.c. */
	StreamState stream;
	Access lookup_access;
	int64_t lookup_id;
	bool outlives_expiry;
	void (*looked_up)(Request *request);
};

/* Bytes that any number of responses can have queued.  They count against --max-buffer-size. */
typedef struct Chunk
{
	Buffer bytes;
	int references;
} Chunk;

extern Chunk *chunk_from_buffer(Buffer *buffer);
extern void chunk_release(Chunk *chunk);

extern void request_send(Request *request, Slice before, Chunk *chunk, Slice after);
extern bool request_is_backed_up(const Request *request);
extern void request_set_deadline(Request *request, int64_t deadline);
extern void request_forget_head(Request *request);
extern void request_finish(Request *request);

#endif /* REQUEST_H */
