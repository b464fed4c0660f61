/*
 * packed_error.h
 *	  An error in a fixed size, to be raised by another process.
 */
#ifndef STREAMS_PACKED_ERROR_H
#define STREAMS_PACKED_ERROR_H

#include "base/compat.h"

#define PACKED_ERROR_FIELDS 8

typedef struct PackedError
{
	int sqlstate;
	char fields[PACKED_ERROR_FIELDS][512]; /* cut to fit; empty if not set */
} PackedError;

extern void packed_error_fill(PackedError *packed, const ErrorData *error);
NORETURN extern void packed_error_raise(const PackedError *packed);

#endif /* STREAMS_PACKED_ERROR_H */
