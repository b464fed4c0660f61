/*
 * wakeups.c
 *		Learning which of the streams that readers wait for have news.
 *
 * Where it can, the server listens on the shared channel, which costs nothing
 * per stream.  It cannot through a pooler, on a copy or without the grant,
 * and then it calls stream_wait and stream_wait_feed.  A server without readers
 * does neither, since each notification costs every listener's backend some work.
 *
 * A running wait cannot take in another stream, and starting one costs a look at
 * each.  So watches that have just become idle share short waits, and those that
 * have been idle for long share long ones on another connection.
 */
#include "serve/wakeups.h"

#include <search.h>

#define SHORT_WAIT "20 ms"
#define LONG_WAIT "2 s"
#define LONG_IDLE_MS 1000

/* After a wait, we pause a millisecond for so many watches, which leaves it a small share of a core. */
#define WATCHES_PER_MS 100

/* The pause after a wait that has failed. */
#define ERROR_PAUSE_MS 1000

/*
 * How often we ask whether we can listen, and where, which a promotion or a reload
 * changes.  While we listen, there is one short wait as often.  It finds what no
 * notification tells of, such as a revoked grant, or that none come.
 */
#define PROBE_MS 10000

/* The watches of one stream or prefix. */
struct Topic
{
	bool is_prefix;
	Slice name;
	LIST_HEAD(, Watch)
	watches;
	char text[];
};

/* Idle watches that share a wait, the oldest first. */
typedef struct Tier
{
	TAILQ_HEAD(, Watch)
	watches;
	int count;
	struct Tier *longer; /* where a watch goes after LONG_IDLE_MS, or NULL */
	struct Tier *shorter;
	bool is_for_feeds;
	Lane lane;
	Statement wait;
	Job job;
} Tier;

static void *topics;
static bool listening;
static bool cannot_listen; /* known, so a long wait delays no notification */

/* How many prefixes of each length have a topic. */
static int prefix_lengths[MAX_NAME_BYTES + 1];

enum
{
	SHORT_STREAMS,
	LONG_STREAMS,
	SHORT_FEEDS,
	LONG_FEEDS,
	NUM_TIERS
};

static Tier tiers[NUM_TIERS];

/* This one listens, or else has the long waits for streams.  Each other tier has a lane of its own. */
static Lane listen_lane;
static Job listen_job = {.patient = true};
static Statement probe;
static Statement listen_statement;
static bool had_watches; /* since the last probe */
static char *listen_sql; /* the last that was tried on this connection */

static int
compare_topics(const void *left, const void *right)
{
	Slice one = ((const Topic *) left)->name;
	Slice other = ((const Topic *) right)->name;

	if (((const Topic *) left)->is_prefix != ((const Topic *) right)->is_prefix)
		return ((const Topic *) left)->is_prefix ? 1 : -1;
	return one.length != other.length ? (one.length < other.length ? -1 : 1) : memcmp(one.data, other.data, one.length);
}

static Topic *
find_topic(bool is_prefix, Slice name)
{
	Topic **node = tfind(&(Topic){is_prefix, name}, &topics, compare_topics);

	return node != NULL ? *node : NULL;
}

void
watch_begin(Watch *watch, const char *name)
{
	Topic *topic = find_topic(is_in_feed(watch->position), text_slice(name));

	if (topic == NULL)
	{
		topic = xcalloc(1, sizeof(Topic) + strlen(name) + 1);
		topic->name = text_slice(memcpy(topic->text, name, strlen(name) + 1));
		topic->is_prefix = is_in_feed(watch->position);
		prefix_lengths[topic->name.length] += topic->is_prefix;
		checked(tsearch(topic, &topics, compare_topics));
	}
	watch->topic = topic;
	watch->name = topic->text;
	LIST_INSERT_HEAD(&topic->watches, watch, of_topic);
}

void
watch_end(Watch *watch)
{
	watch_set_idle(watch, false);
	LIST_REMOVE(watch, of_topic);
	if (!LIST_EMPTY(&watch->topic->watches))
		return;
	prefix_lengths[watch->topic->name.length] -= watch->topic->is_prefix;
	tdelete(watch->topic, &topics, compare_topics);
	free(watch->topic);
}

static void
wake_topic(const Topic *topic)
{
	Watch *watch;

	if (topic != NULL)
		LIST_FOREACH(watch, &topic->watches, of_topic)
	watch->wake(watch);
}

static void
wake_stream(Slice name)
{
	wake_topic(find_topic(false, name));
}

static void
wake_prefix(Slice prefix)
{
	wake_topic(find_topic(true, prefix));
}

