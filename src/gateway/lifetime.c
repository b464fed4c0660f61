/*
 * lifetime.c
 *	  stream_describe, stream_renew, stream_expire and stream_delete_many.
 *
 * Each takes the streams of many remote callers, answers for each on its own,
 * and waits for no other transaction.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/xlog.h"
#include "utils/builtins.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "acl/access.h"
#include "base/arguments.h"
#include "base/errors.h"
#include "base/result_set.h"
#include "gateway/properties.h"
#include "retention/retention_pass.h"
#include "stream/lifecycle.h"
#include "stream/positions.h"
#include "stream/retention_gate.h"
#include "xact/transaction.h"

#define MAX_ELEMENTS 1000000

/* The columns of stream_describe. */
enum
{
	DESCRIBE_STREAM_ID,
	DESCRIBE_CONTENT_TYPE,
	DESCRIBE_TRIMMED_SEQ,
	DESCRIBE_HEAD,
	DESCRIBE_CLOSED,
	DESCRIBE_TTL,
	DESCRIBE_SLIDING,
	DESCRIBE_DEADLINE,
	DESCRIBE_EXPIRES_AT,
	DESCRIBE_EXPIRED,
	DESCRIBE_ERROR,
	DESCRIBE_COLUMNS
};

/* A stream as a snapshot shows it. */
typedef struct Description
{
	Stream stream;
	Properties properties;
	int64 head; /* of the payloads, so it leaves out the end entry */
	bool closed;
	TimestampTz expires_at;
	bool expired;
} Description;

/* One element of the arguments. */
typedef struct Element
{
	const char *name;
	int64 stream_id; /* or ANY_STREAM_ID */
	Privilege privilege;
	int error; /* an SQLSTATE that refuses the element, or 0 */
} Element;

typedef void ElementFunction(const Element *element, ReturnSetInfo *result);

/* Is nothing in the way of a stream's expiry, once its time has come?  Retention has the last word. */
static bool
is_free_to_expire(const Stream *stream, int64 head)
{
	TimestampTz due_at;
	LastEntry last;

	entries_last_written(stream, PG_INT64_MAX, &last);
	if (last.kind != ENTRY_END && interval_microseconds(&stream->settings.ttl) > 0 && features_will_append(stream, &due_at) != LAG_NONE)
		return false;
	return last.seq <= head && retention_gate_is_open() && features_held_by(stream, last.seq) == NIL;
}

static bool
describe(const Element *element, Snapshot snapshot, Description *result)
{
	Stream *stream = &result->stream;
	TimestampTz by_ttl = NEVER;
	LastEntry last;
	int64 head;

	if (!catalog_find(element->name, snapshot, stream, NULL))
		return false;
	result->properties = properties_find(stream->id, snapshot);
	head = head_for_readers(stream, snapshot);
	entries_last_visible(stream, snapshot, &last);

	if (interval_microseconds(&stream->settings.ttl) > 0)
		by_ttl = interval_after(last.kind == ENTRY_NONE ? stream->touched_at : Max(stream->touched_at, last.created_at),
								&stream->settings.ttl);
	result->expires_at = properties_expiry(&result->properties, stream, by_ttl);
	result->expired = result->expires_at <= GetCurrentTimestamp() && is_free_to_expire(stream, head);

	result->closed = last.kind == ENTRY_END && last.seq == head;
	if (result->closed)
		entries_last_visible_up_to(stream, snapshot, head - 1, &last);
	result->head = result->closed ? last.seq : head;
	return true;
}

/* Add a row whose last column is the SQLSTATE, unless that is 0, and whose others are NULL. */
static void
add_error(ReturnSetInfo *result, int error)
{
	int last = result->setDesc->natts - 1;
	Datum values[DESCRIBE_COLUMNS] = {0};
	bool nulls[DESCRIBE_COLUMNS];

	memset(nulls, true, sizeof(nulls));
	nulls[last] = error == 0;
	if (error != 0)
		values[last] = CStringGetTextDatum(unpack_sql_state(error));
	tuplestore_putvalues(result->setResult, result->setDesc, values, nulls);
}

