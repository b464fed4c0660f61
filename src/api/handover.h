/*
 * handover.h
 *	  Seeing to it that a statement takes every row that a call acknowledges or claims.
 */
#ifndef STREAMS_HANDOVER_H
#define STREAMS_HANDOVER_H

#include "fmgr.h"

extern Datum handover_call(FunctionCallInfo fcinfo, const char *name, PGFunction body, int limit_argument);
extern void handover_install_hooks(void);

#endif /* STREAMS_HANDOVER_H */
