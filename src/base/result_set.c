/*
 * result_set.c
 *	  Where a set-returning function or a procedure puts its rows.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "funcapi.h"

#include "base/result_set.h"

/*
 * Set up the tuplestore of a set-returning function that fills "columns"
 * columns.  An older version of the SQL may declare fewer, and gets the first
 * ones.
 */
ReturnSetInfo *
result_set_begin(FunctionCallInfo fcinfo, int columns)
{
	ReturnSetInfo *result = (ReturnSetInfo *) fcinfo->resultinfo;
	bool described = result != NULL && IsA(result, ReturnSetInfo) && result->expectedDesc != NULL;

	/* Working the row type out again costs more than a short read does. */
	InitMaterializedSRF(fcinfo, described ? MAT_SRF_USE_EXPECTED_DESC : 0);

	result = (ReturnSetInfo *) fcinfo->resultinfo;
	if (result->setDesc->natts > columns)
		ereport(ERROR,
				errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("the loaded streams library is older than the extension's functions"),
				errhint("Restart the server to load the installed version."));
	return result;
}

/*
 * Return the result type of a procedure with one INOUT argument.  Call this
 * before waiting, because the procedure may be dropped during the wait.
 */
TupleDesc
result_of_procedure(FunctionCallInfo fcinfo)
{
	TupleDesc desc;

	if (get_call_result_type(fcinfo, NULL, &desc) != TYPEFUNC_COMPOSITE || desc->natts != 1)
		elog(ERROR, "procedure must have one output argument");
	return BlessTupleDesc(desc);
}

/* Make the result row for a type from result_of_procedure(). */
Datum
result_of_one_value(TupleDesc desc, Datum value)
{
	bool isnull = false;

	return HeapTupleGetDatum(heap_form_tuple(desc, &value, &isnull));
}
