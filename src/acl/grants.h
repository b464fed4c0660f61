/*
 * grants.h
 *	  Changing the grants.
 */
#ifndef STREAMS_GRANTS_H
#define STREAMS_GRANTS_H

extern void grants_revoke_all(Oid role);

#endif /* STREAMS_GRANTS_H */