static void
add_description(ReturnSetInfo *result, const Description *description)
{
	const Properties *properties = &description->properties;
	const Interval *ttl = &description->stream.settings.ttl;
	Datum values[DESCRIBE_COLUMNS] = {
		[DESCRIBE_STREAM_ID] = Int64GetDatum(description->stream.id),
		[DESCRIBE_CONTENT_TYPE] = properties->content_type != NULL ? CStringGetTextDatum(properties->content_type) : (Datum) 0,
		[DESCRIBE_TRIMMED_SEQ] = Int64GetDatum(description->stream.trimmed_seq),
		[DESCRIBE_HEAD] = Int64GetDatum(description->head),
		[DESCRIBE_CLOSED] = BoolGetDatum(description->closed),
		[DESCRIBE_TTL] = PointerGetDatum(ttl),
		[DESCRIBE_SLIDING] = BoolGetDatum(properties->sliding && interval_microseconds(ttl) > 0),
		[DESCRIBE_DEADLINE] = TimestampTzGetDatum(properties->deadline),
		[DESCRIBE_EXPIRES_AT] = TimestampTzGetDatum(description->expires_at),
		[DESCRIBE_EXPIRED] = BoolGetDatum(description->expired),
	};
	bool nulls[DESCRIBE_COLUMNS] = {
		[DESCRIBE_CONTENT_TYPE] = properties->content_type == NULL,
		[DESCRIBE_TTL] = interval_microseconds(ttl) == 0,
		[DESCRIBE_DEADLINE] = properties->deadline == NEVER,
		[DESCRIBE_EXPIRES_AT] = description->expires_at == NEVER,
		[DESCRIBE_ERROR] = true,
	};

	tuplestore_putvalues(result->setResult, result->setDesc, values, nulls);
}

/* Check element i of the arguments, for a caller who needs "privilege" unless "privileges" names another. */
static Element
check_element(const Elements *streams, const Elements *ids, const Elements *privileges, Privilege privilege, int i)
{
	Element element = {.privilege = privilege};

	if (!element_is_null(privileges, i))
		element.privilege = access_privilege_named(TextDatumGetCString(privileges->values[i]));
	if (!element_is_null(ids, i))
		element.stream_id = DatumGetInt64(ids->values[i]);

	if (streams->nulls[i])
		element.error = ERRCODE_NULL_VALUE_NOT_ALLOWED;
	else if (!name_is_valid(streams->values[i]) || (!element_is_null(ids, i) && element.stream_id < 1) ||
			 element.privilege >= PRIVILEGE_LISTEN)
		element.error = ERRCODE_INVALID_PARAMETER_VALUE;
	else
	{
		element.name = TextDatumGetCString(streams->values[i]);
		if (!access_allowed(element.privilege, element.name))
			element.error = ERRCODE_INSUFFICIENT_PRIVILEGE;
	}
	return element;
}

/*
 * Have "function" add a row for each element that passes the checks.  The
 * arguments are the streams, their ids and, in some functions, the privileges.
 */
static Datum
for_each_element(FunctionCallInfo fcinfo, Privilege privilege, ElementFunction *function)
{
	ReturnSetInfo *result = result_set_begin(fcinfo, DESCRIBE_COLUMNS);
	Elements streams = array_argument(fcinfo, 0, "streams", MAX_ELEMENTS);
	Elements ids = per_stream_argument(fcinfo, 1, "stream_ids", streams.count);
	Elements privileges = PG_NARGS() > 2 ? per_stream_argument(fcinfo, 2, "privileges", streams.count) : (Elements){0};
	MemoryContext scratch = AllocSetContextCreate(CurrentMemoryContext, "streams element", ALLOCSET_DEFAULT_SIZES);
	MemoryContext old_context = MemoryContextSwitchTo(scratch);

	for (int i = 0; i < streams.count; i++)
	{
		Element element = check_element(&streams, &ids, &privileges, privilege, i);

		CHECK_FOR_INTERRUPTS();
		if (element.error != 0)
			add_error(result, element.error);
		else
			function(&element, result);
		MemoryContextReset(scratch);
	}
	MemoryContextSwitchTo(old_context);
	MemoryContextDelete(scratch);
	return (Datum) 0;
}

