/*
 * properties.c
 *	  Rows of stream_properties: a stream's content type, deadline and renewals.
 *
 * Only a stream that stream_write has created has a row, which is inserted in
 * the same transaction as its catalog row.  Nothing in it changes but the time
 * of the last renewal.  That is kept here, and not in the catalog's touched_at,
 * because reading a stream must not restart its idle_timeout.
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "base/intervals.h"
#include "gateway/properties.h"
#include "rel/tid_cache.h"
#include "stream/rechecks.h"

static void
form_row(int64 stream_id, const Properties *properties, Datum *values, bool *nulls)
{
	values[PROPERTIES_STREAM_ID] = Int64GetDatum(stream_id);
	values[PROPERTIES_CONTENT_TYPE] = CStringGetTextDatum(properties->content_type);
	values[PROPERTIES_DEADLINE] = TimestampTzGetDatum(properties->deadline);
	values[PROPERTIES_RENEWED_AT] = TimestampTzGetDatum(properties->renewed_at);
	nulls[PROPERTIES_STREAM_ID] = nulls[PROPERTIES_CONTENT_TYPE] = false;
	nulls[PROPERTIES_DEADLINE] = properties->deadline == NEVER;
	nulls[PROPERTIES_RENEWED_AT] = !properties->sliding;
}

/* Insert the row of a stream that this transaction has just created. */
void
properties_create(int64 stream_id, const char *content_type, TimestampTz deadline, bool sliding)
{
	Properties properties = {content_type, deadline, sliding, GetCurrentTimestamp()};
	Datum values[PROPERTIES_COLUMNS];
	bool nulls[PROPERTIES_COLUMNS];

	form_row(stream_id, &properties, values, nulls);
	rows_insert(TABLE_PROPERTIES, values, nulls, &properties.tid);

	/* A pass of retention puts the deadline into the catalog's due_at. */
	if (deadline != NEVER)
		(void) rechecks_request(stream_id);
}

/* Read a stream's row.  With LATEST, a renewal that is still open counts as made now. */
Properties
properties_find(int64 stream_id, Snapshot snapshot)
{
	Properties properties = {.deadline = NEVER};
	ScanKeyData key;
	RowScan rows;

	key_int64(&key, 1, BTEqualStrategyNumber, stream_id);
	if (tid_cache_find_row(&rows, INDEX_PROPERTIES, snapshot, 1, &key))
	{
		properties.content_type = TextDatumGetCString(rows.values[PROPERTIES_CONTENT_TYPE]);
		if (!rows.nulls[PROPERTIES_DEADLINE])
			properties.deadline = DatumGetTimestampTz(rows.values[PROPERTIES_DEADLINE]);
		properties.sliding = !rows.nulls[PROPERTIES_RENEWED_AT];
		if (properties.sliding)
			properties.renewed_at = rows.being_replaced ? GetCurrentTimestamp() : DatumGetTimestampTz(rows.values[PROPERTIES_RENEWED_AT]);
		properties.tid = rows.tid;
	}
	rows_end(&rows);
	return properties;
}

/*
 * Restart a sliding ttl, and return whether the stream has one.  If another
 * transaction has the row, that one is renewing it, so we need not wait.
 */
bool
properties_renew(int64 stream_id)
{
	Datum values[PROPERTIES_COLUMNS];
	bool nulls[PROPERTIES_COLUMNS];
	Properties properties;
	RowWriter writer;

	row_writer_open(&writer, TABLE_PROPERTIES);
	properties = properties_find(stream_id, LATEST);
	if (properties.sliding)
	{
		properties.renewed_at = GetCurrentTimestamp();
		form_row(stream_id, &properties, values, nulls);
		(void) row_writer_update(&writer, values, nulls, &properties.tid, false);
	}
	row_writer_close(&writer);
	return properties.sliding;
}

/* When does the stream expire, if by its ttl and its last write it would at "by_ttl"? */
TimestampTz
properties_expiry(const Properties *properties, const Stream *stream, TimestampTz by_ttl)
{
	if (properties->sliding)
		by_ttl = Max(by_ttl, interval_after(properties->renewed_at, &stream->settings.ttl));
	return Min(by_ttl, properties->deadline);
}

static TimestampTz
adjust_expiry(const Stream *stream, TimestampTz by_ttl)
{
	Properties properties;

	if (!tables_have(TABLE_PROPERTIES))
		return by_ttl;
	properties = properties_find(stream->id, LATEST);
	return properties_expiry(&properties, stream, by_ttl);
}

/* Delete a stream's rows from the table of this index, within the budget.  Returns whether none is left. */
static bool
sweep_table(IndexId index, int64 stream_id, int64 *budget)
{
	bool all = true;
	ScanKeyData key;
	RowScan rows;

	key_int64(&key, 1, BTEqualStrategyNumber, stream_id);
	rows_begin(&rows, index, LATEST, 1, &key);
	while (*budget > 0 && rows_next(&rows, ForwardScanDirection))
	{
		--*budget;
		if (rows_lock(tables_table_of(index), &rows.tid, false) == ROW_LOCKED)
			rows_delete(tables_table_of(index), &rows.tid);
		else
			all = false;
	}
	rows_end(&rows);
	return all && *budget > 0 && !TransactionIdIsValid(rows.pending);
}

static bool
sweep(const Stream *stream, int64 *budget)
{
	return !tables_have(TABLE_PROPERTIES) ||
		   (sweep_table(INDEX_PRODUCERS, stream->id, budget) && sweep_table(INDEX_PROPERTIES, stream->id, budget));
}

static int64
highest_stream_id(int64 last)
{
	if (!tables_have(TABLE_PROPERTIES))
		return last;
	return rows_highest_id(INDEX_PRODUCERS, 0, rows_highest_id(INDEX_PROPERTIES, 0, last));
}

const Feature gateway_feature = {
	.sweep_bulk = sweep,
	.adjust_expiry = adjust_expiry,
	.highest_stream_id = highest_stream_id,
};
