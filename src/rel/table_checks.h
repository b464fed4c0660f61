/*
 * table_checks.h
 *	  Checks of what users and their tools may have done to a table besides
 *	  altering its shape.
 */
#ifndef STREAMS_TABLE_CHECKS_H
#define STREAMS_TABLE_CHECKS_H

#include "utils/relcache.h"

typedef struct TableChecks
{
	const char *obstacle; /* why the functions must not write to it, or NULL */
	bool guarded;		  /* all our triggers are there, and fire in every session */
	uint32 guard_stamp;	  /* changes when one is disabled or enabled */
} TableChecks;

extern TableChecks table_checks_run(Relation table, bool catalog_is_logged);
extern bool table_checks_is_guard_trigger(const char *name);
extern bool table_checks_is_repack_trigger(const char *name);

#endif /* STREAMS_TABLE_CHECKS_H */