/* Begin a write.  Like every other, it locks stream_entries first. */
static void
lock_entries(void)
{
	table_close(tables_open(TABLE_ENTRIES, RowExclusiveLock), NoLock);
}

/*
 * A stream_id only tells a standby which stream the caller has seen elsewhere.
 * A stream that has replaced that one is described all the same.
 */
static void
describe_element(const Element *element, ReturnSetInfo *result)
{
	Description description;
	bool found = describe(element, GetActiveSnapshot(), &description);

	if (RecoveryInProgress() && element->stream_id > (found ? description.stream.id : ANY_STREAM_ID) &&
		!catalog_is_gone(element->name, element->stream_id))
		add_error(result, ERRCODE_LOCK_NOT_AVAILABLE);
	else if (found)
		add_description(result, &description);
	else
		add_error(result, ERRCODE_STREAM_GONE);
}

SQL_FUNCTION(stream_describe)
{
	return for_each_element(fcinfo, PRIVILEGE_READ, describe_element);
}

static void
renew_element(const Element *element, ReturnSetInfo *result)
{
	Stream stream;

	if (!catalog_find(element->name, LATEST, &stream, NULL) || !stream_id_matches(element->stream_id, stream.id))
		add_error(result, ERRCODE_STREAM_GONE);
	else
		add_error(result, properties_renew(stream.id) ? 0 : ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE);
}

SQL_FUNCTION(stream_renew)
{
	transaction_begin_attempt("stream_renew()");
	lock_entries();
	return for_each_element(fcinfo, PRIVILEGE_READ, renew_element);
}

/*
 * Make the pass that retention would make in a while.  A stream that has not
 * expired is not even locked, since the caller may have no right to change it.
 */
static void
expire_element(const Element *element, ReturnSetInfo *result)
{
	Snapshot snapshot = rows_register_latest();
	int64 budget = PG_INT32_MAX;
	Description description;
	TimestampTz changed_at;
	Stream stream;
	bool found = describe(element, snapshot, &description) && stream_id_matches(element->stream_id, description.stream.id);

	UnregisterSnapshot(snapshot);
	if (!found)
		add_error(result, ERRCODE_STREAM_GONE);
	else if (description.expired && retention_gate_allows_work() &&
			 retention_pass((Recheck){description.stream.id}, &budget, &changed_at) == PASS_SKIPPED)
		add_error(result, ERRCODE_LOCK_NOT_AVAILABLE);
	else if (catalog_find_id(description.stream.id, LATEST, &stream) && stream.name != NULL)
		add_error(result, ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE);
	else
		add_error(result, 0);
}

SQL_FUNCTION(stream_expire)
{
	transaction_begin_attempt("stream_expire()");
	lock_entries();
	return for_each_element(fcinfo, PRIVILEGE_READ, expire_element);
}

static void
delete_element(const Element *element, ReturnSetInfo *result)
{
	RowLockResult locked = ROW_CHANGED;
	Stream stream;

	if (catalog_find(element->name, LATEST, &stream, NULL) && stream_id_matches(element->stream_id, stream.id))
		locked = catalog_try_lock(stream.id, &stream);

	if (locked == ROW_BUSY)
		add_error(result, ERRCODE_LOCK_NOT_AVAILABLE);
	else if (locked == ROW_CHANGED || stream.name == NULL)
		add_error(result, ERRCODE_STREAM_GONE);
	else
	{
		lifecycle_delete(&stream);
		add_error(result, 0);
	}
}

SQL_FUNCTION(stream_delete_many)
{
	transaction_begin_write("stream_delete_many()");
	lock_entries();
	return for_each_element(fcinfo, PRIVILEGE_MANAGE, delete_element);
}
