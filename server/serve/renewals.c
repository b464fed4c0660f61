/*
 * renewals.c
 *		Restarting the sliding TTL of streams that are read.
 *
 * A renewal is a write, and no read waits for it.  Those of all streams are
 * sent together ten times a second, so reading costs at most that many commits,
 * and a stream lives at most a tenth of a second longer than its TTL.  Only a
 * stream that is about to expire is renewed at once.
 */
#include "serve/renewals.h"

#include <search.h>

#define RENEWAL_TICK_MS 100
#define URGENT_MS 500

/* A stream that expires sooner than this is not renewed behind large writes. */
#define SOON_MS 30000

/* While the database is slow, renewals beyond this many are dropped. */
#define MAX_RENEWALS 65536

typedef struct Renewal
{
	Job job;
	int64_t stream_id;
	char name[];
} Renewal;

static void *pending;
static int pending_count;

static int
compare_renewals(const void *left, const void *right)
{
	int64_t one = ((const Renewal *) left)->stream_id;
	int64_t other = ((const Renewal *) right)->stream_id;

	return (one > other) - (one < other);
}

static void
bind_renewals(Job **jobs, int count, Parameters *parameters)
{
	Array *names = parameters_add_array(parameters, SQL_TEXT);
	Array *ids = parameters_add_array(parameters, SQL_BIGINT);

	for (int i = 0; i < count; i++)
	{
		const Renewal *renewal = container_of(jobs[i], Renewal, job);

		array_add_text(names, renewal->name);
		array_add_bigint(ids, true, renewal->stream_id);
	}
}

/* Whatever the answer, there is nothing more to do. */
static void
end_renewal(Job *job, const PGresult *result)
{
	Renewal *renewal = container_of(job, Renewal, job);

	tdelete(renewal, &pending, compare_renewals);
	pending_count--;
	free(renewal);
}

static void
fail_renewal(Job *job, const Failure *failure)
{
	end_renewal(job, NULL);
}

#define RENEW_SQL "SELECT error FROM @extschema@.stream_renew($1, $2)"

static Statement renewals = {RENEW_SQL, &slow_lane, 4096, bind_renewals, .answer = end_renewal, .fail = fail_renewal};
static Statement urgent_renewals = {RENEW_SQL, &write_lane, 4096, bind_renewals, .answer = end_renewal, .fail = fail_renewal};

/*
 * Have request->stream renewed, if it has a sliding TTL.  Returns when a reader
 * that stays must call again, or NEVER.
 */
int64_t
renew_for_reader(const Request *request)
{
	const StreamState *stream = &request->stream;
	int64_t now = monotonic_ms();
	Renewal *renewal;

	if (stream->sliding_ttl_us == 0 || stream->read_only)
		return NEVER;

	if (pending_count < MAX_RENEWALS && tfind(&(Renewal){.stream_id = stream->id}, &pending, compare_renewals) == NULL)
	{
		renewal = xcalloc(1, sizeof(Renewal) + strlen(request->name) + 1);
		renewal->stream_id = stream->id;
		memcpy(renewal->name, request->name, strlen(request->name) + 1);
		checked(tsearch(renewal, &pending, compare_renewals));
		pending_count++;
		renewal->job.patient = true;
		job_submit_after(&renewal->job, stream->expires_in_ms < SOON_MS ? &urgent_renewals : &renewals,
						 stream->expires_in_ms < URGENT_MS ? 0 : RENEWAL_TICK_MS - now % RENEWAL_TICK_MS);
	}
	return now + Max(stream->sliding_ttl_us / 1000 / 3, RENEWAL_TICK_MS);
}

/* Whether a server that stops has some to wait for.  It does not wait for a database that is away. */
bool
renewals_are_pending(void)
{
	return pending_count > 0 && counters.database_connections > 0;
}
