/*
 * result_set.h
 *	  Where a set-returning function or a procedure puts its rows.
 */
#ifndef STREAMS_RESULT_SET_H
#define STREAMS_RESULT_SET_H

#include "nodes/execnodes.h"
#include "utils/tuplestore.h"

extern ReturnSetInfo *result_set_begin(FunctionCallInfo fcinfo, int columns);
extern TupleDesc result_of_procedure(FunctionCallInfo fcinfo);
extern Datum result_of_one_value(TupleDesc desc, Datum value);

#endif /* STREAMS_RESULT_SET_H */
