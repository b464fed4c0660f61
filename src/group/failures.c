/*
 * failures.c
 *	  Rows of stream_group_failures: entries that have failed, until their
 *	  group is past them.
 *
 * A failure acknowledges nothing before it.  So a stream can have several, and
 * one that is given up can lie ahead of the position.
 */
#include "postgres.h"

#include "mb/pg_wchar.h"
#include "utils/builtins.h"
#include "utils/memutils.h"

#include "base/names.h"
#include "group/failures.h"
#include "group/letter_records.h"
#include "stream/erase.h"

#define FIRST_BACK_OFF USECS_PER_SEC
#define MAX_BACK_OFF (5 * USECS_PER_MINUTE)

/*
 * These surround the reason why a dead letter is not written yet, in front of
 * the entry's own error.
 */
#define OBSTACLE_PREFIX "could not write the dead letter: "
#define OBSTACLE_SEPARATOR "; the error was: "

/*
 * The error of a user's index can quote the whole letter, so that reason is
 * cut.
 */
#define MAX_OBSTACLE_BYTES 256

static CachedScan *
seek(GroupCall *call, int64 stream_id, StrategyNumber strategy, int64 seq)
{
	ScanKeyData keys[3];

	key_int64(&keys[0], 1, BTEqualStrategyNumber, stream_id);
	key_int64(&keys[1], 2, BTEqualStrategyNumber, call->group->id);
	key_int64(&keys[2], 3, strategy, seq);
	return scan_cache_seek(&call->scans, INDEX_FAILURES, call->visibility, 3, keys);
}

/*
 * Finds the stream's first failure above "after".  Its error, which can be
 * large, is left to failures_error().
 */
bool
failures_next(GroupCall *call, int64 stream_id, int64 after, Failure *failure)
{
	CachedScan *scan = seek(call, stream_id, BTGreaterStrategyNumber, after);
	const RowScan *rows = &scan->rows;

	if (!cached_next(scan, ForwardScanDirection))
		return false;
	*failure = (Failure){
		.stream_id = stream_id,
		.seq = cached_int64(scan, FAILURES_SEQ),
		.attempts = cached_int64(scan, FAILURES_ATTEMPTS),
		.due_at = cached_int64(scan, FAILURES_DUE_AT),
		.given_up = DatumGetBool(rows->values[FAILURES_GIVEN_UP]),
		.buried = DatumGetBool(rows->values[FAILURES_BURIED]),
		.tid = rows->tid,
	};
	return true;
}

/* Returns the failure's error, or NULL if none was given. */
const char *
failures_error(GroupCall *call, const Failure *failure)
{
	CachedScan *scan = seek(call, failure->stream_id, BTEqualStrategyNumber, failure->seq);

	if (!cached_next(scan, ForwardScanDirection) || scan->rows.nulls[FAILURES_ERROR])
		return NULL;
	return TextDatumGetCString(scan->rows.values[FAILURES_ERROR]);
}

/*
 * Returns how many entries above "after", up to "through", are dead letters
 * already.
 */
int64
failures_buried(GroupCall *call, int64 stream_id, int64 after, int64 through)
{
	CachedScan *scan = seek(call, stream_id, BTGreaterStrategyNumber, after);
	int64 count = 0;

	while (cached_next(scan, ForwardScanDirection) && cached_int64(scan, FAILURES_SEQ) <= through)
		count += DatumGetBool(scan->rows.values[FAILURES_BURIED]) ? 1 : 0;
	return count;
}

/* Deletes the stream's failures up to this seq. */
void
failures_clear(GroupCall *call, int64 stream_id, int64 through)
{
	CachedScan *scan = seek(call, stream_id, BTLessEqualStrategyNumber, through);

	while (cached_next(scan, ForwardScanDirection))
		if (cached_is_settled(scan))
			(void) scan_cache_delete(&call->scans, TABLE_FAILURES, &scan->rows.tid, true);
}

/* Updates the failure's row, or inserts one. */
static void
store(GroupCall *call, Failure *failure, const char *error)
{
	Datum values[FAILURES_COLUMNS] = {
		[FAILURES_STREAM_ID] = Int64GetDatum(failure->stream_id),
		[FAILURES_GROUP_ID] = Int64GetDatum(call->group->id),
		[FAILURES_SEQ] = Int64GetDatum(failure->seq),
		[FAILURES_ATTEMPTS] = Int64GetDatum(failure->attempts),
		[FAILURES_DUE_AT] = TimestampTzGetDatum(failure->due_at),
		[FAILURES_GIVEN_UP] = BoolGetDatum(failure->given_up),
		[FAILURES_BURIED] = BoolGetDatum(failure->buried),
		[FAILURES_ERROR] = error == NULL ? (Datum) 0 : CStringGetTextDatum(error),
	};
	const bool nulls[FAILURES_COLUMNS] = {[FAILURES_ERROR] = error == NULL};

	if (!ItemPointerIsValid(&failure->tid) ||
		!scan_cache_update(&call->scans, TABLE_FAILURES, values, nulls, &failure->tid, true))
		scan_cache_insert(&call->scans, TABLE_FAILURES, values, nulls, &failure->tid);
}

/*
 * Puts the reason why a dead letter is not written yet in front of the entry's
 * own error, which may be NULL.
 */