static void
wake_node(const void *node, VISIT visit, void *only_prefixes)
{
	if ((visit == postorder || visit == leaf) && ((*(Topic *const *) node)->is_prefix || !*(bool *) only_prefixes))
		wake_topic(*(Topic *const *) node);
}

static void
wake_all(bool only_prefixes)
{
	twalk_r(topics, wake_node, &only_prefixes);
}

/* Put a watch at the end of a tier, or with NULL in none. */
static void
move_to_tier(Watch *watch, Tier *tier)
{
	if (watch->tier != NULL)
	{
		TAILQ_REMOVE(&watch->tier->watches, watch, of_tier);
		watch->tier->count--;
	}
	watch->tier = tier;
	if (tier == NULL)
		return;
	TAILQ_INSERT_TAIL(&tier->watches, watch, of_tier);
	tier->count++;
}

/* The oldest watch of the shorter tier, if this one is to take it over. */
static Watch *
next_to_take_over(const Tier *tier)
{
	Watch *oldest = tier->shorter != NULL ? TAILQ_FIRST(&tier->shorter->watches) : NULL;

	return oldest != NULL && monotonic_ms() - oldest->idle_since >= LONG_IDLE_MS ? oldest : NULL;
}

/* Start a tier's next wait after a pause, unless one is under way or none is needed. */
static void
start_wait(Tier *tier, int64_t pause_ms)
{
	if (!listening && (cannot_listen || tier->wait.lane != &listen_lane) && tier->job.state == JOB_IDLE && (tier->count > 0 || next_to_take_over(tier) != NULL))
		job_submit_after(&tier->job, &tier->wait, pause_ms);
}

void
watch_set_idle(Watch *watch, bool idle)
{
	move_to_tier(watch, idle ? &tiers[is_in_feed(watch->position) ? SHORT_FEEDS : SHORT_STREAMS] : NULL);
	if (!idle)
		return;
	watch->idle_since = monotonic_ms();
	start_wait(watch->tier, 0);
	had_watches = true;
	if (listen_job.state == JOB_IDLE)
		job_submit(&listen_job, &probe);
}

/* A watch changes its tier only here, as the wait that has it begins, so that it is never in neither. */
static void
bind_wait(Job **jobs, int count, Parameters *parameters)
{
	Tier *tier = container_of(jobs[0], Tier, job);
	Array *names = parameters_add_array(parameters, SQL_TEXT);
	Array *cursors = parameters_add_array(parameters, SQL_BIGINT);
	Array *ids = tier->is_for_feeds ? NULL : parameters_add_array(parameters, SQL_BIGINT);
	Watch *watch;

	while ((watch = next_to_take_over(tier)) != NULL)
		move_to_tier(watch, tier);
	TAILQ_FOREACH(watch, &tier->watches, of_tier)
	{
		array_add_text(names, watch->name);
		array_add_bigint(cursors, watch->position.after != FROM_OLDEST, watch->position.after);
		if (ids != NULL)
			array_add_bigint(ids, watch->position.stream_id != ANY_STREAM_ID, watch->position.stream_id);
	}

	/* The last watch may have gone since the wait was queued, and the array must not be NULL. */
	names->has_values = true;
}

static void
answer_wait(Job *job, const PGresult *result)
{
	Tier *tier = container_of(job, Tier, job);
	int64_t pause_ms = tier->count / WATCHES_PER_MS;

	start_wait(tier, pause_ms);
	if (tier->longer != NULL)
		start_wait(tier->longer, 0);
	field_each_element(result, 0, 0, tier->is_for_feeds ? wake_prefix : wake_stream);
}

/* A wait raises one stream's error, such as a revoked grant or a dropped feed.  Reading them all finds out whose it is. */
static void
fail_wait(Job *job, const Failure *failure)
{
	Tier *tier = container_of(job, Tier, job);

	start_wait(tier, strcmp(failure->sqlstate, "42501") == 0 || strcmp(failure->sqlstate, "42704") == 0 ? 10 : ERROR_PAUSE_MS);
	for (Watch *watch; (watch = TAILQ_FIRST(&tier->watches)) != NULL;)
	{
		move_to_tier(watch, NULL);
		watch->wake(watch);
	}
}

static void
set_listening(bool now, bool impossible)
{
	cannot_listen = impossible;

	/* We have not heard of the commits since the last read or wait. */
	if (now)
		wake_all(false);
	counters.listening = listening = now;
	for (int i = 0; i < NUM_TIERS; i++)
		start_wait(&tiers[i], 0);
}

/* A payload has a name on each line, which also concerns its prefixes.  An empty one concerns every prefix. */
static void
on_notification(const char *payload)
{
	if (*payload == '\0')
		wake_all(true);
	for (size_t length; *payload != '\0'; payload += length + (payload[length] == '\n'))
	{
		length = strcspn(payload, "\n");
		wake_stream((Slice){payload, length});
		for (size_t cut = 0; cut <= Min(length, MAX_NAME_BYTES); cut++)
			if (prefix_lengths[cut] > 0)
				wake_prefix((Slice){payload, cut});
	}
}

