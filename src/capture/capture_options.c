/*
 * capture_options.c
 *	  The arguments of a capture trigger.
 *
 * Columns are looked up by name in the table that fired, which may be a
 * partition with an order of its own.  A name that is gone is an error, so a
 * column that was left out cannot appear by being renamed.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "parser/parse_coerce.h"
#include "parser/parse_relation.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/varlena.h"

#include "base/common.h"
#include "base/names.h"
#include "capture/capture_options.h"

/* One argument after the first, with what an error needs to say where it stands. */
typedef struct TriggerArgument
{
	const char *text;
	const Trigger *trigger;
	Relation table;
} TriggerArgument;

NORETURN static void
raise_invalid(const TriggerArgument *option, int code, const char *detail)
{
	ereport(ERROR,
			errcode(code),
			errmsg("invalid option \"%s\" in trigger \"%s\" on \"%s\"",
				   option->text, option->trigger->tgname, RelationGetRelationName(option->table)),
			errdetail("%s", detail),
			errhint("The options are by=column, and only=columns or except=columns. Quote column names as in SQL."));
}

static AttrNumber
find_column(const TriggerArgument *option, const char *name)
{
	int column = attnameAttNum(option->table, name, false);

	if (column == InvalidAttrNumber)
		ereport(ERROR,
				errcode(ERRCODE_UNDEFINED_COLUMN),
				errmsg("column \"%s\" of relation \"%s\" does not exist", name, RelationGetRelationName(option->table)),
				errdetail("Trigger \"%s\" names it in the option \"%s\".", option->trigger->tgname, option->text),
				errhint("If the column was renamed or dropped, replace the trigger. Quote column names as in SQL."));
	return (AttrNumber) column;
}

/* Return the numbers of the columns that follow the "=".  There is at least one. */
static Bitmapset *
listed_columns(const TriggerArgument *option)
{
	Bitmapset *columns = NULL;
	List *names;
	ListCell *cell;

	if (!SplitIdentifierString(pstrdup(strchr(option->text, '=') + 1), ',', &names) || names == NIL)
		raise_invalid(option, ERRCODE_INVALID_PARAMETER_VALUE, "The value is not a list of column names.");
	foreach(cell, names)
		columns = bms_add_member(columns, find_column(option, lfirst(cell)));
	return columns;
}

/* Does each value of the type have one spelling, whatever the settings? */
static bool
can_name_stream(Oid type)
{
	Oid base = getBaseType(type);

	return base == INT2OID || base == INT4OID || base == INT8OID || base == UUIDOID ||
		   TypeCategory(base) == TYPCATEGORY_STRING;
}

static void
parse_by(CaptureOptions *options, const TriggerArgument *option)
{
	int column;
	Oid type;

	if (options->by != InvalidAttrNumber || !bms_get_singleton_member(listed_columns(option), &column))
		raise_invalid(option, ERRCODE_INVALID_PARAMETER_VALUE, "Only one column can name the stream.");
	type = attnumTypeId(option->table, column);
	if (!can_name_stream(type))
		raise_invalid(option, ERRCODE_INVALID_PARAMETER_VALUE,
					  psprintf("The column is of type %s, not of a text, integer or uuid type.", format_type_be(type)));
	options->by = (AttrNumber) column;
}

static void
parse_columns(CaptureOptions *options, const TriggerArgument *option, bool only)
{
	if (options->listed != NULL)
		raise_invalid(option, ERRCODE_INVALID_PARAMETER_VALUE, "An earlier option has chosen the columns already.");
	options->listed = listed_columns(option);
	options->only = only;
}

static void
parse_option(CaptureOptions *options, const TriggerArgument *option)
{
	if (strchr(option->text, '=') == NULL)
		raise_invalid(option, ERRCODE_E_R_I_E_TRIGGER_PROTOCOL_VIOLATED, "Each argument after the first must be name=value.");
	else if (has_prefix(option->text, "by="))
		parse_by(options, option);
	else if (has_prefix(option->text, "only="))
		parse_columns(options, option, true);
	else if (has_prefix(option->text, "except="))
		parse_columns(options, option, false);
	else if (has_prefix(option->text, CREATOR_OPTION))
		options->creators = lappend(options->creators, pstrdup(option->text + strlen(CREATOR_OPTION)));
	else
		raise_invalid(option, ERRCODE_INVALID_PARAMETER_VALUE, "There is no option of this name.");
}

/* Parse and check the arguments of a trigger, which has at least one. */
CaptureOptions
capture_options_parse(const Trigger *trigger, Relation table)
{
	Datum name = CStringGetTextDatum(trigger->tgargs[0]);
	CaptureOptions options = {0};

	for (int i = 1; i < trigger->tgnargs; i++)
		parse_option(&options, &(TriggerArgument){.text = trigger->tgargs[i], .trigger = trigger, .table = table});
	options.name = options.by == InvalidAttrNumber ? checked_name(name, "stream name") : checked_prefix(name);
	return options;
}

/* Do events include this column? */
bool
capture_options_show(const CaptureOptions *options, AttrNumber column)
{
	return bms_is_member(column, options->listed) == options->only;
}
