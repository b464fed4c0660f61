/*
 * old_letters.c
 *	  Recording the dead letters that 0.2.0 has written.
 *
 * That version kept no record of them.  So an entry of a group's dead_letters
 * stream counts as a letter if it begins exactly as those of 0.2.0 do.  It can
 * be redriven if the rest is also of that form, and it is about that group and
 * one of its streams.
 *
 * The update does this at once.  A dump of 0.2.0 can also be restored into the
 * new tables, and then the retention worker does it, or the first call that
 * needs the records or would change the group's row.
 *
 * The entries may be forged, so none may raise an error, take long, or lead a
 * group to a stream that is not its own.
 */
#include "postgres.h"

#include "catalog/pg_collation.h"
#include "utils/builtins.h"
#include "utils/memutils.h"

#include "base/names.h"
#include "group/dead_letters.h"
#include "group/letter_records.h"
#include "group/old_letters.h"
#include "shmem/segment.h"
#include "stream/entries.h"
#include "stream/sequences.h"
#include "xact/transaction.h"

/* What escape_json() and the rest of a letter look like.  The head ends before the error. */
#define STRING "\"(?:[^\"\\\\\\x01-\\x1f]|\\\\[\"\\\\bfnrt]|\\\\u00(?:0[1-9a-f]|1[0-9a-f]))*\""
#define NUMBER "[1-9][0-9]{0,17}"
#define BASE64 "\"(?:[A-Za-z0-9+/]{4})*(?:[A-Za-z0-9+/]{2}[A-Za-z0-9+/=]=)?\""
#define HEAD "^[{]\"group\": " STRING ", \"stream\": " STRING ", \"stream_id\": " NUMBER ", \"seq\": " NUMBER ", \"attempts\": " NUMBER "[}]$"
#define TAIL "^, \"error\": (?:null|" STRING "), (?:\"(?:data|end_status)\": " STRING "|\"bytes\": " BASE64 ")[}]$"

#define MAX_HEAD_BYTES (4 * MAX_NAME_LENGTH + 200)

/* A regular expression takes four bytes for each character. */
#define MAX_TAIL_BYTES (MaxAllocSize / 5)

/* No real chain of groups that work on each other's letters is longer. */
#define MAX_DEPTH 8

static bool
matches(Datum value, const char *pattern)
{
	return DatumGetBool(DirectFunctionCall2Coll(textregexeq, C_COLLATION_OID, value, CStringGetTextDatum(pattern)));
}

static int64
number_member(Datum json, const char *key)
{
	return pg_strtoint64(TextDatumGetCString(dead_letters_member(json, key)));
}

/* Is this the id of the stream that the letter names, or of one that is deleted? */
static bool
names_its_stream(const LetterRecord *record)
{
	Stream stream;

	if (catalog_find_id(record->stream_id, LATEST, &stream))
		return stream.name == NULL || strcmp(stream.name, record->stream) == 0;
	return record->stream_id <= sequences_highest_id();
}

/* Returns the lineage of the one of these groups that can redrive the letter, or NO_LINEAGE. */
static int64
find_redriver(const List *groups, const char *letters, Datum head, const char *tail, const char *stream)
{
	const char *name = TextDatumGetCString(dead_letters_member(head, "group"));
	const ListCell *cell;

	foreach(cell, groups)
	{
		const StreamGroup *group = lfirst(cell);

		if (strcmp(group->name, name) == 0 && strcmp(group->dead_letters, letters) == 0 && has_prefix(stream, group->prefix) &&
			strlen(tail) <= MAX_TAIL_BYTES && matches(CStringGetTextDatum(tail), TAIL))
			return group->lineage;
	}
	return NO_LINEAGE;
}

/* Sets the record's time to that of the entry itself, if that is still there. */
static void
find_created_at(LetterRecord *record)
{
	RowScan rows;

	entries_begin_range(&rows, LATEST, record->stream_id, record->seq, record->seq);
	if (rows_next(&rows, ForwardScanDirection))
		record->created_at = DatumGetTimestampTz(rows.values[ENTRIES_CREATED_AT]);
	rows_end(&rows);
}

