/*
 * binary.h
 *		A statement's parameters and results, in PostgreSQL's binary format.
 */
#ifndef BINARY_H
#define BINARY_H

#include <libpq-fe.h>

#include "serve/buffer.h"

#define MAX_PARAMETERS 13

typedef enum SqlType
{
	SQL_BOOLEAN,
	SQL_BIGINT,
	SQL_TEXT,
	SQL_BYTEA,
	SQL_INTERVAL,
	SQL_TIMESTAMPTZ
} SqlType;

typedef struct Array
{
	Buffer bytes;
	uint32_t count;
	bool has_values; /* otherwise it is sent as NULL */
} Array;

/* All zeros is a list of none. */
typedef struct Parameters
{
	int count;
	Oid types[MAX_PARAMETERS];
	Array values[MAX_PARAMETERS];
} Parameters;

/* Each adds the next parameter. */
extern void parameters_add_bigint(Parameters *parameters, int64_t value);
extern Array *parameters_add_array(Parameters *parameters, SqlType element_type);
extern void parameters_reset(Parameters *parameters);

/* Each adds the next element, which is NULL unless "given". */
extern void array_add_null(Array *array);
extern void array_add_bytes(Array *array, Slice bytes);
extern void array_add_text(Array *array, const char *text_or_null);
extern void array_add_true(Array *array, bool given);
extern void array_add_bigint(Array *array, bool given, int64_t value);
extern void array_add_interval(Array *array, bool given, int64_t microseconds);
extern void array_add_timestamp(Array *array, bool given, int64_t unix_us);

/* NULL reads as false, 0 or no bytes. */
extern bool field_boolean(const PGresult *result, int row, int column);
extern int64_t field_bigint(const PGresult *result, int row, int column);
extern int64_t field_interval(const PGresult *result, int row, int column);
extern int64_t field_timestamp(const PGresult *result, int row, int column);
extern Slice field_bytes(const PGresult *result, int row, int column);
extern const char *field_text_or_null(const PGresult *result, int row, int column);
extern void field_each_element(const PGresult *result, int row, int column, void (*function)(Slice element));

#endif /* BINARY_H */
