/*
 * capture.c
 *	  stream_capture, the trigger that appends a table's changes.
 *
 * Each change becomes one entry, a JSON object, in the transaction that made
 * the change.  capture_options.c parses the trigger's arguments,
 * capture_columns.c prints the rows, and capture_settings.c makes the result
 * independent of the writer's session.
 */
#include "postgres.h"

#include "commands/trigger.h"
#include "utils/builtins.h"
#include "utils/json.h"
#include "utils/lsyscache.h"

#include "acl/access.h"
#include "base/common.h"
#include "base/names.h"
#include "capture/capture_columns.h"
#include "capture/capture_options.h"
#include "capture/capture_settings.h"
#include "rel/tables.h"
#include "stream/append.h"
#include "xact/transaction.h"

/* What a trigger does on one table.  It is kept in fn_extra for a statement. */
typedef struct Capture
{
	Relation table;
	CaptureOptions options;
	CaptureColumn *by; /* the column that completes the stream's name, or NULL */
	List *shown;	   /* a CaptureColumn for each column in an event */
} Capture;

NORETURN static void
raise_misused(const char *detail, const char *hint)
{
	ereport(ERROR,
			errcode(ERRCODE_E_R_I_E_TRIGGER_PROTOCOL_VIOLATED),
			errmsg("stream_capture cannot be used in this way"),
			errdetail("%s", detail),
			errhint("%s", hint));
}

/* Return the call's trigger data, after checking that we support such a trigger. */
static const TriggerData *
checked_trigger(FunctionCallInfo fcinfo)
{
	const TriggerData *trigger = (TriggerData *) fcinfo->context;

	if (!CALLED_AS_TRIGGER(fcinfo) || !TRIGGER_FIRED_AFTER(trigger->tg_event) || trigger->tg_trigger->tgnargs == 0 ||
		!(TRIGGER_FIRED_FOR_ROW(trigger->tg_event) || TRIGGER_FIRED_BY_TRUNCATE(trigger->tg_event)))
		raise_misused("It must be fired AFTER each ROW or AFTER TRUNCATE, with a stream name as its first argument.",
					  "Use CREATE TRIGGER ... AFTER ... FOR EACH ROW EXECUTE FUNCTION stream_capture('name').");

	/*
	 * The library of 0.1.0 let anyone with the TRIGGER privilege create such a
	 * trigger without a grant.  The update script refuses while one exists.
	 */
	if ((trigger->tg_trigger->tgnargs > 1 || TRIGGER_FIRED_BY_TRUNCATE(trigger->tg_event)) &&
		tables_schema_version() == SCHEMA_0_1)
		raise_misused("Options and TRUNCATE need version 0.2.0 of the extension.",
					  "Drop the trigger, run ALTER EXTENSION streams UPDATE, and create it again.");
	return trigger;
}

static Capture *
prepare_capture(const TriggerData *trigger, MemoryContext context)
{
	MemoryContext caller = MemoryContextSwitchTo(context);
	Relation table = trigger->tg_relation;
	Capture *capture = palloc0(sizeof(Capture));

	capture->table = table;
	capture->options = capture_options_parse(trigger->tg_trigger, table);
	if (capture->options.by != InvalidAttrNumber)
		capture->by = capture_column_prepare(table, capture->options.by);
	for (AttrNumber number = 1; number <= RelationGetNumberOfAttributes(table); number++)
		if (!TupleDescAttr(RelationGetDescr(table), number - 1)->attisdropped && capture_options_show(&capture->options, number))
			capture->shown = lappend(capture->shown, capture_column_prepare(table, number));
	MemoryContextSwitchTo(caller);
	return capture;
}

/* Return the name of the stream that gets the events of this row. */
static const char *
stream_of(const Capture *capture, TupleTableSlot *row)
{
	const char *suffix;

	if (capture->by == NULL)
		return capture->options.name;

	suffix = capture_column_text(capture->by, row);
	if (suffix == NULL)
		ereport(ERROR,
				errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
				errmsg("column \"%s\" of relation \"%s\" cannot be null, since it names a stream",
					   capture->by->name, RelationGetRelationName(capture->table)),
				errhint("Give the trigger a WHEN condition to leave such rows out."));
	return checked_name(CStringGetTextDatum(psprintf("%s%s", capture->options.name, suffix)), "stream name");
}