/* Records the entry that the scan is at, if it is a letter and not on record. */
static void
record_entry(RowWriter *writer, const List *groups, const Stream *letters, const RowScan *rows)
{
	const char *letter = rows->nulls[ENTRIES_DATA] ? "" : TextDatumGetCString(rows->values[ENTRIES_DATA]);
	const char *tail = strstr(letter, ", \"error\": ");
	LetterRecord record = {
		.holder = {letters->id, DatumGetInt64(rows->values[ENTRIES_SEQ])},
		.created_at = DatumGetTimestampTz(rows->values[ENTRIES_CREATED_AT]),
	};
	Datum head;

	if (tail == NULL || tail - letter > MAX_HEAD_BYTES)
		return;
	head = CStringGetTextDatum(psprintf("%.*s}", (int) (tail - letter), letter));
	if (!matches(head, HEAD) || !name_is_valid(dead_letters_member(head, "stream")) || letter_records_of(record.holder) != NIL)
		return;

	record.stream = TextDatumGetCString(dead_letters_member(head, "stream"));
	record.stream_id = number_member(head, "stream_id");
	record.seq = number_member(head, "seq");
	if (!names_its_stream(&record))
		return;
	record.lineage = find_redriver(groups, letters->name, head, tail, record.stream);
	find_created_at(&record);
	letter_records_insert(writer, &record);
}

/* If the entry that the scan is at is a letter of a letter, records what that one copies, and so on. */
static void
record_sources(RowWriter *writer, const List *groups, const Stream *letters, const RowScan *rows)
{
	CopyHolder holder = {letters->id, DatumGetInt64(rows->values[ENTRIES_SEQ])};
	List *records = letter_records_of(holder);

	if (list_length(records) != 1)
		return;
	for (int depth = 1; depth <= MAX_DEPTH; depth++)
	{
		const LetterRecord *source = linitial(records);

		records = list_truncate(letter_records_of((CopyHolder){source->stream_id, source->seq}), 1);
		if (records == NIL)
			return;
		letter_records_inherit(writer, records, holder, depth, NO_LINEAGE);
	}
}

/* Calls "visit" for each entry in the groups' streams of dead letters, once. */
static void
visit_entries(const List *groups, void (*visit)(RowWriter *, const List *, const Stream *, const RowScan *))
{
	MemoryContext scratch = AllocSetContextCreate(CurrentMemoryContext, "streams old letters", ALLOCSET_DEFAULT_SIZES);
	List *visited = NIL;
	const ListCell *cell;
	RowWriter writer;

	row_writer_open(&writer, TABLE_LETTERS);
	foreach(cell, groups)
	{
		String *name = makeString(pstrdup(((const StreamGroup *) lfirst(cell))->dead_letters));
		Stream letters;
		RowScan rows;

		if (list_member(visited, name) || !catalog_find(strVal(name), LATEST, &letters, NULL))
			continue;
		visited = lappend(visited, name);
		entries_begin_range(&rows, LATEST, letters.id, letters.trimmed_seq + 1, PG_INT64_MAX);
		while (rows_next(&rows, ForwardScanDirection))
		{
			MemoryContext caller = MemoryContextSwitchTo(scratch);

			visit(&writer, groups, &letters, &rows);
			MemoryContextSwitchTo(caller);
			MemoryContextReset(scratch);
		}
		rows_end(&rows);
	}
	row_writer_close(&writer);
	MemoryContextDelete(scratch);
}

/*
 * Locks the rows of the groups whose letters are not on record, and returns
 * those.  Returns NIL if another transaction has recorded them meanwhile or,
 * without "wait", has a row locked.
 */
static List *
lock_groups(bool wait)
{
	List *groups = NIL;
	ListCell *cell;

	table_close(tables_open(TABLE_GROUPS, RowExclusiveLock), NoLock);
	foreach(cell, group_list_read(LATEST, NULL))
	{
		StreamGroup *group = lfirst(cell);

		if (!group->has_old_letters)
			continue;
		if (rows_lock(TABLE_GROUPS, &group->tid, wait) != ROW_LOCKED)
			return NIL;
		groups = lappend(groups, group);
	}
	return groups;
}

/* Records the letters of all groups that are from 0.2.0, unless that has been done. */
void
old_letters_record(bool wait)
{
	List *groups;
	ListCell *cell;

	if (!group_list_has_old_letters() || !tables_have(TABLE_LETTERS))
		return;
	groups = lock_groups(wait);
	visit_entries(groups, record_entry);
	visit_entries(groups, record_sources);

	/* Writing a row gives it its lineage. */
	foreach(cell, groups)
		group_list_store(group_list_lock(((const StreamGroup *) lfirst(cell))->name, true));
}

/* For the update script.  Without preloading nothing can be written, and this is left for later. */
SQL_FUNCTION(stream_record_old_letters)
{
	if (shmem_is_preloaded() && group_list_has_old_letters())
	{
		transaction_begin_write("the update of extension \"streams\"");
		old_letters_record(true);
	}
	PG_RETURN_VOID();
}
