/*
 * measure.c
 *		Counts and times what happens in the measured window, and prints it.
 *
 * Rates count what completed inside the window.  Latencies also include what
 * was still under way at its end, so the slowest appends are not left out.
 */
#include "measure.h"

#include <math.h>
#include <time.h>

#include "loop.h"
#include "options.h"

typedef struct Latencies
{
	float *ms;
	size_t count;
	size_t capacity;
} Latencies;

static enum
{
	BEFORE,
	INSIDE,
	AFTER
} window = BEFORE;

static Time elapsed;
static clock_t own_cpu;
static int64_t entries_written;
static int64_t entries_read;
static Latencies commits;
static Latencies deliveries;
static Latencies waits;
static Time last_part;
static int64_t read_before_last_part;

void
measure_start(void)
{
	window = INSIDE;
	elapsed -= clock_now();
	own_cpu -= clock();
}

/* The rest of the window gets a rate of its own, which shows a slowdown. */
void
measure_start_last_part(void)
{
	last_part = -clock_now();
	read_before_last_part = entries_read;
}

void
measure_stop(void)
{
	window = AFTER;
	if (last_part != 0)
		last_part += clock_now();
	elapsed += clock_now();
	own_cpu += clock();
}

static void
record(Latencies *latencies, Time latency)
{
	if (window == BEFORE)
		return;
	if (latencies->count == latencies->capacity)
	{
		size_t capacity = Max(2 * latencies->capacity, 1 << 20);
		float *grown = realloc(latencies->ms, capacity * sizeof(float));

		if (grown == NULL)
			errx(1, "out of memory");
		latencies->ms = grown;
		latencies->capacity = capacity;
	}
	latencies->ms[latencies->count++] = (float) latency / MILLISECOND;
}

void
measure_commit(Time scheduled)
{
	if (window == INSIDE)
		entries_written += options.batch;
	record(&commits, clock_now() - scheduled);
}

void
measure_read(Time scheduled)
{
	if (window == INSIDE)
		entries_read++;
	if (options_readers_follow())
		record(&deliveries, clock_now() - scheduled);
}

void
measure_wakeup(Time scheduled)
{
	record(&deliveries, clock_now() - scheduled);
}

/* An append has ended a reader's wait in the server. */
void
measure_wait(Time scheduled, Time ended)
{
	record(&waits, ended - scheduled);
}

static int
compare_floats(const void *a, const void *b)
{
	float x = *(const float *) a;
	float y = *(const float *) b;

	return (x > y) - (x < y);
}

static double
percentile(const Latencies *sorted, double share)
{
	return sorted->ms[(size_t) ceil(share * (double) sorted->count) - 1];
}

static void
print_latencies(const char *prefix, Latencies *latencies)
{
	if (latencies->count == 0)
		return;
	qsort(latencies->ms, latencies->count, sizeof(float), compare_floats);
	printf("%sp50_ms %.4f\n", prefix, percentile(latencies, 0.5));
	printf("%sp99_ms %.4f\n", prefix, percentile(latencies, 0.99));
	printf("%smax_ms %.4f\n", prefix, percentile(latencies, 1));
}

void
measure_print(void)
{
	double seconds = (double) elapsed / SECOND;

	printf("written_per_s %.1f\n", (double) entries_written / seconds);
	printf("read_per_s %.1f\n", (double) entries_read / seconds);
	printf("client_cores %.4f\n", (double) own_cpu / CLOCKS_PER_SEC / seconds);
	/* The work between the two marks. */
	printf("measured %" PRId64 "\n",
		   options.catch_up > 0 || options.backlog ? entries_read : (int64_t) commits.count * options.batch);
	if (last_part > 0)
		printf("late_read_per_s %.1f\n",
			   (double) (entries_read - read_before_last_part) * SECOND / (double) last_part);
	print_latencies("wake_", &waits);
	print_latencies("commit_", &commits);
	print_latencies("", &deliveries);
}
