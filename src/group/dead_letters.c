/*
 * dead_letters.c
 *	  Appending an entry that has failed for the last time to its group's dead letters.
 *
 * This is done on the way, by a worker that reports a failure or by any claim.
 * So it waits for no transaction, and whatever keeps the letter from being
 * written is a result and not an error.
 */
#include "postgres.h"

#include "access/xact.h"
#include "common/base64.h"
#include "utils/builtins.h"
#include "utils/json.h"
#include "utils/resowner.h"

#include "acl/access.h"
#include "base/errors.h"
#include "base/names.h"
#include "group/dead_letters.h"
#include "group/letter_records.h"
#include "stream/appender.h"

/*
 * Would the letter, with so many more bytes and its closing part, still fit a
 * text value?
 */
static bool
has_room(const StringInfoData *json, Size bytes)
{
	return bytes < MaxAllocSize - 1024 - json->len;
}

/*
 * Adds a JSON member with a string, or null.  Returns false if it may not fit.
 */
static bool
add_text(StringInfo json, const char *key, const char *value)
{
	Size escaped = 0;

	for (const char *byte = value; value != NULL && *byte != '\0'; byte++)
		escaped += (unsigned char) *byte < ' ' ? 6 : 2;
	if (!has_room(json, escaped))
		return false;

	appendStringInfo(json, "%s\"%s\": ", json->len > 1 ? ", " : "", key);
	if (value == NULL)
		appendStringInfoString(json, "null");
	else
		escape_json(json, value);
	return true;
}

static void
add_bytes(StringInfo json, const bytea *bytes)
{
	int size = pg_b64_enc_len(VARSIZE_ANY_EXHDR(bytes));

	appendStringInfoString(json, ", \"bytes\": \"");
	enlargeStringInfo(json, size);
	json->len += pg_b64_encode((const void *) VARDATA_ANY(bytes), VARSIZE_ANY_EXHDR(bytes), json->data + json->len, size);
	appendStringInfoChar(json, '"');
}

static bool
add_payload(StringInfo json, const Payload *payload)
{
	if (payload->end_status != (Datum) 0)
		return add_text(json, "end_status", TextDatumGetCString(payload->end_status));
	if (payload->data != (Datum) 0 || payload->bytes == (Datum) 0)
		return add_text(json, "data", payload->data == (Datum) 0 ? "" : TextDatumGetCString(payload->data));
	add_bytes(json, DatumGetByteaPP(payload->bytes));
	return true;
}

/*
 * Adds the entry's data, bytes or end status, and sets *created_at.  If the entry
 * has been trimmed meanwhile, the data is null, and *created_at stays as it is.
 */
static bool
add_entry(StringInfo json, const DeadLetter *letter, TimestampTz *created_at)
{
	RowScan rows;
	bool fits;

	if (letter->redrive != 0)
		return add_payload(json, &letter->payload);

	entries_begin_range(&rows, LATEST, letter->stream_id, letter->seq, letter->seq);
	if (rows_next(&rows, ForwardScanDirection))
	{
		Payload payload = {
			rows_datum_or_zero(&rows, ENTRIES_DATA),
			rows_datum_or_zero(&rows, ENTRIES_BYTES),
			rows_datum_or_zero(&rows, ENTRIES_END_STATUS),
		};

		*created_at = DatumGetTimestampTz(rows.values[ENTRIES_CREATED_AT]);
		fits = add_payload(json, &payload);
	}
	else
		fits = add_text(json, "data", NULL);
	rows_end(&rows);
	return fits;
}

/*
 * Puts the letter's JSON together.  Returns false if it is too large for a text
 * value.
 */
static bool
compose(StringInfo json, const StreamGroup *group, const DeadLetter *letter, TimestampTz *created_at)
{
	initStringInfo(json);
	appendStringInfoChar(json, '{');
	(void) add_text(json, "group", group->name);
	(void) add_text(json, "stream", letter->stream);
	appendStringInfo(json, ", \"stream_id\": %lld, \"seq\": %lld, \"attempts\": %lld",
					 (long long) letter->stream_id, (long long) letter->seq, (long long) letter->attempts);
	if (!add_text(json, "error", letter->error) || !add_entry(json, letter, created_at))
		return false;
	appendStringInfoChar(json, '}');
	return true;
}

