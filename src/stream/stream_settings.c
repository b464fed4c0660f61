/*
 * stream_settings.c
 *	  A stream's settings as arguments, and their defaults by prefix.
 *
 * stream_set_defaults and stream_defaults write and list the rows of
 * stream_prefixes.  A new stream takes its settings from the longest prefix of
 * its name.  Only creating a stream reads the rows, with an index look-up or
 * two.  So nothing is cached, and a change reaches every session as it commits.
 */
#include "postgres.h"

#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/jsonb.h"
#include "utils/snapmgr.h"

#include "acl/access.h"
#include "base/arguments.h"
#include "base/result_set.h"
#include "stream/append_lock.h"
#include "stream/stream_settings.h"
#include "xact/transaction.h"

/* Check the metadata.  JSON's null gives zero, which clears the setting. */
static Datum
metadata_argument(FunctionCallInfo fcinfo, int n, const char *name)
{
	Jsonb *metadata = PG_GETARG_JSONB_P(n);
	JsonbValue scalar;

	check_payload_size(VARSIZE(metadata) - VARHDRSZ, name);
	if (JsonbExtractScalar(&metadata->root, &scalar) && scalar.type == jbvNull)
		return (Datum) 0;
	return PointerGetDatum(metadata);
}

/*
 * Check the settings among the arguments of a call.  They follow the first
 * argument, and metadata is last or missing.  "name" is the stream for
 * messages, or NULL.
 */
GivenSettings
settings_arguments(FunctionCallInfo fcinfo, const char *name)
{
	GivenSettings given = {
		.ttl = !PG_ARGISNULL(1),
		.max_entries = !PG_ARGISNULL(2),
		.max_age = !PG_ARGISNULL(3),
		.idle_timeout = !PG_ARGISNULL(4),
		.metadata = PG_NARGS() > 5 && !PG_ARGISNULL(5),
	};

	if (given.ttl)
		given.values.ttl = interval_argument(fcinfo, 1, "ttl", name);
	if (given.max_entries)
		given.values.max_entries = checked_number(PG_GETARG_INT64(2), 0, "max_entries", name);
	if (given.max_age)
		given.values.max_age = interval_argument(fcinfo, 3, "max_age", name);
	if (given.idle_timeout)
		given.values.idle_timeout = interval_argument(fcinfo, 4, "idle_timeout", name);
	if (given.metadata)
		given.values.metadata = metadata_argument(fcinfo, 5, name);
	return given;
}

/* Replace those of *settings that were given. */
void
settings_overwrite(StreamSettings *settings, const GivenSettings *given)
{
	if (given->ttl)
		settings->ttl = given->values.ttl;
	if (given->max_entries)
		settings->max_entries = given->values.max_entries;
	if (given->max_age)
		settings->max_age = given->values.max_age;
	if (given->idle_timeout)
		settings->idle_timeout = given->values.idle_timeout;
	if (given->metadata)
		settings->metadata = given->values.metadata;
}

static void
overwrite_from_row(StreamSettings *settings, const RowScan *rows)
{
	if (!rows->nulls[PREFIXES_TTL])
		settings->ttl = *DatumGetIntervalP(rows->values[PREFIXES_TTL]);
	if (!rows->nulls[PREFIXES_MAX_ENTRIES])
		settings->max_entries = DatumGetInt64(rows->values[PREFIXES_MAX_ENTRIES]);
	if (!rows->nulls[PREFIXES_MAX_AGE])
		settings->max_age = *DatumGetIntervalP(rows->values[PREFIXES_MAX_AGE]);
	if (!rows->nulls[PREFIXES_IDLE_TIMEOUT])
		settings->idle_timeout = *DatumGetIntervalP(rows->values[PREFIXES_IDLE_TIMEOUT]);
}

/*
 * Take one step in the search for the longest prefix of "start", which is the
 * start of a name.  Returns true when the search is over.
 *
 * We look at the last prefix that sorts at or before "start".  If it is a
 * prefix of "start", it is the longest, and its settings are applied.  If not,
 * no prefix can go beyond what the two have in common, so "start" is cut to
 * that.
 */
static bool
overwrite_or_shorten(StreamSettings *settings, char *start)
{
	bool finished = true;
	ScanKeyData key;
	RowScan rows;

	key_text(&key, 1, BTLessEqualStrategyNumber, start);
	rows_begin(&rows, INDEX_PREFIXES, LATEST, 1, &key);
	if (rows_next(&rows, BackwardScanDirection))
	{
		const char *prefix = TextDatumGetCString(rows.values[PREFIXES_PREFIX]);
		int common = 0;

		while (prefix[common] != '\0' && prefix[common] == start[common])
			common++;
		finished = prefix[common] == '\0';
		if (finished)
			overwrite_from_row(settings, &rows);
		start[common] = '\0';
	}
	rows_end(&rows);
	return finished;
}

