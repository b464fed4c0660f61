/*
 * main.c
 *		A load generator for anything that appends to streams and reads them.
 *
 * One thread serves all connections, each with at most one request under way.
 * The caller supplies the SQL, so every contender runs through the same code.
 * A run connects, warms up, measures, drains, checks and prints.  Any error,
 * and any failed check, ends the program with a message.
 *
 * The output is a line "start" and a line "stop" around each turn of measured
 * work, and after the checks a line "name value" per result.
 */
#include "announcer.h"
#include "http.h"
#include "ledger.h"
#include "loop.h"
#include "measure.h"
#include "options.h"
#include "postgres.h"
#include "readers.h"
#include "redis.h"
#include "workers.h"
#include "writers.h"

/* How long a step may go without an entry written or read before the run counts as failed. */
#define PATIENCE (60 * SECOND)

static Conn *bystanders;
static int bystander_count;

/* Serves all connections until done() or the deadline; returns whether done. */
static bool
serve(bool (*done)(void), Time deadline)
{
	static Time (*const runs[])(Time) = {writers_run, readers_run, workers_run, announcer_run};

	while (done == NULL || !done())
	{
		Time now = clock_now();
		Time next = deadline;

		if (now >= deadline)
			return false;
		for (size_t i = 0; i < sizeof(runs) / sizeof(runs[0]); i++)
		{
			Time wanted = runs[i](now);

			next = Min(next, wanted);
		}
		loop_wait(next);
	}
	return true;
}

static void
serve_for(int milliseconds)
{
	serve(NULL, clock_now() + milliseconds * MILLISECOND);
}

static void
await(bool (*done)(void), const char *what)
{
	for (;;)
	{
		int64_t acknowledged = ledger_acknowledged();
		int64_t unread = ledger_unread();

		if (serve(done, clock_now() + PATIENCE))
			return;
		if (ledger_acknowledged() == acknowledged && ledger_unread() == unread)
			errx(1, "check failed: timed out waiting for %s", what);
	}
}

static bool
all_read(void)
{
	return ledger_unread() <= 0 && workers_hold_nothing();
}

static bool
all_announced(void)
{
	return ledger_unannounced() == 0;
}

static bool
enough_written(void)
{
	return ledger_acknowledged() >= options.catch_up;
}

static void
read_back(void)
{
	if (options.workers > 0)
	{
		workers_start();
		await(all_read, "the entries to be worked off");
	}
	else
	{
		readers_read_back();
		await(readers_idle, "the entries to be read back");
	}
	ledger_verify();
}

/* Stops the writers, and waits for all they wrote to reach any who follow. */
static void
drain(void)
{
	writers_stop();
	await(writers_idle, "appends to be acknowledged");
	await(all_announced, "notifications");
	if (options_readers_follow())
		await(all_read, "acknowledged entries to reach the readers");
}

/*
 * Prints a mark, and holds still until the caller answers with a line.  That
 * lets it read the server's CPU time while nothing runs.
 */
static void
pause_at(const char *mark)
{
	char answer[8];

	puts(mark);
	fflush(stdout);
	if (options.pause && fgets(answer, sizeof(answer), stdin) == NULL)
		errx(1, "the caller has gone");
}

static void
serve_window(void)
{
	int last_part = options.duration_ms / 10;

	if (options.entries > 0)
	{
		await(writers_idle, "the entries to be written");
		return;
	}
	serve_for(options.duration_ms - last_part);
	measure_start_last_part();
	serve_for(last_part);
}

static void
measure_appends(void)
{
	writers_start();
	serve_for(options.warmup_ms);
	drain();

	for (int turn = 0; turn < options.turns; turn++)
	{
		pause_at("start");
		measure_start();
		writers_start();
		serve_window();

		/* Much of a short turn's work is still under way at its end, so that is measured too. */
		if (options.turns > 1)
			drain();
		measure_stop();
		drain();
		pause_at("stop");
	}

	if (options_readers_follow())
		ledger_verify();
	else if (!options.no_read_back)
		read_back();
}

static void
measure_catching_up(void)
{
	Time end;

	writers_start();
	await(enough_written, "the entries to be written");
	drain();

	/* The first reading sets hint bits, and serves as the warm-up. */
	read_back();

	pause_at("start");
	measure_start();
	end = clock_now() + options.duration_ms * MILLISECOND;
	do
	{
		ledger_rewind();
		read_back();
	} while (clock_now() < end);
	measure_stop();
	pause_at("stop");
}

static void
measure_working_off(void)
{
	writers_start();
	await(writers_idle, "the entries to be written");
	drain();
	serve_for(options.warmup_ms);

	pause_at("start");
	measure_start();
	read_back();
	measure_stop();
	pause_at("stop");
}

static void
open_bystanders(void)
{
	bystanders = allocate(options.listeners + 1, sizeof(Conn));
	while (bystander_count < options.listeners)
		postgres_open_bystander(&bystanders[bystander_count++], "LISTEN loadgen_quiet");
	if (options.hold_snapshot)
		postgres_open_bystander(&bystanders[bystander_count++],
								"BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT");
}

static void
close_all(void)
{
	writers_close();
	readers_close();
	workers_close();
	announcer_close();
	for (int i = 0; i < bystander_count; i++)
		driver->close(&bystanders[i]);
}

int
main(int argc, char **argv)
{
	parse_options(argc, argv);
	driver = options.redis != NULL ? &redis_driver : &postgres_driver;
	if (options.http != 0)
		driver = &http_driver;
	srand48(options.seed);
	loop_init();
	ledger_init();

	open_bystanders();
	readers_open();
	workers_open();
	announcer_open();
	writers_open();
	if (options.follow == FOLLOW_CLAIM)
		workers_start();

	/* A connection's first statement is slow; keep it out of even a short run. */
	writers_prime();
	await(writers_idle, "the first appends");

	if (options.catch_up > 0)
		measure_catching_up();
	else if (options.backlog)
		measure_working_off();
	else
		measure_appends();

	close_all();
	printf("checked %" PRId64 "\n", ledger_acknowledged());
	measure_print();
	writers_print();
	return 0;
}