/*
 * Returns the records that the letter will inherit.  They are read before the
 * entry is, since a trim of that entry takes them along.
 */
static List *
read_sources(const DeadLetter *letter)
{
	if (!tables_have(TABLE_LETTERS))
		return NIL;
	return letter_records_of(letter->redrive != 0 ? (CopyHolder){HELD_BY_REDRIVE, letter->redrive} : (CopyHolder){letter->stream_id, letter->seq});
}

/*
 * Records which entries the letter that has just been appended is a copy of.
 * "created_at" is NEVER if it has no payload, and it then cannot be redriven.
 */
static void
record_letter(const StreamGroup *group, const DeadLetter *letter, TimestampTz created_at, const List *sources, CopyHolder holder)
{
	int64 lineage = created_at != NEVER ? group->lineage : NO_LINEAGE;
	RowWriter writer;

	row_writer_open(&writer, TABLE_LETTERS);
	if (letter->redrive != 0)
		letter_records_inherit(&writer, sources, holder, 0, group->lineage);
	else
	{
		letter_records_insert(&writer, &(LetterRecord){holder, 0, letter->stream_id, letter->seq, created_at, letter->stream, lineage});
		letter_records_inherit(&writer, sources, holder, 1, NO_LINEAGE);
	}
	row_writer_close(&writer);
}

/*
 * Appends the letter, or says in *result why not.  The reasons do not name the
 * dead letters' stream, which not everyone who sees them may know of.
 */
static void
append_letter(const StreamGroup *group, const DeadLetter *letter, LetterResult *result)
{
	AppendRequest request = {.expected_seq = NO_SEQ, .required_id = ANY_STREAM_ID};
	StringInfoData json;
	const List *sources = read_sources(letter);
	TimestampTz created_at = NEVER;
	bool fits = compose(&json, group, letter, &created_at);
	Refusal refusal;
	Datum data;
	Tail tail;

	result->bytes = json.len;
	if (!fits)
	{
		result->obstacle = "it is too large";
		return;
	}

	data = PointerGetDatum(cstring_to_text_with_len(json.data, json.len));
	pfree(json.data);
	request.entries = (NewEntries){.count = 1, .column = ENTRIES_DATA, .values = &data};
	tail_begin(&tail, group->dead_letters, ANY_STREAM_ID);
	tail.default_ttl = (Interval){0};
	result->stops_all = appender_run(&tail, group->dead_letters, &request, 1, APPEND_NO_WAIT, &refusal) == 0;
	tail_end(&tail);

	if (result->stops_all)
		result->obstacle = refusal.sqlstate == ERRCODE_STREAM_CLOSED ? "its stream is closed" : "another transaction holds its stream";
	else if (tables_have(TABLE_LETTERS))
		record_letter(group, letter, created_at, sources, (CopyHolder){request.stream_id, request.seq});
}

/*
 * A letter copies one of the group's entries to another stream.  Does the role
 * that chose that stream still have the grants for that?
 */
static bool
is_still_allowed(const StreamGroup *group)
{
	return !OidIsValid(group->dead_letters_role) ||
		   (access_role_allowed(group->dead_letters_role, PRIVILEGE_APPEND, group->dead_letters) &&
			access_role_allowed(group->dead_letters_role, PRIVILEGE_CONSUME, group->prefix));
}

/*
 * Has a user added an index to the table?  The lock that this keeps stops them
 * from doing so now.
 */
static bool
has_index_of_users(TableId id)
{
	Relation table = tables_open(id, RowExclusiveLock);
	bool found = tables_has_other_indexes(id);

	table_close(table, NoLock);
	return found;
}

/*
 * As append_letter(), but any error other than a cancel becomes the result's
 * obstacle.
 */
