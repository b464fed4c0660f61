/*
 * failures.c
 *	  Rows of stream_group_failures.
 *
 * A failure acknowledges nothing before it, so a stream can have several, and
 * one that is given up can lie ahead of the position.  Each row stays until the
 * position has passed it.
 */
#include "postgres.h"

#include "mb/pg_wchar.h"
#include "utils/builtins.h"
#include "utils/memutils.h"

#include "base/names.h"
#include "group/failures.h"

#define FIRST_BACK_OFF USECS_PER_SEC
#define MAX_BACK_OFF (5 * USECS_PER_MINUTE)

/* These surround the reason why a dead letter is not written yet, in front of the entry's own error. */
#define BURIAL_PREFIX "could not write the dead letter: "
#define BURIAL_SEPARATOR "; the error was: "

#define MAX_OBSTACLE_BYTES 256

static CachedScan *
seek(Work *work, int64 stream_id, StrategyNumber strategy, int64 seq)
{
	ScanKeyData keys[3];

	key_int64(&keys[0], 1, BTEqualStrategyNumber, stream_id);
	key_int64(&keys[1], 2, BTEqualStrategyNumber, work->group->id);
	key_int64(&keys[2], 3, strategy, seq);
	return scan_cache_seek(&work->scans, INDEX_FAILURES, work->visibility, 3, keys);
}

/* Finds the first one above "after".  Its error, which can be large, is left to failures_error(). */
bool
failures_next(Work *work, int64 stream_id, int64 after, Failure *failure)
{
	CachedScan *probe = seek(work, stream_id, BTGreaterStrategyNumber, after);
	const RowScan *rows = &probe->rows;

	if (!cached_next(probe, ForwardScanDirection))
		return false;
	*failure = (Failure){
		.stream_id = stream_id,
		.seq = cached_int64(probe, FAILURES_SEQ),
		.attempts = cached_int64(probe, FAILURES_ATTEMPTS),
		.due_at = cached_int64(probe, FAILURES_DUE_AT),
		.given_up = DatumGetBool(rows->values[FAILURES_GIVEN_UP]),
		.buried = DatumGetBool(rows->values[FAILURES_BURIED]),
		.tid = rows->tid,
	};
	return true;
}

/* Returns NULL if none was given. */
const char *
failures_error(Work *work, const Failure *failure)
{
	CachedScan *probe = seek(work, failure->stream_id, BTEqualStrategyNumber, failure->seq);

	if (!cached_next(probe, ForwardScanDirection) || probe->rows.nulls[FAILURES_ERROR])
		return NULL;
	return TextDatumGetCString(probe->rows.values[FAILURES_ERROR]);
}

/* How many entries in this range are dead letters already. */
int64
failures_buried(Work *work, int64 stream_id, int64 after, int64 through)
{
	CachedScan *probe = seek(work, stream_id, BTGreaterStrategyNumber, after);
	int64 count = 0;

	while (cached_next(probe, ForwardScanDirection) && cached_int64(probe, FAILURES_SEQ) <= through)
		count += DatumGetBool(probe->rows.values[FAILURES_BURIED]) ? 1 : 0;
	return count;
}

void
failures_clear(Work *work, int64 stream_id, int64 through)
{
	CachedScan *probe = seek(work, stream_id, BTLessEqualStrategyNumber, through);

	while (cached_next(probe, ForwardScanDirection))
		if (cached_is_settled(probe))
			(void) scan_cache_delete(&work->scans, TABLE_FAILURES, &probe->rows.tid, true);
}

