/*
 * binary.c
 *		A statement's parameters and results, in PostgreSQL's binary format.
 *
 * Payloads then need no escaping on either side, and no setting of the session
 * changes how a time is written.
 */
#include "serve/binary.h"

#include <assert.h>
#include <endian.h>

/* An array starts with five words: dimensions, flags, element type, length and lower bound. */
#define ARRAY_LENGTH_AT 12
#define ARRAY_HEADER_BYTES 20

/* PostgreSQL counts from the year 2000. */
#define POSTGRES_EPOCH_US INT64_C(946684800000000)
#define DAY_US INT64_C(86400000000)

/* A parameter's buffer is kept for the next statement, unless it has grown beyond this. */
#define MAX_KEPT_BYTES (256 * 1024)

static const struct
{
	Oid element;
	Oid array;
} type_oids[] = {
	[SQL_BOOLEAN] = {16, 1000},
	[SQL_BIGINT] = {20, 1016},
	[SQL_TEXT] = {25, 1009},
	[SQL_BYTEA] = {17, 1001},
	[SQL_INTERVAL] = {1186, 1187},
	[SQL_TIMESTAMPTZ] = {1184, 1185},
};

static void
add_word(Buffer *buffer, uint32_t word)
{
	word = htobe32(word);
	buffer_add(buffer, &word, sizeof(word));
}

static int32_t
read_word(const char *bytes)
{
	uint32_t word;

	memcpy(&word, bytes, sizeof(word));
	return (int32_t) be32toh(word);
}

static Array *
next_parameter(Parameters *parameters, Oid type)
{
	assert(parameters->count < MAX_PARAMETERS);
	parameters->types[parameters->count] = type;
	return &parameters->values[parameters->count++];
}

void
parameters_add_bigint(Parameters *parameters, int64_t value)
{
	Array *parameter = next_parameter(parameters, type_oids[SQL_BIGINT].element);
	uint64_t bytes = htobe64(value);

	buffer_add(&parameter->bytes, &bytes, sizeof(bytes));
	parameter->has_values = true;
}

Array *
parameters_add_array(Parameters *parameters, SqlType element_type)
{
	Array *array = next_parameter(parameters, type_oids[element_type].array);
	uint32_t header[] = {1, 0, type_oids[element_type].element, 0, 1};

	for (size_t i = 0; i < lengthof(header); i++)
		add_word(&array->bytes, header[i]);
	return array;
}

void
parameters_reset(Parameters *parameters)
{
	for (; parameters->count > 0; parameters->count--)
	{
		Array *array = &parameters->values[parameters->count - 1];

		if (array->bytes.capacity > MAX_KEPT_BYTES)
			buffer_free(&array->bytes);
		array->bytes.length = 0;
		array->count = 0;
		array->has_values = false;
	}
}

static void
begin_element(Array *array, uint32_t length)
{
	uint32_t count = htobe32(++array->count);

	memcpy(array->bytes.data + ARRAY_LENGTH_AT, &count, sizeof(count));
	add_word(&array->bytes, length);
}

void
array_add_null(Array *array)
{
	begin_element(array, UINT32_MAX);
}

void
array_add_bytes(Array *array, Slice bytes)
{
	begin_element(array, bytes.length);
	buffer_add(&array->bytes, bytes.data, bytes.length);
	array->has_values = true;
}

static void
add_if_given(Array *array, bool given, const void *bytes, size_t length)
{
	if (given)
		array_add_bytes(array, (Slice){bytes, length});
	else
		array_add_null(array);
}

void
array_add_text(Array *array, const char *text_or_null)
{
	add_if_given(array, text_or_null != NULL, text_or_null, text_or_null != NULL ? strlen(text_or_null) : 0);
}

void
array_add_true(Array *array, bool given)
{
	add_if_given(array, given, "\1", 1);
}

void
array_add_bigint(Array *array, bool given, int64_t value)
{
	uint64_t bytes = htobe64(value);

	add_if_given(array, given, &bytes, sizeof(bytes));
}

/* The second half has the days and the months. */
void
array_add_interval(Array *array, bool given, int64_t microseconds)
{
	uint64_t bytes[] = {htobe64(microseconds), 0};

	add_if_given(array, given, bytes, sizeof(bytes));
}

void
array_add_timestamp(Array *array, bool given, int64_t unix_us)
{
	array_add_bigint(array, given, unix_us - POSTGRES_EPOCH_US);
}

bool
field_boolean(const PGresult *result, int row, int column)
{
	return *PQgetvalue(result, row, column) != '\0';
}

int64_t
field_bigint(const PGresult *result, int row, int column)
{
	uint64_t bytes = 0;

	if (PQgetlength(result, row, column) >= (int) sizeof(bytes))
		memcpy(&bytes, PQgetvalue(result, row, column), sizeof(bytes));
	return (int64_t) be64toh(bytes);
}

/* In microseconds.  As in the extension, a month has 30 days, and the whole is at most 1000 years. */
int64_t
field_interval(const PGresult *result, int row, int column)
{
	Slice bytes = field_bytes(result, row, column);

	if (bytes.length < 16)
		return 0;
	return field_bigint(result, row, column) + (read_word(bytes.data + 8) + INT64_C(30) * read_word(bytes.data + 12)) * DAY_US;
}

/* In microseconds since 1970.  The infinities become times that are merely far off. */
int64_t
field_timestamp(const PGresult *result, int row, int column)
{
	int64_t value = field_bigint(result, row, column);

	return Min(Max(value, INT64_MIN / 4), INT64_MAX / 4) + POSTGRES_EPOCH_US;
}

Slice
field_bytes(const PGresult *result, int row, int column)
{
	return (Slice){PQgetvalue(result, row, column), PQgetlength(result, row, column)};
}

const char *
field_text_or_null(const PGresult *result, int row, int column)
{
	return PQgetisnull(result, row, column) ? NULL : PQgetvalue(result, row, column);
}

/* Call a function for each element of an array that has one dimension and no NULLs. */
void
field_each_element(const PGresult *result, int row, int column, void (*function)(Slice element))
{
	Slice array = field_bytes(result, row, column);

	for (size_t at = ARRAY_HEADER_BYTES; at + 4 <= array.length;)
	{
		size_t length = (uint32_t) read_word(array.data + at);

		at += 4;
		if (length > array.length - at)
			return;
		function((Slice){array.data + at, length});
		at += length;
	}
}