static void
append_in_subtransaction(const StreamGroup *group, const DeadLetter *letter, LetterResult *result)
{
	MemoryContext context = CurrentMemoryContext;
	ResourceOwner owner = CurrentResourceOwner;

	BeginInternalSubTransaction(NULL);
	MemoryContextSwitchTo(context);
	PG_TRY();
	{
		append_letter(group, letter, result);
		ReleaseCurrentSubTransaction();
	}
	PG_CATCH();
	{
		ErrorData *error;

		MemoryContextSwitchTo(context);
		error = CopyErrorData();
		FlushErrorState();
		RollbackAndReleaseCurrentSubTransaction();
		MemoryContextSwitchTo(context);
		CurrentResourceOwner = owner;
		if (error->sqlerrcode == ERRCODE_QUERY_CANCELED)
			ReThrowError(error);
		result->obstacle = error->message;
		result->stops_all = error->sqlerrcode == ERRCODE_LOCK_NOT_AVAILABLE;
	}
	PG_END_TRY();

	MemoryContextSwitchTo(context);
	CurrentResourceOwner = owner;
}

/*
 * Appends a dead letter, and leaves its memory in the current context.  An
 * index that a user has added can refuse it with any error, which must not fail
 * the claim that came across the letter.
 */
LetterResult
dead_letters_write(const StreamGroup *group, const DeadLetter *letter)
{
	LetterResult result = {0};

	if (!is_still_allowed(group))
		return (LetterResult){.obstacle = "the role that set dead_letters no longer has the grants for it", .stops_all = true};

	/*
	 * Each subtransaction takes an xid, and over 64 in one transaction slow
	 * down every backend's snapshots.
	 */
	if (has_index_of_users(TABLE_ENTRIES) || has_index_of_users(TABLE_CATALOG) ||
		(tables_have(TABLE_LETTERS) && has_index_of_users(TABLE_LETTERS)))
		append_in_subtransaction(group, letter, &result);
	else
		append_letter(group, letter, &result);
	return result;
}

/* Returns a member of a JSON object as text, or 0 if it is missing or null. */
Datum
dead_letters_member(Datum json, const char *key)
{
	LOCAL_FCINFO(fcinfo, 2);
	Datum value;

	InitFunctionCallInfoData(*fcinfo, NULL, 2, InvalidOid, NULL, NULL);
	fcinfo->args[0] = (NullableDatum){json, false};
	fcinfo->args[1] = (NullableDatum){CStringGetTextDatum(key), false};
	value = json_object_field_text(fcinfo);
	return fcinfo->isnull ? (Datum) 0 : value;
}

/*
 * Takes the entry's content out of the text of a letter that is on record.
 * "letter" is 0 or empty if it has been erased as an entry of its own stream.
 */
Payload
dead_letters_payload(Datum letter)
{
	text *json = letter == (Datum) 0 ? NULL : DatumGetTextPP(letter);
	Payload payload = {0};
	Datum base64;

	if (json == NULL || VARSIZE_ANY_EXHDR(json) == 0)
		return payload;
	payload.data = dead_letters_member(PointerGetDatum(json), "data");
	if (payload.data != (Datum) 0)
		return payload;
	base64 = dead_letters_member(PointerGetDatum(json), "bytes");
	if (base64 != (Datum) 0)
		payload.bytes = DirectFunctionCall2(binary_decode, base64, CStringGetTextDatum("base64"));
	else
		payload.end_status = dead_letters_member(PointerGetDatum(json), "end_status");
	return payload;
}

/*
 * A Redactor that keeps what a letter says about its entry, and drops the error
 * and the payload.  A quote inside a JSON string is escaped, so the members can
 * be searched for as text.  Of a letter that SQL has rewritten, nothing stays.
 */
const char *
dead_letters_redact(const char *letter)
{
	const char *attempts = strstr(letter, ", \"attempts\": ");
	const char *error = attempts == NULL ? NULL : strstr(attempts, ", \"error\": ");
	const char *end_status = error == NULL ? NULL : strstr(error, ", \"end_status\": ");

	if (error == NULL || !has_prefix(letter, "{\"group\": "))
		return NULL;
	return psprintf("%.*s, \"error\": null%s", (int) (error - letter), letter, end_status != NULL ? end_status : ", \"data\": \"\"}");
}
