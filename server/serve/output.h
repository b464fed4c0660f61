/*
 * output.h
 *		Writing to a client, and keeping what it has not taken yet.
 */
#ifndef OUTPUT_H
#define OUTPUT_H

#include "serve/request.h"

typedef struct Output Output;

struct Output
{
	int socket;
	bool broken; /* nothing more is sent */

	/* Called from the event loop, when the queue has emptied or the output is broken. */
	void (*changed)(Output *output);

	/* Private. */
	struct evbuffer *queue; /* NULL while nothing is queued */
	struct event *writable;
	TAILQ_ENTRY(Output)
	stalled;
};

extern void output_send(Output *output, Slice before, Chunk *chunk, Slice after);
extern void output_break(Output *output);
extern void output_free(Output *output);

static inline bool
output_is_backed_up(const Output *output)
{
	return output->queue != NULL || output->broken;
}

#endif /* OUTPUT_H */
