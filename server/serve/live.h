/*
 * live.h
 *		What all responses that wait for entries have in common.
 */
#ifndef LIVE_H
#define LIVE_H

#include "serve/cursors.h"

/* The first member of the state of every request that reads entries. */
typedef struct Live
{
	Reader reader;
	int64_t ends_at;  /* or NEVER */
	int64_t renew_at; /* or NEVER */
	int64_t sent_at;
	bool is_paused; /* until its client has taken a page */
} Live;

extern void *live_begin(Request *request, size_t size, void (*deliver)(Reader *reader, Page *page));
extern void live_send(Request *request, Chunk *chunk, Slice after);
extern void live_follow(Request *request);
extern void live_set_deadline(Request *request);
extern bool live_tick(Request *request);

/* For a Handler. */
extern void live_drained(Request *request);
extern void live_release(Request *request);

#endif /* LIVE_H */
