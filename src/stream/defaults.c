/*
 * defaults.c
 *	  Rows of stream_prefixes: the settings that new streams get by their name.
 *
 * Only creating a stream reads them, with an index look-up or two.  So nothing
 * is cached, and a change reaches every session as it commits.
 */
#include "postgres.h"

#include "storage/lmgr.h"
#include "utils/builtins.h"

#include "stream/append_lock.h"
#include "stream/defaults.h"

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
 * Looks at the last prefix that sorts at or before "start", the start of a name.
 * If that is a prefix of it, it is the longest.  If not, no prefix goes beyond
 * what the two have in common, so this cuts "start" to that, and returns false.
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

/* What a new stream of this name gets. */
StreamSettings
defaults_for_stream(const char *name, const GivenSettings *given, const Interval *default_ttl)
{
	StreamSettings settings = {.ttl = *default_ttl};
	bool finished = !tables_have(TABLE_PREFIXES);
	char *start = pstrdup(name);

	while (!finished)
		finished = overwrite_or_shorten(&settings, start);
	settings_overwrite(&settings, given);
	return settings;
}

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
 * Inserts the row if the prefix has none and nobody is giving it one, which the
 * append lock of that name decides.  Else clears the way, and returns false.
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

/* Replaces the prefix's row, or with nothing given removes it. */
void
defaults_set(const char *prefix, const GivenSettings *given)
{
	table_close(tables_open(TABLE_PREFIXES, RowExclusiveLock), NoLock);
	while (!try_to_insert(prefix, given))
		CHECK_FOR_INTERRUPTS();
}
