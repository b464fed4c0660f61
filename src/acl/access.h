/*
 * access.h
 *	  Who may do what to which streams.
 */
#ifndef STREAMS_ACCESS_H
#define STREAMS_ACCESS_H

#include "rel/rows.h"

typedef enum Privilege
{
	PRIVILEGE_READ,
	PRIVILEGE_APPEND,
	PRIVILEGE_CONSUME,
	PRIVILEGE_MANAGE,
	PRIVILEGE_LISTEN, /* on the shared channel; it has no prefix, and covers no stream */
	NUM_PRIVILEGES
} Privilege;

extern const char *access_privilege_name(Privilege privilege);
extern Privilege access_privilege_named(const char *name);

extern void access_forget(void);
extern bool access_is_owner(Oid role);
extern uint64 access_version(void);
extern bool access_role_allowed(Oid role, Privilege privilege, const char *stream);
extern bool access_allowed(Privilege privilege, const char *stream);
extern bool access_may_monitor_all(void);
extern bool access_may_monitor(const char *stream);
extern List *access_monitored_prefixes(void);
extern void access_require(Privilege privilege, const char *stream);
extern void access_require_of(Oid role, Privilege privilege, const char *stream);

#endif /* STREAMS_ACCESS_H */
