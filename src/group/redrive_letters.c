/*
 * redrive_letters.c
 *	  stream_redrive.
 *
 * For each letter that is on record and has not been redriven, this copies the
 * entry out of the letter into a redrive.  The letter stays in its stream.
 *
 * The letter's entry is locked first.  That keeps a trim or stream_erase from it
 * until the redrive is there for them to find, and lines up concurrent calls.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "acl/access.h"
#include "base/arguments.h"
#include "group/group_changes.h"
#include "group/group_functions.h"
#include "group/letter_records.h"
#include "group/old_letters.h"
#include "group/redrives.h"
#include "stream/entries.h"
#include "stream/retention_gate.h"
#include "xact/transaction.h"

#define MAX_SEQS 1000000

typedef struct RedriveCall
{
	GroupCall call;
	MemoryContext scratch; /* for one letter */
	int64 first_id;		   /* the call's redrives get consecutive ids */
	int64 count;

	/* The stream of the last letter.  Its name is NULL if its letters are passed over. */
	Stream letters;
} RedriveCall;

static void
letter_error_context(void *record)
{
	errcontext("dead letter at seq %lld", (long long) ((const LetterRecord *) record)->holder.seq);
}

/* Locks a letter's entry, and takes the payload out of it.  Returns false if the entry is gone. */
static bool
lock_letter(LetterRecord *record, Payload *payload)
{
	ErrorContextCallback context = {error_context_stack, letter_error_context, record};
	RowLockResult result = ROW_CHANGED;
	bool exists = true;

	error_context_stack = &context;
	while (exists && result != ROW_LOCKED)
	{
		RowScan rows;

		entries_begin_range(&rows, LATEST, record->holder.stream_id, record->holder.seq, record->holder.seq);
		exists = rows_next(&rows, ForwardScanDirection);
		if (exists && (result = rows_lock(TABLE_ENTRIES, &rows.tid, true)) == ROW_LOCKED)
			*payload = dead_letters_payload(rows_datum_or_zero(&rows, ENTRIES_DATA));
		rows_end(&rows);
	}
	error_context_stack = context.previous;
	return exists;
}

/* Makes a redrive of one letter, unless another transaction has been first. */
static void
redrive_letter(RedriveCall *redriving, LetterRecord *record)
{
	GroupCall *call = &redriving->call;
	RowWriter *records = scan_cache_writer(&call->scans, TABLE_LETTERS);
	CopyHolder holder = {HELD_BY_REDRIVE, redriving->first_id + redriving->count};
	Redrive redrive = {
		.id = holder.seq,
		.stream = record->stream,
		.created_at = record->created_at,
		.redriven_at = call->now,
		.failure = {.stream_id = record->stream_id, .seq = record->seq, .due_at = DT_NOBEGIN},
	};

	if (!lock_letter(record, &redrive.payload) || !letter_records_mark_redriven(records, record))
		return;
	letter_records_inherit(records, letter_records_of(record->holder), holder, 0, NO_LINEAGE);
	letter_records_insert(records, &(LetterRecord){holder, DEPTH_OF_LETTER, record->holder.stream_id, record->holder.seq,
												   call->now, redriving->letters.name, NO_LINEAGE});
	redrives_insert(call, &redrive);
	redriving->count++;
}

/*
 * Redrives the letters that these keys select from the index of those still to
 * be redriven.  Some can be in a stream that the group no longer uses.  They are
 * passed over if that is deleted, or the caller may not read it.
 */
static void
redrive_matching(RedriveCall *redriving, int nkeys, ScanKey keys)
{
	Stream *letters = &redriving->letters;
	RowScan rows;

	rows_begin(&rows, INDEX_LETTERS_UNREDRIVEN, LATEST, nkeys, keys);
	while (rows_next(&rows, ForwardScanDirection))
	{
		int64 id = DatumGetInt64(rows.values[LETTERS_LETTER_STREAM_ID]);
		MemoryContext caller;
		LetterRecord record;

		if (id != letters->id &&
			(!catalog_find_id(id, LATEST, letters) || letters->name == NULL || !access_allowed(PRIVILEGE_READ, letters->name)))
			*letters = (Stream){.id = id};
		if (letters->name == NULL)
			continue;

		caller = MemoryContextSwitchTo(redriving->scratch);
		record = letter_records_read(&rows);
		redrive_letter(redriving, &record);
		MemoryContextSwitchTo(caller);
		MemoryContextReset(redriving->scratch);
	}
	rows_end(&rows);
}

static int
compare_seqs(const void *a, const void *b)
{
	int64 first = DatumGetInt64(*(const Datum *) a);
	int64 second = DatumGetInt64(*(const Datum *) b);

	return (first > second) - (first < second);
}

/* Returns the seqs in order, so that two calls lock their letters in the same order. */
static Elements
seqs_argument(FunctionCallInfo fcinfo, int n)
{
	Elements seqs = array_argument(fcinfo, n, "seqs", MAX_SEQS);

	for (int i = 0; i < seqs.count; i++)
	{
		if (seqs.nulls[i])
			ereport(ERROR,
					errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
					errmsg("seqs cannot contain null"));
		(void) checked_number(DatumGetInt64(seqs.values[i]), 1, "seq", NULL);
	}
	if (seqs.count > 1)
		qsort(seqs.values, seqs.count, sizeof(Datum), compare_seqs);
	return seqs;
}

/* stream_redrive(group_name, seqs) */
SQL_FUNCTION(stream_redrive)
{
	const StreamGroup *group = groups_find_to_consume(name_argument(fcinfo, 0, "group name"));
	Elements seqs = PG_ARGISNULL(1) ? (Elements){0} : seqs_argument(fcinfo, 1);
	RedriveCall redriving = {.first_id = group_list_random_id()};
	ScanKeyData keys[3];

	if (group->dead_letters != NULL)
		access_require(PRIVILEGE_READ, group->dead_letters);
	transaction_begin_write("stream_redrive()");
	retention_gate_note_write();
	old_letters_record(true);

	redriving.scratch = AllocSetContextCreate(CurrentMemoryContext, "streams redrive", ALLOCSET_DEFAULT_SIZES);
	group_call_begin(&redriving.call, group, LATEST);
	group_changes_alert(group_redrive_queue(group));
	key_int64(&keys[0], 1, BTEqualStrategyNumber, group->lineage);
	if (PG_ARGISNULL(1))
		redrive_matching(&redriving, 1, keys);
	else if (group->dead_letters != NULL && catalog_find(group->dead_letters, LATEST, &redriving.letters, NULL))
	{
		key_int64(&keys[1], 2, BTEqualStrategyNumber, redriving.letters.id);
		for (int i = 0; i < seqs.count; i++)
		{
			key_int64(&keys[2], 3, BTEqualStrategyNumber, DatumGetInt64(seqs.values[i]));
			redrive_matching(&redriving, 3, keys);
		}
	}
	group_call_end(&redriving.call);
	MemoryContextDelete(redriving.scratch);
	PG_RETURN_INT64(redriving.count);
}
