/*
 * guard.h
 *	  stream_guard, the trigger on the extension's own tables.
 */
#ifndef STREAMS_GUARD_H
#define STREAMS_GUARD_H

#include "catalog/pg_trigger.h"

extern void guard_check_new_trigger(const FormData_pg_trigger *trigger);

#endif /* STREAMS_GUARD_H */
