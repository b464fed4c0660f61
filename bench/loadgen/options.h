/*
 * options.h
 *		The command line, and the limits that it is checked against.
 */
#ifndef OPTIONS_H
#define OPTIONS_H

#include "base.h"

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
	FOLLOW_WAIT,	/* reads that block in the server */
	FOLLOW_CALL,	/* block in --wait-sql, and read what it names */
	FOLLOW_CLAIM	/* the workers take the entries */
} Follow;

typedef enum Keys
{
	KEYS_NONE,
	KEYS_COUNTED,
	KEYS_RANDOM
} Keys;

/* The usage text in options.c describes each field. */
typedef struct Options
{
	const char *postgres;
	const char *redis;
	const char *token;
	const char *append_sql;
	const char *read_sql;
	const char *read_many_sql;
	const char *wait_sql;
	const char *claim_sql;
	const char *ack_sql;
	const char *prefix;
	const char *suffix;
	const char *channel;
	Follow follow;
	Keys keys;
	int http;
	int streams;
	int writers;
	int readers;
	int workers;
	int listeners;
	int batch;
	int payload;
	int rate;
	int poll_ms;
	int announce_ms;
	int catch_up;
	int entries;
	int ahead;
	int warmup_ms;
	int duration_ms;
	int turns;
	int seed;
	bool spread;
	bool backlog;
	bool unordered;
	bool hold_snapshot;
	bool no_read_back;
	bool pause;
} Options;

extern Options options;

extern void parse_options(int argc, char **argv);
extern bool options_readers_follow(void);

#endif /* OPTIONS_H */
