/*
 * wakeups.h
 *		Learning which of the streams that readers wait for have news.
 */
#ifndef WAKEUPS_H
#define WAKEUPS_H

#include "serve/request.h"

typedef struct Topic Topic;
typedef struct Watch Watch;

/* An interest in what follows a position. */
struct Watch
{
	const char *name; /* set by watch_begin() */
	Position position;

	/* There may be news.  This must neither begin nor end a watch. */
	void (*wake)(Watch *watch);

	/* Private. */
	Topic *topic;
	LIST_ENTRY(Watch)
	of_topic;
	struct Tier *tier; /* NULL unless it is idle */
	TAILQ_ENTRY(Watch)
	of_tier;
	int64_t idle_since;
};

extern void wakeups_start(void);

/*
 * A watch is woken for every commit that a read which starts after watch_begin()
 * does not show, but perhaps only once it is marked idle.
 */
extern void watch_begin(Watch *watch, const char *name);
extern void watch_set_idle(Watch *watch, bool idle);
extern void watch_end(Watch *watch);

#endif /* WAKEUPS_H */
