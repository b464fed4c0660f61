/*
 * capture_columns.c
 *	  The values of a captured row, as JSON and as text.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "nodes/makefuncs.h"
#include "optimizer/optimizer.h"
#include "rewrite/rewriteHandler.h"
#include "utils/builtins.h"
#include "utils/datum.h"
#include "utils/fmgroids.h"
#include "utils/json.h"
#include "utils/lsyscache.h"
#include "utils/typcache.h"

#include "base/common.h"
#include "capture/capture_columns.h"
#include "capture/capture_settings.h"

static bool type_names_objects(Oid type);

/* Is type_names_objects() true for any field of this composite type? */
static bool
fields_name_objects(Oid type)
{
	TupleDesc desc = lookup_rowtype_tupdesc(type, -1);
	bool found = false;

	for (int i = 0; i < desc->natts && !found; i++)
		found = !TupleDescAttr(desc, i)->attisdropped && type_names_objects(TupleDescAttr(desc, i)->atttypid);
	ReleaseTupleDesc(desc);
	return found;
}

/*
 * Does the type hold, at any depth, a type that prints as the name of an object
 * in a schema?  The output of such a type follows search_path.
 */
static bool
type_names_objects(Oid type)
{
	const TypeCacheEntry *entry = lookup_type_cache(type, 0);

	check_stack_depth();
	switch (type)
	{
		case REGCLASSOID:
		case REGCOLLATIONOID:
		case REGCONFIGOID:
		case REGDICTIONARYOID:
		case REGOPERATOROID:
		case REGOPEROID:
		case REGPROCEDUREOID:
		case REGPROCOID:
		case REGTYPEOID:
			return true;
	}
	switch (entry->typtype)
	{
		case TYPTYPE_COMPOSITE:
			return fields_name_objects(type);
		case TYPTYPE_DOMAIN:
			return type_names_objects(getBaseType(type));
		case TYPTYPE_MULTIRANGE:
			return type_names_objects(get_multirange_range(type));
		case TYPTYPE_RANGE:
			return type_names_objects(get_range_subtype(type));
	}
	return IsTrueArrayType(entry) && type_names_objects(entry->typelem);
}

/* Look up, once per statement, what is needed to print a column's values. */
CaptureColumn *
capture_column_prepare(Relation table, AttrNumber number)
{
	const FormData_pg_attribute *attribute = TupleDescAttr(RelationGetDescr(table), number - 1);
	CaptureColumn *column = palloc0(sizeof(CaptureColumn));
	List *arguments = list_make1(makeVar(1, number, attribute->atttypid, -1, InvalidOid, 0));

	column->number = number;
	column->name = pstrdup(NameStr(attribute->attname));
	column->type = attribute->atttypid;
	column->names_objects = type_names_objects(column->type);

	/* A trigger's row has NULL in place of a virtual column. */
	if (attribute->attgenerated != '\0' && attribute->attgenerated != ATTRIBUTE_GENERATED_STORED)
		column->expression = ExecInitExpr(expression_planner((Expr *) build_column_default(table, number)), NULL);

	/* to_json learns its argument's type from the expression that calls it. */
	fmgr_info(F_TO_JSON, &column->to_json);
	fmgr_info_set_expr((Node *) makeFuncExpr(F_TO_JSON, JSONOID, arguments, InvalidOid, InvalidOid, COERCE_EXPLICIT_CALL),
					   &column->to_json);
	return column;
}

/* Return the column's value in this row, computing it if the column is virtual. */
static NullableDatum
value_of(const CaptureColumn *column, TupleTableSlot *row)
{
	NullableDatum result;
	ExprContext *context;

	if (column->expression == NULL)
	{
		result.value = slot_getattr(row, column->number, &result.isnull);
		return result;
	}

	/* This is freed with the trigger's memory context, which is reset for each row. */
	context = CreateStandaloneExprContext();
	context->ecxt_scantuple = row;
	result.value = ExecEvalExpr(column->expression, context, &result.isnull);
	return result;
}

/* Return the column's value as a cast to text gives it, or NULL for a null. */
char *
capture_column_text(const CaptureColumn *column, TupleTableSlot *row)
{
	NullableDatum datum = value_of(column, row);
	Oid output;
	bool is_varlena;

	if (datum.isnull)
		return NULL;
	if (getBaseType(column->type) == BPCHAROID)
		return TextDatumGetCString(DirectFunctionCall1(rtrim1, datum.value));
	getTypeOutputInfo(column->type, &output, &is_varlena);
	return OidOutputFunctionCall(output, datum.value);
}

/*
 * Do the two rows differ in any of these columns?  We compare bytes, since not
 * every type has an equality, and 1.0 prints unlike 1.00.
 */
bool
capture_columns_differ(const List *columns, TupleTableSlot *a, TupleTableSlot *b)
{
	ListCell *cell;

	foreach(cell, columns)
	{
		const CaptureColumn *column = lfirst(cell);
		const FormData_pg_attribute *attribute = TupleDescAttr(a->tts_tupleDescriptor, column->number - 1);
		NullableDatum in_a = value_of(column, a);
		NullableDatum in_b = value_of(column, b);

		if (in_a.isnull != in_b.isnull ||
			(!in_a.isnull && !datum_image_eq(in_a.value, in_b.value, attribute->attbyval, attribute->attlen)))
			return true;
	}
	return false;
}

static void
print_value(StringInfo json, CaptureColumn *column, NullableDatum datum)
{
	int level;
	text *printed;

	if (datum.isnull)
	{
		appendStringInfoString(json, "null");
		return;
	}
	level = column->names_objects ? capture_settings_fix_search_path() : SETTINGS_UNCHANGED;
	printed = DatumGetTextPP(FunctionCall1(&column->to_json, datum.value));
	capture_settings_restore(level);
	appendBinaryStringInfo(json, VARDATA_ANY(printed), VARSIZE_ANY_EXHDR(printed));
	pfree(printed);
}

/*
 * Append these columns of the row as a JSON object, or "null" if there is no
 * row.  The result is spelt as by row_to_json, which we cannot call because it
 * neither leaves out columns nor computes virtual ones.
 */
void
capture_columns_print(StringInfo json, const List *columns, TupleTableSlot *row)
{
	ListCell *cell;

	if (row == NULL)
	{
		appendStringInfoString(json, "null");
		return;
	}
	appendStringInfoChar(json, '{');
	foreach(cell, columns)
	{
		CaptureColumn *column = lfirst(cell);

		if (foreach_current_index(cell) > 0)
			appendStringInfoChar(json, ',');
		escape_json(json, column->name);
		appendStringInfoChar(json, ':');
		print_value(json, column, value_of(column, row));
	}
	appendStringInfoChar(json, '}');
}