static void
store(Work *work, Failure *failure, const char *error)
{
	Datum values[FAILURES_COLUMNS] = {
		[FAILURES_STREAM_ID] = Int64GetDatum(failure->stream_id),
		[FAILURES_GROUP_ID] = Int64GetDatum(work->group->id),
		[FAILURES_SEQ] = Int64GetDatum(failure->seq),
		[FAILURES_ATTEMPTS] = Int64GetDatum(failure->attempts),
		[FAILURES_DUE_AT] = TimestampTzGetDatum(failure->due_at),
		[FAILURES_GIVEN_UP] = BoolGetDatum(failure->given_up),
		[FAILURES_BURIED] = BoolGetDatum(failure->buried),
		[FAILURES_ERROR] = error == NULL ? (Datum) 0 : CStringGetTextDatum(error),
	};
	const bool nulls[FAILURES_COLUMNS] = {[FAILURES_ERROR] = error == NULL};

	if (!ItemPointerIsValid(&failure->tid) ||
		!scan_cache_update(&work->scans, TABLE_FAILURES, values, nulls, &failure->tid, true))
		scan_cache_insert(&work->scans, TABLE_FAILURES, values, nulls, &failure->tid);
}

static const char *
with_obstacle(const char *error, const char *obstacle)
{
	const char *separator = strstr(obstacle, BURIAL_SEPARATOR);
	int length = pg_mbcliplen(obstacle, (int) (separator != NULL ? (Size) (separator - obstacle) : strlen(obstacle)), MAX_OBSTACLE_BYTES);

	return psprintf(BURIAL_PREFIX "%.*s%s%s", length, obstacle, error != NULL ? BURIAL_SEPARATOR : "", error != NULL ? error : "");
}

/* Takes off what an earlier try at burying has put in front. */
static const char *
own_error(const char *error)
{
	const char *separator;

	if (error == NULL || !has_prefix(error, BURIAL_PREFIX))
		return error;
	separator = strstr(error, BURIAL_SEPARATOR);
	return separator == NULL ? NULL : separator + strlen(BURIAL_SEPARATOR);
}

/*
 * Writes the dead letter of an entry that is given up, and stores the failure.
 * If the group has no stream for dead letters, the entry is parked.  Without a
 * report, this is a retry, and the error is the stored one.
 */
static LetterResult
bury(Work *work, Failure *failure, const char *stream, const FailureReport *report)
{
	MemoryContext scratch = AllocSetContextCreate(CurrentMemoryContext, "streams dead letter", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(scratch);
	const char *error = report != NULL ? report->error : own_error(failures_error(work, failure));
	LetterResult result = {0};

	failure->due_at = NEVER;
	if (work->group->dead_letters != NULL)
	{
		result = dead_letters_write(work->group, &(DeadLetter){stream, failure->stream_id, failure->seq, failure->attempts, error});
		failure->buried = result.obstacle == NULL;
		failure->due_at = work->now + (failure->buried ? 0 : LETTER_RETRY);
	}
	store(work, failure, result.obstacle != NULL ? with_obstacle(error, result.obstacle) : error);

	MemoryContextSwitchTo(caller);
	result.obstacle = result.obstacle == NULL ? NULL : pstrdup(result.obstacle);
	MemoryContextDelete(scratch);
	return result;
}

/* Tries again to write the dead letter.  If the group has no place for one any more, parks the entry. */
LetterResult
failures_retry_letter(Work *work, Failure *failure, const char *stream)
{
	return bury(work, failure, stream, NULL);
}

static int64
back_off(int64 attempts)
{
	int64 delay = FIRST_BACK_OFF;

	while (--attempts > 0 && delay < MAX_BACK_OFF)
		delay *= 2;
	return Min(delay, MAX_BACK_OFF);
}

/* Returns true if it was the entry's last attempt. */
bool
failures_count(Work *work, const FailureReport *report)
{
	int64 limit = work->group->max_attempts;
	Failure failure;

	if (!failures_next(work, report->stream_id, report->seq - 1, &failure) || failure.seq != report->seq)
		failure = (Failure){.stream_id = report->stream_id, .seq = report->seq};

	failure.attempts++;
	failure.given_up = report->give_up || (limit > 0 && failure.attempts >= limit);
	failure.due_at = report->at + (report->retry_in == USUAL_BACK_OFF ? back_off(failure.attempts) : report->retry_in);
	if (failure.given_up)
		(void) bury(work, &failure, report->stream, report);
	else
		store(work, &failure, report->error);
	return failure.given_up;
}
