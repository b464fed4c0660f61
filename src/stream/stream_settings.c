/*
 * stream_settings.c
 *	  The settings of a stream as arguments; stream_set_defaults and stream_defaults.
 */
#include "postgres.h"

#include "utils/builtins.h"
#include "utils/jsonb.h"
#include "utils/snapmgr.h"

#include "acl/access.h"
#include "base/arguments.h"
#include "base/result_set.h"
#include "stream/stream_settings.h"
#include "xact/transaction.h"

/* JSON's null is the zero that clears it. */
static Datum
metadata_argument(FunctionCallInfo fcinfo, int n, const char *name)
{
	Jsonb *metadata = PG_GETARG_JSONB_P(n);
	JsonbValue scalar;

	check_payload_size(VARSIZE(metadata) - VARHDRSZ, name);
	if (JsonbExtractScalar(&metadata->root, &scalar) && scalar.type == jbvNull)
		return (Datum) 0;
	return PointerGetDatum(metadata);
}

/* They follow the first argument, and metadata is last or missing. */
GivenSettings
settings_arguments(FunctionCallInfo fcinfo, const char *name)
{
	GivenSettings given = {
		.ttl = !PG_ARGISNULL(1),
		.max_entries = !PG_ARGISNULL(2),
		.max_age = !PG_ARGISNULL(3),
		.idle_timeout = !PG_ARGISNULL(4),
		.metadata = PG_NARGS() > 5 && !PG_ARGISNULL(5),
	};

	if (given.ttl)
		given.values.ttl = interval_argument(fcinfo, 1, "ttl", name);
	if (given.max_entries)
		given.values.max_entries = checked_number(PG_GETARG_INT64(2), 0, "max_entries", name);
	if (given.max_age)
		given.values.max_age = interval_argument(fcinfo, 3, "max_age", name);
	if (given.idle_timeout)
		given.values.idle_timeout = interval_argument(fcinfo, 4, "idle_timeout", name);
	if (given.metadata)
		given.values.metadata = metadata_argument(fcinfo, 5, name);
	return given;
}

SQL_FUNCTION(stream_set_defaults)
{
	const char *prefix = prefix_argument(fcinfo, 0);
	GivenSettings given = settings_arguments(fcinfo, NULL);

	access_require(PRIVILEGE_MANAGE, prefix);
	transaction_begin_write("stream_set_defaults()");
	defaults_set(prefix, &given);
	PG_RETURN_VOID();
}

static bool
has_any_grant(const char *prefix)
{
	for (Privilege privilege = 0; privilege < NUM_PRIVILEGES; privilege++)
		if (privilege != PRIVILEGE_LISTEN && access_allowed(privilege, prefix))
			return true;
	return false;
}

SQL_FUNCTION(stream_get_defaults)
{
	ReturnSetInfo *result = result_set_begin(fcinfo, PREFIXES_COLUMNS);
	RowScan rows;

	rows_begin(&rows, INDEX_PREFIXES, GetActiveSnapshot(), 0, NULL);
	while (rows_next(&rows, ForwardScanDirection))
		if (has_any_grant(TextDatumGetCString(rows.values[PREFIXES_PREFIX])))
			tuplestore_putvalues(result->setResult, result->setDesc, rows.values, rows.nulls);
	rows_end(&rows);
	return (Datum) 0;
}