/* Append one event to the stream.  Either row may be NULL. */
static void
append_event(const Capture *capture, const char *stream, const char *op, TupleTableSlot *old, TupleTableSlot *new)
{
	StringInfoData json;
	int guc_nest_level;

	transaction_begin_write("stream_capture()");
	guc_nest_level = capture_settings_pin_formats();
	initStringInfo(&json);
	appendStringInfo(&json, "{\"op\": \"%s\", \"schema\": ", op);
	escape_json(&json, get_namespace_name(RelationGetNamespace(capture->table)));
	appendStringInfoString(&json, ", \"table\": ");
	escape_json(&json, RelationGetRelationName(capture->table));
	appendStringInfoString(&json, ", \"old\": ");
	capture_columns_print(&json, capture->shown, old);
	appendStringInfoString(&json, ", \"new\": ");
	capture_columns_print(&json, capture->shown, new);
	appendStringInfoChar(&json, '}');
	capture_settings_restore(guc_nest_level);

	append_text(stream, cstring_to_text_with_len(json.data, json.len));
}

/*
 * Append the event of an UPDATE.  If the trigger chooses columns, an UPDATE
 * that changes none of those shown has no event.
 */
static void
capture_update(const Capture *capture, TupleTableSlot *old, TupleTableSlot *new)
{
	const char *from = stream_of(capture, old);
	const char *to = stream_of(capture, new);

	/*
	 * A row that moves to another stream is deleted in one and inserted in the
	 * other, whose readers may have no right to see both versions.
	 */
	if (strcmp(from, to) != 0)
	{
		append_event(capture, from, "DELETE", old, NULL);
		append_event(capture, to, "INSERT", NULL, new);
	}
	else if (capture->options.listed == NULL || capture_columns_differ(capture->shown, old, new))
		append_event(capture, to, "UPDATE", old, new);
}

static void
capture_truncate(const Capture *capture)
{
	if (capture->by != NULL)
		raise_misused("TRUNCATE has no row to take the column of \"by\" from.",
					  "Leave the option out of this trigger.");
	append_event(capture, capture->options.name, "TRUNCATE", NULL, NULL);
}

/*
 * Require an append grant of each role that the trigger names as its creator.
 * The owner's grant must not serve a role that has since lost its own.
 */
static void
check_creators(const Capture *capture, const Trigger *trigger)
{
	ListCell *cell;

	foreach(cell, capture->options.creators)
	{
		const char *name = lfirst(cell);
		Oid role = get_role_oid(name, true);

		if (!OidIsValid(role) || !access_role_allowed(role, PRIVILEGE_APPEND, capture->options.name))
			ereport(ERROR,
					errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
					errmsg("permission denied for stream \"%s\"", capture->options.name),
					errdetail("Trigger \"%s\" on \"%s\" was created by role \"%s\", and no role of that name has an \"append\" grant that covers the stream.",
							  trigger->tgname, RelationGetRelationName(capture->table), name),
					errhint("The table's owner can drop the trigger, or replace it with one without the argument \"creator\"."));
	}
}

SQL_FUNCTION(stream_capture)
{
	const TriggerData *trigger = checked_trigger(fcinfo);
	TupleTableSlot *row = trigger->tg_trigslot;
	const Capture *capture;

	if (fcinfo->flinfo->fn_extra == NULL)
		fcinfo->flinfo->fn_extra = prepare_capture(trigger, fcinfo->flinfo->fn_mcxt);
	capture = fcinfo->flinfo->fn_extra;

	/* Check the table owner's grant without becoming that role, so casts to json run as whoever wrote the row. */
	access_require_of(capture->table->rd_rel->relowner, PRIVILEGE_APPEND, capture->options.name);
	check_creators(capture, trigger->tg_trigger);

	if (TRIGGER_FIRED_BY_INSERT(trigger->tg_event))
		append_event(capture, stream_of(capture, row), "INSERT", NULL, row);
	else if (TRIGGER_FIRED_BY_DELETE(trigger->tg_event))
		append_event(capture, stream_of(capture, row), "DELETE", row, NULL);
	else if (TRIGGER_FIRED_BY_UPDATE(trigger->tg_event))
		capture_update(capture, row, trigger->tg_newslot);
	else
		capture_truncate(capture);
	return PointerGetDatum(NULL);
}
