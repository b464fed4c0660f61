/*
 * loadgen.h
 *		A load generator for anything that appends to streams and reads them.
 *
 * One thread serves all connections, each with at most one request under way.
 * The caller supplies the SQL, so every contender runs through the same code.
 *
 * A lane is the entries that one writer sends to one stream.  There are
 * max(streams, writers) lanes; lane i belongs to writer i % writers and to
 * stream i % streams.  So writers share a stream only if they outnumber the
 * streams.  Each payload names its lane, its place in the lane and its
 * scheduled start, which is all a reader needs to check and to time it.
 *
 * Any error, and any failed check, ends the program with a message.
 */
#ifndef LOADGEN_H
#define LOADGEN_H

#include <err.h>
#include <inttypes.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Nanoseconds on the monotonic clock. */
typedef int64_t Time;

#define MILLISECOND ((Time) 1000000)
#define SECOND (1000 * MILLISECOND)
#define NEVER INT64_MAX

#define Min(a, b) ((a) < (b) ? (a) : (b))
#define Max(a, b) ((a) > (b) ? (a) : (b))

#define PAYLOAD_HEADER_SIZE 40
#define MAX_PREFIX_LENGTH 32
#define NAME_SIZE (MAX_PREFIX_LENGTH + 12)
#define MAX_STREAMS_PER_READ 1000
#define ENTRIES_PER_READ 1000

/* How readers learn of entries while the writers run. */
typedef enum Follow
{
	FOLLOW_NONE,
	FOLLOW_WAKEUPS, /* LISTEN, and only time the notifications */
	FOLLOW_LISTEN,	/* LISTEN, and read what was announced */
	FOLLOW_POLL,	/* read everything on a timer */
	FOLLOW_WAIT		/* reads that block in the server */
} Follow;

/* options.c, where the usage text describes each field */
typedef struct Options
{
	const char *postgres;
	const char *redis;
	const char *append_sql;
	const char *read_sql;
	const char *read_many_sql;
	const char *prefix;
	const char *channel;
	Follow follow;
	int streams;
	int writers;
	int readers;
	int listeners;
	int batch;
	int payload;
	int rate;
	int poll_ms;
	int announce_ms;
	int catch_up;
	int warmup_ms;
	int duration_ms;
	int seed;
	bool hold_snapshot;
	bool pause;
} Options;

extern Options options;

extern void parse_options(int argc, char **argv);

/* A connection to either kind of server. */
typedef struct Conn Conn;

struct Conn
{
	void *handle; /* the client library's connection */
	int fd;
	int replies_due; /* 0 if no request is under way */
	void *owner;
	void (*on_done)(Conn *conn);
	void (*on_entry)(Conn *conn, int stream, int64_t seq, const char *data, size_t size);
	void (*on_wakeup)(Conn *conn, int stream);
};

/* What writers and readers need from a server.  Sending does not await the reply. */
typedef struct Driver
{
	void (*open_writer)(Conn *conn);
	void (*open_reader)(Conn *conn);
	/* payloads holds options.batch payloads, back to back */
	void (*send_append)(Conn *conn, int stream, const char *payloads);
	void (*send_read)(Conn *conn, const int *streams, int count);
	/* Takes what has arrived, and calls the connection's callbacks. */
	void (*receive)(Conn *conn);
	void (*close)(Conn *conn);
} Driver;

extern const Driver *driver;

/* postgres.c */
extern const Driver postgres_driver;

extern void postgres_open_announcer(Conn *conn);
extern void postgres_send_announcement(Conn *conn, const char *names);
extern void postgres_open_bystander(Conn *conn, const char *sql);

/* redis.c */
extern const Driver redis_driver;

/* loop.c */
extern Time clock_now(void);
extern void loop_init(void);
extern void loop_watch(Conn *conn);
extern void loop_wait(Time deadline);

/* streamset.c: a queue of streams that holds each at most once */
typedef struct StreamSet
{
	int *ring;
	bool *member;
	int head;
	int count;
} StreamSet;

extern void streamset_init(StreamSet *set);
extern void streamset_add(StreamSet *set, int stream);
extern int streamset_take(StreamSet *set);
extern int format_stream_name(char *name, int stream);
extern int parse_stream_name(const char *name);

/* ledger.c */
extern void ledger_init(void);
extern int ledger_lanes(void);
extern const char *ledger_issue(int lane, Time scheduled);
extern void ledger_acknowledge(int lane, Time scheduled);
extern void ledger_check_entry(int stream, int64_t seq, const char *data, size_t size);
extern void ledger_note_wakeup(int stream);
extern int64_t ledger_cursor(int stream);
extern bool ledger_was_written(int stream);
extern int64_t ledger_acknowledged(void);
extern int64_t ledger_unread(void);
extern int ledger_unannounced(void);
extern void ledger_verify(void);
extern void ledger_rewind(void);

/* measure.c */
extern void measure_start(void);
extern void measure_stop(void);
extern void measure_commit(Time scheduled);
extern void measure_read(Time scheduled);
extern void measure_wakeup(Time scheduled);
extern void measure_print(void);

/* writers.c */
extern void writers_open(void);
extern void writers_prime(void);
extern void writers_start(void);
extern Time writers_run(Time now);
extern void writers_stop(void);
extern bool writers_idle(void);
extern int64_t writers_unsent(void);
extern void writers_close(void);

/* readers.c */
extern void readers_open(void);
extern Time readers_run(Time now);
extern void readers_read_back(void);
extern bool readers_follow(void);
extern bool readers_idle(void);
extern void readers_close(void);

/* announcer.c */
extern void announcer_open(void);
extern void announcer_add(int stream);
extern Time announcer_run(Time now);
extern void announcer_close(void);

/* Zeroed memory, kept until the program ends. */
static inline void *
allocate(size_t count, size_t size)
{
	void *memory = calloc(Max(count, 1), size);

	if (memory == NULL)
		errx(1, "out of memory");
	return memory;
}

#endif /* LOADGEN_H */
