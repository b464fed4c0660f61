/*
 * polling.c
 *		Staying awake through the short waits around a lone write.
 *
 * A fast disk commits in a fifth of a millisecond, and waking a process on an
 * idle CPU takes a good part of that.  So while writes come one at a time, the
 * event loop keeps turning through a wait that was short the last time.  This
 * takes about a fifth off a lone POST's time, for CPU that nothing else wanted.
 * With a slow disk, a distant peer or a busy machine, the loop sleeps.
 */
#include "serve/polling.h"

#include <sched.h>

#include "serve/settings.h"

/* Once another process has kept us from the CPU for BUSY_US, we do not poll for PAUSE_US. */
#define BUSY_US 1000
#define PAUSE_US 250000

typedef struct Wait
{
	int64_t short_us; /* we poll for at most this long */
	bool was_short;
} Wait;

static Wait for_commit = {500};
static Wait for_next_write = {150};

static Wait *current; /* NULL unless the last batch was a lone write */
static int64_t began_at;
static int64_t paused_until;
static struct event *turn;

/* The database or the client may be waiting for this very CPU, so each turn offers it. */
static void
on_turn(evutil_socket_t socket, short what, void *argument)
{
	int64_t before = monotonic_us();
	int64_t after;

	sched_yield();
	after = monotonic_us();
	if (after - before > BUSY_US)
		paused_until = after + PAUSE_US;
	if (after - began_at < current->short_us)
		timer_start(turn, 0);
}

/* End the current wait, and begin the next unless that is NULL. */
static void
wait_for(Wait *next)
{
	int64_t now = monotonic_us();

	if (turn == NULL)
		turn = checked(evtimer_new(event_loop, on_turn, NULL));
	if (current != NULL)
		current->was_short = now - began_at < current->short_us;
	current = next;
	began_at = now;
	if (next != NULL && next->was_short && now >= paused_until)
		timer_start(turn, 0);
	else
		event_del(turn);
}

/* A batch of so many writes has gone to the database.  After one of several, lone writes must prove quick anew. */
void
polling_note_sent(int writes)
{
	wait_for(writes == 1 ? &for_commit : NULL);
	if (writes > 1)
		for_commit.was_short = for_next_write.was_short = false;
}

/* That batch has ended. */
void
polling_note_finished(void)
{
	wait_for(current != NULL ? &for_next_write : NULL);
}
