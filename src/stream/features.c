/*
 * features.c
 *	  How the core tells the features above it what happens to streams.
 *
 * This folder includes no feature's header, and no feature includes another's.
 * Whatever they need of each other goes through the callbacks in features.h.
 * streams.c lists the features, and explains their order.
 */
#include "postgres.h"

#include "stream/features.h"

/* Ends with NULL. */
static const Feature *const *all_features = NULL;

/* Runs the next statement for each "feature" that has this callback. */
#define foreach_feature(feature, callback)                                                       \
	for (const Feature *const *next = all_features, *feature; (feature = *next) != NULL; next++) \
		if (feature->callback != NULL)

void
features_define(const Feature *const *features)
{
	all_features = features;
}

void
features_appended(const InsertedEntries *entries, int count)
{
	foreach_feature(feature, appended)
		feature->appended(entries, count);
}

void
features_closed(int64 stream_id)
{
	foreach_feature(feature, closed)
		feature->closed(stream_id);
}

void
features_removing(const struct Stream *stream)
{
	foreach_feature(feature, removing)
		feature->removing(stream);
}

void
features_trimmed(const struct Stream *stream, int64 after)
{
	foreach_feature(feature, trimmed)
		feature->trimmed(stream, after);
}

void
features_erase(const Erasure *erasure)
{
	foreach_feature(feature, erase)
		feature->erase(erasure);
}

void
features_erased(const Erasure *erasure)
{
	foreach_feature(feature, erased)
		feature->erased(erasure);
}

/* Stops at the first feature that has rows left. */
bool
features_sweep_bulk(const struct Stream *stream, int64 *budget)
{
	bool swept = true;

	foreach_feature(feature, sweep_bulk)
		swept = swept && feature->sweep_bulk(stream, budget);
	return swept;
}

/* Stops at the first feature that cannot finish. */
bool
features_sweep(const struct Stream *stream)
{
	bool swept = true;

	foreach_feature(feature, sweep)
		swept = swept && feature->sweep(stream);
	return swept;
}

/* Stops at the first feature that needs the stream, since that one will bring retention back. */
Lag
features_lag(const struct Stream *stream, int64 last_seq)
{
	Lag lag = LAG_NONE;

	foreach_feature(feature, lag)
		lag = lag != LAG_NONE ? lag : feature->lag(stream, last_seq);
	return lag;
}

List *
features_held_by(const struct Stream *stream, int64 last_seq)
{
	List *names = NIL;

	foreach_feature(feature, held_by)
		names = list_concat(names, feature->held_by(stream, last_seq));
	return names;
}

/* Stops at the first feature that will append. */
Lag
features_will_append(const struct Stream *stream, TimestampTz *due_at)
{
	Lag lag = LAG_NONE;

	foreach_feature(feature, will_append)
		lag = lag != LAG_NONE ? lag : feature->will_append(stream, due_at);
	return lag;
}

TimestampTz
features_adjust_expiry(const struct Stream *stream, TimestampTz by_ttl)
{
	foreach_feature(feature, adjust_expiry)
		by_ttl = feature->adjust_expiry(stream, by_ttl);
	return by_ttl;
}

int64
features_finished_seq(const struct Stream *stream)
{
	int64 lowest = PG_INT64_MAX;

	foreach_feature(feature, finished_seq)
	{
		int64 seq = feature->finished_seq(stream);

		lowest = Min(lowest, seq);
	}
	return lowest;
}

void
features_worker_started(void)
{
	foreach_feature(feature, worker_started)
		feature->worker_started();
}

bool
features_maintain(void)
{
	bool more = false;

	foreach_feature(feature, maintain)
		more |= feature->maintain();
	return more;
}

void
features_loading(TableId table)
{
	foreach_feature(feature, loading)
		feature->loading(table);
}

void
features_row_loaded(TableId table, TupleTableSlot *row)
{
	foreach_feature(feature, row_loaded)
		feature->row_loaded(table, row);
}

void
features_replicated(TableId table, TupleTableSlot *row)
{
	foreach_feature(feature, replicated)
		feature->replicated(table, row);
}

void
features_table_changed(TableId table, TableChange change)
{
	foreach_feature(feature, table_changed)
		feature->table_changed(table, change);
}

int64
features_highest_stream_id(int64 last)
{
	foreach_feature(feature, highest_stream_id)
		last = feature->highest_stream_id(last);
	return last;
}

bool
features_consume(void *call, struct ReadAttempt *attempt)
{
	bool found = false;

	foreach_feature(feature, consume)
		found |= feature->consume(call, attempt);
	return found;
}
