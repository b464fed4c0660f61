/*
 * options.c
 *		The command line.
 */
#include "options.h"

#include <getopt.h>
#include <limits.h>

Options options = {
	.prefix = "",
	.suffix = "",
	.channel = "streams",
	.streams = 512,
	.writers = 64,
	.readers = 1,
	.batch = 1,
	.payload = 64,
	.warmup_ms = 250,
	.duration_ms = 1000,
	.turns = 1,
	.seed = 1,
};

static const char *follow_name = "none";
static const char *keys_name = "none";

/* In the order of their enums. */
static const char *const follow_names[] = {"none", "wakeups", "listen", "poll", "wait", "call", "claim", NULL};
static const char *const keys_names[] = {"none", "counted", "random", NULL};

/* Exactly one of text, number and flag is set. */
typedef struct Option
{
	const char *name;
	const char *help;
	const char **text;
	int *number;
	int least;
	bool *flag;
} Option;

static const Option known[] = {
	{"postgres", "connection string", .text = &options.postgres},
	{"redis", "socket of a Redis server, or its port on loopback, instead", .text = &options.redis},
	{"http", "port on loopback of an HTTP server that takes the appends", .number = &options.http},
	{"token", "for that server", .text = &options.token},
	{"append-sql", "takes names, payloads and keys; see params.c",
	 .text = &options.append_sql},
	{"read-sql", "$1 stream, $2 cursor; returns seq, data", .text = &options.read_sql},
	{"read-many-sql", "the same with arrays; returns seq, data, stream",
	 .text = &options.read_many_sql},
	{"wait-sql", "a reader's takes the same and returns the ready names; a worker's takes nothing",
	 .text = &options.wait_sql},
	{"claim-sql", "returns seq, data, stream, and the claim if it has a name",
	 .text = &options.claim_sql},
	{"ack-sql", "$1 that name, or else the seqs; returns or changes as many as it acknowledges",
	 .text = &options.ack_sql},
	{"prefix", "a stream's name is this and its number", .text = &options.prefix},
	{"suffix", "and then this", .text = &options.suffix},
	{"channel", "channel whose payloads are stream names", .text = &options.channel},
	{"follow", "none, wakeups, listen, poll, wait, call or claim", .text = &follow_name},
	{"keys", "retry keys: none, counted or random", .text = &keys_name},
	{"streams", "number of streams", .number = &options.streams, .least = 1},
	{"writers", "writing connections", .number = &options.writers, .least = 1},
	{"readers", "reading connections, which divide the streams",
	 .number = &options.readers, .least = 1},
	{"workers", "claiming connections, in place of the readers", .number = &options.workers},
	{"listeners", "further connections that only LISTEN", .number = &options.listeners},
	{"batch", "entries per append", .number = &options.batch, .least = 1},
	{"payload", "bytes per entry", .number = &options.payload, .least = PAYLOAD_HEADER_SIZE},
	{"rate", "appends per second; 0 is flat out", .number = &options.rate},
	{"poll-ms", "read all streams this often", .number = &options.poll_ms},
	{"announce-ms", "NOTIFY the written streams this often", .number = &options.announce_ms},
	{"catch-up", "write this many entries, then measure rereading them",
	 .number = &options.catch_up},
	{"entries", "write this many entries, however long it takes", .number = &options.entries},
	{"ahead", "writers pause while this many entries are unread", .number = &options.ahead},
	{"warmup-ms", "time before the measurement", .number = &options.warmup_ms},
	{"duration-ms", "time measured", .number = &options.duration_ms, .least = 1},
	{"turns", "how often that time is measured", .number = &options.turns, .least = 1},
	{"seed", "for arrival times; tells this run's entries from older ones",
	 .number = &options.seed},
	{"spread", "each entry of an append goes to another stream", .flag = &options.spread},
	{"backlog", "write --entries, then measure working them off", .flag = &options.backlog},
	{"unordered", "entries may come in any order, but still once", .flag = &options.unordered},
	{"hold-snapshot", "keep a snapshot open throughout", .flag = &options.hold_snapshot},
	{"no-read-back", "leave it to the caller to check what was stored", .flag = &options.no_read_back},
	{"pause", "wait for a line of input after printing \"start\" and \"stop\"",
	 .flag = &options.pause},
};

#define KNOWN_COUNT ((int) (sizeof(known) / sizeof(known[0])))

static void
usage(void)
{
	fprintf(stderr, "usage: loadgen --OPTION=VALUE...\n");
	for (int i = 0; i < KNOWN_COUNT; i++)
		fprintf(stderr, "  --%-14s %s\n", known[i].name, known[i].help);
	exit(2);
}

