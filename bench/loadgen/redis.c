/*
 * redis.c
 *		The driver for Redis Streams: XADD and XREAD through hiredis.
 *
 * A batch is a pipeline of XADDs.  An entry's id, "milliseconds-counter", is
 * packed into one number to serve as its seq.
 */
#include "redis.h"

#include <hiredis/hiredis.h>

#include "ledger.h"
#include "options.h"
#include "streamset.h"

#define COUNTER_BITS 20
#define ID_SIZE 32
#define MAX_XREAD_WORDS 6

static void
check(const Conn *conn, int status)
{
	if (status != REDIS_OK)
		errx(1, "Redis: %s", ((redisContext *) conn->handle)->errstr);
}

static void
open_connection(Conn *conn)
{
	char *end;
	int port = (int) strtol(options.redis, &end, 10);
	redisContext *context = *end == '\0' ? redisConnect("127.0.0.1", port) : redisConnectUnix(options.redis);

	if (context == NULL || context->err != 0)
		errx(1, "could not connect to Redis: %s", context ? context->errstr : "out of memory");
	conn->handle = context;
	conn->fd = context->fd;
}

static void
send_commands(Conn *conn, int count)
{
	int done = 0;

	while (!done)
		check(conn, redisBufferWrite(conn->handle, &done));
	conn->replies_due = count;
}

static void
send_append(Conn *conn, const int *streams, const char *payloads)
{
	char name[NAME_SIZE];
	const char *words[] = {"XADD", name, "*", "d", NULL};
	size_t lengths[] = {4, 0, 1, 1, options.payload};

	for (int i = 0; i < options.batch; i++)
	{
		if (i == 0 || options.spread)
			lengths[1] = format_stream_name(name, streams[i]);
		words[4] = payloads + (size_t) i * options.payload;
		check(conn, redisAppendCommandArgv(conn->handle, 5, words, lengths));
	}
	send_commands(conn, options.batch);
}

static void
send_read(Conn *conn, const int *streams, int count)
{
	static char names[MAX_STREAMS_PER_READ][NAME_SIZE];
	static char ids[MAX_STREAMS_PER_READ][ID_SIZE];
	static char limit[ID_SIZE];
	static const char *words[MAX_XREAD_WORDS + 2 * MAX_STREAMS_PER_READ] = {"XREAD", "COUNT", limit};
	int used = 3;

	snprintf(limit, sizeof(limit), "%d", ENTRIES_PER_READ);
	if (options.follow == FOLLOW_WAIT)
	{
		words[used++] = "BLOCK";
		words[used++] = "0";
	}
	words[used++] = "STREAMS";
	for (int i = 0; i < count; i++)
	{
		int64_t cursor = ledger_cursor(streams[i]);

		format_stream_name(names[i], streams[i]);
		snprintf(ids[i], ID_SIZE, "%" PRId64 "-%" PRId64,
				 cursor >> COUNTER_BITS, cursor % (1 << COUNTER_BITS));
		words[used + i] = names[i];
		words[used + count + i] = ids[i];
	}
	check(conn, redisAppendCommandArgv(conn->handle, used + 2 * count, words, NULL));
	send_commands(conn, 1);
}

static int64_t
parse_id(const char *id)
{
	char *dash;
	int64_t milliseconds = strtoll(id, &dash, 10);

	return milliseconds << COUNTER_BITS | strtoll(dash + 1, NULL, 10);
}

/* The reply is nil, or [[name, [[id, [field, value]], ...]], ...]. */
static void
deliver_entries(Conn *conn, const redisReply *reply)
{
	for (size_t i = 0; i < reply->elements; i++)
	{
		int stream = parse_stream_name(reply->element[i]->element[0]->str);
		const redisReply *entries = reply->element[i]->element[1];

		for (size_t j = 0; j < entries->elements; j++)
		{
			const redisReply *id = entries->element[j]->element[0];
			const redisReply *value = entries->element[j]->element[1]->element[1];

			conn->on_entry(conn, stream, parse_id(id->str), value->str, value->len);
		}
	}
}

static void
receive(Conn *conn)
{
	check(conn, redisBufferRead(conn->handle));
	for (; conn->replies_due > 0; conn->replies_due--)
	{
		void *parsed;
		redisReply *reply;

		check(conn, redisGetReplyFromReader(conn->handle, &parsed));
		if (parsed == NULL)
			return;
		reply = parsed;
		if (reply->type == REDIS_REPLY_ERROR)
			errx(1, "Redis: %s", reply->str);
		if (conn->on_entry != NULL)
			deliver_entries(conn, reply);
		freeReplyObject(reply);
	}
	conn->on_done(conn);
}

static void
close_connection(Conn *conn)
{
	redisFree(conn->handle);
}

const Driver redis_driver = {
	.open_writer = open_connection,
	.open_reader = open_connection,
	.send_append = send_append,
	.send_read = send_read,
	.receive = receive,
	.close = close_connection,
};