/* The short waits stand in, since this lane may be the only one that cannot connect again. */
static void
on_listen_lane_lost(void)
{
	job_cancel(&listen_job);
	job_cancel(&tiers[LONG_STREAMS].job);
	free(listen_sql);
	listen_sql = NULL;
	for (Watch *watch; (watch = TAILQ_FIRST(&tiers[LONG_STREAMS].watches)) != NULL;)
		watch_set_idle(watch, true);
	set_listening(false, false);
	if (topics != NULL && listen_job.state == JOB_IDLE)
		job_submit(&listen_job, &probe);
}

static void
answer_probe(Job *job, const PGresult *result)
{
	const char *channel = PQgetvalue(result, 0, 0);
	char *quoted = link_quote_identifier(&listen_lane.link, channel);
	char *sql = xasprintf("LISTEN %s", quoted);
	bool possible = *channel != '\0' && listen_lane.link.direct && !field_boolean(result, 0, 1);

	free(quoted);
	if (topics == NULL && !had_watches && listen_lane.link.state == LINK_IDLE)
	{
		free(sql);
		link_close(&listen_lane.link);
		return;
	}
	had_watches = false;
	if (possible && (listen_sql == NULL || strcmp(sql, listen_sql) != 0))
	{
		free(listen_sql);
		listen_statement.sql = listen_sql = sql;
		cannot_listen = false;
		job_submit(job, &listen_statement);
		return;
	}
	free(sql);
	if (!possible)
	{
		free(listen_sql);
		listen_sql = NULL;
		set_listening(false, true);
	}
	for (Tier *tier = tiers; listening && tier < tiers + NUM_TIERS; tier++)
		if (tier->shorter == NULL && tier->count > 0 && tier->job.state == JOB_IDLE)
			job_submit(&tier->job, &tier->wait);
	job_submit_after(job, &probe, PROBE_MS);
}

static void
answer_listen(Job *job, const PGresult *result)
{
	set_listening(true, false);
	job_submit_after(job, &probe, PROBE_MS);
}

static void
fail_listen(Job *job, const Failure *failure)
{
	if (job->statement == &listen_statement)
		log_message("waiting in SQL, which is slower with many streams, since LISTEN failed: %s", failure->message);
	set_listening(false, true);
	job_submit_after(job, &probe, PROBE_MS);
}

/* Calling a function loads the library, which defines the setting.  Neither kind of copy sends notifications. */
static Statement probe = {
	.sql = "SELECT pg_catalog.current_setting('streams.shared_channel'), pg_catalog.pg_is_in_recovery() OR EXISTS ("
		   " SELECT FROM pg_catalog.pg_subscription_rel s JOIN pg_catalog.pg_class c ON c.oid = s.srrelid"
		   " WHERE c.relname = 'stream_entries')"
		   " FROM @extschema@.stream_channel('-')",
	.lane = &listen_lane,
	.max_jobs = 1,
	.answer = answer_probe,
	.fail = fail_listen,
};

static Statement listen_statement = {.lane = &listen_lane, .max_jobs = 1, .answer = answer_listen, .fail = fail_listen};

void
wakeups_start(void)
{
	static const char *const waits[NUM_TIERS] = {
		[SHORT_STREAMS] = "CALL @extschema@.stream_wait($1, $2, '" SHORT_WAIT "', $3)",
		[LONG_STREAMS] = "CALL @extschema@.stream_wait($1, $2, '" LONG_WAIT "', $3)",
		[SHORT_FEEDS] = "CALL @extschema@.stream_wait_feed($1, $2, '" SHORT_WAIT "')",
		[LONG_FEEDS] = "CALL @extschema@.stream_wait_feed($1, $2, '" LONG_WAIT "')",
	};

	for (int i = 0; i < NUM_TIERS; i++)
	{
		Tier *tier = &tiers[i];
		bool is_long = i == LONG_STREAMS || i == LONG_FEEDS;

		TAILQ_INIT(&tier->watches);
		tier->shorter = is_long ? tier - 1 : NULL;
		tier->longer = is_long ? NULL : tier + 1;
		tier->is_for_feeds = i >= SHORT_FEEDS;
		tier->wait = (Statement){waits[i], i == LONG_STREAMS ? &listen_lane : &tier->lane, 1, bind_wait, .answer = answer_wait, .fail = fail_wait};
		tier->job.patient = true;
	}

	listen_lane.link.notified = on_notification;
	listen_lane.link.lost = on_listen_lane_lost;
}
