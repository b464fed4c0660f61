/*
 * packed_error.c
 *	  An error in a fixed size, to be raised by another process.
 */
#include "postgres.h"

#include "mb/pg_wchar.h"

#include "autonomous/packed_error.h"

static const Size offsets[PACKED_ERROR_FIELDS] = {
	offsetof(ErrorData, message),
	offsetof(ErrorData, detail),
	offsetof(ErrorData, hint),
	offsetof(ErrorData, context),
	offsetof(ErrorData, schema_name),
	offsetof(ErrorData, table_name),
	offsetof(ErrorData, column_name),
	offsetof(ErrorData, constraint_name),
};

/* Copy an error, and cut each of its texts to fit, between characters. */
void
packed_error_fill(PackedError *packed, const ErrorData *error)
{
	packed->sqlstate = error->sqlerrcode;
	for (int i = 0; i < PACKED_ERROR_FIELDS; i++)
	{
		const char *field = *(char *const *) ((const char *) error + offsets[i]);

		if (field == NULL)
			field = "";
		strlcpy(packed->fields[i], field, pg_mbcliplen(field, (int) strlen(field), sizeof(packed->fields[i]) - 1) + 1);
	}
}

/* Raise a copied error as an error of this process. */
void
packed_error_raise(const PackedError *packed)
{
	ErrorData error = {
		.elevel = ERROR,
		.sqlerrcode = packed->sqlstate,
		.filename = __FILE__,
		.lineno = __LINE__,
		.funcname = __func__,
	};

	for (int i = 0; i < PACKED_ERROR_FIELDS; i++)
		if (packed->fields[i][0] != '\0')
			*(char **) ((char *) &error + offsets[i]) = pstrdup(packed->fields[i]);
	ThrowErrorData(&error);
	pg_unreachable();
}
