/*
 * output.c
 *		Writing to a client, and keeping what it has not taken yet.
 *
 * Nearly always the socket takes a whole response, and nothing is kept.  A
 * handler sends no more while something is, so a client that does not read holds
 * one chunk, which it may share with others.  If all chunks together exceed
 * --max-buffer-size, we drop the clients that have gone longest without reading.
 */
#include "serve/output.h"

#include <errno.h>
#include <event2/buffer.h>
#include <sys/socket.h>

/* The outputs that have a queue, by when their clients last took something. */
static TAILQ_HEAD(, Output) stalled = TAILQ_HEAD_INITIALIZER(stalled);

/* Make a chunk of a buffer's bytes, which leaves the buffer empty.  The caller has the first reference. */
Chunk *
chunk_from_buffer(Buffer *buffer)
{
	Chunk *chunk = xmalloc(sizeof(Chunk));

	if (buffer->capacity - buffer->length > 4096)
		buffer_resize(buffer, buffer->length);
	*chunk = (Chunk){*buffer, 1};
	*buffer = (Buffer){0};
	counters.output_bytes += (int64_t) chunk->bytes.capacity;
	return chunk;
}

/* The chunk may be NULL. */
void
chunk_release(Chunk *chunk)
{
	if (chunk == NULL || --chunk->references > 0)
		return;
	counters.output_bytes -= (int64_t) chunk->bytes.capacity;
	buffer_free(&chunk->bytes);
	free(chunk);
}

static void
on_chunk_sent(const void *data, size_t length, void *chunk)
{
	chunk_release(chunk);
}

static void
free_queue(Output *output)
{
	if (output->queue == NULL)
		return;
	TAILQ_REMOVE(&stalled, output, stalled);
	evbuffer_free(output->queue);
	output->queue = NULL;
}

static void
on_writable(evutil_socket_t socket, short what, void *argument)
{
	Output *output = argument;

	if (!output->broken && !(what & EV_WRITE))
	{
		counters.dropped_connections++;
		output->broken = true;
	}
	if (!output->broken && evbuffer_write(output->queue, socket) < 0 && errno != EAGAIN && errno != EINTR)
		output->broken = true;

	if (output->broken || evbuffer_get_length(output->queue) == 0)
	{
		free_queue(output);
		output->changed(output);
		return;
	}
	TAILQ_REMOVE(&stalled, output, stalled);
	TAILQ_INSERT_TAIL(&stalled, output, stalled);
	timer_start(output->writable, settings.idle_ms);
}

static struct event *
writable_event(Output *output)
{
	if (output->writable == NULL)
		output->writable = checked(event_new(event_loop, output->socket, EV_WRITE, on_writable, output));
	return output->writable;
}

/* Give up on the client.  Its owner hears of that from the event loop, and not in the middle of a handler. */
void
output_break(Output *output)
{
	output->broken = true;
	free_queue(output);
	event_active(writable_event(output), EV_WRITE, 0);
}

void
output_free(Output *output)
{
	free_queue(output);
	if (output->writable != NULL)
		event_free(output->writable);
}

/* Queue a part of a response, which is copied unless it lies in a chunk. */
static void
enqueue(Output *output, const char *data, size_t length, Chunk *chunk)
{
	if (output->queue == NULL)
	{
		output->queue = checked(evbuffer_new());
		TAILQ_INSERT_TAIL(&stalled, output, stalled);
		timer_start(writable_event(output), settings.idle_ms);
	}
	if (chunk != NULL)
		chunk->references++;
	if ((chunk != NULL ? evbuffer_add_reference(output->queue, data, length, on_chunk_sent, chunk) :
						 evbuffer_add(output->queue, data, length)) != 0)
		fatal("out of memory");
}

/* Send three parts in a row.  The chunk may be NULL. */
void
output_send(Output *output, Slice before, Chunk *chunk, Slice after)
{
	struct iovec parts[] = {
		{(void *) before.data, before.length},
		{chunk != NULL ? chunk->bytes.data : NULL, chunk != NULL ? chunk->bytes.length : 0},
		{(void *) after.data, after.length},
	};
	struct msghdr message = {.msg_iov = parts, .msg_iovlen = lengthof(parts)};
	ssize_t sent = 0;

	if (!output_is_backed_up(output) && parts[1].iov_len + after.length == 0)
		sent = send(output->socket, before.data, before.length, MSG_NOSIGNAL);
	else if (!output_is_backed_up(output))
		sent = sendmsg(output->socket, &message, MSG_NOSIGNAL);
	if (sent < 0 && errno != EAGAIN && errno != EINTR)
		output_break(output);
	if (output->broken)
		return;

	for (size_t i = 0, skip = Max(sent, 0); i < lengthof(parts); i++)
	{
		if (skip < parts[i].iov_len)
			enqueue(output, (char *) parts[i].iov_base + skip, parts[i].iov_len - skip, i == 1 ? chunk : NULL);
		skip -= Min(skip, parts[i].iov_len);
	}

	/* Dropping a client frees nothing of a chunk that is still being handed out, so that one does not count. */
	while (chunk != NULL && output->queue != NULL && TAILQ_FIRST(&stalled) != output &&
		   counters.output_bytes - (int64_t) chunk->bytes.capacity > settings.max_buffer_bytes)
	{
		counters.dropped_connections++;
		output_break(TAILQ_FIRST(&stalled));
	}
}