const char *
failures_with_obstacle(const char *error, const char *obstacle)
{
	const char *separator = strstr(obstacle, OBSTACLE_SEPARATOR);
	int length = pg_mbcliplen(obstacle, (int) (separator != NULL ? (Size) (separator - obstacle) : strlen(obstacle)), MAX_OBSTACLE_BYTES);

	return psprintf(OBSTACLE_PREFIX "%.*s%s%s", length, obstacle, error != NULL ? OBSTACLE_SEPARATOR : "", error != NULL ? error : "");
}

/* Takes off what failures_with_obstacle() has put in front. */
const char *
failures_own_error(const char *error)
{
	const char *separator;

	if (error == NULL || !has_prefix(error, OBSTACLE_PREFIX))
		return error;
	separator = strstr(error, OBSTACLE_SEPARATOR);
	return separator == NULL ? NULL : separator + strlen(OBSTACLE_SEPARATOR);
}

/*
 * May the error of a failure be kept?  It can quote the payload, and must not
 * outlast an erasure.  The caller has written the failure's row, so that a
 * stream_erase which this does not see will wait.  Sets *changing if one may be
 * under way.
 */
static bool
may_keep_error(const Failure *failure, bool *changing)
{
	PayloadState state = erase_payload_state(failure->stream_id, failure->seq, dead_letters_redact);

	*changing = state == PAYLOAD_CHANGING;
	return state == PAYLOAD_INTACT || (state == PAYLOAD_GONE && !letter_records_know_stream(failure->stream_id));
}

/*
 * Writes the dead letter of an entry that is given up, and stores the failure.
 * If the group has no stream for dead letters, the entry is parked.  Without a
 * report, this is a retry, and the error is the stored one.
 */
static LetterResult
give_up(GroupCall *call, Failure *failure, const char *stream, const FailureReport *report)
{
	MemoryContext scratch = AllocSetContextCreate(CurrentMemoryContext, "streams dead letter", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(scratch);
	const char *error = report != NULL ? report->error : failures_own_error(failures_error(call, failure));
	LetterResult result = {0};
	bool changing;

	failure->due_at = NEVER;
	store(call, failure, NULL);
	if (!may_keep_error(failure, &changing))
		error = NULL;

	if (call->group->dead_letters != NULL)
	{
		if (changing)
			result.obstacle = "another transaction is changing its entry";
		else
			result = dead_letters_write(call->group, &(DeadLetter){stream, failure->stream_id, failure->seq, failure->attempts, error});
		failure->buried = result.obstacle == NULL;
		failure->due_at = call->now + (failure->buried ? 0 : LETTER_RETRY);
	}
	store(call, failure, result.obstacle != NULL ? failures_with_obstacle(error, result.obstacle) : error);

	MemoryContextSwitchTo(caller);
	result.obstacle = result.obstacle == NULL ? NULL : pstrdup(result.obstacle);
	MemoryContextDelete(scratch);
	return result;
}

/*
 * Tries again to write the dead letter.  If the group has no place for one any
 * more, parks the entry.
 */
LetterResult
failures_retry_letter(GroupCall *call, Failure *failure, const char *stream)
{
	return give_up(call, failure, stream, NULL);
}

/* Returns the delay after so many failed attempts, in microseconds. */
static int64
back_off(int64 attempts)
{
	int64 delay = FIRST_BACK_OFF;

	while (--attempts > 0 && delay < MAX_BACK_OFF)
		delay *= 2;
	return Min(delay, MAX_BACK_OFF);
}

/* Counts one more attempt, and decides whether and when another follows.  Nothing is written. */
void
failures_judge(const StreamGroup *group, const FailureReport *report, Failure *failure)
{
	failure->attempts++;
	failure->given_up = report->give_up || (group->max_attempts > 0 && failure->attempts >= group->max_attempts);
	failure->due_at = report->at + (report->retry_in == USUAL_BACK_OFF ? back_off(failure->attempts) : report->retry_in);
}

/*
 * Records a failure, and gives the entry up if that was its last attempt.
 * Returns true if it was.
 */
bool
failures_count(GroupCall *call, const FailureReport *report)
{
	Failure failure;
	bool changing;

	if (!failures_next(call, report->stream_id, report->seq - 1, &failure) || failure.seq != report->seq)
		failure = (Failure){.stream_id = report->stream_id, .seq = report->seq};

	failures_judge(call->group, report, &failure);
	if (failure.given_up)
		(void) give_up(call, &failure, report->stream, report);
	else
	{
		store(call, &failure, report->error);
		if (report->error != NULL && !may_keep_error(&failure, &changing))
			store(call, &failure, NULL);
	}
	return failure.given_up;
}

/* Forgets the stream's failures, except those whose dead letter is written. */
void
failures_clear_attempts(GroupCall *call, int64 stream_id)
{
	Failure failure = {0};

	while (failures_next(call, stream_id, failure.seq, &failure))
		if (!failure.buried)
			(void) scan_cache_delete(&call->scans, TABLE_FAILURES, &failure.tid, true);
}

/* Drops the error of the failure of this entry, if there is one. */
void
failures_erase(GroupCall *call, int64 stream_id, int64 seq)
{
	Failure failure;

	if (failures_next(call, stream_id, seq - 1, &failure) && failure.seq == seq)
		store(call, &failure, NULL);
}
