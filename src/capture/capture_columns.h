/*
 * capture_columns.h
 *	  The values of a captured row, as JSON and as text.
 */
#ifndef STREAMS_CAPTURE_COLUMNS_H
#define STREAMS_CAPTURE_COLUMNS_H

#include "lib/stringinfo.h"
#include "nodes/execnodes.h"

/* One column of a captured table, prepared for printing. */
typedef struct CaptureColumn
{
	AttrNumber number;
	const char *name;
	Oid type;
	ExprState *expression; /* of a virtual generated column */
	bool names_objects;	   /* its output follows search_path */
	FmgrInfo to_json;
} CaptureColumn;

extern CaptureColumn *capture_column_prepare(Relation table, AttrNumber number);
extern char *capture_column_text(const CaptureColumn *column, TupleTableSlot *row);
extern bool capture_columns_differ(const List *columns, TupleTableSlot *a, TupleTableSlot *b);
extern void capture_columns_print(StringInfo json, const List *columns, TupleTableSlot *row);

#endif /* STREAMS_CAPTURE_COLUMNS_H */