/* Has stream_prefixes ever had a row?  Its size tells for a quarter of a look-up's cost. */
static bool
may_have_prefixes(void)
{
	Relation table;
	bool may;

	if (!tables_have(TABLE_PREFIXES))
		return false;
	table = tables_open(TABLE_PREFIXES, AccessShareLock);
	may = RelationGetNumberOfBlocks(table) > 0;
	table_close(table, AccessShareLock);
	return may;
}

/*
 * Work out a new stream's settings.  Given ones override those of its prefix,
 * which override default_ttl.
 */
StreamSettings
defaults_for_stream(const char *name, const GivenSettings *given, const Interval *default_ttl)
{
	StreamSettings settings = {.ttl = *default_ttl};
	bool finished = !may_have_prefixes();
	char *start = pstrdup(name);

	while (!finished)
		finished = overwrite_or_shorten(&settings, start);
	settings_overwrite(&settings, given);
	return settings;
}

/* Insert a prefix's row, unless no setting is given. */
static void
insert_row(const char *prefix, const GivenSettings *given)
{
	Datum values[PREFIXES_COLUMNS] = {
		[PREFIXES_PREFIX] = CStringGetTextDatum(prefix),
		[PREFIXES_TTL] = PointerGetDatum(&given->values.ttl),
		[PREFIXES_MAX_ENTRIES] = Int64GetDatum(given->values.max_entries),
		[PREFIXES_MAX_AGE] = PointerGetDatum(&given->values.max_age),
		[PREFIXES_IDLE_TIMEOUT] = PointerGetDatum(&given->values.idle_timeout),
	};
	bool nulls[PREFIXES_COLUMNS] = {false, !given->ttl, !given->max_entries, !given->max_age, !given->idle_timeout};
	ItemPointerData tid;

	if (given->ttl || given->max_entries || given->max_age || given->idle_timeout)
		rows_insert(TABLE_PREFIXES, values, nulls, &tid);
}

/*
 * Insert a prefix's row if it has none and nobody is giving it one.  The append
 * lock of that name makes the check and the insertion one step.  Otherwise
 * delete the old row, or wait for its inserter, and return false.
 */
static bool
try_to_insert(const char *prefix, const GivenSettings *given)
{
	ScanKeyData key;
	LOCKTAG lock;
	RowScan rows;
	bool exists;

	key_text(&key, 1, BTEqualStrategyNumber, prefix);
	(void) append_lock_acquire(&lock, prefix, true);
	rows_begin(&rows, INDEX_PREFIXES, LATEST, 1, &key);
	exists = rows_next(&rows, ForwardScanDirection);
	rows_end(&rows);
	if (!exists && !TransactionIdIsValid(rows.pending))
		insert_row(prefix, given);
	brief_lock_release(&lock);

	if (exists && rows_lock(TABLE_PREFIXES, &rows.tid, true) == ROW_LOCKED)
		rows_delete(TABLE_PREFIXES, &rows.tid);
	else if (!exists && TransactionIdIsValid(rows.pending))
		XactLockTableWait(rows.pending, NULL, NULL, XLTW_None);
	return !exists && !TransactionIdIsValid(rows.pending);
}

/* Replace a prefix's row, or with no setting given remove it. */
SQL_FUNCTION(stream_set_defaults)
{
	const char *prefix = prefix_argument(fcinfo, 0);
	GivenSettings given = settings_arguments(fcinfo, NULL);

	access_require(PRIVILEGE_MANAGE, prefix);
	transaction_begin_write("stream_set_defaults()");
	table_close(tables_open(TABLE_PREFIXES, RowExclusiveLock), NoLock);
	while (!try_to_insert(prefix, &given))
		CHECK_FOR_INTERRUPTS();
	PG_RETURN_VOID();
}

/* May the caller do more than listen under this prefix? */
static bool
has_any_grant(const char *prefix)
{
	for (Privilege privilege = 0; privilege < NUM_PRIVILEGES; privilege++)
		if (privilege != PRIVILEGE_LISTEN && access_allowed(privilege, prefix))
			return true;
	return false;
}

SQL_FUNCTION(stream_get_defaults)
{
	ReturnSetInfo *result = result_set_begin(fcinfo, PREFIXES_COLUMNS);
	RowScan rows;

	rows_begin(&rows, INDEX_PREFIXES, GetActiveSnapshot(), 0, NULL);
	while (rows_next(&rows, ForwardScanDirection))
		if (has_any_grant(TextDatumGetCString(rows.values[PREFIXES_PREFIX])))
			tuplestore_putvalues(result->setResult, result->setDesc, rows.values, rows.nulls);
	rows_end(&rows);
	return (Datum) 0;
}