static int
parse_number(const Option *option, const char *value)
{
	char *end;
	long number = strtol(value, &end, 10);

	if (end == value || *end != '\0' || number < option->least || number > INT_MAX)
		errx(2, "--%s must be a whole number of at least %d", option->name, option->least);
	return (int) number;
}

static int
parse_choice(const char *option, const char *name, const char *const *names)
{
	for (int i = 0; names[i] != NULL; i++)
		if (strcmp(name, names[i]) == 0)
			return i;
	errx(2, "unknown --%s \"%s\"", option, name);
}

static void
check_workers(void)
{
	if (options.workers == 0 && (options.follow == FOLLOW_CLAIM || options.backlog))
		errx(2, "--follow=claim and --backlog need --workers");
	if (options.workers == 0)
		return;
	if (!(options.postgres && options.claim_sql && options.ack_sql))
		errx(2, "--workers needs --postgres, --claim-sql and --ack-sql");
	if (options.catch_up > 0 || (options.follow != FOLLOW_NONE && options.follow != FOLLOW_CLAIM))
		errx(2, "--workers cannot be combined with --catch-up or --follow=%s", follow_name);
	if (options.backlog && (options.entries == 0 || options.follow != FOLLOW_NONE))
		errx(2, "--backlog needs --entries, and no --follow");
}

static void
check_pace(void)
{
	if (options.rate > 0 && (options.entries > 0 || options.ahead > 0))
		errx(2, "--rate cannot be combined with --entries or --ahead");
	if (options.ahead > 0 && (options.entries > 0 || !options_readers_follow()))
		errx(2, "--ahead needs readers that follow, and no --entries");
}

static void
check_combination(void)
{
	bool waits = options.follow == FOLLOW_WAIT || options.follow == FOLLOW_CALL;

	if ((options.postgres == NULL) == (options.redis == NULL))
		errx(2, "give either --postgres or --redis");
	if (options.postgres && !((options.append_sql || options.http) && options.read_sql && options.read_many_sql))
		errx(2, "--postgres needs --append-sql, --read-sql and --read-many-sql");
	if (options.http && (!options.postgres || !options.token || options.batch > 1 || options.workers || options.listeners))
		errx(2, "--http needs --postgres and --token, and no --batch, --workers or --listeners");
	if (options.redis && (options.listeners || options.announce_ms || options.hold_snapshot))
		errx(2, "--listeners, --announce-ms and --hold-snapshot need --postgres");
	if (options.redis && (options.follow == FOLLOW_WAKEUPS || options.follow == FOLLOW_LISTEN))
		errx(2, "--follow=%s needs --postgres", follow_name);
	if (options.redis && options.keys != KEYS_NONE)
		errx(2, "--keys needs --postgres");
	if (options.follow == FOLLOW_CALL && !(options.postgres && options.wait_sql))
		errx(2, "--follow=call needs --postgres and --wait-sql");
	if (options.follow == FOLLOW_POLL && options.poll_ms == 0)
		errx(2, "--follow=poll needs --poll-ms");
	if (options.catch_up > 0 && options.follow != FOLLOW_NONE)
		errx(2, "--catch-up cannot be combined with --follow");
	if (waits && (options.streams - 1) / options.readers >= MAX_STREAMS_PER_READ)
		errx(2, "--follow=%s needs a reader for every %d streams", follow_name, MAX_STREAMS_PER_READ);
	if ((int64_t) options.batch * options.payload > INT_MAX / 4)
		errx(2, "--batch times --payload is too large");
	if (strlen(options.prefix) + strlen(options.suffix) > MAX_PREFIX_LENGTH)
		errx(2, "--prefix and --suffix are longer than %d bytes", MAX_PREFIX_LENGTH);
}

void
parse_options(int argc, char **argv)
{
	struct option longopts[KNOWN_COUNT + 1] = {{0}};
	int found;
	int index;

	for (int i = 0; i < KNOWN_COUNT; i++)
	{
		longopts[i].name = known[i].name;
		longopts[i].has_arg = known[i].flag ? no_argument : required_argument;
	}
	while ((found = getopt_long(argc, argv, "", longopts, &index)) == 0)
	{
		const Option *option = &known[index];

		if (option->text)
			*option->text = optarg;
		else if (option->number)
			*option->number = parse_number(option, optarg);
		else
			*option->flag = true;
	}
	if (found != -1 || optind < argc || argc == 1)
		usage();

	options.follow = (Follow) parse_choice("follow", follow_name, follow_names);
	options.keys = (Keys) parse_choice("keys", keys_name, keys_names);
	check_workers();
	check_pace();
	options.readers = options.workers > 0 ? 0 : Min(options.readers, options.streams);
	check_combination();
}

/* Whether the readers fetch entries while the writers run. */
bool
options_readers_follow(void)
{
	return options.follow != FOLLOW_NONE && options.follow != FOLLOW_WAKEUPS;
}
