/*
 * link.h
 *		One connection to the database, which runs a statement at a time.
 */
#ifndef LINK_H
#define LINK_H

#include "serve/binary.h"
#include "serve/settings.h"

/* How many different statements one link may be sent. */
#define MAX_PREPARED 8

typedef enum LinkState
{
	LINK_CLOSED,
	LINK_CONNECTING,
	LINK_RESTING, /* after an attempt to connect that failed */
	LINK_IDLE,
	LINK_PREPARING,
	LINK_RUNNING
} LinkState;

typedef struct Link Link;

struct Link
{
	/* The link has connected, or may try again. */
	void (*ready)(Link *link);

	/* It could not connect, or has been trying for long. */
	void (*unreachable)(Link *link);

	/* The statement has ended, and so has its transaction.  Without a result, the link is lost and the outcome unknown. */
	void (*finished)(Link *link, const PGresult *result);

	/* These two may be NULL. */
	void (*notified)(const char *payload);
	void (*lost)(void);

	LinkState state;
	bool direct; /* no pooler is in between, so the session is ours */
	int64_t connected_at;
	Parameters parameters; /* of the next statement */

	/* Private. */
	PGconn *connection;
	struct event *readable;
	struct event *writable;
	struct event *timer;
	const char *sql;
	const char *prepared[MAX_PREPARED];
	PGresult *result;
};

extern void link_connect(Link *link);
extern void link_send(Link *link, const char *sql);
extern void link_close(Link *link);
extern char *link_quote_identifier(const Link *link, const char *name);

#endif /* LINK_H */
